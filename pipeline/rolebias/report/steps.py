"""A metric over the steps of training: its table, its findings and its chart."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.over_steps import CHANGE, START
from rolebias.report.experiments import Key, Row, in_points
from rolebias.report.findings import Finding, because
from rolebias.report.formats import Sheet, printable
from rolebias.report.plots import Chart, Plot, Series, styles
from rolebias.report.sheets import experiment_title
from rolebias.report.terminal import print_sheets
from rolebias.report.wording import counted, figures, number_cells, shortened, unit_name
from rolebias.store.published import COMPARISONS_FILE, Published
from rolebias.studies.metric import Metric

IS_STEP = pl.col("kind").is_in([START, CHANGE])
_LEVEL = 0.05


class StepLine(NamedTuple):
    """One metric of one training run in one experiment, as rows of the comparisons."""

    start: Row
    changes: Sequence[Row]


def step_lines(comparisons: pl.DataFrame) -> list[StepLine]:
    """In each run, the headline comes first."""
    groups = comparisons.filter(IS_STEP).group_by(*EXPERIMENT, "training_run", "metric", maintain_order=True)
    lines = (group.sort("step").to_dicts() for _, group in groups)
    return [StepLine(start, changes) for start, *changes in lines]


def published_lines(run: Published) -> list[StepLine]:
    return step_lines(pl.DataFrame(run.table(COMPARISONS_FILE))) if run.has(COMPARISONS_FILE) else []


def lines_of(lines: Sequence[StepLine], key: Key) -> list[StepLine]:
    return [line for line in lines if all(line.start[name] == getattr(key, name) for name in EXPERIMENT)]


def step_sheets(lines: Sequence[StepLine]) -> Iterator[Sheet]:
    headings = ["model", "step", "difference", "95% interval", "unit", "corrected p", "items", "flags"]
    for start, changes in lines:
        rows = [
            [
                row["subject"],
                row["step"],
                *number_cells(row, "value"),
                _p(row),
                row["n"],
                ", ".join(row["flags"]),
            ]
            for row in changes
        ]
        title = f"{experiment_title(start)}: {start['metric']} of {start['training_run']}"
        yield Sheet(f"{title}, against {figures(start)[0]} at step {start['step']}", headings, rows)


def step_notes(lines: Sequence[StepLine], catalog: Catalog) -> list[str]:
    notes = []
    for line in lines:
        found = _finding(line, catalog)
        sentences = [f"In {experiment_title(line.start)}, {found.subject}{found.sentence}", *found.asides]
        notes.append(printable(" ".join(sentences)))
    return notes


def print_steps(comparisons: pa.Table | None, catalog: Catalog | None) -> None:
    if comparisons is not None and (lines := step_lines(pl.DataFrame(comparisons))):
        print()
        print_sheets(step_sheets(lines), step_notes(lines, catalog or Catalog()))


def step_findings(lines: Sequence[StepLine], catalog: Catalog) -> list[Finding]:
    """Of one experiment. A further metric speaks only where a run's headline is flagged."""
    told: dict[str, Finding] = {}
    for line in lines:
        found = _finding(line, catalog)
        if (first := told.setdefault(found.subject, found)) is found:
            continue
        if first.standing == "unusable" and found.standing != "unusable":
            told[found.subject] = first._replace(asides=[*first.asides, f"The run{found.sentence}"])
    return list(told.values())


def step_chart(lines: Sequence[StepLine]) -> Chart | None:
    """Of one experiment, with a view per metric."""
    views = {}
    for metric in dict.fromkeys(line.start["metric"] for line in lines):
        own = [line for line in lines if line.start["metric"] == metric]
        levels = [{row["step"]: row for row in _points(line)} for line in own]
        steps = sorted({step for rows in levels for step in rows})
        names = shortened([line.start["training_run"] for line in own])
        series = [
            Series(name, style, [rows.get(step) for step in steps])
            for name, style, rows in zip(names, styles(), levels, strict=False)
        ]
        places = [f"step {step:,}" for step in steps]
        views[metric] = Plot("lines", places, series, across="training step", steps=steps)
    note = (
        "Each point is the first checkpoint's value plus the paired change from it. Bars are that change's "
        "95% intervals, before the correction for the number of steps. A dashed line marks the start."
    )
    return Chart("Change over training", note, views, wide=True) if views else None


def _points(line: StepLine) -> list[Row]:
    level = line.start["value"]
    moved = (
        {**row, "change": row}
        | {n: level + row[n] for n in ("value", "ci_low", "ci_high") if row[n] is not None}
        for row in line.changes
    )
    return [{**row, "n_items": row["n"]} for row in ({**line.start, "ci_low": None, "ci_high": None}, *moved)]


def _finding(line: StepLine, catalog: Catalog) -> Finding:
    start, changes = line
    run, metric, last = start["training_run"], start["metric"], changes[-1]
    allowed = f", allowing for {len(changes)} later steps" if changes[1:] else ""
    if not (usable := [row for row in changes if not row["flags"]]):
        cause = because(start["flags"] or last["flags"])
        return Finding("unusable", run, f"'s change in {metric} over training is not usable because {cause}.")
    described = catalog.of(start["study"], start["probe"]).description.metric(metric)
    moved, asides = partial(_moved, described), []
    if flagged := [f"{row['step']:,}" for row in changes if row["flags"]]:
        asides.append(f"Flagged steps are not judged: {', '.join(flagged)}.")
    since = f"from its {figures(start)[0]} at step {start['step']:,}"
    if not (first := next(filter(_is_clear, usable), None)):
        sentence = f" shows no clear change in {metric} {since}{allowed}."
        return Finding(
            "unclear", run, f"{sentence} At step {usable[-1]['step']:,} {moved(usable[-1])}.", asides
        )
    if first is not usable[-1]:
        no_longer = "" if _is_clear(usable[-1]) else ", which is no longer clear"
        asides.insert(0, f"At step {usable[-1]['step']:,} {moved(usable[-1])}{no_longer}.")
    sentence = f" first clearly moved {metric} at step {first['step']:,}, {since}{allowed}: {moved(first)}."
    return Finding("above" if first["value"] > 0 else "below", run, sentence, asides)


def _is_clear(change: Row) -> bool:
    return change["p_corrected"] is not None and change["p_corrected"] < _LEVEL


def _moved(metric: Metric, change: Row) -> str:
    value, interval = figures(change)
    told = f"the change is {value} {unit_name(change['unit'])} ({interval}; {counted(change['n'], 'item')})"
    if (observed := in_points(change, metric.in_points)) is change:
        return told
    return f"{told}, or {figures(observed)[0]} points in the shift that one observes"


def _p(change: Row) -> str:
    return "n/a" if change["p_corrected"] is None else f"{change['p_corrected']:.2g}"
