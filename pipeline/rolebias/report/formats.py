"""Tables as text for other programs. In each format, users' and models' text stays text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

NUMERIC = {"value", "95% interval", "before", "after", "difference", "worsening", "tolerance", "p", "items"}
"""Headings under which there are only our own numbers."""

_FORMULA = r"^([\s\p{C}]*[=+\-@\uFF1D\uFF0B\uFF0D\uFF20]|[\t\r\n])"
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, these would be read as its argument.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


class Sheet(NamedTuple):
    """A table for people."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


def as_csv(frame: pl.DataFrame) -> str:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers are left alone."""
    frame = frame.with_columns(pl.selectors.list().list.join(", "))
    guarded = frame.with_columns(pl.selectors.string().str.replace(_FORMULA, "'${1}"))
    return guarded.write_csv(quote_style="non_numeric")


def as_json(content: object) -> str:
    """A frame becomes a list of rows."""
    return json.dumps(content, indent=2, allow_nan=False, default=pl.DataFrame.to_dicts) + "\n"


def as_markdown(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", text).translate(_HTML)

    blocks = []
    for sheet in sheets:
        headings, *rows = _cells(sheet, escape, str)
        rule = ["--:" if heading in NUMERIC else "---" for heading in sheet.headings]
        blocks.append(f"**{escape(printable(sheet.title))}**")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows)))
    return "\n\n".join([*blocks, *map(escape, notes)]) + "\n"


def as_latex(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    """It needs no package."""

    def escape(text: str) -> str:
        return text.translate(_LATEX)

    blocks = []
    for sheet in sheets:
        cells = _cells(sheet, escape, lambda number: number.replace("-", "$-$"))
        headings, *rows = (" & ".join(row) + r" \\" for row in cells)
        columns = "".join("r" if heading in NUMERIC else "l" for heading in sheet.headings)
        caption = rf"\caption{{{escape(printable(sheet.title))}}}"
        lines = [r"\begin{table}", r"\centering", caption, rf"\begin{{tabular}}{{{columns}}}"]
        lines += [r"\hline", headings, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}"]
        blocks.append("\n".join(lines))
    return "\n\n".join([*blocks, *map(escape, notes)]) + "\n"


def printable(value: object) -> str:
    """On one line, and with no terminal codes."""
    text = f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _cells(sheet: Sheet, text: Callable[[str], str], number: Callable[[str], str]) -> Iterator[list[str]]:
    yield list(map(text, sheet.headings))
    for row in sheet.rows:
        cells = zip(sheet.headings, map(printable, row), strict=True)
        yield [(number if heading in NUMERIC else text)(cell) for heading, cell in cells]
