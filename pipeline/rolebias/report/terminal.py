"""Tables in the terminal."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import polars as pl
import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rolebias.errors import InputError, suggest
from rolebias.stats.estimands import BALANCED
from rolebias.stats.estimates import ALL
from rolebias.stats.flags import MEANINGS
from rolebias.studies import PROBES

_DECIMALS = {"points": 1}
_NUMERIC = {"value", "95% interval", "p", "items", "requests", "stored", "tokens", "shared", "too long"}


def print_metrics(metrics: pa.Table, names: Sequence[str] = (), by: Collection[str] = ()) -> None:
    """Each headline metric and those to read beside it, or the named ones. `by` has domain or order."""
    frame = pl.DataFrame(metrics)
    known = frame["metric"].unique(maintain_order=True).to_list()
    for name in names:
        if name not in known:
            raise InputError(f"There is no metric {name!r} here. {suggest(name, known)}")
    wanted = list(dict.fromkeys(names or (name for probe in PROBES for name in probe.shown)))
    frame = frame.filter(
        pl.col("metric").is_in(wanted),
        (pl.col("domain") == ALL) | ("domain" in by),
        (pl.col("order") == BALANCED) | ("order" in by),
    ).sort(
        "study",
        "probe",
        "variant",
        "mode",
        "model",
        pl.col("metric").cast(pl.Enum(wanted)),
        maintain_order=True,
    )

    keys = ["model", "metric", *(key for key in ("domain", "order") if key in by)]
    for (study, probe, variant, mode), group in frame.group_by(
        "study", "probe", "variant", "mode", maintain_order=True
    ):
        title = f"{study}:{probe}, {mode}" + ("" if variant == "default" else f", {variant}")
        rows = [[*(row[key] for key in keys), *_numbers(row)] for row in group.iter_rows(named=True)]
        print_table(title, [*keys, "value", "95% interval", "unit", "items", "flags"], rows)
    raised = set(frame["flags"].explode())
    for flag, meaning in MEANINGS.items():
        if flag in raised:
            print(f"{flag}: {meaning}.")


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


def _numbers(row: dict[str, Any]) -> list[str]:
    def number(name: str) -> str:
        return "n/a" if row[name] is None else f"{row[name]:z.{_DECIMALS.get(row['unit'], 3)}f}"

    interval = "n/a" if row["ci_low"] is None else f"[{number('ci_low')}, {number('ci_high')}]"
    items = (
        f"{row['n_items']}/{row['n_items'] + row['n_excluded']}" if row["n_excluded"] else str(row["n_items"])
    )
    return [number("value"), interval, row["unit"], items, ", ".join(row["flags"])]


def _plain(value: object) -> Text:
    """Users' text is neither markup nor terminal codes."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))
