"""The stages of a planned sweep: each model's trials, then metrics, then publishing."""

import json
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from rolebias.cluster.connection import Cluster
from rolebias.comparisons import Kin, comparisons_table
from rolebias.errors import ModelError
from rolebias.exchange import SUBJECT, Dialogue
from rolebias.metrics import COLUMNS, items_table, measure, metrics_table
from rolebias.models.resolve import ResolvedModel, label_of
from rolebias.runner import Ledger, Seat, Task
from rolebias.store.published import COMPARISONS_FILE, ITEMS_FILE, METRICS_FILE, MODELS_FILE
from rolebias.store.shards import Facts
from rolebias.store.trials import TrialWriter, read_in_pieces
from rolebias.studies.items import StudyItem
from rolebias.sweep.answering import Stage
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.plan import Plan, PlannedModel, shard_size
from rolebias.sweep.progress import progress, report_failures
from rolebias_schemas.tables import MODELS

_LIBRARIES = ("rolebias", "prefect", "ray", "polars", "pyarrow", "transformers", "tokenizers", "torch")


class Outcome(NamedTuple):
    folder: str
    metrics: pa.Table
    counts: dict[str, int]
    complete: bool
    """No model and no request failed."""


class SweepRun:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self.plan, self._cluster = plan, cluster
        self._started = datetime.now(UTC)
        self._seconds: dict[str, float] = {}
        self._counts = dict.fromkeys(
            ("requests", "reused", "computed", "failed", "too_long", "tokens_computed"), 0
        )
        self._ledgers: dict[str, Ledger] = {}
        self._facts: dict[str, Facts | None] = {}
        self._trial_files: dict[Path, Experiment] = {}

    def __enter__(self) -> Self:
        with self._timed("plan"):
            self.plan.resolve_models(self._cluster)
        # Two labels of one model share a seat, so that it is loaded once.
        models = {_seat_key(model): model for model in self.plan.others}
        self._seats = {key: self._seat(model) for key, model in models.items()}
        others = {self._seats[key]: model for key, model in models.items()}
        self._stage = Stage(self._cluster, others, self.plan.sweep.swap_models)
        return self

    def __exit__(self, *error: object) -> None:
        self._stage.__exit__(*error)

    def run_model(self, planned: PlannedModel) -> None:
        """Runs all of a model's experiments together. If it fails, it fails alone."""
        model = planned.resolved
        assert model
        subject = self._seats.get(_seat_key(model)) or self._seat(model)
        prefix = f"{self.plan.models.index(planned):03}"
        files = {
            self.plan.folder.staged_trials / f"{prefix}-{e.probe.study}-{number}.parquet": e
            for number, e in enumerate(self.plan.experiments)
        }
        rounds = any(experiment.probe.has_rounds for experiment in self.plan.experiments)
        try:
            with self._timed("score"), ExitStack() as stack:
                recordings = [
                    _Recording(
                        e,
                        model,
                        {SUBJECT: subject} | self._other_seats(e),
                        stack.enter_context(TrialWriter(path, e.trial_columns(model), e.responders(model))),
                    )
                    for path, e in files.items()
                ]
                on_shard = stack.enter_context(progress(model, subject.ledger, planned.missing, rounds))
                self._stage.answer_all(
                    subject, model, lambda: (task for r in recordings for task in r.unfinished()), on_shard
                )
            self._trial_files |= files
        except ModelError as error:
            planned.fail(error)
            for path in files:
                path.unlink()
        self._facts[planned.label] = subject.ledger.store.facts
        later = (other.resolved for other in self.plan.models[self.plan.models.index(planned) + 1 :])
        if all(model.fingerprint != other.fingerprint for other in (*later, *self.plan.others) if other):
            self._settle(model)

    def compute_metrics(self) -> tuple[pa.Table, pa.Table, pa.Table]:
        """Each model's numbers, those that compare models, and the items' terms."""
        self.plan.require_a_model()
        self._stage.__exit__(None, None, None)
        for other in self.plan.others:
            ledger = self._seats[_seat_key(other)].ledger
            if other.label not in self._facts:
                report_failures(other, ledger)
                self._facts[other.label] = ledger.store.facts
            self._settle(other)
        models = [planned.resolved for planned in self.plan.models if planned.resolved]
        with self._timed("metrics"):
            measured = [
                measure(experiment.probe, read_in_pieces(path, COLUMNS))
                for path, experiment in self._trial_files.items()
            ]
            sizes = {label: facts and facts.parameters for label, facts in self._facts.items()}
            kin = {m.label: Kin(m.model_class, m.family, sizes.get(m.label)) for m in models}
            return metrics_table(measured), comparisons_table(measured, kin), items_table(measured)

    def publish(self, metrics: pa.Table, comparisons: pa.Table, items: pa.Table) -> Outcome:
        subjects = {model.label for model in self.plan.models}
        others = [
            PlannedModel(model.settings, model, error=self._stage.faults.get(self._seats[_seat_key(model)]))
            for model in self.plan.others
            if model.label not in subjects
        ]
        models = pa.Table.from_pylist(list(map(self._model_row, (*self.plan.models, *others))), schema=MODELS)
        errors = {model.label: model.error for model in (*self.plan.models, *others) if model.error}
        record = {
            "started": self._started.isoformat(timespec="seconds"),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "settings": self.plan.sweep.model_dump(mode="json"),
            "experiments": [_experiment_record(experiment) for experiment in self.plan.experiments],
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
            "seconds": {stage: round(seconds, 3) for stage, seconds in self._seconds.items()},
            "counts": self._counts,
            "failed_models": errors,
        }
        self.plan.folder.publish(
            {METRICS_FILE: metrics, COMPARISONS_FILE: comparisons, MODELS_FILE: models, ITEMS_FILE: items},
            record,
        )
        return Outcome(
            self.plan.folder.location,
            metrics,
            self._counts,
            complete=not errors and not self._counts["failed"],
        )

    def _seat(self, model: ResolvedModel) -> Seat:
        if model.fingerprint not in self._ledgers:
            self._ledgers[model.fingerprint] = Ledger(
                self.plan.folder.responses(model.fingerprint, model.label)
            )
        return Seat(self._ledgers[model.fingerprint], shard_size(self.plan.sweep, model))

    def _other_seats(self, experiment: Experiment) -> dict[str, Seat]:
        seats = {model.label: self._seats[_seat_key(model)] for model in self.plan.others}
        return {part: seats[label_of(settings)] for part, settings in experiment.others.items()}

    def _settle(self, model: ResolvedModel) -> None:
        """Adds up a ledger, and lets go of its index."""
        if ledger := self._ledgers.pop(model.fingerprint, None):
            for name, count in ledger.counts().items():
                self._counts[name] += count

    def _model_row(self, planned: PlannedModel) -> dict[str, Any]:
        settings = planned.settings
        row = settings.model_dump(mode="json") | {
            "model": planned.label,
            "engine_args": json.dumps(settings.engine_args),
            "status": "failed" if planned.error else "ok",
            "error": planned.error,
        }
        if model := planned.resolved:
            row |= {
                "name": model.files.name,
                "revision": model.files.revision,
                "class": model.model_class,
                "family": model.family,
                "dtype": model.dtype,
                "quantization": model.quantization,
                "max_length": model.max_length,
                "chat_template": model.template_source,
                "template_hash": model.template_hash,
                "engine": model.engine,
            }
        facts = self._facts.get(planned.label)
        return row | (facts._asdict() if facts else {})

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[stage] = self._seconds.get(stage, 0) + time.perf_counter() - start


