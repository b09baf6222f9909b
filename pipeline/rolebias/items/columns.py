"""The columns that a reader needs, and how they are found among a file's headings."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from rolebias.errors import InputError, suggest

MOST_TITLE_ROWS = 20


class ColumnError(InputError):
    """The headings do not fit, whatever the rows hold."""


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
    mapping: Mapping[str, str] = field(default_factory=dict)
    """From a field to the user's column for it. Set by `mapped`."""
    confidential: bool = False
    """Messages quote no headings, since a file that lacks them has its text in their place."""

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
        return unmatched + [name for name in self.required if name not in present]

    def check(self, names: Sequence[str], where: str) -> None:
        if missing := self.missing(names):
            shown = [] if self.confidential else [name[:40] for name in names[:200] if name]
            if heading := self.mapping.get(missing[0]):
                fix = suggest(heading, shown) if shown else "Check the column mapping."
                raise ColumnError(f"{where}: no column {heading!r}, which is mapped to {missing[0]}. {fix}")
            found = "" if self.confidential else f"; found: {', '.join(shown[:20]) or 'none'}"
            raise ColumnError(
                f"{where}: missing {', '.join(missing)}. Add, rename or map these columns{found}."
            )
        for name in sorted(self.used):
            if names.count(name) > 1:
                raise InputError(f"{where}: {name} appears more than once. Keep one.")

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
