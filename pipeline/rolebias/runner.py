"""The one loop: advances many items together, and sends each model only what the store lacks."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from rolebias.errors import ModelError
from rolebias.exchange import FAILED, Dialogue, Request, Response, request_key
from rolebias.responder import Answer
from rolebias.store.index import as_keys
from rolebias.store.responses import ResponseStore
from rolebias.store.served import ServedRecord
from rolebias.store.shards import decode_responses, encode_requests

_ADMITTED_AT_ONCE = 128


class Pool(Protocol):
    @property
    def replicas(self) -> int: ...

    def has_room(self) -> bool: ...

    def submit(self, requests: pa.RecordBatch) -> None: ...

    def poll(self) -> tuple[pa.RecordBatch, Answer] | None: ...


@dataclass
class Ledger:
    """A model's work in this run. It outlives a seat, so that two labels of one model count once."""

    store: ResponseStore
    record: ServedRecord = field(default_factory=ServedRecord)
    computed: int = 0
    tokens_computed: int = 0
    failures: dict[bytes, Response] = field(default_factory=dict)

    def counts(self) -> dict[str, int]:
        counts = {"reused": self.store.reused, "computed": self.computed, "failed": len(self.failures)}
        too_long = sum(failure.status == "too_long" for failure in self.failures.values())
        return {
            "requests": sum(counts.values()),
            **counts,
            "too_long": too_long,
            "tokens_computed": self.tokens_computed,
        }


@dataclass(eq=False)
class Seat:
    """Where one model's requests go."""

    label: str
    ledger: Ledger
    shard_size: int
    pool: Pool | None = None
    """None while the model is not loaded. What is stored is still answered."""
    takes_turns: bool = False
    """It shares its cores with the other seats that do."""
    failures: dict[bytes, Response] = field(default_factory=dict)
    """Not the ledger's: what was too long under one label may fit under the next."""
    fault: str | None = None
    """Why the model has failed. What other subjects ask of it then becomes error rows."""

    def note_failure(self, key: bytes, response: Response) -> Response:
        self.failures[key] = self.ledger.failures[key] = response
        return response

    def refuse(self, key: bytes) -> Response:
        return self.note_failure(
            key, Response("error", error=f"{self.label} failed: {self.fault}".rstrip("."))
        )


class Task(NamedTuple):
    dialogue: Dialogue[None]
    seats: Mapping[str, Seat]
    """By part."""


class Lane:
    """One pass over one subject's tasks, with only a window of them in memory."""

    def __init__(self, subject: Seat, tasks: Iterable[Task]) -> None:
        self.subject, self.upcoming = subject, iter(tasks)
        self.more, self.open, self.dropped = True, 0, False
        self.queues: set[_Queue] = set()
        self.wanted: dict[Seat, None] = {}
        """The models, not loaded, for which tasks have been put off until another pass."""

    @property
    def ended(self) -> bool:
        return self.dropped or bool(self.subject.fault) or not (self.more or self.open)

    def wants_tasks(self) -> bool:
        if self.ended or not self.more:
            return False
        if not self.open:
            return True
        window = 4 * max(queue.one_shard_each for queue in self.queues)
        return self.open < window and all(queue.unsent_count < queue.one_shard_each for queue in self.queues)


@dataclass(slots=True)
class _Open:
    """A task that has not ended."""

    task: Task
    lane: Lane
    responses: list[Any] | None = None
    awaited: int = 0
    put_off: bool = False


