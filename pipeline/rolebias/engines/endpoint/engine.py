"""Answers a shard's requests, several at a time."""

import asyncio
from collections.abc import Sequence

import openai

from rolebias.engines import EngineInfo
from rolebias.engines.endpoint import reading
from rolebias.engines.endpoint.calls import Call, calls_for
from rolebias.engines.endpoint.faults import without_key
from rolebias.engines.endpoint.futility import Futility
from rolebias.engines.endpoint.replies import Reply
from rolebias.engines.endpoint.served import UNKNOWN, Served
from rolebias.engines.endpoint.server import Server
from rolebias.engines.endpoint.settings import EndpointArgs
from rolebias.engines.endpoint.truncation import TruncationCheck
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Request, Response
from rolebias_schemas.sweep import Model


class EndpointEngine:
    def __init__(self, model: Model, args: EndpointArgs, spent: int = 0, served: Served = UNKNOWN) -> None:
        """`spent`: the tokens that this run has used before. `served`: who gave the answers so far."""
        self._model, self._args, self._key = model, args, args.read_key()
        self._server = Server(model.name, args, self._key, spent, served)
        self._futility = Futility(self._answer)
        self._context = TruncationCheck(self._server.ask, args.max_tokens_field)
        self._done = 0

    @property
    def info(self) -> EngineInfo:
        method = "prompt logprobs" if self._args.dialect == "vllm" else "top logprobs"
        method += self._server.fields.describe()
        return EngineInfo(f"openai {openai.__version__}", self._server.address, method, jobs_done=self._done)

    @property
    def served(self) -> Served:
        return self._server.served

    @property
    def spent(self) -> int:
        return self._server.budget.spent

    def respond(self, requests: Sequence[Request]) -> list[Response]:
        responses = asyncio.run(self._respond(requests))
        # A later fault gives error rows instead, so that what was paid for is kept and published.
        if self._server.fault and not self._server.has_answered:
            raise ModelError(f"{self._server.fault}.")
        return [
            r._replace(text=without_key(r.text, self._key), thought=without_key(r.thought, self._key))
            for r in responses
        ]

    async def _respond(self, requests: Sequence[Request]) -> list[Response]:
        places, turn = asyncio.Semaphore(self._args.concurrency), asyncio.Lock()
        self._measuring = asyncio.Lock()  # each shard has an event loop of its own

        async def in_turn(request: Request) -> Response:
            async with places:
                response = await self._futility.respond(request, turn)
            self._done += 1
            return response

        async with self._server.connected():
            return await asyncio.gather(*map(in_turn, requests))

    async def _answer(self, request: Request) -> Response:
        first, *others = [await self._ask(call) for call in calls_for(request, self._model, self._args)]
        if isinstance(request, Generate):
            return reading.generated(request, first)
        if others:
            return reading.scored_in_prompts(request, first, others)
        return reading.scored_as_first_token(request, first)

    async def _ask(self, call: Call) -> Reply:
        self._context.require_room(call)
        reply = await self._server.ask(call)
        # vLLM refuses what is too long.
        if self._args.dialect != "vllm" and self._context.doubts(call, reply.prompt_tokens):
            async with self._measuring:
                await self._context.require_whole(call, reply.prompt_tokens)
        return reply
