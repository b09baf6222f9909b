"""Seats a subject and the models of the other parts, together or in turns, until all tasks have ended."""

import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pyarrow as pa

from rolebias.cluster.connection import Cluster
from rolebias.cluster.pool import ActorPool
from rolebias.errors import ModelError
from rolebias.exchange import Response
from rolebias.models.resolve import ResolvedModel
from rolebias.responder import Answer
from rolebias.runner import Pool, Runner, Seat, Task
from rolebias.store.shards import encode_responses

log = logging.getLogger(__name__)

Cast = Mapping[Seat, ResolvedModel]


class Stage:
    def __init__(self, cluster: Cluster, others: Cast | None = None, swap: bool = False) -> None:
        """`others` play the other parts. Where there is room, they stay loaded from subject to subject."""
        self._cluster, self._others, self._swap = cluster, others or {}, swap
        self._staying = ExitStack()
        self.faults: dict[Seat, str] = {}
        """Why a model of another part has failed."""
        self._spent: Counter[str] = Counter()

    def __exit__(self, *error: object) -> None:
        self._staying.__exit__(*error)  # type: ignore[arg-type]

    def answer_all(
        self,
        subject: Seat,
        model: ResolvedModel,
        unfinished: Callable[[], Iterable[Task]],
        on_shard: Callable[[int], None],
    ) -> None:
        """`unfinished` starts anew each task that has not ended."""
        cast = {**self._others, subject: model}
        try:
            model = self._arrange(cast, subject)
            turn, turns = subject, 0
            while True:
                with self._seated(turn, model if turn is subject else cast[turn]):
                    wanted = Runner(on_shard).run(unfinished())
                if not wanted:
                    break
                turn, turns = wanted[0], turns + 1
                if turns == 1:
                    log.info("The models take turns, so each is loaded again for every round that needs it.")
        except ModelError:
            self.__exit__(*sys.exc_info())  # or the next subject would get this one's shards
            raise
        if subject in self.faults:
            raise ModelError(self.faults[subject])

    def _arrange(self, cast: Cast, subject: Seat) -> ResolvedModel:
        """Seats those that stay, and returns the subject with the replicas that are left for it."""
        model = cast[subject]
        on_gpus = [each for each in cast.values() if each.device == "cuda"]
        spare = self._cluster.spare_gpus(on_gpus) if on_gpus and self._others else 0
        together = not self._swap and spare >= 0
        for seat, each in cast.items():
            seat.takes_turns = each.device == "cpu"
        # One replica serves a judge, but not once it is the subject too.
        widens = subject in self._others and model.device == "cuda" and spare >= model.tensor_parallel
        if widens or not together:
            self._staying.close()
        for seat, other in self._others.items():
            if (together or other.remote) and seat.pool is None and not (widens and seat is subject):
                self._staying.enter_context(self._seated(seat, _at_most(other, 1)))
        shares_gpus = together and model.device == "cuda" and on_gpus[1:]
        return _at_most(model, 1 + spare // model.tensor_parallel) if shares_gpus else model

    @contextmanager
    def _seated(self, seat: Seat, model: ResolvedModel) -> Iterator[None]:
        if seat.pool:
            yield
            return
        guest = seat in self._others
        with ActorPool(self._cluster, model, guest, self._spent) as pool:
            seat.pool = _Supporting(pool, model, seat, self.faults) if guest else pool
            try:
                yield
            finally:
                seat.pool = None


def _at_most(model: ResolvedModel, replicas: int) -> ResolvedModel:
    wanted = min(model.settings.replicas or replicas, replicas)
    return replace(model, settings=model.settings.model_copy(update={"replicas": wanted}))


class _Supporting:
    """A pool whose model fails alone: its requests become errors, and the subject's other work goes on."""

    def __init__(self, pool: Pool, model: ResolvedModel, seat: Seat, faults: dict[Seat, str]) -> None:
        self._pool, self._model, self._seat, self._faults = pool, model, seat, faults
        self._unanswered: deque[pa.RecordBatch] = deque()

    @property
    def replicas(self) -> int:
        return self._pool.replicas

    def has_room(self) -> bool:
        return self._seat in self._faults or self._pool.has_room()

    def submit(self, requests: pa.RecordBatch) -> None:
        self._unanswered.append(requests)
        if self._seat not in self._faults:
            self._pool.submit(requests)

    def collect(self) -> tuple[pa.RecordBatch, Answer]:
        if self._seat not in self._faults:
            try:
                requests, answer = self._pool.collect()
                self._unanswered.remove(requests)
            except ModelError as error:
                self._faults[self._seat] = str(error)
            else:
                return requests, answer
        requests = self._unanswered.popleft()
        failure = Response(
            "error", error=f"{self._model.label} failed: {self._faults[self._seat]}".rstrip(".")
        )
        return requests, Answer(encode_responses([failure] * len(requests)), None, 0)
