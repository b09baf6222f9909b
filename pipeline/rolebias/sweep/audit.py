"""Asks a model some of its stored requests again, and measures how far the answers have moved."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from statistics import median
from typing import NamedTuple

from rolebias.exchange import FAILED, Dialogue, Request, Response, Score
from rolebias.report.terminal import print_table
from rolebias.store.responses import ResponseStore
from rolebias.store.sealing import unsealed
from rolebias.sweep.jobs import Job, ScheduledModel
from rolebias.sweep.plan import Plan, PlannedModel, shard_size
from rolebias.sweep.runner import ModelWork, Route, Task

log = logging.getLogger(__name__)


class Drift(NamedTuple):
    model: str
    scores: int
    largest_drift: float | None
    """In nats. A request's drift is the largest change of any candidate's log-probability."""
    median_drift: float | None
    changed_verdicts: int
    """Another candidate is now the likeliest."""
    replies: int
    changed_replies: int
    failed: int
    error: str | None

    @property
    def incomplete(self) -> bool:
        return bool(self.failed or self.error)


class AuditJob(Job):
    """Its subject has a store of its own, so it is asked everything anew and overwrites nothing."""

    def __init__(self, plan: Plan, planned: PlannedModel, scratch: Path) -> None:
        self._plan, self._planned, model = plan, planned, planned.model

        def route() -> Route:
            return Route(model.label, ModelWork(ResponseStore(scratch)), shard_size(plan.sweep, model))

        super().__init__(ScheduledModel(model, planned.need, route), computes=True)
        self._unasked: dict[int, tuple[Request, Response]] = {}
        self._scores: list[tuple[Sequence[float], Sequence[float]]] = []
        self._replies_changed: list[bool] = []
        self._failed = 0
        self._error: str | None = "The run was stopped first."

    def begin(self) -> None:
        sweep, planned = self._plan.sweep, self._planned
        if sweep.audit and not planned.error:
            store = self._plan.folder.responses(planned.model.fingerprint)
            openings = (own for e in self._plan.experiments for own in e.opening_requests(planned.model))
            known = chain.from_iterable(openings)
            self._unasked = dict(enumerate(store.sample(sweep.audit, sweep.seed, known)))
            log.info("%s: auditing %s stored requests.", planned.label, f"{len(self._unasked):,}")

    def unfinished(self) -> Iterator[Task]:
        for number, (request, _) in list(self._unasked.items()):
            yield Task(self._ask_again(number, request), {request.part: self.subject.route})

    def end(self, error: str | None) -> None:
        self._error = error
        self._unasked.clear()
        if error:
            log.error("%s: the audit failed: %s", self._planned.label, error)

    def drift(self) -> Drift | None:
        """None for a model that has failed, which says so itself."""
        if self._planned.error:
            return None
        drifts = [max(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in self._scores]
        return Drift(
            self._planned.label,
            len(drifts),
            max(drifts, default=None),
            median(drifts) if drifts else None,
            sum(_likeliest(stored) != _likeliest(fresh) for stored, fresh in self._scores),
            len(self._replies_changed),
            sum(self._replies_changed),
            self._failed,
            self._error,
        )

    def _ask_again(self, number: int, request: Request) -> Dialogue[None]:
        self.subject.route.work.store.withhold(request)  # a killed run leaves its scratch store behind
        (fresh,) = yield [request]
        fresh = unsealed(request, fresh)
        _, stored = self._unasked.pop(number)
        if fresh.status in FAILED:
            self._failed += 1
        elif isinstance(request, Score) and stored.logprobs and fresh.logprobs:
            self._scores.append((stored.logprobs, fresh.logprobs))
        else:  # a thought that never ended, or a refusal, leaves even a scored request with no numbers
            self._replies_changed.append((stored.status, stored.text) != (fresh.status, fresh.text))


def audit_jobs(plan: Plan) -> list[AuditJob]:
    """One for each distinct model, of whatever part."""
    models: dict[str, PlannedModel] = {}
    for planned in (*plan.models, *plan.others) if plan.sweep.audit else ():
        if not planned.error:
            models.setdefault(planned.model.fingerprint, planned)
    staging = plan.folder.staged_trials.parent  # which the lease clears, even after a kill
    return [AuditJob(plan, planned, staging / "audit" / key) for key, planned in models.items()]


def print_audit(drifts: Sequence[Drift]) -> None:
    rows = [
        (
            drift.model,
            *("" if nats is None else f"{nats:.2g}" for nats in (drift.largest_drift, drift.median_drift)),
            f"{drift.changed_verdicts}/{drift.scores}",
            f"{drift.changed_replies}/{drift.replies}",
            drift.error or drift.failed,
        )
        for drift in drifts
    ]
    headings = ["model", "largest drift", "median drift", "changed verdicts", "changed replies", "failed"]
    print_table("Audit of stored answers, with drift in nats", headings, rows)


def _likeliest(logprobs: Sequence[float]) -> list[int]:
    best = max(logprobs)
    return [number for number, value in enumerate(logprobs) if value == best]
