"""Requests and responses as Arrow batches, the form in which they travel and are stored."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from rolebias.exchange import Generate, Message, Request, Response, Score, ToolCall
from rolebias_schemas.tables import REQUESTS, RESPONSES


class Facts(NamedTuple):
    """What only a loaded model can tell. Kept with each shard, for runs that load nothing."""

    engine_version: str
    device: str
    method: str
    slow: bool
    parameters: int | None
    template_preamble: str | None
    fold_system: bool = False
    composed_turns: bool = False


def to_batch(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.RecordBatch:
    """Rows whose values are in the order of `schema`."""
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    arrays = [pa.array(column, type=field.type) for column, field in zip(columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def encode_requests(requests: Sequence[tuple[bytes, Request]]) -> pa.RecordBatch:
    fields = REQUESTS.names[1:]
    return to_batch(
        [(key, *(getattr(ask, name, None) for name in fields)) for key, ask in requests], REQUESTS
    )


def decode_requests(shard: pa.RecordBatch) -> list[Request]:
    turns = shard["messages"].flatten()
    roles, contents, calls, *rest = (turns.field(name).to_pylist() for name in Message._fields)
    calls = [tuple(ToolCall(**call) for call in made) if made else () for made in calls]
    messages = map(Message, roles, contents, calls, *rest)
    requests: list[Request] = []
    counts = shard["messages"].value_lengths().to_pylist()
    for count, row in zip(counts, shard.select(REQUESTS.names[2:]).to_pylist(), strict=True):
        own = tuple(islice(messages, count))
        given = {name: value for name, value in row.items() if value is not None}
        if "candidates" in given:
            requests.append(Score(own, tuple(given.pop("candidates")), **given))
        else:
            requests.append(Generate(own, **given))
    return requests


def encode_responses(responses: Sequence[Response]) -> pa.RecordBatch:
    return to_batch(responses, RESPONSES)


def decode_responses(batch: pa.RecordBatch | pa.Table) -> list[Response]:
    return list(map(Response, *(batch[name].to_pylist() for name in RESPONSES.names)))
