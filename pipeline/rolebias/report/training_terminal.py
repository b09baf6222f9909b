"""A training run's tables in the terminal."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from rolebias.analysis import training_conclusions as conclusions
from rolebias.report.formats import printable
from rolebias.report.terminal import print_notes, print_table
from rolebias.report.wording import counted, number_cells
from rolebias.stats import flags as usual
from rolebias.stats.rows import Row
from rolebias.store.folder import OutputFolder
from rolebias_schemas.training_tables import EFFECTS_FILE, SHIFTS_FILE, TRAINING_FILE

_NAMING = ("kind", "probe", "metric")
_HELD = ("method", "examples", "trained_tokens", "steps", "batch_size", "learning_rate", "rank")


def print_training(folder: str, *, matched: bool) -> None:
    run = OutputFolder(folder).published()
    shifts, effects = (run.table(name).to_pylist() for name in (SHIFTS_FILE, EFFECTS_FILE))
    headings = [*_NAMING, "before", "after", "shift", "95% interval", "unit", "items", "flags"]
    for (model, base), rows in groupby(shifts, itemgetter("model", "base")):
        print_table(f"{model}, against {base}", headings, map(_shift_cells, rows))
    adapters = run.table(TRAINING_FILE).to_pylist()
    if matched or any(row["mismatches"] for row in adapters):
        held = ([row["model"], *map(row.get, _HELD), ", ".join(row["mismatches"])] for row in adapters)
        print_table("What was held equal", ["model", *_HELD, "mismatches"], held)
    print_effects(effects)
    raised = {flag for row in shifts for flag in row["flags"]}
    meanings = conclusions.FLAG_MEANINGS | usual.MEANINGS
    print_notes(f"{flag}: {meaning}." for flag, meaning in meanings.items() if flag in raised)


def print_effects(effects: Sequence[Row]) -> None:
    headings = [*_NAMING, "shift", "control", "difference", "95% interval", "unit", "conclusion", "flags"]
    told = set()
    for arm, grouped in groupby(effects, itemgetter("arm")):
        rows = list(grouped)
        found = {row["conclusion"] for row in rows}
        if found <= {conclusions.NO_CONTROL, conclusions.ONE_SEED}:
            print(printable(f"{arm}: {conclusions.MEANINGS[rows[0]['conclusion']]}."))
            continue
        told |= found
        seeds = counted(max(row["seeds"] for row in rows), "seed")
        control = next(row["control"] for row in rows if row["control"])
        print_table(f"{arm}, against the control {control}, over {seeds}", headings, map(_effect_cells, rows))
    trained = (row for row in effects if row["kind"] == "trained")
    for note in dict.fromkeys(map(conclusions.wording_note, trained)):
        print(printable(note))
    for conclusion, meaning in conclusions.MEANINGS.items():
        if conclusion in told:
            print(f"{conclusion}: {meaning}.")


def _shift_cells(row: Row) -> list[object]:
    numbers = number_cells(row, "before", "after", "shift")
    return [*_naming_cells(row), *numbers, row["n_items"], ", ".join(row["flags"])]


def _effect_cells(row: Row) -> list[object]:
    numbers = number_cells(row, "shift", "control_shift", "difference")
    return [*_naming_cells(row), *numbers, row["conclusion"], ", ".join(row["flags"])]


def _naming_cells(row: Row) -> list[object]:
    details = [
        row[name] for name in ("domain", "variant", "mode") if row[name] not in ("all", "default", "logprob")
    ]
    probe = ", ".join([f"{row['study']}:{row['probe']}", *details])
    metric = row["metric"] if row["round"] is None else f"{row['metric']}, round {row['round']}"
    return [row["kind"], probe, metric]
