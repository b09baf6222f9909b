"""A finished shard as a file: requests beside their responses, with the facts of the model that answered."""

import json
import uuid
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rolebias.store.files import Files
from rolebias.store.index import Keys
from rolebias.store.shards import Facts
from rolebias.store.versions import check_version
from rolebias_schemas.tables import SHARD

_FACTS_KEY = b"rolebias.facts"
_FETCHED_WHOLE = 2**18


class ShardFile(NamedTuple):
    """Named `NUMBER-RANDOM[-RUN].arrow`. Of two answers to one request, that in the earlier name counts."""

    name: str
    size: int

    @property
    def number(self) -> int:
        return int(self.name.partition("-")[0])

    @property
    def after_run(self) -> str:
        """The run that was the latest when this was stored."""
        return "".join(self.name.removesuffix(".arrow").split("-")[2:])


def list_shards(files: Files) -> list[ShardFile]:
    return [
        ShardFile(name, info.size)
        for name, info in files.listing().items()
        if name.endswith(".arrow") and name.partition("-")[0].isdecimal()
    ]


def write_shard(
    files: Files,
    rows: pa.Table,
    facts: Facts | None,
    number: int,
    after_run: str = "",
    *,
    merged: bool = False,
) -> ShardFile:
    metadata = SHARD.metadata | {_FACTS_KEY: json.dumps(facts and facts._asdict())}
    options, sink = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, SHARD.with_metadata(metadata), options=options) as writer:
        writer.write_table(rows)
    tag = ("m" if merged else "s") + uuid.uuid4().hex[:8]  # a merged shard sorts first among its number
    name = "-".join(filter(None, (f"{number:020}", tag, after_run))) + ".arrow"
    content = sink.getvalue()
    files.write(name, content)
    return ShardFile(name, content.size)


def read_shard(files: Files, shard: ShardFile, columns: Sequence[str] = SHARD.names) -> pa.Table | None:
    """None if it is damaged. A store that fails is an error instead, or all would be computed again."""
    place = files.describe(shard.name)
    with files.open(shard.name) as file:
        # For a small file, one request costs less than one for each column.
        whole = not files.local and (shard.size < _FETCHED_WHOLE or len(columns) == len(SHARD))
        source = pa.BufferReader(file.read()) if whole else file
        try:
            schema = pa.ipc.open_file(source).schema
            check_version(schema, place)
            wanted = [position for position, name in enumerate(schema.names) if name in columns]
            options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
            return pa.ipc.open_file(source, options=options).read_all()
        except (OSError, pa.ArrowException) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None) or "AWS Error" in str(error):
                raise
            return None


def keys_of(rows: pa.Table) -> Keys:
    column = rows["key"].combine_chunks()
    return np.frombuffer(column.buffers()[1], dtype="S16", count=len(column), offset=16 * column.offset)


def facts_of(rows: pa.Table) -> Facts | None:
    facts = json.loads(rows.schema.metadata[_FACTS_KEY])
    return Facts(**facts) if facts else None
