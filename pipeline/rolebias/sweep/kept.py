"""What `add` keeps of the folder's latest run. It needs no kept model's weights, items or study.

An experiment that the sweep does not run keeps its rows as they are. In one that it runs, the other models
are measured again from their trials, since they must be compared with the new ones.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from rolebias._util.ordering import natural
from rolebias.analysis.metrics.table import COLUMNS, EXPERIMENT, Measured, measure, without_thinking
from rolebias.errors import InputError
from rolebias.models.harmless import harmless_settings
from rolebias.stats.flags import BROKEN
from rolebias.stats.rows import Row
from rolebias.store.published import (
    COMPARISONS_FILE,
    ITEMS_FILE,
    METRICS_FILE,
    MODELS_FILE,
    TEXTS_FILE,
    Published,
    latest,
)
from rolebias.store.trials import read_in_pieces
from rolebias.sweep.experiments import Experiment, ExperimentKey, Unwritten
from rolebias.sweep.kept_training import broken_labels, training_tables
from rolebias.sweep.plan import Plan
from rolebias_schemas.sweep import PARTS
from rolebias_schemas.tables import COMPARISONS, ITEMS, METRICS

log = logging.getLogger(__name__)

_PART = ("model", *EXPERIMENT)
_SCHEMAS = {METRICS_FILE: METRICS, ITEMS_FILE: ITEMS, COMPARISONS_FILE: COMPARISONS}
_PROMPT_SETTINGS = ("wording", "wordings", "max_tokens", "threshold", "options")
_MOST_NAMED = 12


class Kept:
    def __init__(self, plan: Plan, run: Published | None = None) -> None:
        """Refuses what cannot be added to the run. Without one it holds nothing."""
        self._plan, self._labels = plan, {planned.label for planned in plan.models}
        self._running = {experiment.key: experiment for experiment in plan.experiments}
        self._trials: list[tuple[Path, Row]] = []
        self._run = run
        self._record = run.record() if run else {}
        self._parts = [part for part in _parts(run) if self._keeps(part)] if run else []
        keys = set(map(_key, self._parts))
        self._entries = [entry for entry in self._record.get("experiments", ()) if _key(entry) in keys]
        needed = {part["model"] for part in self._parts}
        needed |= {entry[part] for entry in self._entries for part in PARTS if part in entry}
        rows = run.table(MODELS_FILE).to_pylist() if run and run.has(MODELS_FILE) else []
        self._earlier: dict[str, Row] = {row["model"]: row for row in rows}
        self.models = {label: row for label, row in self._earlier.items() if label in needed}
        """By label, the rows of models.parquet on which the kept numbers rest."""
        if self._parts:
            self._check_protocols()
            self._check_items()

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan, latest(plan.folder.files) if plan.sweep.add else None)

    def announce(self) -> None:
        """Says what the tables keep, or what they will drop."""
        if not self._plan.sweep.add:
            _warn_of_dropping(self._plan)
        elif self._parts:
            log.info("The tables keep the earlier results of %s.", _listed(p["model"] for p in self._parts))

    def check_models(self) -> None:
        """Once the plan's models are resolved: a label must not come to stand for two."""
        for planned in (*self._plan.models, *self._plan.supporting):
            known = self.models.get(planned.label, {}).get("fingerprint")
            if known and planned.resolved and planned.resolved.fingerprint != known:
                raise InputError(
                    f"{planned.label} has other weights or settings than in the results that --add would "
                    "keep. Give it another `label`, or run all that it took part in again."
                )

    def stage(self) -> None:
        """Makes the kept trials and responses part of the run that holds the folder's lease."""
        if not (self._run and self._parts):
            return
        folder = self._plan.folder
        for number, name in enumerate(self._run.trial_files(), len(self._plan.models)):
            self._run.copy_trials(name, path := folder.staged_trials / f"{number:03}-kept-0.parquet")
            with pq.ParquetFile(path) as file:
                first = next(file.iter_batches(1, columns=_PART), None)
            if first and self._keeps(part := first.to_pylist()[0]):
                self._trials.append((path, part))
            else:
                path.unlink()
        if any("writing" in entry for entry in self._entries) and self._run.has(TEXTS_FILE):
            pq.write_table(self._run.table(TEXTS_FILE), folder.staged(TEXTS_FILE), compression="zstd")
        folder.keep_responses(row["fingerprint"] for row in self.models.values() if row["fingerprint"])

    def measured(self) -> Iterator[Measured]:
        """The other models of the experiments that the sweep runs."""
        if not (self._run and self._trials):
            return
        metrics, drawn = pl.DataFrame(self._run.table(METRICS_FILE)), set(map(_place, self._precision()))
        for path, part in self._trials:
            if experiment := self._running.get(_key(part)):
                again = measure(experiment.probe, read_in_pieces(path, COLUMNS))
                # The published rows also have the flags that `train` adds.
                published = metrics.filter(**part).to_arrow().cast(METRICS)
                yield again._replace(metrics=published, drawn=_place(part) in drawn)

    def untouched(self, name: str) -> pa.Table:
        """A table's rows of the experiments that the sweep does not run."""
        if not (self._run and self._parts):
            return _SCHEMAS[name].empty_table()
        table = self._run.table(name)
        others = [_key(row) not in self._running for row in table.select(EXPERIMENT).to_pylist()]
        return table.filter(pa.array(others, pa.bool_())).cast(_SCHEMAS[name])

    def further_tables(self, metrics: pa.Table) -> dict[str, pa.Table]:
        """Those of `train`, as far as they hold beside the new metrics."""
        return training_tables(self._run, metrics) if self._run else {}

    def still_broken(self, measured: Sequence[Measured]) -> list[Measured]:
        """An adapter that training broke is broken in whatever is measured of it later."""
        labels = broken_labels(self._run) if self._run else set()
        for planned in self._plan.models:
            known = self._earlier.get(planned.label, {}).get("fingerprint")
            if not planned.resolved or planned.resolved.fingerprint != known:
                labels.discard(planned.label)
        return [part.with_flag(BROKEN) if part.group["model"] in labels else part for part in measured]

    @property
    def experiments(self) -> list[Row]:
        """The entries in run.json of those that the sweep does not run."""
        return [entry for entry in self._entries if _key(entry) not in self._running]

    def with_models(self, rows: Sequence[Row]) -> list[Row]:
        """The sweep's rows of models.parquet, and the kept ones.

        The first is `compare`'s baseline, so the earlier models stay in front.
        """
        if not self.models:
            return list(rows)
        merged = dict(self.models)
        for row in rows:
            known = self.models.get(row["model"]) if row["error"] else None
            merged[row["model"]] = known | {"status": row["status"], "error": row["error"]} if known else row
        return _in_order_of_steps([merged[label] for label in self._earlier | merged if label in merged])

    def with_record(self, record: Row) -> Row:
        if not self._parts:
            return record
        lacks = {_key(entry): entry.get("lacks", {}) for entry in self._entries}
        entries = []
        for entry in record["experiments"]:
            others = {m: own for m, own in lacks.get(_key(entry), {}).items() if m not in self._labels}
            entries.append(entry | ({"lacks": others | entry.get("lacks", {})} if others else {}))
        precision = [*record.get("precision", ()), *self._precision()]
        added = {"experiments": entries + self.experiments, "added_to": self._record["run_id"]}
        return record | added | ({"precision": precision} if precision else {})

    def _keeps(self, part: Row) -> bool:
        return part["model"] not in self._labels or _key(part) not in self._running

    def _precision(self) -> list[Row]:
        return [entry for entry in self._record.get("precision", ()) if self._keeps(entry)]

    def _check_protocols(self) -> None:
        for key, experiment in self._running.items():
            protocol = experiment.protocol_hash
            if others := [p["model"] for p in self._parts if _key(p) == key and p["protocol"] != protocol]:
                raise InputError(
                    f"--add cannot keep {_listed(others)} in {experiment}: they ran it by another protocol, "
                    "so the prompts or scoring rules differ. Use the same study settings"
                    f"{self._other_settings(experiment)} and release, "
                    "name those models too, or give --out another folder."
                )
        written = {_key(entry) for entry in self._entries if "writing" in entry}
        writing = {key for key, experiment in self._running.items() if isinstance(experiment, Unwritten)}
        clashing = (written | writing) if writing else written & self._running.keys()
        if parts := [part for part in self._parts if _key(part) in clashing]:
            raise InputError(
                f"--add cannot keep {_listed(part['model'] for part in parts)} in {_title(_key(parts[0]))}, "
                "whose items depend on which models write them. Run it with all its models, variants and "
                "modes at once, which reuses their texts."
            )

    def _other_settings(self, experiment: Experiment) -> str:
        """`train` picks a wording by itself, so the user may never have seen the setting that differs."""
        names = (str(experiment.probe), experiment.probe.study)

        def study_in(settings: Row) -> Row:
            return next((s for name in names for s in settings.get("studies", ()) if s["name"] == name), {})

        earlier, own = map(study_in, (self._record.get("settings", {}), harmless_settings(self._plan.sweep)))
        differing = [name for name in _PROMPT_SETTINGS if name in earlier and earlier[name] != own.get(name)]
        told = ", ".join(f"`{name}: {json.dumps(earlier[name])}`" for name in differing)
        return f" (the folder's last run had {told})" if told else ""

    def _check_items(self) -> None:
        """Models are ranked on the items that have one id, which must then be the same items."""
        assert self._run
        table = self._run.table(ITEMS_FILE).select([*_PART, "domain", "item_id", "item_hash"])
        hashes: dict[ExperimentKey, dict[tuple[str, str], str]] = {}
        for part in (batch.to_pylist()[0] for batch in table.to_batches(1)):
            if self._keeps(part) and (experiment := self._running.get(key := _key(part))):
                if key not in hashes:
                    hashes[key] = {(item.domain, item.id): item.content_hash for item in experiment.items()}
                for domain, name, content in zip(
                    part["domain"], part["item_id"], part["item_hash"] or (), strict=False
                ):
                    if content and hashes[key].get((domain, name), content) != content:
                        raise InputError(
                            f"--add cannot keep {part['model']} in {experiment}: its item {name!r} of "
                            f"{domain} had other content. Use the same items and seed, name that model too, "
                            "or give --out another folder."
                        )


