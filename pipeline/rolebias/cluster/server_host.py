"""Answers requests by asking a server. Runs inside an actor."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from rolebias.cluster.responder import ShardAnswer
from rolebias.engines import engine_class
from rolebias.engines.endpoint.served import UNKNOWN, Served
from rolebias.exchange import Request, Response
from rolebias.models.harmless import without_withheld
from rolebias.models.resolve import ResolvedModel
from rolebias.store.shards import Facts, decode_requests, encode_responses


class ServerAnswer(NamedTuple):
    answer: ShardAnswer
    served: Served


class ServerHost:
    """Its models differ only in their labels, and share one cap."""

    def __init__(self, model: ResolvedModel, spent: int = 0, served: Served = UNKNOWN) -> None:
        """`spent` and `served` are what is known from before this actor."""
        self._args = model.settings.engine_args
        self._engine = engine_class(model.engine)(model.settings, model.args, spent, served)

    def answer(self, number: int, shard: pa.RecordBatch) -> ServerAnswer:
        engine, before = self._engine, self._engine.spent
        responses = encode_responses(self.respond(decode_requests(shard)))
        info = engine.info
        facts = Facts(info.version, info.device, info.method, info.slow, None, None)
        return ServerAnswer(ShardAnswer(responses, facts, engine.spent - before), engine.served)

    def respond(self, requests: Sequence[Request]) -> list[Response]:
        responses = self._engine.respond(requests)
        return [r._replace(error=without_withheld(r.error, self._args)) if r.error else r for r in responses]

    def requests_done(self, number: int) -> int:
        return int(self._engine.info.jobs_done)

    def is_healthy(self) -> bool:
        return True

    def close(self) -> None:
        pass
