"""One model's stored responses: a folder of immutable shards, found by request key."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rolebias.exchange import FAILED, Request, Response, request_key
from rolebias.store.files import Files
from rolebias.store.index import ABSENT, KeyIndex, Keys, Places
from rolebias.store.sealing import sealed_rows, unsealed
from rolebias.store.shard_files import ShardFile, facts_of, keys_of, list_shards, read_shard, write_shard
from rolebias.store.shards import Facts, decode_requests, decode_responses
from rolebias_schemas.tables import RESPONSES, SHARD

log = logging.getLogger(__name__)

_CACHE_BYTES = 2**25


class ResponseStore:
    """Responses are numbered through the shards, in the order in which those were written."""

    def __init__(
        self, folder: Files | Path, after_run: str = "", on_asked: Callable[[Keys], None] = lambda _: None
    ) -> None:
        self._files = folder if isinstance(folder, Files) else Files.at(folder)
        self._after_run, self._on_asked = after_run, on_asked
        self._shards: list[ShardFile] = []
        self._starts = [0]
        self._index = KeyIndex()
        self._cache: OrderedDict[int, pa.Table] = OrderedDict()
        self._cached_bytes = 0
        self._withheld: set[bytes] = set()
        self.facts: Facts | None = None
        shards = list_shards(self._files)
        self._last_number = shards[-1].number if shards else 0
        read = partial(read_shard, self._files, prompts=False)
        for shard, rows in zip(shards, self._files.each(read, shards), strict=True):
            if rows is None:
                self._warn_of(shard)
                continue
            if self._cached_bytes < _CACHE_BYTES / 2:  # a replay starts with these
                self._remember(len(self._shards), rows)
            self._register(shard, keys_of(rows), facts_of(rows))
        self._reused = np.zeros(self._starts[-1], dtype=bool)

    @property
    def reused(self) -> int:
        """How many responses of earlier runs have been asked for."""
        return int(self._reused.sum())

    def count_missing(self, keys: Keys) -> int:
        return int((self._index.find(keys) == ABSENT).sum())

    def withhold(self, request: Request) -> None:
        """Its answer will be stored sealed."""
        self._withheld.add(request_key(request))

    def find(self, keys: Keys) -> list[Response | None]:
        """A sealed response comes sealed: `unsealed` opens it with its request."""
        self._on_asked(keys)
        places = self._index.find(keys)
        stored = np.flatnonzero(places != ABSENT)
        places = places[stored]
        found: list[Response | None] = [None] * len(keys)
        for shard, own, rows in self._by_shard(places):
            if (responses := self._responses(shard)) is None:
                self._warn_of(self._shards[shard])
                self._index.forget(self._starts[shard], self._starts[shard + 1])
                return self.find(keys)
            for position, response in zip(
                stored[own].tolist(), decode_responses(responses.take(rows)), strict=True
            ):
                found[position] = response
        self._reused[places[places < len(self._reused)]] = True
        return found

    def sample(self, count: int, seed: int, known: Iterable[Request] = ()) -> list[tuple[Request, Response]]:
        """Up to `count` distinct requests with the answers that count.

        A sealed row has no prompt, so one that is drawn is left out unless its request is `known`.
        """
        places = self._index.first_places()
        places = np.sort(np.random.default_rng(seed).choice(places, min(count, len(places)), replace=False))
        pairs: list[tuple[Request, Response]] = []
        sealed: dict[bytes, Response] = {}
        for batches in self._files.each(lambda at: self._sampled(at[0], at[2]), self._by_shard(places)):
            for batch in batches:
                plain, rest = (
                    batch.filter(rows) for rows in (batch["messages"].is_valid(), batch["messages"].is_null())
                )
                pairs += zip(decode_requests(plain), decode_responses(plain), strict=True)
                sealed.update(zip(rest["key"].to_pylist(), decode_responses(rest), strict=True))
        for request in known if sealed else ():
            if response := sealed.pop(request_key(request), None):
                pairs.append((request, unsealed(request, response)))
        return pairs

    def add(self, requests: pa.RecordBatch, responses: pa.RecordBatch, facts: Facts | None) -> None:
        """Stores a finished shard, less the requests that failed."""
        answered = [status not in FAILED for status in responses["status"].to_pylist()]
        if any(answered):
            rows = pa.Table.from_arrays(requests.columns + responses.columns, schema=SHARD).filter(answered)
            rows = sealed_rows(rows, self._withheld) if self._withheld else rows
            self._last_number += 1
            shard = write_shard(self._files, rows, facts, self._last_number, self._after_run)
            self._register(shard, keys_of(rows), facts)

    def _sampled(self, shard: int, rows: Places) -> list[pa.RecordBatch]:
        """Its responses were readable, but nothing else reads its prompts."""
        if (whole := read_shard(self._files, self._shards[shard])) is None:
            log.warning(
                "%s is damaged, so it is not sampled.", self._files.describe(self._shards[shard].name)
            )
            return []
        return list(whole.take(rows).combine_chunks().to_batches())

    def _register(self, shard: ShardFile, keys: Keys, facts: Facts | None) -> None:
        start = self._starts[-1]
        self._index.add(keys, np.arange(start, start + len(keys)))
        self._shards.append(shard)
        self._starts.append(start + len(keys))
        self.facts = facts or self.facts

    def _by_shard(self, places: Places) -> Iterator[tuple[int, Places, Places]]:
        """Each shard, with which of the places are in it, and their rows."""
        if len(places):
            shards = np.searchsorted(self._starts, places, side="right") - 1
            for shard in np.unique(shards).tolist():
                own = np.flatnonzero(shards == shard)
                yield shard, own, places[own] - self._starts[shard]

    def _responses(self, shard: int) -> pa.Table | None:
        """None if it has been damaged since the store was opened."""
        if shard not in self._cache:
            if (rows := read_shard(self._files, self._shards[shard], prompts=False)) is None:
                return None
            self._remember(shard, rows)
        self._cache.move_to_end(shard)
        return self._cache[shard]

    def _remember(self, shard: int, rows: pa.Table) -> None:
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].get_total_buffer_size()
        self._cache[shard] = rows = rows.select(RESPONSES.names)
        self._cached_bytes += rows.get_total_buffer_size()

    def _warn_of(self, shard: ShardFile) -> None:
        log.warning(
            "%s is damaged, so its requests are computed again. It is left as it is, and can be removed.",
            self._files.describe(shard.name),
        )
