"""Before and after training: what each adapter moved, and what that cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from rolebias.report import plots
from rolebias.report.charts import Chart
from rolebias.report.findings import Finding, amount, because
from rolebias.report.plots import Spec, Style
from rolebias.report.results import Row, Standing, excludes_zero
from rolebias.report.wording import counted, figures
from rolebias.stats.estimates import ALL
from rolebias.stats.flags import BROKEN
from rolebias.store.published import Published
from rolebias.training.flags import SIGN_REVERSED
from rolebias_schemas.training_tables import SHIFTS_FILE, TRAINING_FILE, VALIDATION_FILE

_FURTHER_TABLES = {
    TRAINING_FILE: "How each adapter was trained",
    VALIDATION_FILE: "The checkpoints and scales that were tried, on the validation split",
}
_KINDS = {"trained": "Trained on", "transfer": "Transfer", "other_bias": "Another bias", "cost": "Cost"}
_MOST_NAMED_COSTS = 4


class Table(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]
    """The first holds the headings."""


class Training(NamedTuple):
    troubles: list[Finding]
    findings: list[Finding]
    charts: list[Chart]
    tables: list[Table]


def training_of(run: Published) -> Training | None:
    if not run.has(SHIFTS_FILE):
        return None
    shifts = pl.DataFrame(run.table(SHIFTS_FILE)).drop_nulls(["before", "after", "shift"]).to_dicts()
    adapters = defaultdict(list)
    for row in shifts:
        adapters[row["model"]].append(row)
    charts = [
        _chart("Before and after training", [r for r in shifts if r["kind"] in ("trained", "transfer")]),
        _chart("What else training moved", [r for r in shifts if r["kind"] in ("other_bias", "cost")]),
    ]
    tables = [_shifts_table(f"All the shifts of {model}", rows) for model, rows in adapters.items()]
    broken = [model for model, rows in adapters.items() if BROKEN in rows[0]["flags"]]
    verdict = f" is broken: {because([BROKEN])}. No shift of it is usable."
    troubles = [Finding("unusable", model, verdict) for model in broken]
    for name, title in _FURTHER_TABLES.items():
        if run.has(name) and (rows := run.table(name).to_pylist()):
            tables.append(Table(title, [list(rows[0]), *(list(map(_cell, row.values())) for row in rows)]))
            failed = (row for row in rows if row.get("error"))
            troubles += (Finding("unusable", r["model"], f" was not trained: {r['error']}") for r in failed)
    found = [one for model, rows in adapters.items() if model not in broken for one in _findings(model, rows)]
    return Training(troubles, found, [chart for chart in charts if chart.views], tables)


def _findings(model: str, rows: Sequence[Row]) -> Iterator[Finding]:
    trained = [row for row in rows if row["kind"] == "trained"]
    for row in trained:
        asides = ["The sign is reversed: the bias now leans the other way."] * (SIGN_REVERSED in row["flags"])
        asides += _side_effects(rows) if row is trained[-1] else ()
        shift, kind = amount(_at(row, "shift"), "on its scale"), _standing(row)
        if kind == "unusable":
            sentence = f"'s shift in {_name(row)} is not usable because {because(_faults(row))}."
        elif kind == "unclear":
            sentence = f" shows no clear shift in {_name(row)}: {shift}."
        else:
            sentence = f" moves {_name(row)} {_from_to(row)}: a shift of {shift}."
        yield Finding(kind, model, sentence, asides)


def _side_effects(rows: Sequence[Row]) -> list[str]:
    others = [row for row in rows if row["kind"] != "trained"]
    if not others:
        return []
    standings = list(map(_standing, others))
    moved = [row for row, kind in zip(others, standings, strict=True) if kind in ("above", "below")]
    moved.sort(key=lambda row: row["kind"] != "cost")
    named = "; ".join(f"{_name(row)} {_from_to(row)}" for row in moved[:_MOST_NAMED_COSTS])
    told = [
        f"Of its {counted(len(others), 'other number')}, {len(moved)} moved clearly, before any correction "
        f"for many tests, and {standings.count('unusable')} had a flag."
    ]
    told += [f"Among those that moved: {named}."] if moved else []
    collapsed = dict.fromkeys(f"{r['study']}:{r['probe']}" for r in others if "collapsed" in r["flags"])
    return [*told, f"It has collapsed to one answer in {', '.join(collapsed)}."] if collapsed else told


def _faults(row: Row) -> list[str]:
    """A reversed sign is a finding, and no reason to doubt it."""
    return [flag for flag in row["flags"] if flag != SIGN_REVERSED]


def _standing(row: Row) -> Standing:
    if _faults(row):
        return "unusable"
    return "unclear" if not excludes_zero(row) else "above" if row["shift"] > 0 else "below"


def _name(row: Row) -> str:
    place = [f"{row['study']}:{row['probe']}", *(row[key] for key in ("variant", "mode", "domain"))]
    place += [] if row["round"] is None else [f"round {row['round']}"]
    return f"{row['metric']} ({', '.join(part for part in place if part not in ('default', ALL))})"


def _at(row: Row, when: str) -> Row:
    """`before`, `after` or `shift`, in the shape of a row of metrics."""
    low, high = ("ci_low", "ci_high") if when == "shift" else (f"{when}_low", f"{when}_high")
    flags = [] if when == "before" else _faults(row)
    return {**row, "value": row[when], "ci_low": row[low], "ci_high": row[high], "flags": flags}


def _from_to(row: Row) -> str:
    before, after = (figures(_at(row, when))[0] for when in ("before", "after"))
    return f"from {before} to {after}"


def _chart(title: str, shifts: Sequence[Row]) -> Chart:
    numbers = defaultdict(list)
    for row in sorted(shifts, key=lambda row: row["kind"] not in ("trained", "cost")):
        numbers[_name(row)].append(row)
    note = "The base model and each adapter, with 95% intervals."
    return Chart(title, note, {name: _before_and_after(rows) for name, rows in numbers.items()})


def _before_and_after(rows: Sequence[Row]) -> Spec:
    before = [_at(row, "before") for row in rows]
    # A broken adapter lies so far out that the others would merge.
    after = [None if BROKEN in row["flags"] else _at(row, "after") for row in rows]
    labels = [row["model"] + " (broken)" * (BROKEN in row["flags"]) for row in rows]
    styles = Style(plots.GREY, "circle"), Style(plots.VERMILION, "diamond")
    return plots.dots(labels, [("Before", styles[0], before), ("After", styles[1], after)])


def _shifts_table(title: str, rows: Sequence[Row]) -> Table:
    def cells(row: Row) -> list[str]:
        before, after = (figures(_at(row, when))[0] for when in ("before", "after"))
        shift, interval = figures(_at(row, "shift"))
        numbers = [before, after, shift, interval.removeprefix("95% interval ")]
        return [
            _KINDS[row["kind"]],
            _name(row),
            *numbers,
            *(_cell(row[n]) for n in ("unit", "n_items", "flags")),
        ]

    headings = ["Kind", "Number", "Before", "After", "Shift", "95% interval", "Unit", "Items", "Flags"]
    return Table(title, [headings, *map(cells, rows)])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, dict):
        return " ".join(map(_cell, value.values()))
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
