"""Follows the models' work, and tells the terminal, the log, the output folder and Prometheus."""

import logging
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import Self

from rolebias._util.logs import event
from rolebias._util.redaction import redact
from rolebias.cluster.gauges import Gauges
from rolebias.cluster.pool import PoolState
from rolebias.store.folder import OutputFolder
from rolebias.store.status import ModelState, ModelStatus, RunStatus, now
from rolebias.sweep.display import Display
from rolebias.sweep.plan import PlannedModel
from rolebias.sweep.runner import ModelWork

log = logging.getLogger(__name__)

WRITE_SECONDS = 2.0
_RATE_SAMPLES = 32
_CAUSES = 5
_UNLOADED = PoolState(0, 0, 0, 0, 0)


class _Going:
    """Reads a model's work into its status."""

    def __init__(self, status: ModelStatus, work: ModelWork) -> None:
        self.status, self.work, self.warned = status, work, False
        # Two labels of one model share their work.
        self._done_before, self._tokens_before = self._done, work.tokens_computed
        self._samples = deque([(time.monotonic(), 0)], maxlen=_RATE_SAMPLES)

    @property
    def _done(self) -> int:
        return self.work.computed + len(self.work.failures)

    def update(self, under_way: int | None = None) -> None:
        """`under_way`: the requests done in unfinished shards. Without it, the count is the final one."""
        status, work, at = self.status, self.work, time.monotonic()
        done = self._done - self._done_before
        # A shard that is lost starts again, and the count waits for it.
        status.done = done if under_way is None else max(status.done, done + under_way)
        status.tokens = work.tokens_computed - self._tokens_before
        if status.failed != len(work.failures):
            status.failed = len(work.failures)
            causes = Counter(failure.error for failure in work.failures.values()).most_common(_CAUSES)
            status.failures = {redact(str(cause)): count for cause, count in causes}
        if status.total is not None:
            status.total = max(status.total, status.done)
        if not status.done and status.state != "running":
            self._samples[0] = at, 0  # loading is not part of the rate
        elif status.done != self._samples[-1][1]:
            self._samples.append((at, status.done))
        since, done_then = self._samples[0]
        if status.done > done_then and at > since:
            status.rate = (status.done - done_then) / (at - since)
            status.seconds_left = None if status.left is None else status.left / status.rate


