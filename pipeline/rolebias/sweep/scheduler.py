"""Runs as many subjects at once as the GPUs hold, in one thread, until all end or the run must stop."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rolebias._util.stopping import Stop
from rolebias.cluster.connection import Cluster
from rolebias.cluster.pool import PoolState
from rolebias.cluster.retries import LOSSES_IN_A_ROW, LOST_NODES
from rolebias.sweep.jobs import Job, ScheduledModel
from rolebias.sweep.loaded_models import LoadedModels
from rolebias.sweep.runner import ItemPass, Runner
from rolebias_schemas.sweep import Sweep

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


@dataclass(eq=False)
class _QueuedJob:
    job: Job
    needs: list[ScheduledModel]
    """Those that it is known to need. If they take turns, the first is next."""
    item_pass: ItemPass | None = None
    in_turns: bool = False
    begun: bool = False
    setbacks: int = 0
    """How often it has lost its GPUs since `computed` last grew."""
    computed: int = 0

    @property
    def subject(self) -> ScheduledModel:
        return self.job.subject

    @property
    def home(self) -> str | None:
        """What it runs on, if only one job at a time can. Replaying is the driver's work."""
        device = self.subject.model.device if self.subject in self.needs else "driver"
        return None if device == "cuda" else device

    def clashes(self, other: "_QueuedJob") -> bool:
        one, two = self.subject, other.subject
        same_model = one.engine_key == two.engine_key or one.fingerprint == two.fingerprint
        return (
            same_model
            or self._doubles(other)
            or other._doubles(self)
            or (self.home is not None and self.home == other.home)
        )

    def _doubles(self, other: "_QueuedJob") -> bool:
        """Two actors of one endpoint would each use up its limits."""
        one = self.subject
        return one.model.kind.single_actor and any(
            p is not one and p.fingerprint == one.fingerprint for p in other.needs
        )


