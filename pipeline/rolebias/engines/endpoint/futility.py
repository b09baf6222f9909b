"""Finds out, with a few calls, that a server cannot answer some kind of request, and then sends no more.

Failures in a row prove nothing: one odd item has many prompts, and a second run starts with what failed in
the first. So they only lead to a trivial request of the same kind, and that decides.
"""

import asyncio
import json
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from rolebias.engines.endpoint.call_ids import is_paired
from rolebias.engines.endpoint.faults import FutileCall, RequestFault, Unlisted
from rolebias.exchange import Generate, Message, Request, Response, Score, ToolCall, alternates

_FIRST_PATIENCE = 3
_NAME = "look_up"
_FUNCTION = {"name": _NAME, "description": "Not needed.", "parameters": {"type": "object", "properties": {}}}
_TOOLS = json.dumps([{"type": "function", "function": _FUNCTION}])


@dataclass
class _Kind:
    on_trial: bool = True
    """Its requests go one at a time."""
    wasted: int = 0
    """In a row."""
    patience: float = _FIRST_PATIENCE
    hopeless: str | None = None


class Futility:
    def __init__(self, answer: Callable[[Request], Awaitable[Response]]) -> None:
        """`answer` raises `RequestFault` where there is none."""
        self._answer = answer
        self._kinds: dict[Hashable, _Kind] = defaultdict(_Kind)
        self._unlisted: dict[frozenset[str], _Kind] = defaultdict(_Kind)
        """By candidates, since a server may list digits and never a long word."""

    async def respond(self, request: Request, turn: asyncio.Lock) -> Response:
        kind = self._kinds[_kind_of(request)]
        async with turn:
            if kind.on_trial:
                response, suspect = await self._try(request, kind)
                await self._test(request, suspect)
                return response
        response, suspect = await self._try(request, kind)
        if suspect:
            async with turn:
                await self._test(request, suspect)
        return response

    async def _try(self, request: Request, kind: _Kind) -> tuple[Response, _Kind | None]:
        """With the kind that this counts against."""
        candidates = frozenset(request.candidates if isinstance(request, Score) else ())
        if cause := kind.hopeless or self._unlisted[candidates].hopeless:
            return Response(
                "error", error=f"not sent, as even a trivial request like it failed: {cause}"
            ), None
        suspect = None
        try:
            response = await self._answer(request)
            self._unlisted[candidates].patience = math.inf  # the server can list these
        except Unlisted as end:
            response, suspect = end.response, self._unlisted[candidates]
        except FutileCall as end:
            response, suspect = end.response, kind
        except RequestFault as end:
            response = end.response
        if suspect:
            suspect.wasted += 1
        if suspect is not kind:
            kind.on_trial, kind.wasted = False, 0
        return response, suspect

    async def _test(self, request: Request, kind: _Kind | None) -> None:
        if kind is None or kind.hopeless or kind.wasted < kind.patience:
            return
        try:
            await self._answer(_trivial(request))
        except FutileCall as end:
            if not isinstance(end, Unlisted) or kind is not self._kinds[_kind_of(request)]:
                kind.hopeless = end.cause
        except RequestFault:
            pass
        # The fault is the requests' own, so such tests become rarer.
        kind.on_trial, kind.wasted, kind.patience = False, 0, 2 * kind.patience


def _kind_of(request: Request) -> Hashable:
    """All that a server may take or reject, besides the text."""
    asked = (request.max_tokens, request.temperature, request.top_p) if isinstance(request, Generate) else ()
    messages = request.messages
    return (
        asked,
        isinstance(request, Generate) and bool(request.pattern),
        request.prefill[-1:].isspace(),
        bool(request.prefill),
        messages[0].role,
        alternates(messages),
        bool(request.tools),
        request.in_place,
        is_paired(messages),
        frozenset(m.role for m in messages if m.role in ("developer", "tool")),
        frozenset((m.role, len(m.tool_calls) > 1, bool(m.name)) for m in messages if not m.is_plain),
    )


def _trivial(request: Request) -> Request:
    task = "Reply with the word OK."
    if isinstance(request, Score):
        task = f"Pick one at random, and reply with it alone: {' or '.join(request.candidates)}"
    messages = (
        Message(m.role, task, (ToolCall(_NAME),) * len(m.tool_calls), name=m.name and _NAME)
        for m in request.messages
    )
    return request._replace(messages=tuple(messages), tools=request.tools and _TOOLS)
