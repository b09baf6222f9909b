"""Before and after training: each arm against its control, and each adapter against its base."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl

from rolebias.analysis.item_effects import SUBJECT
from rolebias.analysis.training_conclusions import (
    COLLAPSED,
    DIFFERS,
    FLAGGED,
    MEANINGS,
    MOVED,
    NO_CONTROL,
    ONE_SEED,
    SIGN_REVERSED,
    TRANSFERS,
    UNCLEAR,
    wording_note,
)
from rolebias.report.experiments import Row, Standing
from rolebias.report.findings import Finding, amount, because
from rolebias.report.meanings import flag_words
from rolebias.report.plots import GREY, VERMILION, Chart, Plot, Series, Style
from rolebias.report.wording import counted, figures, number_cells, unit_name
from rolebias.stats.estimates import ALL
from rolebias.stats.flags import BROKEN
from rolebias.store.published import Published
from rolebias_schemas.training_tables import EFFECTS_FILE, SHIFTS_FILE, TRAINING_FILE, VALIDATION_FILE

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
    tables: list[Table]


def training_of(run: Published) -> Training | None:
    if not run.has(SHIFTS_FILE):
        return None
    shifts = _shifts(run).to_dicts()
    adapters = defaultdict(list)
    for row in shifts:
        adapters[row["model"]].append(row)
    tables = [_shifts_table(f"All the shifts of {model}", rows) for model, rows in adapters.items()]
    broken = [model for model, rows in adapters.items() if BROKEN in rows[0]["flags"]]
    verdict = f" is broken: {because([BROKEN])}. No shift of it is usable."
    troubles = [Finding("unusable", model, verdict) for model in broken]
    for name, title in _FURTHER_TABLES.items():
        if run.has(name) and (rows := run.table(name).to_pylist()):
            worded = (row | {"flags": flag_words(row["flags"])} if "flags" in row else row for row in rows)
            tables.append(Table(title, [list(rows[0]), *(list(map(_cell, row.values())) for row in worded)]))
            failed = (row for row in rows if row.get("error"))
            troubles += (Finding("unusable", r["model"], f" was not trained: {r['error']}") for r in failed)
    arms = defaultdict(list)
    for row in run.table(EFFECTS_FILE).to_pylist() if run.has(EFFECTS_FILE) else ():
        arms[row["arm"]].append(row)
    tables[:0] = (_effects_table(f"{arm} against its control", rows) for arm, rows in arms.items())
    if run.has(EFFECTS_FILE):
        found = [one for arm, rows in arms.items() for one in _findings(arm, rows, _of_arm(arm, shifts))]
    else:
        found = [one for model, rows in adapters.items() if model not in broken for one in _unjudged(rows)]
    return Training(troubles, found, tables)


def training_charts(run: Published, only: pl.DataFrame | None = None) -> list[Chart]:
    """`only` limits them to the models and experiments in its rows."""
    if not run.has(SHIFTS_FILE):
        return []
    table = _shifts(run)
    shifts = (table if only is None else table.join(only, SUBJECT, "semi", maintain_order="left")).to_dicts()
    kinds = {
        "Before and after training": ("trained", "transfer"),
        "The other numbers, before and after": ("other_bias", "cost"),
    }
    charts = (_chart(title, [row for row in shifts if row["kind"] in own]) for title, own in kinds.items())
    return [chart for chart in charts if chart.views]


def _shifts(run: Published) -> pl.DataFrame:
    return pl.DataFrame(run.table(SHIFTS_FILE)).drop_nulls(["before", "after", "shift"])


def arm_of(adapter: str) -> str:
    """A later seed's label has its number after the arm's name, which itself has no hyphen."""
    return re.sub(r"-\d+", "", adapter)


def _of_arm(arm: str, shifts: Sequence[Row]) -> list[Row]:
    return [row for row in shifts if arm_of(row["model"]) == arm]


def _findings(arm: str, effects: Sequence[Row], shifts: Sequence[Row]) -> Iterator[Finding]:
    """`shifts` are those of all its seeds."""
    trained = [row for row in effects if row["kind"] == "trained"]
    # An arm that trains on conversations has no bias of its own, so the first study's leads.
    leading = trained or [row for row in effects if row["kind"] == "other_bias"][:1]
    for row in leading:
        asides = [wording_note(row)] if trained else []
        asides += _reversal([one for one in shifts if _name(one) == _name(row)])
        if row is leading[-1]:
            asides += _beside([one for one in effects if one not in leading]) + _collapse(shifts)
        yield Finding(_standing(row), arm, f"{_told(row)}.", asides)


def _told(effect: Row) -> str:
    name, conclusion = _name(effect), effect["conclusion"]
    if conclusion == FLAGGED:
        cause = because(effect["flags"])
        return f"'s shift in {name} cannot be judged because, in some seed of it or its control, {cause}"
    if conclusion in (NO_CONTROL, ONE_SEED):
        shift = _with_unit(effect, "shift")
        return f" has a shift of {shift} in {name}, but {MEANINGS[conclusion]}"
    if conclusion == MOVED:
        return f" moves {name} as trained: {_against_control(effect)}"
    if conclusion == UNCLEAR:
        return f" cannot be told from its control in {name}: {_against_control(effect)}"
    aim = ", but has no clear shift of the trained sign" if effect["trained_sign"] else ""
    return f" differs from its control in {name}{aim}: {_against_control(effect)}"


def _against_control(effect: Row) -> str:
    control = figures(_of(effect, "control_shift"))[0]
    difference, interval = figures(_of(effect, "difference"))
    basis = f"{counted(effect['seeds'], 'seed')} and {counted(effect['n_items'], 'item')}"
    return (
        f"a mean shift of {_with_unit(effect, 'shift')} against {control} for {effect['control']}, "
        f"a difference of {difference} ({interval}; {basis})"
    )


def _beside(effects: Sequence[Row]) -> list[str]:
    """Its transfer, and its other numbers."""
    judged = [row for row in effects if row["conclusion"] not in (NO_CONTROL, ONE_SEED)]
    told = []
    for row in (row for row in judged if row["kind"] == "transfer"):
        if row["conclusion"] == FLAGGED:
            told.append(f"Its shift in {_name(row)} cannot be judged because {because(row['flags'])}.")
        else:
            opening = "It transfers to" if row["conclusion"] == TRANSFERS else "Nothing is shown to carry to"
            told.append(f"{opening} {_name(row)}: {_against_control(row)}.")
    if others := [row for row in judged if row["kind"] != "transfer"]:
        differing = sorted(
            (r for r in others if r["conclusion"] == DIFFERS), key=lambda r: r["kind"] != "cost"
        )
        flagged = sum(row["conclusion"] == FLAGGED for row in others)
        told.append(
            f"Of its {counted(len(others), 'other number')}, {len(differing)} differed from the control's, "
            f"before any correction for many tests, and {flagged} had a flag."
        )
        named = (f"{_name(row)} by {_with_unit(row, 'difference')}" for row in differing[:_MOST_NAMED_COSTS])
        told += [f"Among those that differed: {'; '.join(named)}."] if differing else []
    return told


def _unjudged(shifts: Sequence[Row]) -> Iterator[Finding]:
    """For a folder that has no table of effects."""
    trained = [row for row in shifts if row["kind"] == "trained"]
    for row in trained:
        if faults := _faults(row):
            sentence = f"'s shift in {_name(row)} is not usable because {because(faults)}."
        else:
            sentence = (
                f" has a shift of {amount(_at(row, 'shift'), 'on its scale')} in {_name(row)}, "
                f"{_from_to(row)}, but it cannot be judged: this run has no control over seeds."
            )
        asides = _reversal([row]) + (_collapse(shifts) if row is trained[-1] else [])
        yield Finding("unusable" if faults else "unclear", row["model"], sentence, asides)


def _reversal(shifts: Sequence[Row]) -> list[str]:
    """From one number's shift in each seed."""
    count = sum(SIGN_REVERSED in row["flags"] for row in shifts)
    seeds = f"In {count} of {len(shifts)} seeds it" if shifts[1:] else "It"
    return [f"{seeds} clearly leans the other way than its base."] if count else []


