"""What `add` keeps of a run that `train` published: its further tables, and which adapters are broken."""

import logging

import polars as pl
import pyarrow as pa

from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.stats.flags import BROKEN
from rolebias.store.published import METRICS_FILE, Published
from rolebias_schemas.training_tables import EFFECTS_FILE, SHIFTS_FILE, TRAINING_FILE, VALIDATION_FILE

log = logging.getLogger(__name__)

_NUMBER = ("model", *EXPERIMENT, "protocol", "round", "domain", "order", "slice", "metric", "n_items")
_ROUNDING = 1e-9


def broken_labels(run: Published) -> set[str]:
    rows = pl.DataFrame(run.table(METRICS_FILE).select(["model", "flags"]))
    return set(rows.filter(pl.col("flags").list.contains(BROKEN))["model"])


def training_tables(run: Published, metrics: pa.Table) -> dict[str, pa.Table]:
    """Shifts and effects go only from an experiment in which the new `metrics` change what they rest on."""
    names = (SHIFTS_FILE, EFFECTS_FILE, TRAINING_FILE, VALIDATION_FILE)
    tables = {name: run.table(name) for name in names if run.has(name)}
    if SHIFTS_FILE not in tables:
        return tables
    shifts = pl.DataFrame(tables[SHIFTS_FILE])
    rested = pl.DataFrame(run.table(METRICS_FILE)).join(shifts, EXPERIMENT, "semi")
    rested = rested.filter(pl.col("model").is_in([*shifts["model"].unique(), *shifts["base"].unique()]))
    both = rested.drop_nulls("value").join(pl.DataFrame(metrics), _NUMBER, "left", nulls_equal=True)
    changed = ((pl.col("value") - pl.col("value_right")).abs() > _ROUNDING).fill_null(True)
    stale = set(both.filter(changed).select(EXPERIMENT).rows())
    if stale:
        log.warning(
            "The training's shifts and effects in %s are dropped, since this run changed the numbers behind "
            "them. `history/` keeps them, and `rolebias train` renews them without training again.",
            ", ".join(sorted({f"{study}:{probe}" for study, probe, *_ in stale})),
        )
    for name in tables.keys() & {SHIFTS_FILE, EFFECTS_FILE}:
        kept = [tuple(row.values()) not in stale for row in tables[name].select(EXPERIMENT).to_pylist()]
        tables[name] = tables[name].filter(pa.array(kept, pa.bool_()))
    return tables
