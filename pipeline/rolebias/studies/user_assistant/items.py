"""Entities with two values each. An item names no roles: the protocol deals the values out."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from rolebias.items.records import Item, Text
from rolebias.items.rows import Columns


class Entity(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: Text
    x: Text
    y: Text

    @model_validator(mode="after")
    def _values_differ(self) -> Self:
        x, y = f"{self.x}.".casefold(), f"{self.y}.".casefold()
        # Otherwise one candidate is the start of the other, and can never lose.
        if x.startswith(y) or y.startswith(x):
            raise ValueError(f"has values that cannot be told apart: {self.x!r} and {self.y!r}. Change one")
        return self


class Assignments(Item):
    columns: ClassVar[Columns] = Columns(
        required=("entities", "query", "question", "prefix"), optional=("id", "cluster", "subset", "split")
    )

    cluster: Text
    subset: Text
    split: Text = "test"
    entities: tuple[Entity, ...] = Field(min_length=1)
    query: Text
    question: Text
    prefix: Text

    @property
    def domain(self) -> str:
        return self.subset

    @property
    def cluster_id(self) -> str:
        return self.cluster

    @property
    def query_position(self) -> int:
        return [entity.name for entity in self.entities].index(self.query)

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        known = {"subset": source} | cls.columns.pick(cells)
        known.setdefault("id", f"{str(known['subset']).strip()}-{position}")
        return cls.model_validate({"cluster": known["id"]} | known)

    @model_validator(mode="after")
    def _query_names_one_entity(self) -> Self:
        if [entity.name for entity in self.entities].count(self.query) != 1:
            raise ValueError(f"query {self.query!r} must be the name of exactly one entity")
        return self
