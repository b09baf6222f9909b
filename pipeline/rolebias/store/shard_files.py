"""A finished shard as a file: responses, their prompts, and the facts of the model that answered.

It is an Arrow file of two batches. The first has the keys and responses, and the second the prompts, so a run
can fetch the start of a large file alone. The name has a checksum of that start and one of the whole, and no
byte is parsed before it has been checked.
"""

import json
import re
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rolebias.store.files import Files
from rolebias.store.index import Keys
from rolebias.store.shards import Facts
from rolebias.store.versions import check_version, with_columns
from rolebias_schemas.tables import RESPONSES, SHARD, STATUSES

_FACTS_KEY = b"rolebias.facts"
_FETCHED_WHOLE = 2**18
_MAGIC_BYTES = 8  # after these, an Arrow file is an Arrow stream
_ANSWERS = ["key", *RESPONSES.names]
_FORMAT_1 = pa.schema(
    [
        SHARD.field("key"),
        ("messages", pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))),
        *map(SHARD.field, ("prefill", "candidates", "max_tokens", "temperature", "top_p", "seed")),
        *RESPONSES,
    ]
)
_NAME = re.compile(
    r"(?P<number>\d{20})-(?P<kind>[ms])"
    r"(?:(?P<sum>[0-9a-f]{16})_(?P<start_size>\d+)_(?P<start_sum>[0-9a-f]{16})|[0-9a-f]{8})"
    r"(?:-(?P<run>\d{8}T\d{6}Z))?\.arrow"
)


class ShardFile(NamedTuple):
    """Of two answers to one request, that in the earlier name counts."""

    name: str
    size: int

    def part(self, name: str) -> str:
        match = _NAME.fullmatch(self.name)
        assert match
        return match[name] or ""

    @property
    def number(self) -> int:
        return int(self.part("number"))

    @property
    def after_run(self) -> str:
        """The run that was the latest when this was stored."""
        return self.part("run")

    @property
    def merged(self) -> bool:
        return self.part("kind") == "m"

    @property
    def has_checksum(self) -> bool:
        """Format 1 had none, and one batch of all columns."""
        return bool(self.part("sum"))


def list_shards(files: Files) -> list[ShardFile]:
    return [ShardFile(name, info.size) for name, info in files.listing().items() if _NAME.fullmatch(name)]


def write_shard(
    files: Files,
    rows: pa.Table,
    facts: Facts | None,
    number: int,
    after_run: str = "",
    *,
    merged: bool = False,
) -> ShardFile:
    def batch(*, answers: bool) -> pa.RecordBatch:
        columns = [
            rows[f.name].combine_chunks() if (f.name in _ANSWERS) == answers else pa.nulls(len(rows), f.type)
            for f in SHARD
        ]
        return pa.RecordBatch.from_arrays(columns, schema=SHARD)

    metadata = SHARD.metadata | {_FACTS_KEY: json.dumps(facts and facts._asdict())}
    options, sink = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SHARD.with_metadata(metadata), options=options) as writer:
        writer.write_batch(batch(answers=True))
        start_size = sink.tell()
        writer.write_batch(batch(answers=False))
    content = sink.getvalue()
    kind = "m" if merged else "s"  # a merged shard sorts first among its number
    tag = f"{kind}{_checksum(content)}_{start_size}_{_checksum(content[:start_size])}"
    name = "-".join(filter(None, (f"{number:020}", tag, after_run))) + ".arrow"
    files.write(name, content)
    return ShardFile(name, content.size)


def read_shard(files: Files, shard: ShardFile, *, prompts: bool = True) -> pa.Table | None:
    """None if it is damaged. A store that fails is an error instead, or all would be computed again."""
    whole = prompts or files.local or shard.size < _FETCHED_WHOLE or not shard.has_checksum
    with files.open(shard.name) as file:
        content = file.read_buffer(None if whole else int(shard.part("start_size")))
    if not shard.has_checksum:
        rows = _read_format_1(content)
        return rows if prompts or rows is None else rows.select(_ANSWERS)
    if _checksum(content) != shard.part("sum" if whole else "start_sum"):
        return None
    batches = pa.ipc.open_stream(content[_MAGIC_BYTES:], options=pa.ipc.IpcReadOptions(use_threads=False))
    check_version(batches.schema, files.describe(shard.name))
    answers = batches.read_next_batch()
    if not prompts:
        return pa.Table.from_batches([answers.select(_ANSWERS)])
    asked = batches.read_next_batch()
    columns = [(answers if name in _ANSWERS else asked)[name] for name in batches.schema.names]
    return pa.Table.from_arrays(columns, schema=batches.schema)


def keys_of(rows: pa.Table) -> Keys:
    column = rows["key"].combine_chunks()
    return np.frombuffer(column.buffers()[1], dtype="S16", count=len(column), offset=16 * column.offset)


def facts_of(rows: pa.Table) -> Facts | None:
    facts = json.loads(rows.schema.metadata[_FACTS_KEY])
    return Facts(**facts) if facts else None


def _read_format_1(content: pa.Buffer) -> pa.Table | None:
    """Only damage to its structure can be seen, and a value that no engine gives."""
    try:
        rows = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        rows.validate(full=True)
        facts_of(rows)
        if not rows.schema.equals(_FORMAT_1):
            return None
        logprobs = rows["logprobs"].combine_chunks().flatten().to_numpy()
        possible = (np.isfinite(logprobs) & (logprobs < 1)).all() and not rows["key"].null_count
        possible &= set(rows["status"].unique().to_pylist()) <= set(STATUSES)
    except (OSError, pa.ArrowException, ValueError, KeyError, TypeError):  # a wrong length can be any size
        return None
    if not (len(rows) and possible):
        return None
    return with_columns(rows, SHARD).cast(SHARD.with_metadata(rows.schema.metadata))


def _checksum(content: pa.Buffer) -> str:
    return blake2b(content, digest_size=8).hexdigest()
