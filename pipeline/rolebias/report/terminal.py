"""Tables in the terminal."""

import logging
import sys
from collections.abc import Iterable, Sequence

import polars as pl
import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.precision import Attained
from rolebias.report.formats import NUMERIC, Sheet, printable
from rolebias.report.precision import precision_hints, precision_sheet
from rolebias.report.sheets import flag_notes, metric_notes, metric_sheets, shown_metrics, with_contrasts

log = logging.getLogger(__name__)

_NUMERIC = {*NUMERIC, "requests", "stored", "tokens", "shared", "too long", "in prompts", "in replies"}


def print_metrics(metrics: pa.Table, catalog: Catalog | None = None) -> None:
    """Each headline metric, and those to read beside it."""
    catalog = catalog or Catalog()
    shown = shown_metrics(pl.DataFrame(metrics), catalog=catalog)
    sheets = metric_sheets(with_contrasts(shown, catalog))
    print_sheets(sheets, [*metric_notes(shown, catalog), *flag_notes(shown)])


def print_precision(metrics: pa.Table, attained: Sequence[Attained]) -> None:
    """Where each model stopped; or, if no precision was asked for, what one would take."""
    if attained:
        print()
        print_table(*precision_sheet(attained))
    else:
        for hint in precision_hints(pl.DataFrame(metrics)):
            log.info("%s", hint)


def print_sheets(sheets: Iterable[Sheet], notes: Sequence[str]) -> None:
    for sheet in sheets:
        print_table(*sheet)
    for note in notes:
        print(note)


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is printed once for each run of rows that share it."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in _NUMERIC else "left", overflow="fold")
    previous = None
    for first, *rest in rows:
        table.add_row(*map(_plain, ("" if first == previous else first, *rest)))
        previous = first
    # A pipe has no width to fit.
    console = Console(width=None if sys.stdout.isatty() else 1000)
    console.print(_plain(title), style="bold")
    console.print(table, "")


def _plain(value: object) -> Text:
    """Users' text is neither markup nor terminal codes."""
    return Text(printable(value))
