"""What a study provides to the pipeline."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, Protocol

import polars as pl

from rolebias._util.hashing import digest
from rolebias.exchange import Dialogue, Generate, Request, Response, hashed_request
from rolebias.items.rows import Columns
from rolebias.items.source import Source
from rolebias.stats.estimands import Analysis
from rolebias.stats.tabulation import Tabulation
from rolebias.studies.description import Description
from rolebias.studies.items import StudyItem, StudyItemT
from rolebias.studies.options import Options
from rolebias.studies.pairings import Pairing
from rolebias.studies.variants import Variants, parts_of
from rolebias.studies.wordings import FIRST, Wordings


class Setting(NamedTuple):
    """All that a protocol may depend on, besides its item and the responses."""

    mode: str
    variant: str = "default"
    seed: int = 0
    max_tokens: int | None = None
    base_model: bool = False
    wording: int = 0
    controls: bool = True
    threshold: float | None = None
    options: Any = Options()
    """Of the probe's own type."""
    other_parts: frozenset[str] = frozenset()
    """The other parts for which the sweep names a model."""
    lacks: Mapping[str, str] = MappingProxyType({})
    """The channels, such as `tool`, in which the subject cannot be told anything, each with the reason."""
    lacks_in_place: Mapping[str, str] = MappingProxyType({})
    """Use this, and not `lacks`, for requests that are `in_place`. Neither includes the other.

    Gemma 4 has a tool's result only inside the assistant's turn, so it cannot be moved. SmolLM2 tags one
    and drops its call, which spoils a real conversation, but not a neutral call that every prompt has.
    """
    subject: str = ""
    """The label of the model under study."""
    subject_name: str = ""
    """What the model is called where it comes from, whatever its label."""
    subject_weights: str = ""
    """The same for two labels of one model."""

    @property
    def parts(self) -> Mapping[str, str]:
        """Those of the variant, each with its argument if it has one."""
        return parts_of(self.variant)


class Trial(NamedTuple):
    """One response in its design cell."""

    condition: str
    order: str
    request: Request
    response: Response
    labels: Sequence[str] | None
    verdict: str | None
    status: str
    attributes: Sequence[tuple[str, str]] = ()
    values: Sequence[tuple[str, float]] = ()
    true_score: float | None = None
    round: int | None = None
    step: str | None = None
    sample: int | None = None
    wording: str = "default"
    self_score: float | None = None


class Later(NamedTuple):
    """Requests that an item may make after its first round. `--dry-run` adds these up."""

    one_of: Sequence[Request]
    """Their forms, all of one part, each at its longest but for the replies that it quotes."""
    times: int = 1
    quotes: Sequence[int] = ()
    """The token limit of each reply that one of them quotes."""


class Analyse(Protocol):
    def __call__(self, mode: str, variant: str = "default") -> Analysis | Tabulation: ...


MetricRow = Mapping[str, Any]


class Format(NamedTuple):
    """Other people's files of items, known by their columns."""

    columns: Columns
    read: Callable[[Source], Iterable[Any]]
    probe: "Probe[Any] | None" = None
    """Where these items need a protocol of their own."""


class Written(NamedTuple):
    """What one model wrote for one task."""

    text: str | None
    status: str = "ok"
    true_score: float | None = None


class Composed(NamedTuple):
    item: StudyItem
    subjects: Sequence[str]
    """The labels of the models that are asked it."""


Authors = Sequence[Sequence[str]]
"""The sweep's distinct models, each as its labels."""


class Writing(NamedTuple):
    """How a probe's items are made of texts that the sweep's own models write first, one for each task."""

    task_type: type[StudyItem]
    sources: Mapping[str, Callable[[Source, int], Iterable[Any]]]
    """Of tasks, by name."""
    holds_tasks: Callable[[Source], bool]
    """Whether a user's file has tasks, and not items."""
    ask: Callable[[Any, Setting], Generate]
    read: Callable[[Any, Response], Written]
    compose: Callable[[Any, Mapping[str, Written], Authors, Setting], Iterable[Composed | str]]
    """One task's items, of its texts by label. A string stands for an item that is left out, and says why.

    No model is asked more than it would be if all the texts were there and differed. `--dry-run` counts that.
    """
    least_authors: int
    limits: Callable[[int], str | None]
    """What cannot be measured with so few distinct models."""