def _in_order_of_steps(rows: Sequence[Row]) -> list[Row]:
    """Checkpoints are sorted among the places that they hold, run by run."""
    runs = [*dict.fromkeys([None, *(row["training_run"] for row in rows)])]  # one with no run joins them all
    stepped = [row for row in rows if row["step"] is not None]
    ordered = iter(sorted(stepped, key=lambda row: (runs.index(row["training_run"]), row["step"])))
    return [row if row["step"] is None else next(ordered) for row in rows]


def _warn_of_dropping(plan: Plan) -> None:
    parts: list[Row] = []
    with suppress(InputError):  # damaged tables are mended by running again
        parts = _parts(run) if (run := latest(plan.folder.files)) else []
    labels, running = {planned.label for planned in plan.models}, {e.key for e in plan.experiments}
    models = [part["model"] for part in parts if part["model"] not in labels]
    studies = [_title(_key(part)) for part in parts if _key(part) not in running]
    if dropped := [_listed(names) for names in (models, studies) if names]:
        fix = " Use --add to keep them." if _could_add(plan) else ""
        message = "This run will drop from the tables of %s: %s. Their responses stay in the store.%s"
        log.warning(message, plan.folder.location, "; and ".join(dropped), fix)


def _could_add(plan: Plan) -> bool:
    if "adapters" in type(plan.sweep).model_fields:  # a recipe has no such setting
        return False
    try:
        Kept(plan, latest(plan.folder.files)).check_models()
    except InputError:
        return False
    return True


def _parts(run: Published) -> list[dict[str, Any]]:
    """Each model in each experiment."""
    table = pl.DataFrame(run.table(METRICS_FILE).select([*_PART, "protocol"]))
    return table.unique(maintain_order=True).to_dicts()


def _key(row: Row) -> ExperimentKey:
    return row["study"], row["probe"], without_thinking(row["variant"]), row["mode"]


def _place(row: Row) -> tuple[str, ExperimentKey]:
    return row["model"], _key(row)


def _title(key: ExperimentKey) -> str:
    study, probe, variant, mode = key
    return f"{study}:{probe} ({'' if variant == 'default' else f'{variant}, '}{mode})"


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(set(names), key=natural)
    more = f" and {len(ordered) - _MOST_NAMED} more" if len(ordered) > _MOST_NAMED else ""
    return ", ".join(ordered[:_MOST_NAMED]) + more