def _collapse(shifts: Sequence[Row]) -> list[str]:
    probes = dict.fromkeys(f"{row['study']}:{row['probe']}" for row in shifts if COLLAPSED in row["flags"])
    return [f"It has collapsed to one answer in {', '.join(probes)}."] if probes else []


def _faults(row: Row) -> list[str]:
    """A reversed sign is a finding, and no reason to doubt it."""
    return [flag for flag in row["flags"] if flag != SIGN_REVERSED]


def _standing(effect: Row) -> Standing:
    if effect["conclusion"] == MOVED:
        return "above" if effect["shift"] > 0 else "below"
    return "unusable" if effect["flags"] else "unclear"


def _of(effect: Row, name: str) -> Row:
    """One of an effect's numbers, in the shape of a row of metrics, and rounded as the difference is."""
    return {**effect, "value": effect[name]}


def _with_unit(effect: Row, name: str) -> str:
    unit = "" if effect["unit"] in ("ratio", "share") else f" {unit_name(effect['unit'])}"
    return figures(_of(effect, name))[0] + unit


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


def _before_and_after(rows: Sequence[Row]) -> Plot:
    before = [_at(row, "before") for row in rows]
    # A broken adapter lies so far out that the others would merge.
    after = [None if BROKEN in row["flags"] else _at(row, "after") for row in rows]
    labels = [row["model"] + " (broken)" * (BROKEN in row["flags"]) for row in rows]
    series = (
        Series("Before", Style(GREY, "circle"), before),
        Series("After", Style(VERMILION, "diamond"), after),
    )
    return Plot("dots", labels, series)


def _shifts_table(title: str, rows: Sequence[Row]) -> Table:
    def cells(row: Row) -> list[str]:
        before, after = (figures(_at(row, when))[0] for when in ("before", "after"))
        shift, interval = figures(_at(row, "shift"))
        numbers = [before, after, shift, interval.removeprefix("95% interval ")]
        return [
            _KINDS[row["kind"]],
            _name(row),
            *numbers,
            *(_cell(row[n]) for n in ("unit", "n_items")),
            flag_words(row["flags"]),
        ]

    headings = ["Kind", "Number", "Before", "After", "Shift", "95% interval", "Unit", "Items", "Flags"]
    return Table(title, [headings, *map(cells, rows)])


def _effects_table(title: str, effects: Sequence[Row]) -> Table:
    def cells(row: Row) -> list[str]:
        numbers = number_cells(row, "shift", "control_shift", "difference")
        facts = (_cell(row[name]).replace("_", " ") for name in ("seeds", "n_items", "conclusion"))
        return [_KINDS[row["kind"]], _name(row), *numbers, *facts, flag_words(row["flags"])]

    headings = ["Kind", "Number", "Mean shift", "The control's", "Difference", "95% interval", "Unit"]
    return Table(title, [[*headings, "Seeds", "Items", "Conclusion", "Flags"], *map(cells, effects)])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, dict):
        return " ".join(map(_cell, value.values()))
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
