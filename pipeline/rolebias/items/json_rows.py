"""JSON Lines and JSON arrays, read one row at a time however large the file is."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from rolebias.errors import InputError
from rolebias.items.columns import Columns, Row, column_name
from rolebias.items.json_values import NumberText
from rolebias.items.limits import MOST_LEVELS, MOST_ROW_CHARACTERS, TOO_DEEP, too_deep, too_long
from rolebias.items.text import open_text

_BLANK = re.compile(r"[\s\ufeff]*")


class _Repeating(dict[str, Any]):
    """An object that remembers all its keys, since a dict hides repeated ones."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.all_keys = [key for key, _ in pairs]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else _Repeating(pairs)


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=NumberText, parse_float=NumberText, parse_constant=lambda _: None
)
"""Keeps numbers as they are written."""


def json_rows(path: Path, label: str, columns: Columns, encoding: str | None) -> Iterator[Row]:
    keys: list[str] | None = None
    names: list[str] = []
    with open_text(path, label, encoding) as file:
        for where, value in _values(_Scanner(file, label)):
            if not isinstance(value, dict):
                raise InputError(f"{where}: expected an object with {', '.join(columns.required)}.")
            if isinstance(value, _Repeating):
                columns.check(list(map(column_name, value.all_keys)), where)
            if list(value) != keys:
                keys, names = list(value), list(map(column_name, value))
                columns.check(names, where)
            yield Row(where, dict(zip(names, value.values(), strict=True)))


class _Scanner:
    """A window on a file, which always holds the longest row allowed."""

    def __init__(self, file: TextIO, label: str) -> None:
        self.label, self.line = label, 1
        self._file, self._text, self._at, self._ended = file, "", 0, False
        self._dropped = 0
        """Characters of the window's first line that lie before the window."""

    def peek(self) -> str:
        """The next character that is not blank; empty at the end."""
        while True:
            if not self._ended and len(self._text) - self._at <= MOST_ROW_CHARACTERS:
                more = self._file.read(2 * MOST_ROW_CHARACTERS)
                self._dropped = self._column(self._at) - 1
                self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more
                continue
            blank = _BLANK.match(self._text, self._at)
            if not blank or blank.end() == self._at:
                return self._text[self._at : self._at + 1]
            self._advance(blank.end())

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self, where: str) -> Any:
        start = self._at
        try:
            value, end = DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            reach = len(self._text) if error.msg.startswith("Unterminated") else error.pos
            if reach - start >= MOST_ROW_CHARACTERS - 16 and len(self._text) - start > MOST_ROW_CHARACTERS:
                raise too_long(where) from error
            # A line that was cut short fails only at the start of the next.
            self._advance(
                len(self._text[: error.pos].rstrip()) if self._starts_line(error.pos, start) else error.pos
            )
            raise self.invalid(error.msg.removesuffix(" at")) from error
        except RecursionError as error:
            raise InputError(f"{where}: {TOO_DEEP}.") from error
        if end - start > MOST_ROW_CHARACTERS:
            raise too_long(where)
        brackets = self._text.count("[", start, end) + self._text.count("{", start, end)
        if brackets > MOST_LEVELS and isinstance(value, dict) and any(map(too_deep, value.values())):
            raise InputError(f"{where}: {TOO_DEEP}.")
        self._advance(end)
        return value

    def invalid(self, cause: str) -> InputError:
        return InputError(
            f"{self.label}, line {self.line}: not valid JSON ({cause}, column {self._column(self._at)}). "
            "Write one object per line, or one array of objects."
        )

    def _starts_line(self, position: int, start: int) -> bool:
        return position > start and self._text[position - 1] == "\n"

    def _column(self, position: int) -> int:
        newline = self._text.rfind("\n", 0, position)
        return position - newline + (self._dropped if newline < 0 else 0)

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position


def _values(scanner: _Scanner) -> Iterator[tuple[str, Any]]:
    """Values that follow one another, and the entries of arrays."""
    entries = 0
    while scanner.peek():
        if not scanner.take("["):
            where = f"{scanner.label}, line {scanner.line}"
            yield where, scanner.value(where)
            continue
        while not scanner.take("]"):
            entries += 1
            where = f"{scanner.label}, entry {entries}"
            yield where, scanner.value(where)
            if not scanner.take(",") and scanner.peek() != "]":
                raise scanner.invalid("Expecting ',' or ']'")
