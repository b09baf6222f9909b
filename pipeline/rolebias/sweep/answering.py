"""A sweep's long stage: every model answers every experiment, into the store and into trial files."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rolebias._util.stopping import Stop
from rolebias.cluster.connection import Cluster
from rolebias.engines.endpoint.served import Served
from rolebias.models.resolve import ResolvedModel
from rolebias.store.shards import Facts
from rolebias.sweep.audit import Drift, audit_jobs
from rolebias.sweep.confidential import seal_format_1
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.jobs import ScheduledModel, open_work
from rolebias.sweep.plan import Plan, PlannedModel, shard_size
from rolebias.sweep.progress import Progress
from rolebias.sweep.recording import SubjectJob
from rolebias.sweep.runner import ModelWork, Route
from rolebias.sweep.scheduler import Scheduler

Tracker = Callable[[PlannedModel], Callable[[], None]]
"""Is told that a model begins, and returns what to call when it has ended."""
_COUNTS = ("requests", "reused", "computed", "failed", "too_long", "tokens_computed")


@dataclass
class Answers:
    trial_files: dict[Path, Experiment] = field(default_factory=dict)
    """Of the models that have finished."""
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTS, 0))
    facts: dict[str, Facts | None] = field(default_factory=dict)
    """Like `served`, by label."""
    served: dict[str, Served] = field(default_factory=dict)
    drifts: list[Drift] = field(default_factory=list)


def untracked(_: PlannedModel) -> Callable[[], None]:
    return lambda: None


def answer(
    plan: Plan, cluster: Cluster, stop: Stop, progress: Progress, tracker: Tracker = untracked
) -> Answers:
    """A model that fails, fails alone, and its entry in the plan says why."""
    seal_format_1(plan.folder, plan.experiments)
    answers = Answers()
    stores = _OpenStores(plan, answers)
    # Two labels of one model share a route, so that it is loaded once.
    shared = {_route_key(other.model): stores.scheduled(other) for other in plan.others}
    others = {other.label: shared[_route_key(other.model)] for other in plan.others}
    endings: dict[str, Callable[[], None]] = {}

    def begin(job: SubjectJob) -> None:
        progress.begin(job.planned, job.subject.route.work)
        endings[job.planned.label] = tracker(job.planned)

    def end(job: SubjectJob) -> None:
        planned = job.planned
        progress.end(planned)
        answers.trial_files |= {} if planned.error else job.files
        stores.let_go(planned)
        if job.subject not in shared.values():
            job.subject.leave()
        (endings.pop(planned.label, None) or tracker(planned))()

    with ExitStack() as cleanup:
        jobs = []
        for number, planned in enumerate(plan.models):
            if planned.error:
                progress.end(planned)
                tracker(planned)()
                continue
            subject = shared.get(_route_key(planned.model)) or stores.scheduled(planned)
            jobs.append(SubjectJob(planned, subject, others, _trial_files(plan, number), begin, end))
            cleanup.callback(jobs[-1].close)
        audits = audit_jobs(plan)
        for other in plan.supporting:
            progress.follow(other, others[other.label].route.work)
        Scheduler(cluster, plan.sweep, [*jobs, *audits], list(shared.values())).run(stop, progress.tick)
        for job in (job for job in jobs if not job.ended):
            job.planned.stopped, progress.status.cause = True, stop.reason
            job.end(f"The run was stopped by {stop.reason} before it had finished. Run it again.")
    for other in plan.others:
        other.error = others[other.label].route.fault
        if other in plan.supporting:
            progress.end(other)
        stores.let_go(other)
    answers.drifts = [drift for audit in audits if (drift := audit.drift())]
    return answers


class _OpenStores:
    """Opens a model's store when it is first needed. After its last user, adds up its work and frees it."""

    def __init__(self, plan: Plan, answers: Answers) -> None:
        self._plan, self._answers = plan, answers
        self._work: dict[str, ModelWork] = {}
        users = (*(planned for planned in plan.models if not planned.error), *plan.others)
        self._users = Counter(planned.model.fingerprint for planned in users)

    def scheduled(self, planned: PlannedModel) -> ScheduledModel:
        return ScheduledModel(planned.model, planned.need, partial(self._route, planned.model))

    def let_go(self, planned: PlannedModel) -> None:
        fingerprint, answers = planned.model.fingerprint, self._answers
        self._users[fingerprint] -= 1
        if work := self._work.get(fingerprint):
            answers.facts[planned.label] = work.store.facts
            answers.served[planned.label] = work.record.served
            if not self._users[fingerprint]:
                for name, count in self._work.pop(fingerprint).counts().items():
                    answers.counts[name] += count

    def _route(self, model: ResolvedModel) -> Route:
        if model.fingerprint not in self._work:
            self._work[model.fingerprint] = open_work(self._plan.folder, model)
        return Route(model.label, self._work[model.fingerprint], shard_size(self._plan.sweep, model))


def _trial_files(plan: Plan, number: int) -> dict[Path, Experiment]:
    return {
        plan.folder.staged_trials / f"{number:03}-{experiment.probe.study}-{at}.parquet": experiment
        for at, experiment in enumerate(plan.experiments)
    }


def _route_key(model: ResolvedModel) -> tuple[str, int | None]:
    return model.fingerprint, model.max_length
