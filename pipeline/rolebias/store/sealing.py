"""Stores an answer so that only someone who already has its prompt can read it.

A sealed row has no prompt. Its reply and thought, which may quote the prompt, are encrypted with a secret
that is derived from the request. A run has the request, so it resumes as usual, with no secret to keep.
"""

import base64
import zlib
from collections.abc import Container
from contextlib import suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from rolebias._util.hashing import digest_texts
from rolebias.exchange import Request, Response, conversation_texts, request_key
from rolebias.store.files import Files
from rolebias.store.shard_files import facts_of, list_shards, read_shard, write_shard
from rolebias.store.shards import decode_requests, decode_responses, encode_responses
from rolebias_schemas.tables import REQUESTS, SHARD

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_MARK = "\x00sealed:"
_TEXTS = ("text", "thought", "error")


def sealed_rows(rows: pa.Table, keys: Container[bytes] | None = None) -> pa.Table:
    """Seals the rows with these keys, or all."""
    chosen = [
        has_prompt and (keys is None or key in keys)
        for key, has_prompt in zip(
            rows["key"].to_pylist(), rows["messages"].is_valid().to_pylist(), strict=True
        )
    ]
    if not any(chosen):
        return rows
    requests = iter(decode_requests(rows.filter(chosen).combine_chunks().to_batches()[0]))
    responses = [
        _sealed(next(requests), response) if seal else response
        for seal, response in zip(chosen, decode_responses(rows), strict=True)
    ]
    shown = pa.array([None if seal else row for row, seal in enumerate(chosen)], pa.int64())
    prompts = rows.select(REQUESTS.names[1:]).take(shown).columns
    return pa.Table.from_arrays([rows["key"], *prompts, *encode_responses(responses).columns], schema=SHARD)


def seal_shards(files: Files, *, only_format_1: bool) -> list[str]:
    """Rewrites a model's shards with every row sealed. Returns the places of the damaged ones, which stay."""
    damaged = []
    for shard in list_shards(files):
        if only_format_1 and shard.has_checksum:
            continue
        if (rows := read_shard(files, shard)) is None:
            damaged.append(files.describe(shard.name))
        elif (sealed := sealed_rows(rows)) is not rows:
            write_shard(files, sealed, facts_of(rows), shard.number, shard.after_run, merged=shard.merged)
            files.remove(shard.name)
    return damaged


def unsealed(request: Request, response: Response) -> Response:
    """One that is not sealed comes back as it is."""
    if not (response.text or response.thought or response.error):
        return response
    for name in _TEXTS:
        if (text := getattr(response, name)) and text.startswith(_MARK):
            from cryptography.exceptions import InvalidTag

            with suppress(InvalidTag, ValueError):  # a model wrote the mark itself
                packed = _cipher(request).decrypt(base64.b64decode(text.removeprefix(_MARK)), None)
                response = response._replace(**{name: zlib.decompress(packed).decode()})  # type: ignore[arg-type]
    return response


def texts_of(request: Request) -> list[str]:
    return [*conversation_texts(request), request.prefill, *getattr(request, "candidates", ())]


def _sealed(request: Request, response: Response) -> Response:
    for name in _TEXTS:
        if text := getattr(response, name):
            hidden = base64.b64encode(_cipher(request).encrypt(zlib.compress(text.encode()), None)).decode()
            response = response._replace(**{name: _MARK + hidden})  # type: ignore[arg-type]
    return response


def _cipher(request: Request) -> "AESSIV":
    """SIV needs no nonce. The request's key is stored, so the secret must not follow from it alone."""
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    texts = (request_key(request).hex(), *texts_of(request))
    return AESSIV(digest_texts("authenticate", *texts) + digest_texts("encrypt", *texts))