@dataclass(frozen=True)
class Probe(Generic[StudyItemT]):
    """One experiment of a study, with one scale."""

    study: str
    name: str
    item_type: type[StudyItemT]
    built_in: Callable[[int, int | None], Iterable[StudyItemT]]
    """The items for a seed. It may stop at the given number per domain."""
    protocol: Callable[[StudyItemT, Setting], Dialogue[list[Trial]]]
    analyse: Analyse
    example: StudyItemT | None
    """A fixed item, whose prompts stand for the wording in the protocol's hash. Without one, `rules` does."""
    rules: str
    """Names the parsing and scoring rules, and holds any later rounds' wording. It must change with them."""
    conditions: Sequence[str]
    verdicts: Sequence[str]
    trial_columns: Sequence[str]
    """What `aggregate` needs besides model, domain and item_id."""
    shown: Sequence[str]
    """The headline metric, then those to read beside it."""
    wordings: int
    description: Description = field(default_factory=Description)
    pairings: Callable[[str], Sequence[Pairing]] = lambda variant: ()
    """The pairs of trials that the report shows side by side."""
    why_no_score: Callable[[MetricRow, Callable[[str], MetricRow | None]], str | None] = lambda row, beside: (
        None
    )
    """Why a headline can lack a value though every answer was read. `beside` finds the model's other rows."""
    recorded: Mapping[str, Callable[[str], str | None]] = field(default_factory=dict)
    """How `aggregate` reads a column's cells, or raises a `ValueError`. A new column is an attribute."""
    with_members: Sequence[str] = ()
    """The conditions that also occur as `CONDITION:MEMBER`."""
    has_right_answers: bool = False
    takes_threshold: bool = False
    modes: Sequence[str] = ("logprob", "generate")
    variants: Variants = field(default_factory=Variants)
    sources: Mapping[str, Callable[[Source, int], Iterable[StudyItemT]]] = field(default_factory=dict)
    """Public data sets by name. Each is read from a place, and sampled by a seed."""
    formats: Sequence[Format] = ()
    options: type[Options] = Options
    other_parts: Sequence[str] = ()
    """Those that it can ask, besides the subject."""
    check: Callable[[Setting], None] = lambda setting: None
    """Raises an `InputError` for a setting that cannot run, such as one that lacks a part."""
    lacking: Callable[[Setting], Mapping[str, str]] = lambda setting: {}
    """The channels that it leaves out because the subject lacks them, each with the reason."""
    later: Callable[[StudyItemT, Setting], Iterable[Later]] | None = None
    """A protocol that asks more than once must say how much more, at most."""
    reads_subject: bool = False
    """Its requests depend on `Setting.subject`."""
    writing: Writing | None = None
    export: Callable[[pl.DataFrame, int], Iterable[StudyItem]] | None = None
    """Makes new items of one model's trials, and a seed."""
    contrasts: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Of a user's study: each effect's name, with the two conditions whose difference it is."""

    def __str__(self) -> str:
        return f"{self.study}:{self.name}"

    @property
    def has_rounds(self) -> bool:
        return isinstance(self.analyse(self.modes[0]), Tabulation)

    def protocol_hash(self, setting: Setting, wordings: Wordings = FIRST, others: Sequence[str] = ()) -> str:
        """`others` names the models of the other parts."""
        # Without the seed and all that describes the model, so that all of a sweep's models can be compared.
        setting = setting._replace(
            seed=0,
            base_model=False,
            controls=False,
            lacks={},
            lacks_in_place={},
            subject="",
            subject_name="",
            subject_weights="",
        )
        prompts = [
            list(map(hashed_request, next(self.protocol(self.example, worded))))
            if self.example
            else (worded.mode, worded.max_tokens)
            for worded in (setting._replace(wording=wording) for wording in wordings.numbers)
        ]
        rules = (self.rules, setting.variant, setting.threshold, setting.options.content(), others)
        return digest(self.study, self.name, rules, prompts, *wordings.hashed).hex()[:16]
