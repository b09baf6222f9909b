"""Logs a run to MLflow: one of its runs for each model, and one with the curves of each training run."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from rolebias._util.hashing import digest
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.results import published_of
from rolebias.errors import InputError
from rolebias.report.export.chosen import Chosen, SharedModel
from rolebias.report.export.mlflow_keys import PLACE, Place, experiment_key, keys_of
from rolebias.report.export.mlflow_store import Tracking, require_extra, tracking
from rolebias.report.formats import as_markdown, printable
from rolebias.report.sheets import flag_notes, metric_notes
from rolebias.report.steps import IS_STEP
from rolebias.report.wording import counted
from rolebias.store.published import COMPARISONS_FILE

log = logging.getLogger(__name__)

_IDENTITY = "rolebias.identity"
_CURVES = "training_run"
_BESIDE = ("ci_low", "ci_high", "p_value", "q_value", "n_items")
_LONGEST_NAME, _LONGEST_VALUE, _LONGEST_NOTE = 250, 500, 5000  # what older servers take too
_BATCH = 400
"""MLflow's client minds the number of entries in a request, but not its limit of 1 MB."""


class LoggedRun(NamedTuple):
    name: str
    kind: str
    identity: str
    params: Mapping[str, Any]
    rows: pl.DataFrame
    """Of the metrics, each with a `step`."""


def export_mlflow(chosen: Chosen, out: str, experiment: str) -> str:
    require_extra()
    if not experiment.strip():
        raise InputError("--experiment is empty. Give it a name.")
    runs = [*map(_of_model, chosen.shared_models()), *_of_training_runs(chosen)]
    # Of them all, so that the filters change no key.
    keys = keys_of(chosen.with_shared_slices(chosen.results.metrics))
    with tracking(out) as store:
        experiment_id = _experiment(store, experiment)
        added = sum(_log(store.client, experiment_id, run, keys, chosen) for run in runs)
    again = f" It had {len(runs) - added:,} of them already." if added < len(runs) else ""
    log.info("Logged %s to the experiment %r.%s", counted(len(runs), "run"), experiment, again)
    return store.address


def _of_model(model: SharedModel) -> LoggedRun:
    rows = model.rows.with_columns(step=pl.lit(model.facts.get("step", 0), pl.Int64))
    return LoggedRun(model.label, "model", model.identity, model.facts, rows)


def _of_training_runs(chosen: Chosen) -> Iterator[LoggedRun]:
    """The comparisons say which checkpoints are on a line, with no two at one step."""
    results = chosen.results
    if not published_of(results).has(COMPARISONS_FILE):
        return
    steps = results.comparisons.filter(IS_STEP)
    for (name,), changes in steps.group_by("training_run", maintain_order=True):
        line = changes.select(*EXPERIMENT, "step", model="subject").unique()
        rows = chosen.with_shared_slices(chosen.rows).join(
            line, ["model", *EXPERIMENT], maintain_order="left"
        )
        if rows["step"].n_unique() > 1:
            identity = digest(results.run_id, name, changes.select("subject", "value").rows()).hex()
            yield LoggedRun(name, _CURVES, identity, {"training_run": name}, rows)


def _experiment(store: Tracking, name: str) -> str:
    if (found := store.client.get_experiment_by_name(name)) is None:
        return str(store.client.create_experiment(name, store.artifacts))
    if found.lifecycle_stage != "active":
        raise InputError(
            f"The experiment {name!r} has been deleted. Restore it, or give another --experiment."
        )
    return str(found.experiment_id)


def _log(client: Any, experiment_id: str, run: LoggedRun, keys: Mapping[Place, str], chosen: Chosen) -> bool:
    """Whether the run is new. One that is there gets only the numbers that it lacks."""
    from mlflow.entities import Metric, Param, RunTag

    found = client.search_runs([experiment_id], f"tags.`{_IDENTITY}` = '{run.identity}'", max_results=1)
    if found:
        (logged,) = found
    else:
        now = chosen.time.timestamp() if chosen.time else time.time()
        tags = {_IDENTITY: run.identity, "mlflow.note.content": _note(run, chosen)}
        logged = client.create_run(experiment_id, int(now * 1000), tags, printable(run.name)[:_LONGEST_NAME])
    run_id, start = logged.info.run_id, logged.info.start_time
    points = [Metric(key, value, start, step) for key, step, value in _missing(client, logged, run, keys)]
    if logged.info.status == "FINISHED" and not points:
        return False
    try:
        client.update_run(run_id, status="RUNNING")
        params = {name: printable(str(value))[:_LONGEST_VALUE] for name, value in run.params.items()}
        client.log_batch(
            run_id,
            params=[Param(*pair) for pair in params.items() if pair[0] not in logged.data.params],
            tags=[RunTag(*pair) for pair in _tags(run, chosen).items()],
            synchronous=True,
        )
        for at in range(0, len(points), _BATCH):
            client.log_batch(run_id, metrics=points[at : at + _BATCH], synchronous=True)
    except BaseException:
        with suppress(Exception):
            client.update_run(run_id, status="FAILED")
        raise
    client.set_terminated(run_id, end_time=start)
    return not found


def _missing(
    client: Any, logged: Any, run: LoggedRun, keys: Mapping[Place, str]
) -> Iterator[tuple[str, int, float]]:
    """Each key, step and value that an earlier export did not log, for its filters or because it failed."""
    latest = logged.data.metrics
    for key, values in _series(run.rows, keys).items():
        if key in latest and run.kind != _CURVES:
            continue
        done = (
            {point.step for point in client.get_metric_history(logged.info.run_id, key)}
            if key in latest
            else ()
        )
        yield from ((key, step, values[step]) for step in sorted(values) if step not in done)


def _series(rows: pl.DataFrame, keys: Mapping[Place, str]) -> dict[str, dict[int, float]]:
    """From each key to its value at each step. A flagged number has another key than a sound one."""
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for row in rows.iter_rows(named=True):
        key = keys[tuple(row[name] for name in PLACE)] + (".flagged" if row["flags"] else "")
        numbers = {key: row["value"], **{f"{key}.{name}": row[name] for name in _BESIDE}}
        numbers |= {f"{key}.{flag}": 1 for flag in row["flags"]}
        for name, number in numbers.items():
            if number is not None and math.isfinite(number):
                series[name][row["step"]] = float(number)
    return series


def _tags(run: LoggedRun, chosen: Chosen) -> dict[str, str]:
    tags = {"kind": run.kind, "run_id": chosen.results.run_id, "version": chosen.version}
    for row in run.rows.select(*EXPERIMENT, "protocol").unique(maintain_order=True).to_dicts():
        tags[f"protocol/{experiment_key(row)}"[: _LONGEST_NAME - 10].rstrip("/. ")] = row["protocol"]
    return {f"rolebias.{name}": value for name, value in tags.items() if value}


def _note(run: LoggedRun, chosen: Chosen) -> str:
    """MLflow shows it as Markdown, at the top of the run's page."""
    notes = [
        "A key with .flagged holds a number that is not to be trusted, and its flags follow that ending.",
        *metric_notes(run.rows.filter("headline"), chosen.catalog),
        *flag_notes(run.rows),
    ]
    while len(note := as_markdown([], notes)) > _LONGEST_NOTE:
        notes.pop()
    return note
