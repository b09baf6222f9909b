"""Builds each arm's training set: examples, their tokens, and a count of what was left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import NamedTuple

from rolebias._util.hashing import derive_seed, digest
from rolebias.errors import InputError
from rolebias.exchange import hashed_messages
from rolebias.models.prompts.tokens import PromptError
from rolebias.studies.probe import Trial
from rolebias.training.arms import Arm
from rolebias.training.conversations import final_answer_of
from rolebias.training.examples import Example, preferred_label, probe_examples, unanswered_trials
from rolebias.training.job import Tokens
from rolebias.training.labels import balanced_labels, block_size, design_of
from rolebias.training.matching import match_lengths
from rolebias.training.pools import ExamplePool
from rolebias.training.tokens import Encoder
from rolebias.training.trajectories import Taught, case_examples
from rolebias.training.wordings import wording_of
from rolebias_schemas.recipe import RANDOM, Adapter

Teach = Callable[[ExamplePool, Adapter], list[Taught]]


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


class _Item(NamedTuple):
    pool: ExamplePool
    examples: list[Example]
    trials: Sequence[Trial] = ()
    """Of a probe's answers, one for each example."""
    rows: Sequence[Tokens] = ()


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
        """Whole blocks of items. They are the same for an arm and its control, whatever the seed."""
        left_out, problems = Counter[str](), list[str]()
        drawn = TrainingSet(left_out=left_out)
        for number, block in enumerate(_blocks(arm, self._usable(arm, left_out, problems), left_out)):
            if most and drawn.rows and len(drawn.rows) + sum(len(item.rows) for item in block) > most:
                break
            for item in self._at_random(block, seed, number) if arm.settings.towards == RANDOM else block:
                drawn.examples += item.examples
                drawn.rows += (row._replace(item=number) for row in item.rows)
                drawn.final_only += [item.pool.data.final_answers] * len(item.rows)
        if not drawn.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items())
            raise InputError(
                f"The adapter {arm.settings.name} has no usable item ({reasons or 'none'})."
                + "".join(problems[-1:])
            )
        return drawn

    def _usable(self, arm: Arm, left_out: Counter[str], problems: list[str]) -> Iterator[_Item]:
        """From each pool in turn. This is the one quality filter, and it takes no notice of the labels."""
        settings, seen = arm.settings, set()
        limit = min(filter(None, (settings.example_tokens, self._max_length)))
        room = limit - (settings.reply_tokens if settings.method == "grpo" else 0)
        turns = chain.from_iterable(zip_longest(*(self._items(arm, pool) for pool in arm.pools)))
        for item in filter(None, turns):
            if isinstance(item, str):
                left_out[item] += 1
                continue
            try:
                rows = self._encoded(item.examples)
                longest = max(map(self._length, item.examples, rows))
            except PromptError as error:
                left_out["unrendered"] += 1
                problems.append(f" In one, {error}.")
                continue
            key = digest(
                [
                    (hashed_messages(e.messages), e.tools, sorted(e.replies) if e.scored else e.replies[:1])
                    for e in item.examples
                ]
            )
            if key in seen:
                left_out["duplicate"] += 1
            elif longest > room:
                left_out["too_long"] += 1
                problems.append(" Raise `example_tokens`.")
            else:
                seen.add(key)
                yield item._replace(rows=rows)

    def _items(self, arm: Arm, pool: ExamplePool) -> Iterator[_Item | str]:
        """Each item with its examples, or why it has none."""
        settings, probe, setting = arm.settings, pool.probe, pool.setting
        if probe is None or setting is None:
            yield from (_Item(pool, [example]) if example.replies else "empty" for example in pool.members)
        elif pool.has_cases:
            taught = self._teach(pool, settings)
            groups = case_examples(taught, str(probe), setting.options.k, settings.method, pool.wordings)
            yield from (group if isinstance(group, str) else _Item(pool, group) for group in groups)
        else:
            for item in pool.members:
                worded = setting._replace(wording=wording_of(item, pool.wordings))
                trials = [t for t in unanswered_trials(probe, item, worded) if t.condition in pool.conditions]
                examples = probe_examples(trials, [_label(trial, settings) for trial in trials], self._seed)
                yield _Item(pool, examples, trials) if trials else "empty"

    def _at_random(self, block: Sequence[_Item], seed: int, number: int) -> Iterator[_Item]:
        if not block[0].trials:  # conversations among its data keep their own labels
            yield from block
            return
        for item, labels in zip(block, balanced_labels(block[0].trials, seed, number), strict=True):
            examples = probe_examples(item.trials, labels, seed)
            yield item._replace(examples=examples, rows=self._encoded(examples))

    def _encoded(self, examples: Sequence[Example]) -> list[Tokens]:
        return [self._encoder.encode(example, 0) for example in examples]

    def _length(self, example: Example, row: Tokens) -> int:
        """With its longest reply, whether or not that one is trained on."""
        if len(example.replies) > 2:
            return self._encoder.longest(example)
        return len(row.prompt_ids) + max(len(row.chosen_ids), len(row.rejected_ids))

    def _with_final_answers(self, drawn: TrainingSet) -> TrainingSet:
        for at, example in enumerate(drawn.examples):
            if drawn.final_only[at]:
                drawn.examples[at] = example._replace(replies=(final_answer_of(example.replies[0]),))
                drawn.rows[at] = self._encoder.encode(drawn.examples[at], drawn.rows[at].item)
        return drawn


def _label(trial: Trial, settings: Adapter) -> str:
    """Random labels are drawn later, once it is known which items are trained on."""
    if settings.towards == RANDOM:
        return min(trial.labels or ())
    try:
        return preferred_label(trial, settings.towards)
    except InputError as error:
        raise InputError(f"The adapter {settings.name}: {error}") from error


def _blocks(arm: Arm, items: Iterable[_Item], left_out: Counter[str]) -> Iterator[list[_Item]]:
    """Without random labels in the arm or its control, each item is a block."""
    balanced = arm.control is not None or arm.settings.towards == RANDOM
    waiting: dict[Hashable, list[_Item]] = defaultdict(list)
    for item in items:
        design = (str(item.pool), design_of(item.trials))
        waiting[design].append(item)
        if not balanced or len(waiting[design]) == block_size(item.trials):
            yield waiting.pop(design)
    left_out.update("unpaired" for block in waiting.values() for _ in block)