class Progress:
    def __init__(
        self,
        models: Sequence[PlannedModel],
        folder: OutputFolder | None = None,
        *,
        rounds: bool = False,
        last: bool = True,
        at_most: bool = False,
    ) -> None:
        """The `folder` is leased, and gets the status. Later `rounds` cannot be counted ahead."""
        self._planned, self._folder, self._rounds, self._last = models, folder, rounds, last
        self._at_most = at_most
        """Models may stop before they have computed all that is missing."""
        self.status = RunStatus(started=now(), updated=now())
        self.seconds: dict[str, float] = {}
        """By stage, for those that have ended."""
        self._models: dict[str, ModelStatus] = {}
        self._going: dict[str, _Going] = {}
        self._replaced: Counter[str] = Counter()
        self._display, self._gauges = Display(), Gauges(folder.location if folder else "")
        self._stage_began = self._written = time.monotonic()

    def __enter__(self) -> Self:
        self.status.process = self._folder.holder() if self._folder else None
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        self._display.close()
        self._take_in_plan()
        for going in self._going.values():
            going.update()
        if not self._last:
            return  # the run goes on, and says itself how it ends
        if error:
            self.status.end_by(error)
        else:
            self.status.end("stopped" if self.status.cause else "finished", self.status.cause)
        self._write()

    def stage(self, name: str) -> None:
        self._display.close()
        if name != self.status.stage:
            self.seconds[self.status.stage] = round(time.monotonic() - self._stage_began, 3)
        self.status.stage, self._stage_began = name, time.monotonic()
        self._take_in_plan()
        self._take_in({})
        self._write()

    def start_over(self) -> None:
        """For a further stage of requests, which the models that have finished one wait for."""
        for planned in (planned for planned in self._planned if not planned.error):
            fresh = self._models[planned.label] = ModelStatus(model=planned.label)
            self.status.models = [fresh if own.model == fresh.model else own for own in self.status.models]

    def begin(self, planned: PlannedModel, work: ModelWork) -> None:
        model, expected = planned.model, planned.missing
        todo = f"{expected:,} requests to compute" if expected else "nothing new to compute"
        todo = f"at most {todo}" if expected and self._at_most else todo
        todo += " in the first round" if self._rounds else ""
        facts = event("model_started", model=model.label, requests=expected)
        how = f"{model.engine} engine, {model.device}, {model.dtype}"
        log.info("%s: %s (%s).", model.label, todo, how, extra=facts)
        self.follow(planned, work)
        self._models[planned.label].state = "loading" if expected else "running"

    def follow(self, planned: PlannedModel, work: ModelWork) -> None:
        """Enough for a model of another part, whose work comes when it comes."""
        self._going[planned.label] = _Going(self._status_of(planned), work)

    def tick(self, pools: Mapping[str, PoolState]) -> None:
        """Called a few times a second, with each loaded model's actors by its label."""
        self._take_in(pools)
        self._display.show(self.status)
        if time.monotonic() - self._written >= WRITE_SECONDS:
            self._write()

    def end(self, planned: PlannedModel) -> None:
        """It has finished, failed or been stopped, perhaps without having begun."""
        status = self._status_of(planned)
        if going := self._going.pop(planned.label, None):
            self._update(going)
        _end(status, planned)
        if self._at_most and status.total and not planned.error:
            status.total = status.done
        for cause, count in status.failures.items():
            log.warning("%s: %s requests failed: %s.", status.model, f"{count:,}", cause)
        if status.state == "finished" and status.done:
            facts = event("model_finished", **status.model_dump(include={"model", "done", "failed", "rate"}))
            pace = f"{status.done:,} requests, at {status.rate or 0:,.1f} requests/s"
            log.info("%s: finished %s.", status.model, pace, extra=facts)

    def _take_in(self, pools: Mapping[str, PoolState]) -> None:
        for label, status in self._models.items():
            pool = pools.get(label)
            status.replicas, _, status.gpus, status.queued_shards, replaced, under_way = pool or _UNLOADED
            status.replaced_actors += max(0, replaced - self._replaced[label])
            self._replaced[label] = replaced  # a new pool counts from 0
            if going := self._going.get(label):
                status.state = _state(status, pool)
                self._update(going, under_way)
        self._sum_up(pools)

    def _status_of(self, planned: PlannedModel) -> ModelStatus:
        if planned.label not in self._models:
            self._models[planned.label] = status = ModelStatus(model=planned.label)
            self.status.models.append(status)
        return self._models[planned.label]

    def _take_in_plan(self) -> None:
        for planned in self._planned:
            status = self._status_of(planned)
            if planned.resolved and not self._rounds and status.state != "finished":
                status.total = max(planned.missing, status.done)
            if planned.error:
                _end(status, planned)

    def _update(self, going: _Going, under_way: int | None = None) -> None:
        going.update(under_way)
        if (facts := going.work.store.facts) and facts.slow and going.work.computed and not going.warned:
            going.warned = True
            log.warning("%s: scoring %s.", going.status.model, facts.method)

    def _sum_up(self, pools: Mapping[str, PoolState]) -> None:
        run, subjects = self.status, [self._models[planned.label] for planned in self._planned]
        run.gpus = sum(pool.gpus for pool in pools.values())
        run.rate = sum(model.rate or 0 for model in run.models if model.active) or None
        done, unfinished = sum(model.done for model in subjects), [model for model in subjects if model.left]
        if self._rounds or not done:
            run.seconds_left = None
        elif all(model.seconds_left for model in unfinished):
            run.seconds_left = max((model.seconds_left or 0 for model in unfinished), default=0)
        else:  # models have yet to load, so the pace that counts is the one with loading in it
            pace = (time.monotonic() - self._stage_began) / done
            run.seconds_left = pace * sum(model.left or 0 for model in unfinished)

    def _write(self) -> None:
        url = self._gauges.update(self.status)
        self.status.metrics_url = url if self.status.state == "running" else None
        if self._folder:
            self.status.write(self._folder)
        self._written = time.monotonic()


def _state(status: ModelStatus, pool: PoolState | None) -> ModelState:
    if pool is None:  # with nothing left to compute, it is being replayed from the store
        return "waiting" if status.left else "running"
    about_to_load = status.left and not status.done and not pool.queued
    return "loading" if about_to_load or 0 < pool.loading == pool.replicas else "running"


def _end(status: ModelStatus, planned: PlannedModel) -> None:
    status.end("stopped" if planned.stopped else "failed" if planned.error else "finished")
    status.error = planned.error if status.state == "failed" else None