class _Queue:
    """A seat's requests that have no response yet."""

    def __init__(self, seat: Seat, pool: Pool) -> None:
        self.seat, self.pool = seat, pool
        self.waiting: dict[bytes, list[tuple[_Open, int]]] = {}
        # One group per item, never split: its prompts share a prefix.
        self.unsent: deque[list[tuple[bytes, Request]]] = deque()
        self.unsent_count = self.sent = 0

    @property
    def one_shard_each(self) -> int:
        return self.seat.shard_size * self.pool.replicas

    def submit(self) -> None:
        size = self.seat.shard_size
        # Shards shrink towards the end, so that all actors finish together.
        share = max(math.ceil(self.unsent_count / self.pool.replicas), size // 8)
        requests: list[tuple[bytes, Request]] = []
        while self.unsent and len(requests) < min(share, size):
            requests += self.unsent.popleft()
        self.unsent_count -= len(requests)
        self.sent += 1
        self.pool.submit(encode_requests(requests))

    def collect(self) -> list[_Open] | None:
        """Stores a finished shard, if there is one, and returns the tasks that it lets go on."""
        if (finished := self.pool.poll()) is None:
            return None
        self.sent -= 1
        requests, answer = finished
        ledger = self.seat.ledger
        ledger.store.add(requests, answer.responses, answer.facts)
        ledger.tokens_computed += answer.tokens_computed
        ready = []
        for key, response in zip(
            requests["key"].to_pylist(), decode_responses(answer.responses), strict=True
        ):
            if response.status in FAILED:
                self.seat.note_failure(key, response)
            else:
                ledger.computed += 1
            ready += self._hand_out(key, response)
        return ready

    def fail(self, error: ModelError) -> list[_Open]:
        self.seat.fault = str(error)
        self.unsent.clear()
        self.unsent_count = self.sent = 0
        needed = [key for key, items in self.waiting.items() if any(not item.lane.ended for item, _ in items)]
        return [item for key in needed for item in self._hand_out(key, self.seat.refuse(key))]

    def _hand_out(self, key: bytes, response: Response) -> list[_Open]:
        ready = []
        for item, position in self.waiting.pop(key):
            assert item.responses is not None
            item.responses[position] = response
            item.awaited -= 1
            if not item.awaited:
                ready.append(item)
        return ready


class Runner:
    """Serves any number of lanes, and never waits."""

    def __init__(self) -> None:
        self._queues: dict[Seat, _Queue] = {}

    def step(self, lanes: Iterable[Lane]) -> bool:
        """Does a little of all that can be done now. Returns whether there was anything."""
        filling = [lane for lane in lanes if lane.wants_tasks()]
        for lane in filling:
            admitted = [_Open(task, lane) for task in islice(lane.upcoming, _ADMITTED_AT_ONCE)]
            lane.more = len(admitted) == _ADMITTED_AT_ONCE
            lane.open += len(admitted)
            self._advance(admitted)
        worked = bool(filling)
        for queue in list(self._queues.values()):
            try:
                while self._can_send(queue, filling):
                    queue.submit()
                    worked = True
                ready = queue.collect() if queue.sent else None
            except ModelError as error:
                ready = queue.fail(error)
            if ready is not None:
                self._advance(ready)
                worked = True
        return worked

    def vacate(self, seat: Seat) -> None:
        """Takes a seat's pool away. No lane that goes on may be waiting for it."""
        seat.pool = None
        self._queues.pop(seat, None)

    def _can_send(self, queue: _Queue, filling: Sequence[Lane]) -> bool:
        if not queue.unsent:
            return False
        if queue.unsent_count < queue.one_shard_each and any(queue in lane.queues for lane in filling):
            return False
        in_the_way = (q is not queue and q.sent and q.seat.takes_turns for q in self._queues.values())
        return not (queue.seat.takes_turns and any(in_the_way)) and queue.pool.has_room()

    def _advance(self, ready: list[_Open]) -> None:
        """Runs tasks until each has ended or waits for a model."""
        while ready:
            asking: list[tuple[_Open, Sequence[Request]]] = []
            for item in ready:
                try:
                    if not (item.put_off or item.lane.ended):
                        asking.append((item, item.task.dialogue.send(item.responses)))  # type: ignore[arg-type]
                        continue
                except StopIteration:
                    pass
                item.lane.open -= 1
            keys: dict[Seat, list[bytes]] = defaultdict(list)
            for item, requests in asking:
                for request in requests:
                    keys[item.task.seats[request.part]].append(request_key(request))
            found = {
                seat: zip(own, seat.ledger.store.find(as_keys(own)), strict=True)
                for seat, own in keys.items()
            }
            for item, requests in asking:
                self._ask(item, requests, found)
            ready = [item for item, _ in asking if not item.awaited]

    def _ask(
        self,
        item: _Open,
        requests: Sequence[Request],
        found: Mapping[Seat, Iterator[tuple[bytes, Response | None]]],
    ) -> None:
        item.responses = []
        groups: dict[_Queue, list[tuple[bytes, Request]]] = defaultdict(list)
        for position, request in enumerate(requests):
            seat = item.task.seats[request.part]
            key, stored = next(found[seat])
            response = stored or seat.failures.get(key) or (seat.refuse(key) if seat.fault else None)
            item.responses.append(response)
            if response is not None:
                continue
            if seat.pool is None:
                item.put_off, item.lane.wanted[seat] = True, None
                continue
            queue = self._queues.get(seat) or self._queues.setdefault(seat, _Queue(seat, seat.pool))
            item.lane.queues.add(queue)
            if key not in queue.waiting:
                queue.waiting[key] = []
                groups[queue].append((key, request))
            queue.waiting[key].append((item, position))
            item.awaited += 1
        for queue, group in groups.items():
            queue.unsent.append(group)
            queue.unsent_count += len(group)
