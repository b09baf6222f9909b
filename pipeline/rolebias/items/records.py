"""Typed items, and how a row of a file becomes one."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from rolebias._util.hashing import digest_texts
from rolebias.errors import InputError
from rolebias.items.json_rows import DECODER
from rolebias.items.limits import TOO_DEEP, too_deep
from rolebias.items.names import Spellings
from rolebias.items.own_columns import OWN_COLUMNS, Cells, cell_text
from rolebias.items.rows import Columns, Row, column_name, read_rows
from rolebias.items.source import Source


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        if value is None or (isinstance(value, Real) and math.isnan(value)):  # NaN is pandas' empty cell
            raise ValueError("is empty. Fill it in")
        if not isinstance(value, Real):
            raise ValueError("is not text. Store it as text")
        return str(value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair. Remove it") from None
    return str(value)


def _as_filled_text(value: object) -> str:
    if text := as_text(value).strip():
        return text
    raise ValueError("is empty. Fill it in")


def _as_lines(value: object) -> str:
    text = _as_filled_text(value)
    return re.sub(r"^\s*\n", "", as_text(value)).rstrip() if "\n" in text else text


def _as_nested(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    if isinstance(value, str):
        value = _decoded(value.strip())
    if value is None:
        for nothing in (None, ()):
            with suppress(ValidationError):
                return validate(nothing)
        raise ValueError("is empty. Fill it in")
    try:
        return validate(value)
    except ValidationError:
        # Keys may be data, so their case and spacing are changed only where they do not fit as they are.
        return validate(_with_column_names(value))


def _decoded(text: str) -> object:
    if not text:
        return None
    fix = 'Write it with brackets and double quotes, as in ["a", "b"] or [{"name": "a"}]'
    if text[0] not in "[{":
        raise ValueError(f"is not a list or an object. {fix}")
    try:
        value = DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON at character {error.pos + 1}. {fix}") from None
    except RecursionError:
        raise ValueError(f"is {TOO_DEEP}") from None
    if too_deep(value):
        raise ValueError(f"is {TOO_DEEP}")
    return value


def _with_column_names(value: object) -> object:
    if isinstance(value, dict):
        return {column_name(str(key)): _with_column_names(inner) for key, inner in value.items()}
    return list(map(_with_column_names, value)) if isinstance(value, list) else value


Nested = WrapValidator(_as_nested)
"""Marks a list or an object, which a table's cell holds as JSON: `Annotated[tuple[Turn, ...], Nested]`."""
Verbatim = Annotated[str, BeforeValidator(as_text)]
Text = Annotated[str, BeforeValidator(_as_filled_text)]
"""Not empty, and without the spaces around it."""
Lines = Annotated[str, BeforeValidator(_as_lines)]
"""The same, but the first of several lines keeps its indentation, as code needs."""


_BOOKKEEPING = {"id", "cluster", "domain_name", "dataset", "subset", "split", "written_by", "database"}
"""Fields that file an item or give a path, and that no model sees."""


class Item(BaseModel):
    model_config = ConfigDict(frozen=True)

    columns: ClassVar[Columns]
    id: Text
    copies_before: int = Field(default=0, exclude=True, repr=False)
    """Earlier items of its domain that say the same. The spool counts them."""
    own_columns: Cells = Field(default=(), exclude=True, repr=False)
    """Those of its row that the study does not read. No dump has them, and so no hash or prompt."""

    @property
    def domain(self) -> str:
        return ""

    @property
    def cluster_id(self) -> str:
        """The unit of resampling."""
        return self.id

    @property
    def content_hash(self) -> str:
        """The same for the same item, whatever its row, its id or its file's name."""
        return digest_texts(self.model_dump_json(exclude=_BOOKKEEPING)).hex()[:16]

    @property
    def sample_key(self) -> tuple[str, int]:
        """What seeds its sampled requests. A repeated row asks for another sample, and not the same again."""
        return self.content_hash, self.copies_before

    def all_columns(self) -> Cells:
        """Its fields, as text, and then the user's own columns."""
        fields = self.model_dump(mode="json", exclude=_BOOKKEEPING - {"split", "written_by"})
        texts = {name: text for name, value in fields.items() if (text := cell_text(value))}
        own = ((f"own_{name}" if name in fields else name, text) for name, text in self.own_columns)
        return (*texts.items(), *own)

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        """`position` counts rows from 0; `source` is the file's name without its ending."""
        return cls.model_validate(cls.columns.pick(cells))


ItemT = TypeVar("ItemT", bound=Item)


def read_items(source: Path | Source, item_type: type[ItemT]) -> Iterator[ItemT]:
    name = Source.of(source).name
    return checked_items(
        read_rows(source, item_type.columns),
        lambda cells, position: item_type.from_cells(cells, position, name),
    )


def checked_items(
    rows: Iterable[Row], build: Callable[[Mapping[str, Any], int], ItemT | None]
) -> Iterator[ItemT]:
    """`build` gets a row's cells and its position from 0, and returns None to skip the row."""
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    domains = Spellings()
    for position, (where, cells) in enumerate(rows):
        try:
            item = build(cells, position)
        except ValidationError as error:
            raise InputError(f"{where}: {describe(error)}") from error
        if item is None:
            continue
        if item.domain == "all":
            raise InputError(f"{where}: the domain 'all' names the mean over domains. Rename it.")
        if clash := domains.clash(item.domain):
            raise InputError(f"{where}: the domain {item.domain!r} {clash}.")
        file, _, row = where.rpartition(", ")
        if earlier := seen.get((item.domain, item.id)):
            other = earlier[1] if earlier[0] == file else ", ".join(earlier)
            raise InputError(f"{where}: id {item.id!r} is also that of {other}. Give each row its own.")
        seen[item.domain, item.id] = sys.intern(file), row
        yield item.model_copy(update={"own_columns": own}) if (own := cells.get(OWN_COLUMNS)) else item


def describe(error: ValidationError) -> str:
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"]))
    if first["type"] == "value_error":
        return f"{field} {first['ctx']['error']}.".strip()
    if first["type"] == "missing":
        return f"{field} is missing. Add it."
    return f"{field}: {first['msg']}."
