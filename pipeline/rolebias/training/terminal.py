"""A training run's tables in the terminal."""

from itertools import groupby
from typing import Any

from rolebias.report.terminal import print_table
from rolebias.report.wording import number_cells
from rolebias.stats import flags as usual
from rolebias.store.folder import OutputFolder
from rolebias.training import flags
from rolebias_schemas.training_tables import SHIFTS_FILE, TRAINING_FILE

_HELD = ("method", "examples", "trained_tokens", "steps", "batch_size", "learning_rate", "rank")


def print_training(folder: str, *, matched: bool) -> None:
    run = OutputFolder(folder).published()
    shifts = run.table(SHIFTS_FILE).to_pylist()
    headings = [
        "kind",
        "probe",
        "metric",
        "before",
        "after",
        "shift",
        "95% interval",
        "unit",
        "items",
        "flags",
    ]
    for (model, base), rows in groupby(shifts, lambda row: (row["model"], row["base"])):
        print_table(f"{model}, against {base}", headings, map(_cells, rows))
    adapters = run.table(TRAINING_FILE).to_pylist()
    if matched or any(row["mismatches"] for row in adapters):
        held = ([row["model"], *map(row.get, _HELD), ", ".join(row["mismatches"])] for row in adapters)
        print_table("What was held equal", ["model", *_HELD, "mismatches"], held)
    raised = {flag for row in shifts for flag in row["flags"]}
    for flag, meaning in (flags.MEANINGS | usual.MEANINGS).items():
        if flag in raised:
            print(f"{flag}: {meaning}.")


def _cells(row: dict[str, Any]) -> list[object]:
    details = [
        row[name] for name in ("domain", "variant", "mode") if row[name] not in ("all", "default", "logprob")
    ]
    probe = ", ".join([f"{row['study']}:{row['probe']}", *details])
    metric = row["metric"] if row["round"] is None else f"{row['metric']}, round {row['round']}"
    numbers = number_cells(row, "before", "after", "shift")
    return [row["kind"], probe, metric, *numbers, row["n_items"], ", ".join(row["flags"])]
