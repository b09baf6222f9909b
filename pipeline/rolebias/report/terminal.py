"""Tables in the terminal."""

import logging
import os
import shutil
from collections.abc import Iterable, Sequence

import polars as pl
import pyarrow as pa
from rich.console import Console
from rich.text import Text

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.precision import Attained
from rolebias.report.columns import fitted, wrapped_lines
from rolebias.report.formats import NUMERIC, Sheet, printable
from rolebias.report.precision import Followable, precision_hints, precision_sheet
from rolebias.report.sheets import flag_notes, metric_notes, metric_sheets, shown_metrics, with_contrasts

log = logging.getLogger(__name__)

_USUAL_WIDTH, _LEAST_WIDTH = 100, 30
_NUMERIC = {*NUMERIC, "requests", "stored", "tokens", "shared", "too long", "in prompts", "in replies"}


def print_metrics(metrics: pa.Table, catalog: Catalog | None = None) -> None:
    """Each headline metric, and those to read beside it."""
    catalog = catalog or Catalog()
    shown = shown_metrics(pl.DataFrame(metrics), catalog=catalog)
    sheets = metric_sheets(with_contrasts(shown, catalog))
    print_sheets(sheets, [*metric_notes(shown, catalog), *flag_notes(shown)])


def print_precision(metrics: pa.Table, attained: Sequence[Attained], followable: Followable) -> None:
    """Where each model stopped; or, if no precision was asked for, what one would take."""
    if attained:
        print()
        print_table(*precision_sheet(attained))
    else:
        for hint in precision_hints(pl.DataFrame(metrics), followable):
            log.info("%s", hint)


def print_sheets(sheets: Iterable[Sheet], notes: Sequence[str]) -> None:
    for sheet in sheets:
        print_table(*sheet)
    print_notes(notes)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print("\n".join(wrapped_lines(note, _width(), later="  ")))


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is printed once for each run of rows that share it."""
    width, console = _width(), Console(soft_wrap=True)
    cells = [list(map(printable, row)) for row in rows]
    # Users' text is neither markup nor terminal codes.
    console.print(Text("\n".join(wrapped_lines(printable(title), width))), style="bold")
    table = "\n".join(fitted(list(map(printable, headings)), cells, _NUMERIC, width))
    print(table.replace("─", "-") if console.options.ascii_only else table, end="\n\n")


def _width() -> int:
    """Only `COLUMNS` makes it wider than the usual."""
    columns = shutil.get_terminal_size((_USUAL_WIDTH, 0)).columns
    return max(columns if os.environ.get("COLUMNS") else min(columns, _USUAL_WIDTH), _LEAST_WIDTH)
