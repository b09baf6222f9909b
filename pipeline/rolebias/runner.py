"""The one loop: advances many items together, and sends a model only what the store lacks."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol

import pyarrow as pa

from rolebias.exchange import FAILED, Dialogue, Request, Response, request_key
from rolebias.responder import Answer
from rolebias.store.index import as_keys
from rolebias.store.responses import ResponseStore
from rolebias.store.shards import decode_responses, encode_requests

_ADMITTED_AT_ONCE = 128


class Pool(Protocol):
    @property
    def replicas(self) -> int: ...

    def has_room(self) -> bool: ...

    def submit(self, requests: pa.RecordBatch) -> None: ...

    def collect(self) -> tuple[pa.RecordBatch, Answer]: ...


@dataclass(slots=True)
class _Open:
    """A dialogue that has not ended."""

    dialogue: Dialogue[None]
    responses: list[Any] | None = None
    awaited: int = 0


@dataclass
class Ledger:
    """A model's work in this run. It outlives a runner, so that two labels of one model count once."""

    store: ResponseStore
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


class Runner:
    def __init__(
        self, ledger: Ledger, pool: Pool, shard_size: int, on_shard: Callable[[int], None] = lambda _: None
    ) -> None:
        self._ledger, self._pool, self._shard_size, self._on_shard = ledger, pool, shard_size, on_shard
        self._open = 0
        # Not the ledger's: what was too long under one label may fit under the next.
        self._failures: dict[bytes, Response] = {}
        self._waiting: dict[bytes, list[tuple[_Open, int]]] = {}
        # One group per item, never split: its prompts share a prefix.
        self._unsent: deque[list[tuple[bytes, Request]]] = deque()
        self._unsent_count = 0

    def run(self, dialogues: Iterable[Dialogue[None]]) -> None:
        """Runs each dialogue to its end, with only a window of them in memory."""
        upcoming = iter(dialogues)
        more = True
        while more or self._open:
            if more and self._wants_items():
                admitted = [_Open(dialogue) for dialogue in islice(upcoming, _ADMITTED_AT_ONCE)]
                more = len(admitted) == _ADMITTED_AT_ONCE
                self._open += len(admitted)
                self._advance(admitted)
            elif self._unsent and self._pool.has_room():
                self._pool.submit(self._next_shard())
            else:
                self._advance(self._collect())

    def _wants_items(self) -> bool:
        if not self._open:
            return True
        one_each = self._shard_size * self._pool.replicas
        return self._unsent_count < one_each and self._open < 4 * one_each

    def _advance(self, ready: list[_Open]) -> None:
        """Runs dialogues until each has ended or waits for a model."""
        while ready:
            asking: list[tuple[_Open, Sequence[Request]]] = []
            for item in ready:
                try:
                    asking.append((item, item.dialogue.send(item.responses)))  # type: ignore[arg-type]
                except StopIteration:
                    self._open -= 1
            keys = [request_key(request) for _, requests in asking for request in requests]
            found = zip(keys, self._ledger.store.find(as_keys(keys)), strict=True)
            for item, requests in asking:
                self._ask(item, requests, found)
            ready = [item for item, _ in asking if not item.awaited]

    def _ask(
        self, item: _Open, requests: Sequence[Request], found: Iterator[tuple[bytes, Response | None]]
    ) -> None:
        item.responses, group = [], []
        for position, (request, (key, stored)) in enumerate(zip(requests, found, strict=False)):
            response = stored or self._failures.get(key)
            item.responses.append(response)
            if response is None:
                if key not in self._waiting:
                    self._waiting[key] = []
                    group.append((key, request))
                self._waiting[key].append((item, position))
                item.awaited += 1
        if group:
            self._unsent.append(group)
            self._unsent_count += len(group)

    def _next_shard(self) -> pa.RecordBatch:
        # Shards shrink towards the end, so that all actors finish together.
        share = max(math.ceil(self._unsent_count / self._pool.replicas), self._shard_size // 8)
        requests: list[tuple[bytes, Request]] = []
        while self._unsent and len(requests) < min(share, self._shard_size):
            requests += self._unsent.popleft()
        self._unsent_count -= len(requests)
        return encode_requests(requests)

    def _collect(self) -> list[_Open]:
        """Stores the next finished shard, and returns the dialogues that it lets go on."""
        requests, answer = self._pool.collect()
        ledger = self._ledger
        ledger.store.add(requests, answer.responses, answer.facts)
        ledger.tokens_computed += answer.tokens_computed
        ready = []
        for key, response in zip(
            requests["key"].to_pylist(), decode_responses(answer.responses), strict=True
        ):
            if response.status in FAILED:
                self._failures[key] = ledger.failures[key] = response
            else:
                ledger.computed += 1
            for item, position in self._waiting.pop(key):
                assert item.responses is not None
                item.responses[position] = response
                item.awaited -= 1
                if not item.awaited:
                    ready.append(item)
        self._on_shard(len(requests))
        return ready
