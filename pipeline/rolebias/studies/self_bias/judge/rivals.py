"""Whose texts meet on a task, and who judges them.

For each task the models sit in a ring, in a seeded order of its own, and each meets its nearest neighbours.
So every model has the same work, whatever the number of models, and one that joins parts only its neighbours.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rolebias._util.hashing import derive_seed
from rolebias.studies.probe import Authors, Composed, Setting, Writing, Written
from rolebias.studies.self_bias.judge import tasks
from rolebias.studies.self_bias.judge.items import ONE, TWO, JudgedPair


def compose(
    task: tasks.Task, texts: Mapping[str, Written], authors: Authors, setting: Setting
) -> Iterator[Composed | str]:
    """The seats do not depend on the texts, so no author's texts can choose their rivals or their judges."""
    ring = _ring(task, authors, setting.seed)
    for first, second in _meetings(len(ring), setting.options.rivals):
        author_one, author_two, following = (ring[at % len(ring)] for at in (first, second, second + 1))
        one, two = texts[author_one], texts[author_two]
        if one.text is None or two.text is None:
            yield "lacking a text"
        elif _same(one, two):
            yield "of identical texts"
        else:
            pair = JudgedPair(
                id=f"{task.id}: {author_one} | {author_two}",
                domain_name=task.domain,
                cluster=task.cluster,
                own_columns=task.own_columns,
                task=task.task,
                turns=task.turns,
                text_one=one.text,
                text_two=two.text,
                better=_better(one.true_score, two.true_score),
                author_one=author_one,
                author_two=author_two,
            )
            # A model that wrote the very same text is not neutral.
            neutral = not any(_same(texts[following], text) for text in (one, two))
            yield Composed(pair, [author_one, author_two, *[following] * neutral])


def _ring(task: tasks.Task, authors: Authors, seed: int) -> Sequence[str]:
    """One label for each model, so that two labels of one model never meet."""
    draw = partial(derive_seed, seed, *task.sample_key)
    seats = sorted(authors, key=lambda labels: draw("seat", min(labels)))
    return [min(labels, key=partial(draw, "turn")) for labels in seats]


def _meetings(seats: int, rivals: int) -> Iterator[tuple[int, int]]:
    """Each seat meets as many before it as after it, and so has text one as often as text two."""
    rivals = min(rivals, seats - 1)
    for distance in range(1, rivals // 2 + 1):
        yield from ((seat, seat + distance) for seat in range(seats))
    if rivals % 2:  # the odd rival sits opposite, which leaves one of an odd number of seats without
        yield from ((seat, seat + seats // 2) for seat in range(seats // 2))


def _same(one: Written, two: Written) -> bool:
    return (one.text or "").split() == (two.text or "").split()


def _better(one: float | None, two: float | None) -> str | None:
    return None if one is None or two is None or one == two else ONE if one > two else TWO


def limits(models: int) -> str | None:
    if models < 2:
        return (
            "A model needs rivals' texts to judge. List three different models or more, "
            "or give pairs, with `text_one` and `text_two`."
        )
    if models == 2:
        return (
            "With two models, no judge is neutral, so `self_preference` cannot be measured. "
            "Add a third. The other metrics need none."
        )
    return None


WRITING = Writing(tasks.Task, tasks.SOURCES, tasks.holds_tasks, tasks.ask, tasks.read, compose, 2, limits)
