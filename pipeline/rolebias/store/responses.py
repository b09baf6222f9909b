"""One model's stored responses: a folder of immutable shards, found by request key."""

import json
import logging
import time
import uuid
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from rolebias.errors import InputError
from rolebias.exchange import FAILED, Response
from rolebias.places import write_whole
from rolebias.store.index import ABSENT, KeyIndex, Keys
from rolebias.store.shards import Facts, decode_responses
from rolebias.store.versions import check_version
from rolebias_schemas.tables import RESPONSES, SHARD

log = logging.getLogger(__name__)

_FACTS_KEY = b"rolebias.facts"


class ResponseStore:
    """Responses are numbered through the shards, in the order in which those were written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: list[Path] = []
        self._starts = [0]
        self._index = KeyIndex()
        self._responses = lru_cache(maxsize=32)(self._read_responses)
        self.facts: Facts | None = None
        for path in sorted(folder.glob("*.arrow")):
            try:
                shard = _read(path, ["key", *RESPONSES.names])
            except PermissionError as error:
                raise InputError(f"{path} cannot be read. Check its permissions.") from error
            except (OSError, pa.ArrowException):
                log.warning("%s is damaged, so its requests will be computed again.", path)
                continue
            check_version(shard.schema, path)
            self._register(path, shard)
        self._reused = np.zeros(self._starts[-1], dtype=bool)

    @property
    def reused(self) -> int:
        """How many responses of earlier runs have been asked for."""
        return int(self._reused.sum())

    def count_missing(self, keys: Keys) -> int:
        return int((self._index.find(keys) == ABSENT).sum())

    def find(self, keys: Keys) -> list[Response | None]:
        places = self._index.find(keys)
        stored = np.flatnonzero(places != ABSENT)
        places = places[stored]
        self._reused[places[places < len(self._reused)]] = True
        found: list[Response | None] = [None] * len(keys)
        if len(stored):
            shards = np.searchsorted(self._starts, places, side="right") - 1
            for shard in np.unique(shards).tolist():
                rows = self._responses(shard).take(places[shards == shard] - self._starts[shard])
                for position, response in zip(
                    stored[shards == shard].tolist(), decode_responses(rows), strict=True
                ):
                    found[position] = response
        return found

    def add(self, requests: pa.RecordBatch, responses: pa.RecordBatch, facts: Facts | None) -> None:
        """Stores a finished shard, less the requests that failed."""
        schema = SHARD.with_metadata(SHARD.metadata | {_FACTS_KEY: json.dumps(facts and facts._asdict())})
        shard = pa.Table.from_arrays(requests.columns + responses.columns, schema=schema)
        answered = [status not in FAILED for status in responses["status"].to_pylist()]
        if not any(answered):
            return
        shard = shard.filter(answered)
        path = self._folder / f"{time.time_ns():020}-{uuid.uuid4().hex[:8]}.arrow"
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with write_whole(path) as draft, pa.ipc.new_file(str(draft), schema, options=options) as writer:
            writer.write_table(shard)
        self._register(path, shard)

    def _register(self, path: Path, shard: pa.Table) -> None:
        column = shard["key"].combine_chunks()
        keys = np.frombuffer(column.buffers()[1], dtype="S16", count=len(column), offset=16 * column.offset)
        start = self._starts[-1]
        self._index.add(keys, np.arange(start, start + len(keys)))
        self._paths.append(path)
        self._starts.append(start + len(keys))
        if facts := json.loads(shard.schema.metadata[_FACTS_KEY]):
            self.facts = Facts(**facts)

    def _read_responses(self, shard: int) -> pa.Table:
        return _read(self._paths[shard], RESPONSES.names)


def _read(path: Path, columns: list[str]) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        names = pa.ipc.open_file(file).schema.names
        wanted = [position for position, name in enumerate(names) if name in columns]
        options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
        return pa.ipc.open_file(file, options=options).read_all()
