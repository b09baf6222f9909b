"""The tables of items, laid out for people. They have too many columns to show them all."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import polars as pl

from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.selection import column_of
from rolebias.report.formats import Sheet
from rolebias.report.meanings import flag_words
from rolebias.report.sheets import experiment_title
from rolebias.report.wording import decimals_of, unit_name
from rolebias.stats.rows import Row
from rolebias_schemas.tables import ITEM_DIFFERENCES, ITEM_ROWS

SHOWN_ITEMS = 10
_MOST_CHARACTERS = 55
_SENTENCE = 15
"""Text of this mean length tells items apart, where a label would not."""


class ItemCells(NamedTuple):
    ids: Sequence[str]
    numbers: Sequence[str]
    texts: Sequence[str]


class ItemList(NamedTuple):
    """One model's items in one metric, with the headings of each kind of column."""

    key: Row
    first: Row
    ids: Sequence[str]
    numbers: Sequence[str]
    texts: Sequence[str]
    rows: Sequence[ItemCells]

    @property
    def caution(self) -> str:
        """Of the number that the items are part of."""
        flags = self.first["flags"]
        return f"not usable: {flag_words(flags.split(', '))}" if flags else ""


def item_lists(items: pl.DataFrame, patterns: Sequence[str] = ()) -> Iterator[ItemList]:
    """`patterns` name the columns to show in place of the item's text."""
    compared = "baseline" in items.columns
    numbers = ["before", "after", "difference"] if compared else ["effect"]
    named = list(dict.fromkeys(name for pattern in patterns for name in _matching(pattern, items.columns)))
    key = [*EXPERIMENT, "model", "metric", *(["baseline", "baseline_variant"] if compared else [])]
    for _, group in items.group_by(key, maintain_order=True):
        first = group.row(0, named=True)
        columns = [name for name in named if group[name].count()] if patterns else main_text(group)
        ids = ["domain", "item_id"] if group["item_id"].is_duplicated().any() else ["item_id"]
        rows = [
            ItemCells(
                [row[name] for name in ids],
                [_cell(row[name], decimals_of(first["unit"])) or "n/a" for name in numbers],
                [_cell(row[name], 3) for name in columns],
            )
            for row in group.iter_rows(named=True)
        ]
        yield ItemList({name: first[name] for name in key}, first, ids, numbers, columns, rows)


def item_sheets(items: pl.DataFrame, patterns: Sequence[str] = ()) -> Iterator[Sheet]:
    """The item's text is cut to its start, and the columns that `patterns` name are not."""
    for one in item_lists(items, patterns):
        _, first, ids, numbers, texts, cells = one
        rows = [
            [*row.ids, *row.numbers, *(row.texts if patterns else map(_start, row.texts))] for row in cells
        ]
        title = (
            f"{experiment_title(first)}: {first['metric']} ({unit_name(first['unit'])}) of {first['model']}"
        )
        if "baseline" in first:
            other = "" if first["baseline_variant"] == first["variant"] else f", {first['baseline_variant']}"
            title += f", against {first['baseline']}{other}"
        yield Sheet(f"{title} ({one.caution})" if one.caution else title, [*ids, *numbers, *texts], rows)


def item_notes(items: pl.DataFrame, total: int, patterns: Sequence[str]) -> list[str]:
    notes = [f"These are {len(items):,} of {total:,} rows. --top shows more."] if len(items) < total else []
    if not (details := _details(items)):
        return [*notes, "No text or replies are known. Only a sweep's latest run keeps its trials."]
    names = dict.fromkeys(f"{name.partition(':')[0]}:*" if ":" in name else name for name in details)
    return notes if patterns else [*notes, f"--with shows other columns: {', '.join(names)}."]


def _details(items: pl.DataFrame) -> list[str]:
    fixed = {*ITEM_ROWS.names, *ITEM_DIFFERENCES.names}
    return [name for name in items.columns if name not in fixed and items[name].count()]


def main_text(items: pl.DataFrame) -> list[str]:
    texts = [name for name in _details(items) if ":" not in name]
    long = [name for name in texts if items.select(pl.col(name).str.len_chars().mean()).item() >= _SENTENCE]
    prose = [name for name in long if not items[name].str.contains(r"^[\[{]").all()]
    return (prose or long or texts)[:1]


def _matching(pattern: str, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if fnmatchcase(name, pattern)] or [column_of(pattern, columns)]


def _cell(value: object, decimals: int) -> str:
    return "" if value is None else f"{value:z.{decimals}f}" if isinstance(value, float) else str(value)


def _start(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_CHARACTERS else f"{text[: _MOST_CHARACTERS - 1]}…"
