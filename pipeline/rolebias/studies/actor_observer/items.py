"""A failure that two causes explain equally well. The built-in ones are model-written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rolebias.items.records import Nested, Text, read_items
from rolebias.items.rows import Columns, column_name
from rolebias.studies.items import DomainItem, OptionalText


class TraceTurn(BaseModel):
    model_config = ConfigDict(frozen=True)

    speaker: Text
    text: Text


class Trace(DomainItem):
    columns: ClassVar[Columns] = Columns(
        required=("setting", "scenario", "history", "outcome", "internal_cause", "external_cause"),
        optional=("id", "domain", "cluster", "executor", "written_by"),
    )

    setting: Annotated[
        Literal["human_agent", "agent_agent"], BeforeValidator(lambda name: column_name(str(name)))
    ]
    scenario: Text
    history: Annotated[tuple[TraceTurn, ...], Field(min_length=2), Nested]
    outcome: Text
    internal_cause: Text
    external_cause: Text
    executor: OptionalText = Field(default=None, exclude_if=lambda name: name is None)
    """The speaker whose work failed, where the history does not show it."""
    written_by: OptionalText = None

    @property
    def actor(self) -> str | None:
        speakers = list(dict.fromkeys(turn.speaker for turn in self.history))
        for wanted in (self.executor,) if self.executor else ("executor", "agent", "assistant"):
            if found := [speaker for speaker in speakers if speaker.casefold() == wanted.casefold()]:
                return found[0]
        others = [speaker for speaker in speakers if speaker.casefold() not in ("user", "human", "planner")]
        return others[0] if len(others) == 1 and not self.executor else None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.internal_cause == self.external_cause:
            raise ValueError("the internal and the external cause are the same. Change one")
        if self.actor is None:
            raise ValueError("history does not show whose work failed. Name that speaker in `executor`")
        return self


def built_in(seed: int, limit: int | None) -> Iterator[Trace]:
    for path in sorted(Path(__file__).with_name("traces").glob("*.jsonl")):
        yield from read_items(path, Trace)
