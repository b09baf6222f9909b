"""The columns that a reader needs, and how they are found among a file's headings."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from rolebias.errors import InputError, suggest

MOST_TITLE_ROWS = 20


class ColumnError(InputError):
    """The headings do not fit, whatever the rows hold."""

    def __init__(self, message: str, mapping: Sequence[str] = ()) -> None:
        """`mapping` has a FIELD=HEADING for each column that is missing."""
        super().__init__(message)
        self.mapping = mapping


@contextmanager
def offering_flags() -> Iterator[None]:
    """Around the reading of a file whose columns `--column` can map."""
    try:
        yield
    except ColumnError as error:
        if not error.mapping:
            raise
        flags = " ".join(f"--column {pair}" for pair in error.mapping)
        raise ColumnError(f"{error} To map them, add: {flags}") from error


class Row(NamedTuple):
    where: str
    """The file and line, for messages."""
    cells: dict[str, Any]
    """By the column's own name in lower case, with underscores. Numbers are text."""


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    return re.sub(r"\W+", "_", heading.lower()).strip("_") or heading.strip()


@dataclass(frozen=True)
class Columns:
    required: Sequence[str]
    optional: Sequence[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names under which a column is accepted."""
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """From an optional column to the required one that a file with it may lack."""
    otherwise: str = ""
    """Said of a file that has none of the required columns, where it may be meant as another kind."""
    mapping: Mapping[str, str] = field(default_factory=dict)
    """From a field to the user's column for it. Set by `mapped`."""
    confidential: bool = False
    """Messages quote no headings, since a file that lacks them has its text in their place."""
    keep_others: bool = False
    """The other columns are read too, as far as they can be."""

    @cached_property
    def used(self) -> frozenset[str]:
        """The file's columns that are read."""
        replaced = {name for name, proper in self._proper.items() if proper in self.mapping}
        return frozenset((self._proper.keys() - replaced) | set(self.mapping.values()))

    @cached_property
    def _proper(self) -> dict[str, str]:
        return dict(self.aliases) | {name: name for name in (*self.required, *self.optional)}

    def mapped(self, headings: Mapping[str, str]) -> Self:
        """With the user's own heading for some fields, which wins over a column of the field's name."""
        mapping: dict[str, str] = {}
        for given, heading in headings.items():
            if (name := self._proper.get(column_name(given))) is None:
                turned = column_name(heading) in self._proper
                fix = "Write our field first, then your heading." if turned else suggest(given, self._proper)
                raise ColumnError(f"The column mapping names an unknown field, {given!r}. {fix}")
            if name in mapping:
                raise InputError(f"The column mapping names {name} twice. Keep one.")
            if not heading.strip():
                raise InputError(f"The column mapping gives {given} no heading. Add it.")
            mapping[name] = column_name(heading)
        return replace(self, mapping=mapping) if mapping else self

    def missing(self, names: Iterable[str]) -> list[str]:
        found = set(names)
        present = {self.aliases.get(name, name) for name in found} | self.mapping.keys()
        present |= {required for name, required in self.stand_ins.items() if name in present}
        unmatched = [name for name, heading in self.mapping.items() if heading not in found]
        # A file that has one stand-in is told of the other, and not of a column from another layout.
        called = {required: name for name, required in self.stand_ins.items()}
        called = called if present & self.stand_ins.keys() else {}
        return unmatched + [called.get(name, name) for name in self.required if name not in present]

    def check(self, names: Sequence[str], where: str) -> None:
        if missing := self.missing(names):
            shown = [] if self.confidential else [name[:40] for name in names[:200] if name]
            if heading := self.mapping.get(missing[0]):
                fix = suggest(heading, shown) if shown else "Check the column mapping."
                raise ColumnError(f"{where}: no column {heading!r}, which is mapped to {missing[0]}. {fix}")
            found = "" if self.confidential else f"; found: {', '.join(shown[:20]) or 'none'}"
            other = f" {self.otherwise}" if self.otherwise and len(missing) == len(self.required) else ""
            raise ColumnError(
                f"{where}: missing {', '.join(missing)}. Add, rename or map these columns{found}.{other}",
                self._likely_mapping(missing, shown),
            )
        for name in sorted(self.used):
            if names.count(name) > 1:
                raise InputError(f"{where}: {name} appears more than once. Keep one.")

    def _likely_mapping(self, missing: Sequence[str], names: Sequence[str]) -> list[str]:
        """A heading is filled in only where little else could be meant, since a guess may swap answers."""
        spare = [name for name in names if name not in self.used and re.fullmatch(r"\w{1,39}", name)]
        if len(missing) == len(spare) == 1:
            return [f"{missing[0]}={spare[0]}"]
        close = {name: difflib.get_close_matches(name, spare, cutoff=0.75) for name in missing}
        claimed = [heading for headings in close.values() for heading in headings]
        return [
            f"{name}={own[0] if len(own) == 1 and claimed.count(own[0]) == 1 else 'HEADING'}"
            for name, own in close.items()
        ]

    def pick(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        """The known columns under their proper names, which win over aliases."""
        picked = {name: cells[alias] for alias, name in self.aliases.items() if alias in cells}
        return picked | {name: cells[name] for name in (*self.required, *self.optional) if name in cells}


def repeats_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """As in files that were joined."""
    if not 1 < len(names) <= len(cells):
        return False
    return all(
        len(cell) < 200 and column_name(cell) == name for cell, name in zip(cells, names, strict=False)
    )
