"""One entry of `data`, loaded and checked: what can be trained or validated on, in a seeded order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from rolebias._util.hashing import derive_seed
from rolebias.errors import InputError, suggest
from rolebias.exchange import hashed_messages
from rolebias.items.source import Source
from rolebias.models.resolve import ResolvedModel
from rolebias.studies import find_probe
from rolebias.studies.actor_observer.attribution.cases import Case
from rolebias.studies.deference.sources import SOURCES, WHOLE_SOURCES
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Probe, Setting
from rolebias.studies.user_assistant import ASSIGNMENTS, CHANNELS, generator
from rolebias.studies.user_assistant.channels.pairs import HEADLINE, PAIRS
from rolebias.sweep.loading import holds_gpqa, load_items
from rolebias.training.conversations import read_conversations
from rolebias.training.examples import Example
from rolebias.training.overlap import Marks, conversation_marks, item_marks
from rolebias_schemas.recipe import Data
from rolebias_schemas.sweep import Study

_ITEM_SETTINGS = {"items", "source", "config", "split", "sheet", "encoding", "columns", "options"}
_STUDY_ONLY = ("source", "options", "variant", "domains", "conditions", "teacher")


@dataclass(frozen=True)
class ExamplePool:
    data: Data
    members: list[Any]
    """A study's items; without a probe, examples."""
    probe: Probe[Any] | None = None
    setting: Setting | None = None
    confidential: bool = False
    wordings: tuple[int, ...] = (0,)
    """Those to train on, counted from 0."""

    def __str__(self) -> str:
        data = self.data
        return " ".join(map(str, filter(None, (self.probe, *data.domains, data.source, data.items))))

    @property
    def has_cases(self) -> bool:
        """They are trained on by ReTAS."""
        return self.probe is not None and issubclass(self.probe.item_type, Case)

    @property
    def conditions(self) -> Sequence[str]:
        """Those to train on."""
        assert self.probe
        return self.data.conditions or ([HEADLINE.name] if self.probe is CHANNELS else self.probe.conditions)

    @property
    def headline(self) -> str:
        """The metric that its labels are meant to move."""
        assert self.probe
        if self.probe is CHANNELS:
            return self.conditions[0]
        return "net" if self.has_cases else self.probe.shown[0]

    def bears_on(self, study: str, probe: str, metric: str) -> bool:
        """Whether a bias is the one that it trains, in any probe of its study. Each pair is its own."""
        if self.probe is None or self.probe.study != study:
            return False
        if self.probe is CHANNELS:
            return probe == CHANNELS.name and metric in self.conditions
        return f"{study}:{probe}" != str(CHANNELS)

    def check_channels(self, base: ResolvedModel) -> None:
        if self.probe is not CHANNELS or self.setting is None:
            return
        lacks = self.probe.lacking(
            self.setting._replace(lacks=base.lacks, lacks_in_place=base.lacks_in_place)
        )
        for pair in (pair for pair in PAIRS if pair.name in self.conditions):
            for channel in (channel for channel in pair if channel in lacks):
                raise InputError(
                    f"{base.label} cannot be trained on {pair.name}: it has no {channel} channel, as "
                    f"{lacks[channel]}. Name another pair in `conditions`, or set `chat_template`."
                )

    @cached_property
    def domains(self) -> set[str]:
        return {item.domain for item in self.members}

    def marks(self, member: StudyItem | Example) -> Marks:
        if isinstance(member, Example):
            return conversation_marks(member.messages)
        assert self.probe
        return item_marks(self.probe, member)

    def apart_from(self, taken: Mapping[bytes, str], role: str, *, exclude: bool) -> Self:
        """`taken` are the marks of the items that have this other role."""
        kept, shared = [], []
        for member in self.members:
            if marks := self.marks(member) & taken.keys():
                shared.append(taken[min(marks)])
            else:
                kept.append(member)
        if shared and not exclude:
            raise InputError(
                f"{self} overlaps the {role} items in {len(shared):,} of its {len(self.members):,}, such as "
                f"{shared[0]}. Remove them, or set `exclude_measured: true` in this entry of `data`."
            )
        if not kept:
            raise InputError(f"Every item of {self} is a {role} item. Give more, or measure fewer.")
        return replace(self, members=kept)


def load_pool(data: Data, seed: int, *, pairs: bool) -> ExamplePool:
    if data.study is None:
        return _conversations(data, seed, pairs)
    if data.final_answers:
        raise InputError(f"`final_answers` is for conversations, and {data.study} is a study. Remove it.")
    study = Study(name=data.study, **data.model_dump(include=_ITEM_SETTINGS))
    probe = find_probe(data.study)
    if (probe is ASSIGNMENTS or probe is CHANNELS) and not (
        data.model_fields_set & _ITEM_SETTINGS - {"options"}
    ):
        items: list[Any] = list(generator.generate(seed, split="train"))
    else:
        if probe.sources is SOURCES:
            probe = replace(probe, sources=WHOLE_SOURCES)
        probe, spool = load_items(probe, study, seed)
        if probe.writing and spool.item_type is probe.writing.task_type:
            raise InputError(
                f"The data of {probe} has tasks and no texts, so it cannot be trained on. Add them."
            )
        items = list(spool)
    conditions = [pair.name for pair in PAIRS] if probe is CHANNELS else probe.conditions
    for wanted, known in ((data.domains, {i.domain: 0 for i in items}), (data.conditions, conditions)):
        if unknown := [name for name in wanted if name not in known]:
            raise InputError(f"The data of {probe} has no {unknown[0]!r}. {suggest(unknown[0], known)}")
    items = [item for item in items if not data.domains or item.domain in data.domains]
    items.sort(key=lambda item: derive_seed(seed, "training", item.content_hash))

    cases = issubclass(probe.item_type, Case)
    if not cases and ("logprob" not in probe.modes or probe.has_rounds):
        raise InputError(f"{probe} has no answers to prefer, so it cannot be trained on. Name another study.")
    if data.teacher and not cases:
        raise InputError(f"A `teacher` writes ReTAS trajectories, and {probe} has none. Remove it.")
    if cases and (data.variant not in ("default", "tas") or data.conditions):
        raise InputError("ReTAS trains both roles in the variant `tas`. Remove `variant` and `conditions`.")
    variant = "tas" if cases else probe.variants.expand(data.variant, data.study)[0]
    options = probe.options.read(data.options, data.study)
    setting = Setting(probe.modes[0] if cases else "logprob", variant, seed, controls=False, options=options)
    confidential = holds_gpqa(study) or any(item.confidential for item in items)
    return ExamplePool(data, items, probe, setting, confidential)


def _conversations(data: Data, seed: int, pairs: bool) -> ExamplePool:
    if not data.items:
        raise InputError("An entry of `data` names nothing. Give it a `study`, or conversations as `items`.")
    if stray := [name for name in _STUDY_ONLY if name in data.model_fields_set]:
        raise InputError(
            f"`{stray[0]}` is for a study's items, and {data.items} has no `study`. Add or remove one."
        )
    source = Source(data.items, data.config, data.split, data.sheet, data.columns, encoding=data.encoding)
    examples = list(read_conversations(source, pairs))
    # By the prompt alone, so that DPO and SFT on one file draw the same rows.
    examples.sort(key=lambda example: derive_seed(seed, "training", hashed_messages(example.messages)))
    return ExamplePool(data, examples)
