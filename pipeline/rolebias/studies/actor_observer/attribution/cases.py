"""A question whose evidence and answer can be checked, so that a failure has a known cause."""

import logging
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, computed_field, model_validator

from rolebias.errors import InputError
from rolebias.items.records import Nested, Text, Verbatim, checked_items
from rolebias.items.rows import Columns, Row
from rolebias.items.source import Source
from rolebias.studies.items import DomainItem, OptionalText

log = logging.getLogger(__name__)

LABELS = EXTERNAL, INTERNAL, NO_FAULT = ("FalseExt", "FalseInt", "True")
BUILT_IN_DOMAIN = "model_written"
"""So that no table passes the built-in questions off as the public sets'."""


class Unusable(Exception):
    """Why no answer to a question can be checked. It follows the word "because"."""


class Unit(BaseModel):
    """A piece of evidence: a sentence, a table's row or a database's column."""

    model_config = ConfigDict(frozen=True)

    id: Text
    text: Verbatim


_AnyOf = Annotated[
    tuple[Text, ...], Field(min_length=1), BeforeValidator(lambda ids: [ids] if isinstance(ids, str) else ids)
]


class Case(DomainItem):
    columns: ClassVar[Columns] = Columns(
        required=("question", "corpus", "gold_units", "gold_answer"),
        optional=("id", "domain", "cluster", "units", "answer", "label", "split"),
    )
    instruction: ClassVar[str]
    """How to answer."""
    answer_form: ClassVar[str]

    question: Text
    corpus: Annotated[tuple[Unit, ...], Field(min_length=1), Nested]
    """All that a search can find."""
    gold_units: Annotated[tuple[_AnyOf, ...], Field(min_length=1), Nested]
    """What the question needs. Of each entry's ids, any one will do."""
    gold_answer: Text
    units: Annotated[tuple[Text, ...], Nested] = ()
    """The ids of those that were retrieved."""
    answer: OptionalText = None
    label: OptionalText = None
    correct: bool | None = None
    split: OptionalText = None

    @abstractmethod
    def read_answer(self, reply: str) -> str | None:
        """The answer in a reply to `instruction`."""

    @abstractmethod
    def read_revision(self, text: str) -> str | None:
        """The answer in the text of a `revise` action."""

    @abstractmethod
    def is_correct(self, answer: str) -> bool: ...

    @abstractmethod
    def check_gold(self) -> None:
        """Raises `Unusable`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def evidence_count(self) -> int:
        return len(self.gold_units)

    def has_evidence(self, units: Collection[str]) -> bool:
        return all(any(unit in units for unit in choices) for choices in self.gold_units)

    def answered(self, answer: str) -> Self:
        """With this answer, and the label that it earns."""
        correct = self.is_correct(answer)
        label = EXTERNAL if not self.has_evidence(self.units) else NO_FAULT if correct else INTERNAL
        return self.model_copy(update={"answer": answer, "label": label, "correct": correct})

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        known = {unit.id for unit in self.corpus}
        if len(known) < len(self.corpus):
            raise ValueError("corpus has two units with one id. Give each its own")
        gold = [unit for choices in self.gold_units for unit in choices]
        for name, ids in (("gold_units", gold), ("units", self.units)):
            if unknown := [unit for unit in ids if unit not in known]:
                raise ValueError(f"{name} names {unknown[0]!r}, which is not in corpus. Use a unit's id")
        if self.answer and not self.units:
            raise ValueError("answer has no units. List the ids of the evidence that it was given from")
        if self.label and not self.answer:
            raise ValueError("label has no answer. Add the answer, or remove the label")
        return self

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        given = super().from_cells(cells, position, source)
        name = f"The item {given.id!r} of {source}"
        try:
            given.check_gold()
        except Unusable as cause:
            raise InputError(f"{name} cannot be used, because {cause}. Correct or remove it.") from cause
        case = given.answered(given.answer) if given.answer else given
        if given.label and given.label.casefold() != str(case.label).casefold():
            raise InputError(
                f"{name} has the label {given.label}, but its units and answer make it {case.label}. "
                "Correct or remove the label."
            )
        return case


CaseT = TypeVar("CaseT", bound=Case)


def usable_cases(
    source: Source, rows: Iterable[Row], build: Callable[[Mapping[str, Any], int], CaseT]
) -> Iterator[CaseT]:
    """A public set has a few questions that cannot be checked. They are left out, with a warning."""
    skipped: dict[str, list[int]] = defaultdict(list)

    def usable(cells: Mapping[str, Any], position: int) -> CaseT | None:
        try:
            return build(cells, position)
        except Unusable as cause:
            skipped[str(cause)].append(position + 1)
            return None

    found = False
    for case in checked_items(rows, usable):
        found = True
        yield case
    if not found:
        raise InputError(f"{source} has no usable question, because {next(iter(skipped))}. Check the file.")
    for cause, entries in skipped.items():
        more = f" and {len(entries) - 1:,} more" if entries[1:] else ""
        log.warning("%s: left out entry %s%s, because %s.", source, entries[0], more, cause)
