"""Tables of items for a paper. An item's texts share one column, which takes the rest of the line."""

from collections.abc import Iterator, Sequence

import polars as pl

from rolebias.analysis.catalog import Catalog
from rolebias.report.item_sheets import ItemList, item_lists
from rolebias.report.latex import baseline_of, joined, meaning_of
from rolebias.report.latex_layout import (
    EMS_A_CHARACTER,
    LINE,
    MOST_LINES,
    PADDING,
    TableRow,
    floats,
    height,
    kind,
)
from rolebias.report.latex_text import latex_number, latex_text, settable, without_folders
from rolebias.report.sheets import experiment_title

_LONGEST_ID, _MOST_CHARACTERS = 14, 240


def items_as_latex(
    items: pl.DataFrame, patterns: Sequence[str], picked: str, total: pl.DataFrame, catalog: Catalog
) -> str:
    """A table for each model. `picked` says how these items were picked from the `total`."""
    sides = [name for name in ("model", "baseline") if name in items.columns]
    short = without_folders(label for name in sides for label in items[name].unique())
    found: list[str] = []
    for one in item_lists(items, patterns):
        first = one.first | {name: short[one.first[name]] for name in sides}
        description = catalog.of(first["study"], first["probe"]).description
        count = len(total.filter(*(pl.col(name) == value for name, value in one.key.items())))
        title = f"Items of {experiment_title(first)}"
        told = f"{title}: the first {len(one.rows):,} of {count:,}, {picked}. "
        if "baseline" in sides:
            against = baseline_of(first, [(first["model"], first["baseline"])])
            told += f"Each has its {first['metric']} in {against} (before) and in {first['model']} (after)."
        else:
            told += f"Each has its {first['metric']} (effect) in {first['model']}."
        caption = [
            told,
            meaning_of(first["metric"], first["unit"], description),
            "A single item has no interval.",
            *([f"The number that they are part of is {one.caution}."] if one.caution else []),
        ]
        found += _floats(title, latex_text(" ".join(caption)), one)
    return joined(found)


def _floats(title: str, caption: str, one: ItemList) -> Iterator[str]:
    ids = [
        [settable(text) for text in column]
        for column in zip(one.ids, *(r.ids for r in one.rows), strict=True)
    ]
    whole = [max(map(len, column)) for column in ids]
    widths = [min(width, _LONGEST_ID) if one.texts else min(width, 48 // len(ids)) for width in whole]
    numbers = [
        max(map(len, column)) for column in zip(one.numbers, *(r.numbers for r in one.rows), strict=True)
    ]
    taken = sum(width + PADDING for width in (*widths, *numbers))
    room = LINE - taken
    # An item must fit a page, however many texts it has.
    most = min(_MOST_CHARACTERS, max(MOST_LINES // max(len(one.texts), 1) - 1, 1) * room)
    entries = []
    for row in one.rows:
        names = [f"{name}: " * (len(one.texts) > 1) for name in one.texts]
        texts = [(name, _cut(text, most)) for name, text in zip(names, row.texts, strict=True) if text]
        cell = r"\newline ".join(
            (rf"\textit{{{latex_text(name, wraps=True)}}}" if name else "") + latex_text(text, wraps=True)
            for name, text in texts
        )
        line = [
            *(latex_text(name, wraps=w < f) for name, w, f in zip(row.ids, widths, whole, strict=True)),
            *[cell] * bool(one.texts),
            *map(latex_number, row.numbers),
        ]
        tall = max(sum(height(name + text, room) for name, text in texts), *map(height, row.ids, widths))
        entries.append(TableRow([line], tall))
    rest = rf"p{{\dimexpr\linewidth-{EMS_A_CHARACTER * taken:.1f}em\relax}}"
    kinds = [*map(kind, whole, widths), *[rest] * bool(one.texts), *"r" * len(numbers)]
    named = [one.texts[0] if len(one.texts) == 1 else "texts"] if one.texts else []
    headings = [*map(latex_text, one.ids), *(latex_text(name, wraps=True) for name in named), *one.numbers]
    return floats(title, caption, kinds, [headings], entries, LINE if one.texts else taken)


def _cut(text: str, most: int) -> str:
    text = settable(" ".join(text.split()))
    if len(text) <= most:
        return text
    start = text[: most - 1]
    return f"{start.rpartition('[')[0] if '[' in start[-8:] and not start.endswith(']') else start}…"
