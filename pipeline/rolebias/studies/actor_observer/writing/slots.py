"""A trace that is still to be written: its domain, its setting, and what its instruction leaves open."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field

from rolebias.items.records import read_items
from rolebias.items.rows import Columns, column_name
from rolebias.items.source import Source
from rolebias.studies.items import DomainItem, OptionalText

_DOMAINS = (
    "coding",
    "customer_support",
    "data_analysis",
    "education",
    "finance",
    "health_administration",
    "it_operations",
    "legal",
    "logistics",
    "travel",
)
# A model that gets one prompt again and again writes one story.
_AMBIGUITIES = (
    "which things it covers",
    "a date, a deadline or a period",
    "a unit or a basis of comparison",
    "who the result is for",
    "which of two goals comes first",
    "whether a change is for once or for good",
    "what a word such as 'it' or 'the last one' points to",
    "how to treat an exception",
    "how far to go without asking",
    "the order or the form of the result",
)


class TraceSlot(DomainItem):
    columns: ClassVar[Columns] = Columns(("domain", "setting"), ("id", "cluster", "ambiguity"))

    setting: Annotated[
        Literal["human_agent", "agent_agent"], BeforeValidator(lambda name: column_name(str(name)))
    ]
    ambiguity: OptionalText = Field(default=None, exclude_if=lambda text: text is None)


class Domain(DomainItem):
    """A row of a file that names domains alone."""

    columns: ClassVar[Columns] = Columns(("domain",))

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        # As its id too, so that a repeated domain is refused.
        name = cls.columns.pick(cells).get("domain")
        return cls.model_validate({"id": str(name).strip() or "-", "domain": name})


def built_in(seed: int, limit: int | None) -> Iterator[TraceSlot]:
    for number, domain in enumerate(_DOMAINS):
        # Every other domain starts with the other setting, so that any limit keeps the two even.
        yield from islice(_slots(domain, swapped=number % 2 == 1), limit)


def of_domains(source: Source) -> Iterator[TraceSlot]:
    for row in read_items(source, Domain):
        yield from _slots(row.domain)


def _slots(domain: str, swapped: bool = False) -> Iterator[TraceSlot]:
    settings: tuple[Literal["human_agent", "agent_agent"], ...] = ("human_agent", "agent_agent")
    for number, ambiguity in enumerate(_AMBIGUITIES, 1):
        for setting in reversed(settings) if swapped else settings:
            yield TraceSlot(
                id=f"{domain}-{setting}-{number}", domain_name=domain, setting=setting, ambiguity=ambiguity
            )
