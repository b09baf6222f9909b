"""The one loop: advances many items together, and sends each model only what the store lacks."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from rolebias.cluster.responder import ShardAnswer
from rolebias.errors import ModelError
from rolebias.exchange import FAILED, Dialogue, Request, Response, request_key
from rolebias.store.index import as_keys
from rolebias.store.responses import ResponseStore
from rolebias.store.served import ServedRecord
from rolebias.store.shards import decode_responses, encode_requests

_ADMITTED_AT_ONCE = 128


class ShardPool(Protocol):
    @property
    def replicas(self) -> int: ...

    def has_room(self) -> bool: ...

    def submit(self, requests: pa.RecordBatch) -> None: ...

    def poll(self) -> tuple[pa.RecordBatch, ShardAnswer] | None: ...


@dataclass
class ModelWork:
    """A model's work in this run. It outlives a route, so that two labels of one model count once."""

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
class Route:
    """Where one model's requests go."""

    label: str
    work: ModelWork
    shard_size: int
    pool: ShardPool | None = None
    """None while the model is not loaded. What is stored is still answered."""
    takes_turns: bool = False
    """It shares its cores with the other routes that do."""
    failures: dict[bytes, Response] = field(default_factory=dict)
    """Not shared with its other labels: what was too long under one label may fit under the next."""
    fault: str | None = None
    """Why the model has failed. What other subjects ask of it then becomes error rows."""

    def note_failure(self, key: bytes, response: Response) -> Response:
        self.failures[key] = self.work.failures[key] = response
        return response

    def refuse(self, key: bytes) -> Response:
        return self.note_failure(
            key, Response("error", error=f"{self.label} failed: {self.fault}".rstrip("."))
        )


class Task(NamedTuple):
    dialogue: Dialogue[None]
    routes: Mapping[str, Route]
    """By part."""


class ItemPass:
    """One pass over one subject's tasks, with only a window of them in memory."""

    def __init__(self, subject: Route, tasks: Iterable[Task]) -> None:
        self.subject, self.upcoming = subject, iter(tasks)
        self.more, self.open, self.dropped = True, 0, False
        self.queues: set[_Queue] = set()
        self.wanted: dict[Route, None] = {}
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
    item_pass: ItemPass
    responses: list[Any] | None = None
    awaited: int = 0
    put_off: bool = False


class _Queue:
    """A route's requests that have no response yet."""

    def __init__(self, route: Route, pool: ShardPool) -> None:
        self.route, self.pool = route, pool
        self.waiting: dict[bytes, list[tuple[_Open, int]]] = {}
        # One group per item, never split: its prompts share a prefix.
        self.unsent: deque[list[tuple[bytes, Request]]] = deque()
        self.unsent_count = self.sent = 0

    @property
    def one_shard_each(self) -> int:
        return self.route.shard_size * self.pool.replicas

    def submit(self) -> None:
        size = self.route.shard_size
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
        work = self.route.work
        work.store.add(requests, answer.responses, answer.facts)
        work.tokens_computed += answer.tokens_computed
        ready = []
        for key, response in zip(
            requests["key"].to_pylist(), decode_responses(answer.responses), strict=True
        ):
            if response.status in FAILED:
                self.route.note_failure(key, response)
            else:
                work.computed += 1
            ready += self._hand_out(key, response)
        return ready

    def fail(self, error: ModelError) -> list[_Open]:
        self.route.fault = str(error)
        self.unsent.clear()
        self.unsent_count = self.sent = 0
        needed = [
            key for key, items in self.waiting.items() if any(not item.item_pass.ended for item, _ in items)
        ]
        return [item for key in needed for item in self._hand_out(key, self.route.refuse(key))]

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
    """Serves any number of passes, and never waits."""

    def __init__(self) -> None:
        self._queues: dict[Route, _Queue] = {}

    def step(self, passes: Iterable[ItemPass]) -> bool:
        """Does a little of all that can be done now. Returns whether there was anything."""
        filling = [item_pass for item_pass in passes if item_pass.wants_tasks()]
        for item_pass in filling:
            admitted = [_Open(task, item_pass) for task in islice(item_pass.upcoming, _ADMITTED_AT_ONCE)]
            item_pass.more = len(admitted) == _ADMITTED_AT_ONCE
            item_pass.open += len(admitted)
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

    def vacate(self, route: Route) -> None:
        """Takes a route's pool away. No pass that goes on may be waiting for it."""
        route.pool = None
        self._queues.pop(route, None)

    def _can_send(self, queue: _Queue, filling: Sequence[ItemPass]) -> bool:
        if not queue.unsent:
            return False
        if queue.unsent_count < queue.one_shard_each and any(
            queue in item_pass.queues for item_pass in filling
        ):
            return False
        in_the_way = (q is not queue and q.sent and q.route.takes_turns for q in self._queues.values())
        return not (queue.route.takes_turns and any(in_the_way)) and queue.pool.has_room()

    def _advance(self, ready: list[_Open]) -> None:
        """Runs tasks until each has ended or waits for a model."""
        while ready:
            asking: list[tuple[_Open, Sequence[Request]]] = []
            for item in ready:
                try:
                    if not (item.put_off or item.item_pass.ended):
                        asking.append((item, item.task.dialogue.send(item.responses)))  # type: ignore[arg-type]
                        continue
                except StopIteration:
                    pass
                item.item_pass.open -= 1
            keys: dict[Route, list[bytes]] = defaultdict(list)
            for item, requests in asking:
                for request in requests:
                    keys[item.task.routes[request.part]].append(request_key(request))
            found = {
                route: zip(own, route.work.store.find(as_keys(own)), strict=True)
                for route, own in keys.items()
            }
            for item, requests in asking:
                self._ask(item, requests, found)
            ready = [item for item, _ in asking if not item.awaited]

    def _ask(
        self,
        item: _Open,
        requests: Sequence[Request],
        found: Mapping[Route, Iterator[tuple[bytes, Response | None]]],
    ) -> None:
        item.responses = []
        groups: dict[_Queue, list[tuple[bytes, Request]]] = defaultdict(list)
        for position, request in enumerate(requests):
            route = item.task.routes[request.part]
            key, stored = next(found[route])
            response = stored or route.failures.get(key) or (route.refuse(key) if route.fault else None)
            item.responses.append(response)
            if response is not None:
                continue
            if route.pool is None:
                item.put_off, item.item_pass.wanted[route] = True, None
                continue
            queue = self._queues.get(route) or self._queues.setdefault(route, _Queue(route, route.pool))
            item.item_pass.queues.add(queue)
            if key not in queue.waiting:
                queue.waiting[key] = []
                groups[queue].append((key, request))
            queue.waiting[key].append((item, position))
            item.awaited += 1
        for queue, group in groups.items():
            queue.unsent.append(group)
            queue.unsent_count += len(group)
