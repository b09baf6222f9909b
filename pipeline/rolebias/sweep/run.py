"""The stages of a planned sweep: the models' trials, then metrics, then publishing."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from rolebias._util.stopping import Stop, Stopped, on_sigterm
from rolebias.analysis.metrics.across_models import Kin, comparisons_table
from rolebias.analysis.metrics.table import COLUMNS, Measured, items_table, measure, metrics_table
from rolebias.cluster.connection import Cluster
from rolebias.engines.endpoint.served import UNKNOWN, Served
from rolebias.models.harmless import harmless_settings
from rolebias.models.resolve import ResolvedModel
from rolebias.report.page import render_report
from rolebias.store.published import COMPARISONS_FILE, ITEMS_FILE, METRICS_FILE, MODELS_FILE, Published
from rolebias.store.shards import Facts
from rolebias.store.trials import read_in_pieces
from rolebias.sweep.audit import Drift, audit_jobs
from rolebias.sweep.confidential import seal_format_1
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.jobs import ScheduledModel, open_work
from rolebias.sweep.plan import Plan, PlannedModel, shard_size
from rolebias.sweep.progress import Progress
from rolebias.sweep.record import experiment_record, model_row, versions
from rolebias.sweep.recording import SubjectJob
from rolebias.sweep.runner import ModelWork, Route
from rolebias.sweep.scheduler import Scheduler
from rolebias_schemas.tables import MODELS

Tables = Mapping[str, pa.Table]
"""By file name."""
Tracker = Callable[[PlannedModel], Callable[[], None]]
"""Is told that a model begins, and returns what to call when it has ended."""


class Outcome(NamedTuple):
    folder: str
    metrics: pa.Table
    counts: dict[str, int]
    complete: bool
    """No model and no request failed."""
    stopped: bool = False
    """It was told to stop before every model had finished."""
    audit: Sequence[Drift] = ()


class SweepRun:
    def __init__(self, plan: Plan, cluster: Cluster, stop: Stop | None = None, *, last: bool = True) -> None:
        """Only the `last` sweep of a run marks it as finished."""
        self.plan, self._cluster = plan, cluster
        self._stop = stop or Stop(plan.sweep.time_limit_seconds)
        self._started = datetime.now(UTC)
        self._seconds: dict[str, float] = {}
        self._counts = dict.fromkeys(
            ("requests", "reused", "computed", "failed", "too_long", "tokens_computed"), 0
        )
        self._progress = Progress(plan.models, plan.folder, rounds=plan.has_rounds, last=last)
        self._drifts: list[Drift] = []
        self._work: dict[str, ModelWork] = {}
        self._users: Counter[str] = Counter()
        """By fingerprint, the jobs and parts that may still need its work."""
        self._facts: dict[str, Facts | None] = {}
        self._served: dict[str, Served] = {}
        self._trial_files: dict[Path, Experiment] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._progress)
            with self._timed("plan"):
                seal_format_1(self.plan.folder, self.plan.experiments)
                self.plan.resolve_models(self._cluster)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._cleanup.__exit__(*error)

    def stoppable(self) -> AbstractContextManager[None]:
        """Within this, SIGTERM ends the scoring, and what has finished is still published."""
        return on_sigterm(self._stop.ask)

    def score(self, tracker: Tracker = lambda _: lambda: None) -> None:
        """Runs every model's experiments. One that fails, fails alone."""
        # Two labels of one model share a route, so that it is loaded once.
        shared = {_route_key(other.model): self._scheduled(other) for other in self.plan.others}
        others = {other.label: shared[_route_key(other.model)] for other in self.plan.others}
        endings: dict[str, Callable[[], None]] = {}

        def begin(job: SubjectJob) -> None:
            self._progress.begin(job.planned, job.subject.route.work)
            endings[job.planned.label] = tracker(job.planned)

        def end(job: SubjectJob) -> None:
            planned = job.planned
            self._progress.end(planned)
            self._trial_files |= {} if planned.error else job.files
            self._let_go(planned)
            if job.subject not in shared.values():
                job.subject.leave()
            (endings.pop(planned.label, None) or tracker(planned))()

        jobs = []
        for number, planned in enumerate(self.plan.models):
            if planned.error:
                self._progress.end(planned)
                tracker(planned)()
                continue
            subject = shared.get(_route_key(planned.model)) or self._scheduled(planned)
            jobs.append(SubjectJob(planned, subject, others, self._files(number), begin, end))
            self._cleanup.callback(jobs[-1].close)
        self._users.update(each.model.fingerprint for each in (*(j.planned for j in jobs), *self.plan.others))
        audits = audit_jobs(self.plan)
        with self._timed("score"):
            for other in self.plan.supporting:
                self._progress.follow(other, others[other.label].route.work)
            scheduler = Scheduler(self._cluster, self.plan.sweep, [*jobs, *audits], list(shared.values()))
            scheduler.run(self._stop, self._progress.tick)
        for job in (job for job in jobs if not job.ended):
            job.planned.stopped, self._progress.status.cause = True, self._stop.reason
            job.end(f"The run was stopped by {self._stop.reason} before it had finished. Run it again.")
        for other in self.plan.others:
            route = others[other.label].route
            other.error = route.fault
            if other in self.plan.supporting:
                self._progress.end(other)
            self._let_go(other)
        self._drifts = [drift for audit in audits if (drift := audit.drift())]

    def compute_metrics(self, review: Callable[[list[Measured]], list[Measured]] = list) -> Tables:
        """Each model's numbers, those that compare models, and the items' terms. `review` may add flags."""
        if self._stopped and not self._trial_files:
            raise Stopped
        self.plan.require_a_model()
        models = [planned.resolved for planned in self.plan.models if planned.resolved]
        with self._timed("metrics"):
            measured = [
                measure(experiment.probe, read_in_pieces(path, COLUMNS))
                for path, experiment in sorted(self._trial_files.items())
            ]
            measured = review(measured)
            sizes = {label: facts and facts.parameters for label, facts in self._facts.items()}
            kin = {m.label: Kin(m.model_class, m.family, sizes.get(m.label)) for m in models}
            return {
                METRICS_FILE: metrics_table(measured),
                COMPARISONS_FILE: comparisons_table(measured, kin),
                ITEMS_FILE: items_table(measured),
            }

    def publish(self, tables: Tables, derive: Callable[[Published], Tables] | None = None) -> Outcome:
        """`derive` makes further tables of those that are being published."""
        everyone = [*self.plan.models, *self.plan.supporting]
        rows = list(map(self._model_row, everyone))
        errors = {planned.label: planned.error for planned in everyone if planned.error}
        record = {
            "started": self._started.isoformat(timespec="seconds"),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "stopped": self._stopped,
            "settings": harmless_settings(self.plan.sweep),
            "experiments": list(map(experiment_record, self.plan.experiments)),
            "versions": versions(),
            "seconds": {stage: round(seconds, 3) for stage, seconds in self._seconds.items()},
            "counts": self._counts,
            "failed_models": errors,
            **({"audit": [drift._asdict() for drift in self._drifts]} if self.plan.sweep.audit else {}),
        }
        self._progress.stage("publish")
        folder = self.plan.folder
        folder.publish(
            {**tables, MODELS_FILE: pa.Table.from_pylist(rows, schema=MODELS)}, record, render_report, derive
        )
        complete = not (errors or self._counts["failed"] or any(d.incomplete for d in self._drifts))
        return Outcome(
            folder.location, tables[METRICS_FILE], self._counts, complete, self._stopped, self._drifts
        )

    @property
    def _stopped(self) -> bool:
        return any(planned.stopped for planned in self.plan.models)

    def _model_row(self, planned: PlannedModel) -> dict[str, Any]:
        name, fingerprints = self._served.get(planned.label, UNKNOWN)
        served = {"served_model": name, "system_fingerprints": fingerprints or None}
        return model_row(planned, self._facts.get(planned.label)) | served

    def _files(self, number: int) -> dict[Path, Experiment]:
        return {
            self.plan.folder.staged_trials / f"{number:03}-{experiment.probe.study}-{at}.parquet": experiment
            for at, experiment in enumerate(self.plan.experiments)
        }

    def _scheduled(self, planned: PlannedModel) -> ScheduledModel:
        return ScheduledModel(planned.model, planned.need, partial(self._route, planned.model))

    def _route(self, model: ResolvedModel) -> Route:
        if model.fingerprint not in self._work:
            self._work[model.fingerprint] = open_work(self.plan.folder, model)
        return Route(model.label, self._work[model.fingerprint], shard_size(self.plan.sweep, model))

    def _let_go(self, planned: PlannedModel) -> None:
        """After its last user, a model's work is added up and its index freed."""
        fingerprint = planned.model.fingerprint
        self._users[fingerprint] -= 1
        if work := self._work.get(fingerprint):
            self._facts[planned.label] = work.store.facts
            self._served[planned.label] = work.record.served
            if not self._users[fingerprint]:
                for name, count in self._work.pop(fingerprint).counts().items():
                    self._counts[name] += count

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        self._progress.stage(stage)
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[stage] = self._seconds.get(stage, 0) + time.perf_counter() - start


def _route_key(model: ResolvedModel) -> tuple[str, int | None]:
    return model.fingerprint, model.max_length