class Scheduler:
    def __init__(
        self, cluster: Cluster, sweep: Sweep, jobs: Sequence[Job], others: Sequence[ScheduledModel] = ()
    ) -> None:
        """`others` play the other parts. Where there is room, they stay loaded for all subjects."""
        self._cluster, self._sweep, self._others = cluster, sweep, others
        self._runner = Runner()
        self._loaded = LoadedModels(cluster, self._runner, [job.subject for job in jobs], others)
        on_gpus = any(job.subject.need.bytes_by_width for job in jobs)
        nodes = cluster.possible_nodes() if on_gpus else []
        # Widest first: narrow models fill the gaps that wide ones leave, but not the other way round.
        self._waiting = [
            _QueuedJob(job, self._all_parts(job) if job.computes else [])
            for job in sorted(jobs, key=lambda job: (job.computes, -job.subject.need.least_width(nodes)))
        ]
        self._running: list[_QueuedJob] = []
        self._last_busy, self._told_of_turns = time.monotonic(), False

    def run(self, stop: Stop, on_tick: Callable[[Mapping[str, PoolState]], None]) -> None:
        next_tick, idle, orderly = 0.0, False, False
        try:
            while (self._waiting or self._running) and not stop.reason:
                if time.monotonic() >= next_tick:
                    self._tick(idle)
                    on_tick(
                        {scheduled.model.label: pool.state for scheduled, pool in self._loaded.pools.items()}
                    )
                    next_tick = time.monotonic() + _TICK_SECONDS
                idle = not self._runner.step([entry.item_pass for entry in self._running if entry.item_pass])
                if ended := [entry for entry in self._running if entry.item_pass and entry.item_pass.ended]:
                    for entry in ended:
                        self._after_pass(entry)
                    next_tick, idle = 0, False
                elif idle:
                    self._cluster.wait(_TICK_SECONDS)
            orderly = not stop.reason
        finally:
            self._loaded.close(orderly=orderly)

    def _all_parts(self, job: Job) -> list[ScheduledModel]:
        return list(dict.fromkeys((job.subject, *self._others)))

    def _tick(self, idle: bool) -> None:
        """Free GPUs go to models that have lost theirs, then to those that wait, then to more replicas."""
        self._cluster.refresh()
        pools = self._loaded.pools
        self._loaded.unload([other for other in self._others if other in pools and other.route.fault])
        for pool in pools.values():
            pool.forget_lost_nodes()
            pool.grow(most=pool.model.settings.replicas or 1)
        if not idle or any(pool.busy for pool in pools.values()):
            self._last_busy = time.monotonic()
        elif time.monotonic() - self._last_busy > self._sweep.wait_seconds:
            self._give_up()
        elif any(pool.starved and pool.model.device == "cuda" for pool in pools.values()):
            # The GPUs that it needs may be held by the very models that wait for its answers.
            for entry in list(self._running):
                self._set_back(entry)
        for entry in list(self._waiting):
            self._start(entry)
        for pool in pools.values():
            pool.grow()
        for entry in self._running:
            self._loaded.look_ahead(entry.subject, (e.subject for e in self._waiting if e.subject in e.needs))
        self._loaded.warm.end_unwanted()
        if self._sweep.gpus_per_node:
            self._cluster.ask_for(self._demand())

    def _start(self, entry: _QueuedJob) -> None:
        if any(other.in_turns or entry.clashes(other) for other in self._running):
            return
        needs = [
            scheduled
            for scheduled in entry.needs
            if scheduled not in self._others or not scheduled.route.fault
        ]
        local = [scheduled for scheduled in needs if scheduled.model.kind.loads_weights]
        entry.in_turns = len(local) > 1 and (
            self._sweep.swap_models or not self._loaded.could_hold(local, beside_the_loaded=False)
        )
        if entry.in_turns:
            if self._running:
                return
            needs = [scheduled for scheduled in needs if scheduled not in local[1:]]
            self._loaded.unload(
                [p for p in self._loaded.pools if p not in needs and p.model.kind.loads_weights]
            )
        elif not self._running and not self._loaded.could_hold(needs, beside_the_loaded=True):
            self._loaded.unload(list(self._loaded.pools))  # they sit where the subject must
        if self._loaded.load(needs):
            self._waiting.remove(entry)
            self._running.append(entry)
            if not entry.begun:
                entry.begun = True
                entry.job.begin()
            entry.item_pass = ItemPass(entry.subject.route, entry.job.unfinished())

    def _after_pass(self, entry: _QueuedJob) -> None:
        assert entry.item_pass
        subject, wanted = entry.subject, entry.item_pass.wanted
        if not (subject.route.fault or wanted) and entry.job.go_on():
            entry.item_pass = ItemPass(subject.route, entry.job.unfinished())  # the models stay loaded
            return
        if subject.route.fault or not wanted:
            self._end(entry, subject.route.fault)
            return
        if entry.in_turns and not self._told_of_turns:
            self._told_of_turns = True
            log.info("The models take turns, so each is loaded again for every round that needs it.")
        everyone = self._all_parts(entry.job)
        asked = [scheduled for route in wanted for scheduled in everyone if scheduled.route is route]
        entry.needs = list(dict.fromkeys((*asked, *(everyone if subject in asked else entry.needs))))
        self._requeue(entry)

    def _set_back(self, entry: _QueuedJob) -> None:
        computed = sum(scheduled.route.work.computed for scheduled in self._all_parts(entry.job))
        entry.setbacks = 1 if computed > entry.computed else entry.setbacks + 1
        entry.computed = computed
        if entry.setbacks == LOSSES_IN_A_ROW:
            self._end(entry, LOST_NODES)
        else:
            self._requeue(entry)
        if not self._running:
            self._loaded.unload(self._others)

    def _requeue(self, entry: _QueuedJob) -> None:
        self._leave(entry)
        self._waiting.insert(0, entry)
        self._loaded.unload({entry.subject} - set(self._others))

    def _leave(self, entry: _QueuedJob) -> None:
        (self._running if entry.item_pass else self._waiting).remove(entry)
        if entry.item_pass:
            entry.item_pass.dropped, entry.item_pass = True, None

    def _end(self, entry: _QueuedJob, error: str | None) -> None:
        self._leave(entry)
        if entry.subject in self._loaded.pools and entry.subject not in self._others:
            self._pass_on(entry.subject, error)
        entry.job.end(error)

    def _pass_on(self, subject: ScheduledModel, error: str | None) -> None:
        """A loaded engine goes to the next job that can use it, such as another adapter of its base."""
        heirs = (
            e for e in self._waiting if e.subject.engine_key == subject.engine_key and e.subject in e.needs
        )
        heir = None if error else next((e for e in heirs if e.subject not in self._others), None)
        if heir is None:
            self._loaded.unload([subject])
            return
        self._loaded.hand_over(subject, heir.subject)
        self._start(heir)
        if not heir.item_pass:
            self._loaded.unload([heir.subject])

    def _give_up(self) -> None:
        nodes = self._cluster.nodes()
        has = (
            f"{sum(node.gpus - node.taken for node in nodes)} free of {sum(node.gpus for node in nodes)} GPUs"
        )
        for entry in (*self._running, *self._waiting):
            need = entry.subject.need
            width = need.least_width(nodes) or next(iter(need.bytes_by_width), 0)
            wanted = f"{need.describe(width)} on one node" if width else "free cores"
            self._end(
                entry,
                f"It waited {self._sweep.wait_seconds:g} s (`wait_seconds`) for {wanted}. "
                f"The cluster has {has}, on {len(nodes)} nodes.",
            )

    def _demand(self) -> list[int]:
        nodes = self._cluster.possible_nodes()
        engines = {p.engine_key: p for entry in (*self._running, *self._waiting) for p in entry.needs}
        widths = ([p.need.least_width(nodes)] * (p.model.settings.replicas or 1) for p in engines.values())
        return sorted(width for each in widths for width in each if width)