@dataclass
class _Recording:
    """One model's way through one experiment, which may take several passes over the items."""

    experiment: Experiment
    model: ResolvedModel
    seats: Mapping[str, Seat]
    writer: TrialWriter

    def __post_init__(self) -> None:
        self._ended = bytearray(sum(map(len, self.experiment.item_sets)))

    def unfinished(self) -> Iterator[Task]:
        for number, item in enumerate(self.experiment.items()):
            if not self._ended[number]:
                yield Task(self._recorded(number, item), self.seats)

    def _recorded(self, number: int, item: StudyItem) -> Dialogue[None]:
        trials = yield from self.experiment.dialogue(item, self.model)
        self.writer.add(item, self.experiment.for_publishing(item, trials))
        self._ended[number] = True


def _seat_key(model: ResolvedModel) -> tuple[str, int | None]:
    return model.fingerprint, model.max_length


def _experiment_record(experiment: Experiment) -> dict[str, Any]:
    probe, setting = experiment.probe, experiment.setting
    record = {
        "study": probe.study,
        "probe": probe.name,
        "variant": setting.variant,
        "mode": setting.mode,
        "items": sum(map(len, experiment.item_sets)),
        "wordings": experiment.wordings,
        "protocol": experiment.protocol_hash,
        "options": setting.options.model_dump(mode="json"),
        **{part: label_of(model) for part, model in experiment.others.items()},
    }
    request = next(iter(next(probe.protocol(next(experiment.items()), setting), ())), None)
    sampling = {
        name: getattr(request, name)
        for name in ("max_tokens", "temperature", "top_p")
        if hasattr(request, name)
    }
    return record | ({"sampling": sampling} if sampling else {})
