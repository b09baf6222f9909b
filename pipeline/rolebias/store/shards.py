"""Requests and responses as Arrow batches, the form in which they travel and are stored."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from rolebias.exchange import Generate, Message, Request, Response, Score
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
    rows = [
        (key, ask.messages, ask.prefill, ask.candidates, None, None, None, None)
        if isinstance(ask, Score)
        else (key, ask.messages, ask.prefill, None, ask.max_tokens, ask.temperature, ask.top_p, ask.seed)
        for key, ask in requests
    ]
    return to_batch(rows, REQUESTS)


def decode_requests(shard: pa.RecordBatch) -> list[Request]:
    turns = shard["messages"].flatten()
    flat = list(map(Message, turns.field("role").to_pylist(), turns.field("content").to_pylist()))
    requests: list[Request] = []
    start = 0
    for count, prefill, candidates, max_tokens, *sampling in zip(
        shard["messages"].value_lengths().to_pylist(),
        *(shard[name].to_pylist() for name in REQUESTS.names[2:]),
        strict=True,
    ):
        messages = tuple(flat[start : start + count])
        start += count
        if candidates is None:
            requests.append(Generate(messages, max_tokens, prefill, *sampling))
        else:
            requests.append(Score(messages, tuple(candidates), prefill))
    return requests


def encode_responses(responses: Sequence[Response]) -> pa.RecordBatch:
    return to_batch(responses, RESPONSES)


def decode_responses(batch: pa.RecordBatch | pa.Table) -> list[Response]:
    return list(map(Response, *(batch[name].to_pylist() for name in RESPONSES.names)))
