"""One engine's actors: keeps each supplied with shards, and replaces those that die or hang."""

import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from rolebias.cluster.actor import ActorSetup, EngineFailure, Started
from rolebias.cluster.backlog import Backlog, Piece
from rolebias.cluster.connection import Cluster
from rolebias.cluster.handle import ModelActorHandle
from rolebias.cluster.placement import GpuNeed, Node, Slot, place, share_cores
from rolebias.cluster.responder import ShardAnswer
from rolebias.cluster.retries import Retries
from rolebias.cluster.server_host import ServerAnswer
from rolebias.cluster.warm import WarmActors, close_engines
from rolebias.errors import ModelError, brief
from rolebias.models.files import ModelFiles
from rolebias.models.resolve import ResolvedModel
from rolebias.store.served import ServedRecord
from rolebias.store.shards import decode_requests

log = logging.getLogger(__name__)

_DEPTH = 2  # one shard running, and the next already there
_PLACING_SECONDS = 30
_TICKETS = itertools.count()


class PoolState(NamedTuple):
    replicas: int
    loading: int
    gpus: int
    queued: int
    """Shards that have been submitted and not answered."""
    replaced: int
    under_way: int = 0
    """Requests that are done, in shards that are not."""


class _Call(NamedTuple):
    answer: Future[Any]
    piece: Piece
    ticket: int


@dataclass(eq=False)
class _Replica:
    slot: Slot
    actor: ModelActorHandle | None = None
    """None until a shard waits for it."""
    warm: ModelActorHandle | None = None
    """An earlier model's actor, until it has swapped this one in."""
    swaps: bool = False
    starting: Future[Any] | None = None
    calls: deque[_Call] = field(default_factory=deque)
    since: float = 0
    """When it began to load, or last got further with its shards."""
    done: int = 0
    """How many requests of its present shard it had then answered."""


