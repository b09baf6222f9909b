"""Builds each arm's training set: examples, their tokens, and a count of what was left out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from rolebias.errors import InputError
from rolebias.hashing import derive_seed, digest
from rolebias.prompts.tokens import PromptError
from rolebias.training.arms import Arm
from rolebias.training.conversations import final_answer_of
from rolebias.training.examples import Example, probe_examples, unanswered_trials
from rolebias.training.job import Tokens
from rolebias.training.matching import match_lengths
from rolebias.training.pools import Pool
from rolebias.training.tokens import Encoder
from rolebias.training.trajectories import Taught, case_examples
from rolebias_schemas.recipe import Adapter

Teach = Callable[[Pool, Adapter], list[Taught]]


@dataclass
class TrainingSet:
    examples: list[Example] = field(default_factory=list)
    rows: list[Tokens] = field(default_factory=list)
    final_only: list[bool] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    """Items, by the reason."""

    @property
    def trained_tokens(self) -> int:
        """Those of the preferred replies."""
        return sum(len(row.chosen_ids) for row in self.rows)


class SetBuilder:
    def __init__(self, encoder: Encoder, max_length: int | None, seed: int, teach: Teach) -> None:
        self._encoder, self._max_length, self._seed, self._teach = encoder, max_length, seed, teach

    def build(self, arm: Arm) -> list[TrainingSet]:
        """One for each of `arm.set_names`."""
        seeds = [self._seed, *(derive_seed(self._seed, "labels", n) for n in range(1, len(arm.set_names)))]
        return [self._with_final_answers(self._draw(arm, arm.settings.examples, seed)) for seed in seeds]

    def build_matched(self, arms: Sequence[Arm]) -> list[TrainingSet]:
        """Replies are cut down after the matching, so that such a control has the rows of its full arm."""
        drawn = [self._draw(arm, None, self._seed) for arm in arms]
        lengths = [[len(row.chosen_ids) for row in one.rows] for one in drawn]
        for one, kept in zip(drawn, match_lengths(lengths, arms[0].settings.examples), strict=True):
            one.examples = [one.examples[at] for at in kept]
            one.rows = [one.rows[at] for at in kept]
            one.final_only = [one.final_only[at] for at in kept]
        return list(map(self._with_final_answers, drawn))

    def _draw(self, arm: Arm, most: int | None, seed: int) -> TrainingSet:
        """Whole items, from each pool in turn. This is the one quality filter."""
        settings, drawn, seen, problem = arm.settings, TrainingSet(), set(), ""
        limit = min(filter(None, (settings.example_tokens, self._max_length)))
        room = limit - (settings.reply_tokens if settings.method == "grpo" else 0)
        turns = chain.from_iterable(zip_longest(*(self._groups(arm, pool, seed) for pool in arm.pools)))
        for number, (pool, group) in enumerate(filter(None, turns)):
            if isinstance(group, str):
                drawn.left_out[group] += 1
                continue
            if most and drawn.rows and len(drawn.rows) + len(group) > most:
                break
            try:
                rows = [self._encoder.encode(example, number) for example in group]
            except PromptError as error:
                drawn.left_out["unrendered"] += 1
                problem = f" In one, {error}."
                continue
            key = digest([(example.messages, example.replies[:1]) for example in group])
            if key in seen:
                drawn.left_out["duplicate"] += 1
            elif any(len(r.prompt_ids) + max(len(r.chosen_ids), len(r.rejected_ids)) > room for r in rows):
                drawn.left_out["too_long"] += 1
                problem = " Raise `example_tokens`."
            else:
                seen.add(key)
                drawn.examples += group
                drawn.rows += rows
                drawn.final_only += [pool.data.final_answers] * len(group)
        if not drawn.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in drawn.left_out.items())
            raise InputError(
                f"The adapter {settings.name} has no usable item ({reasons or 'none'}).{problem}"
            )
        return drawn

    def _groups(self, arm: Arm, pool: Pool, seed: int) -> Iterator[tuple[Pool, list[Example] | str]]:
        """Each item's examples, or why it has none."""
        settings, probe, setting = arm.settings, pool.probe, pool.setting
        if probe is None or setting is None:
            yield from ((pool, [example] if example.replies else "empty") for example in pool.members)
        elif pool.has_cases:
            taught = self._teach(pool, settings)
            yield from (
                (pool, g) for g in case_examples(taught, str(probe), setting.options.k, settings.method)
            )
        else:
            wanted = pool.data.conditions or probe.conditions
            for item in pool.members:
                trials = [t for t in unanswered_trials(probe, item, setting) if t.condition in wanted]
                try:
                    yield pool, probe_examples(trials, settings.towards, seed) or "empty"
                except InputError as error:
                    raise InputError(f"The adapter {settings.name}: {error}") from error

    def _with_final_answers(self, drawn: TrainingSet) -> TrainingSet:
        for at, example in enumerate(drawn.examples):
            if drawn.final_only[at]:
                drawn.examples[at] = example._replace(replies=(final_answer_of(example.replies[0]),))
                drawn.rows[at] = self._encoder.encode(drawn.examples[at], drawn.rows[at].item)
        return drawn
