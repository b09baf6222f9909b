"""A sweep's long stage: every model answers every experiment, into the store and into trial files."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rolebias._util.stopping import Stop
from rolebias.cluster.connection import Cluster
from rolebias.models.resolve import ResolvedModel
from rolebias.sweep.audit import Drift, audit_jobs
from rolebias.sweep.confidential import seal_format_1
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.plan import Plan, PlannedModel
from rolebias.sweep.progress import Progress
from rolebias.sweep.recording import SubjectJob
from rolebias.sweep.scheduler import Scheduler
from rolebias.sweep.stores import OpenStores, Tally
from rolebias.sweep.writing import write_items

Tracker = Callable[[PlannedModel], Callable[[], None]]
"""Is told that a model begins, and returns what to call when it has ended."""


@dataclass
class Answers(Tally):
    trial_files: dict[Path, Experiment] = field(default_factory=dict)
    """Of the models that have finished."""
    drifts: list[Drift] = field(default_factory=list)


def untracked(_: PlannedModel) -> Callable[[], None]:
    return lambda: None


def answer(
    plan: Plan, cluster: Cluster, stop: Stop, progress: Progress, tracker: Tracker = untracked
) -> Answers:
    """A model that fails, fails alone, and its entry in the plan says why."""
    seal_format_1(plan.folder, plan.experiments)
    answers = Answers()
    write_items(plan, cluster, stop, progress, answers)
    progress.stage("score")
    stores = OpenStores(plan, (*(own for own in plan.models if not own.error), *plan.others), answers)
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
            progress.status.cause = stop.reason
            job.planned.stop(stop.reason)
            job.end(job.planned.error)
    for other in plan.others:
        other.error = others[other.label].route.fault
        if other in plan.supporting:
            progress.end(other)
        stores.let_go(other)
    answers.drifts = [drift for audit in audits if (drift := audit.drift())]
    return answers


def _trial_files(plan: Plan, number: int) -> dict[Path, Experiment]:
    return {
        plan.folder.staged_trials / f"{number:03}-{experiment.probe.study}-{at}.parquet": experiment
        for at, experiment in enumerate(plan.experiments)
        if experiment.numbers(plan.models[number].label)
    }


def _route_key(model: ResolvedModel) -> tuple[str, int | None]:
    return model.fingerprint, model.max_length
