"""Tables as text for other programs. In each format, users' and models' text stays text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from rolebias.analysis.selection import flat

NUMERIC = {
    "value",
    "95% interval",
    "effect",
    "before",
    "after",
    "difference",
    "worsening",
    "tolerance",
    "p",
    "items",
}
"""Headings under which there are only our own numbers."""

_FORMULA = r"^([\s\p{C}]*[=+\-@\uFF1D\uFF0B\uFF0D\uFF20]|[\t\r\n])"
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_NUMBER = re.compile(r"\[[-+\d., e]+\]|[-+\d.,/ e]*")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


class Sheet(NamedTuple):
    """A table for people."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


def as_csv(frame: pl.DataFrame) -> str:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers are left alone."""
    guarded = flat(frame).with_columns(pl.selectors.string().str.replace(_FORMULA, "'${1}"))
    return guarded.write_csv(quote_style="non_numeric")


def as_json(content: object) -> str:
    """A frame becomes a list of rows."""
    return json.dumps(content, indent=2, allow_nan=False, default=pl.DataFrame.to_dicts) + "\n"


def as_markdown(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    blocks = []
    for sheet in sheets:
        headings, *rows = _escaped_cells(sheet)
        rule = ["--:" if heading in NUMERIC else "---" for heading in sheet.headings]
        blocks.append(f"**{_escaped(printable(sheet.title))}**")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows)))
    return "\n\n".join([*blocks, *map(_escaped, notes)]) + "\n"


def printable(value: object) -> str:
    """On one line, and with no terminal codes."""
    text = f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text).translate(_HTML)


def _escaped_cells(sheet: Sheet) -> Iterator[list[str]]:
    yield list(map(_escaped, sheet.headings))
    for row in sheet.rows:
        cells = zip(sheet.headings, map(printable, row), strict=True)
        # A user's own column may have such a heading too.
        yield [
            cell if heading in NUMERIC and _NUMBER.fullmatch(cell) else _escaped(cell)
            for heading, cell in cells
        ]