class ActorPool:
    """Never blocks. An actor starts only when a shard is waiting for it, so stored work never starts Ray."""

    def __init__(
        self,
        cluster: Cluster,
        models: Sequence[ResolvedModel],
        need: GpuNeed,
        spent: Counter[str],
        reserves_cores: bool = True,
        record: ServedRecord | None = None,
        warm: WarmActors | None = None,
    ) -> None:
        """`models` share an engine. A judge's pool reserves no cores, as it takes turns on its subject's.

        `spent` has the run's tokens by fingerprint. It outlives actors and pools, as an endpoint's cap must.
        """
        self._cluster, self._models, self._need = cluster, models, need
        self._spent, self._reserves_cores = spent, reserves_cores
        self._record = record or ServedRecord()
        self._warm = warm
        self.upcoming: ModelFiles | None = None
        """The weights that its actors read while they compute."""
        self._replicas: list[_Replica] = []
        self._shunned: set[str] = set()
        """Nodes on which it has failed to start."""
        self.serve(models[0])

    def serve(self, model: ResolvedModel) -> None:
        """Turns to another of the models, once all shards of the last are answered."""
        self.model, self._backlog = model, Backlog()
        self._number = next(number for number, each in enumerate(self._models) if each is model)
        self._retries, self._replaced = Retries(), 0

    @property
    def replicas(self) -> int:
        return max(1, len(self._cpu_slots() if self.model.device == "cpu" else self._replicas))

    @property
    def state(self) -> PoolState:
        replicas = self._replicas
        loading, gpus = sum(bool(r.starting) for r in replicas), sum(r.slot.gpus for r in replicas)
        under_way = sum(map(_under_way, replicas))
        return PoolState(len(replicas), loading, gpus, self._backlog.unfinished, self._replaced, under_way)

    @property
    def busy(self) -> bool:
        return bool(self._backlog.unfinished) and any(r.actor and r.actor.placed for r in self._replicas)

    @property
    def starved(self) -> bool:
        return bool(self._backlog.waiting) and not self._replicas

    def has_room(self) -> bool:
        return not self._backlog.unfinished or self._backlog.unfinished < _DEPTH * self.replicas

    def submit(self, requests: pa.RecordBatch) -> None:
        self._backlog.add(requests)
        if self.model.device != "cuda":  # GPUs are handed out in turn
            self.grow()
        self._dispatch()

    def poll(self) -> tuple[pa.RecordBatch, ShardAnswer] | None:
        """Any finished shard, with its answer."""
        if not self._backlog.finished:
            self._retries.check_losses()
            for replica in list(self._replicas):
                self._look_at(replica)
            self._dispatch()
        return self._backlog.finished.popleft() if self._backlog.finished else None

    def book(self, slot: Slot, *, fresh: bool = False) -> None:
        self._cluster.held.append(slot)
        warm = self._warm.take(self._process_key(slot)) if self._warm and not fresh else None
        self._replicas.append(_Replica(slot, warm=warm))

    def grow(self, most: int | None = None) -> None:
        """Takes what is free, while there are more shards than replicas."""
        limits = (most, self.model.settings.replicas, 1 if self.model.kind.single_actor else None)
        work = len(self._backlog.waiting) + sum(len(replica.calls) for replica in self._replicas)
        while len(self._replicas) < min([work, *filter(None, limits)]) and (slot := self._free_slot()):
            self.book(slot)
        self._dispatch()

    def forget_lost_nodes(self) -> None:
        if self._replicas:
            alive = {None, *(node.id for node in self._cluster.nodes())}
            lost = [replica for replica in self._replicas if replica.slot.node not in alive]
            self._retries.losses += any(replica.starting or replica.calls for replica in lost)
            for replica in lost:
                log.warning("%s: a node is gone, so its shards go elsewhere.", self.model.label)
                self._replaced += 1
                self._remove(replica)

    def close(self, *, orderly: bool) -> None:
        """Only after an `orderly` end do its actors stay warm."""
        try:
            if orderly:
                idle = [replica for replica in self._replicas if not replica.starting and not replica.calls]
                for replica in idle:
                    self._keep_warm(replica)
                close_engines(self._cluster, [replica.actor for replica in idle if replica.actor])
        finally:
            for replica in list(self._replicas):
                self._remove(replica)

    def _keep_warm(self, replica: _Replica) -> None:
        actor = replica.actor if replica.swaps else replica.warm
        # A model's own code may have changed anything in the process.
        if actor and self._warm and not self.model.settings.trust_remote_code:
            self._warm.keep(actor, self._process_key(replica.slot))
            replica.actor = replica.warm = None

    def _process_key(self, slot: Slot) -> object:
        model = self.model
        return slot, self._reserved(slot), model.engine, model.kind.environment(model.args)

    def _reserved(self, slot: Slot) -> Slot:
        return slot if self._reserves_cores else slot._replace(cpus=0)

    def _cpu_slots(self) -> list[Slot]:
        return share_cores(self._nodes(), self.model.settings.replicas)

    def _nodes(self) -> list[Node]:
        """Those that could hold a replica. A shunned one is the last resort."""
        on_gpus = self.model.device == "cuda"
        able = [
            node for node in self._cluster.nodes() if (self._need.width_on(node) if on_gpus else node.cpus)
        ]
        liked = [node for node in able if node.id not in self._shunned]
        return liked if liked or self._replicas else able

    def _shun(self, node: str | None) -> bool:
        """A failed start may be the node's fault, as with a full disk. Returns whether to do without it."""
        if node is None:
            return False
        works = any(replica.actor and not replica.starting for replica in self._replicas)
        untried = self._shunned <= {node} and any(other.id != node for other in self._nodes())
        if works or untried:
            self._shunned.add(node)
        return works or untried

    def _free_slot(self) -> Slot | None:
        if not self.model.kind.loads_weights:
            return Slot()
        if self.model.device == "cuda":
            found = place([self._need], self._nodes(), self._cluster.held)
            return found[0] if found else None
        free = Counter[str | None]({node.id: node.cpus for node in self._cluster.nodes()})
        for replica in self._replicas:
            free[replica.slot.node] -= replica.slot.cpus
        return next((slot for slot in self._cpu_slots() if slot.cpus <= free[slot.node]), None)

    def _dispatch(self) -> None:
        waiting = self._backlog.waiting
        for replica in self._replicas:
            if waiting and not replica.actor:
                self._start(replica)
        started = [replica for replica in self._replicas if replica.actor and not replica.starting]
        # While others are still starting, they may be quicker than a place in a queue.
        depth = _DEPTH if len(started) == len(self._replicas) or len(waiting) > len(self._replicas) else 1
        while waiting and started:
            replica = min(started, key=lambda replica: len(replica.calls))
            if len(replica.calls) >= depth:
                return
            if not replica.calls:
                replica.since = time.monotonic()
            piece, ticket = self._backlog.take(), next(_TICKETS)
            assert replica.actor
            answer = replica.actor.call("answer", self._number, piece.requests, ticket)
            replica.calls.append(_Call(answer, piece, ticket))

    def _start(self, replica: _Replica) -> None:
        cluster, model, slot = self._cluster, self.model, replica.slot
        environment = model.kind.environment(model.args)
        # Only Ray needed the private home. The hub's cache and token are in the user's.
        environment = environment | ({"HOME": cluster.actor_home} if cluster.actor_home else {})
        setup = ActorSetup(
            [replace(each, tensor_parallel=slot.gpus or 1) for each in self._models],
            (self._number, self._backlog.waiting[0].requests),
            slot.cpus or None,
            cluster.actor_environment,
            environment,
            self._spent[model.fingerprint],
            self._record.served,
            replaces=bool(self._retries.last_crash),
        )
        if self._warm and not replica.warm:
            self._warm.make_room(slot.node)
        replica.actor = replica.warm or cluster.launch(self._reserved(slot))
        replica.starting, replica.since = replica.actor.start(setup), time.monotonic()

    def _look_at(self, replica: _Replica) -> None:
        call = replica.starting or (replica.calls[0].answer if replica.calls else None)
        if call is None:
            return
        if not call.done():
            self._check_deadline(replica)
            return
        if error := call.exception():
            self._cluster.refresh()
            self.forget_lost_nodes()
            if replica in self._replicas:
                self._replace(replica, _cause(error))
            return
        result = call.result()
        if replica.warm and not isinstance(result, Started):
            self._replace(replica, str(result))
            return
        if isinstance(result, ModelError):
            if not (replica.starting and self._shun(replica.slot.node)):
                raise result
            log.warning("%s: leaving a node on which it cannot start (%s)", self.model.label, result)
            self._remove(replica)
            return
        replica.since = time.monotonic()
        if isinstance(result, EngineFailure) and result.fatal:
            self._replace(replica, result.cause)
        elif isinstance(result, Started):
            replica.starting, replica.warm, replica.swaps = None, None, result.swaps
            self._retries.failed_starts = 0
            if self.upcoming and replica.actor and self.model.kind.loads_weights:
                replica.actor.read_ahead(self.upcoming)
        elif isinstance(result, EngineFailure):
            piece = replica.calls.popleft().piece
            self._write_off([piece])
            self._backlog.failed(piece, result.cause, crashed=False)
        else:
            if isinstance(result, ServerAnswer):
                self._record.note(result.served)
                result = result.answer
            self._retries.note_progress()
            self._spent[self.model.fingerprint] += result.tokens_computed
            self._backlog.answered(replica.calls.popleft().piece, result)

    def _check_deadline(self, replica: _Replica) -> None:
        # A slow engine is not a hung one, and replacing it would only repeat the work.
        if not replica.starting and (done := _under_way(replica)) != replica.done:
            replica.done, replica.since = done, time.monotonic()
        settings, seconds = self.model.settings, time.monotonic() - replica.since
        limit = settings.shard_seconds or self.model.kind.shard_seconds
        if not replica.starting:
            if limit and seconds > limit:
                self._replace(replica, f"no answer in {limit:g} s (`shard_seconds`)")
        elif replica.actor and not replica.actor.placed:
            if seconds > _PLACING_SECONDS:  # another job was quicker
                self._remove(replica)
        elif seconds > settings.load_seconds:
            self._replace(replica, f"not loaded in {settings.load_seconds:g} s (`load_seconds`)")

    def _replace(self, replica: _Replica, cause: str) -> None:
        """An engine that hangs or is dead inside a live actor stays so, and the actor goes too."""
        piece = replica.calls.popleft().piece if replica.calls else None
        self._remove(replica)
        if replica.warm:  # only a new process shows whether the model is at fault
            log.debug("%s: starting a new actor in place of a warm one (%s)", self.model.label, cause)
            self.book(replica.slot, fresh=True)
            return
        self._replaced += 1
        if piece:
            self._retries.note_crash(piece.shard.number, cause, len(self._replicas))
            poison = self._backlog.poison
            self._write_off([piece])
            self._backlog.failed(piece, cause, crashed=True)
            if self._backlog.poison > poison and self._backlog.has_answers:
                self._retries.note_progress()
        else:
            self._retries.note_failed_start(cause, len(self._replicas))
        log.warning("%s: replacing an actor that failed (%s)", self.model.label, cause)
        if piece or self._retries.failed_starts == 1 or not self._shun(replica.slot.node):
            self.book(replica.slot, fresh=True)

    def _remove(self, replica: _Replica) -> None:
        self._replicas.remove(replica)
        self._cluster.release(replica.slot)
        if actor := replica.actor or replica.warm:
            actor.kill()
        pieces = [call.piece for call in replica.calls]
        self._write_off(pieces)
        self._backlog.put_back(pieces)

    def _write_off(self, pieces: Sequence[Piece]) -> None:
        model, lost = self.model, (request for piece in pieces for request in decode_requests(piece.requests))
        self._spent[model.fingerprint] += model.kind.lost_tokens(lost, model.settings, model.args)


def _under_way(replica: _Replica) -> int:
    if not (replica.actor and replica.calls and (progress := replica.actor.progress())):
        return 0
    call = replica.calls[0]
    return min(max(progress.done, 0), call.piece.size) if progress.ticket == call.ticket else 0


def _cause(error: BaseException) -> str:
    if type(error).__name__ in ("ActorDiedError", "ActorUnavailableError"):
        # Ray's own message is a page long, and guesses at memory whatever happened.
        return "its process died"
    return brief(getattr(error, "cause", None) or error)
