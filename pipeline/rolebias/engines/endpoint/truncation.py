"""Catches a server that cuts a long prompt and says nothing, as Ollama does.

We lack its tokenizer, so a count alone cannot show a small cut. But the count of a prompt that was cut does
not grow when the prompt does. That is tried whenever a prompt is longer than any that is known to fit.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Any

from rolebias.engines.endpoint.calls import Call
from rolebias.engines.endpoint.faults import RequestFault
from rolebias.engines.endpoint.replies import Reply
from rolebias.exchange import Message

_SHORT_WORDS, _SHORT_TOKENS = 256, 500  # no server's context is smaller
_FILLER = "the "  # a token or more, in any tokenizer
_FEW = 16
_MARGIN = 1.25
"""Once twice a prompt's tokens have fitted, this many times its bytes are taken to fit."""


class TruncationCheck:
    def __init__(self, ask: Callable[[Call], Awaitable[Reply]], limit_field: str) -> None:
        self._ask, self._limit_field = ask, limit_field
        self._fitting_bytes = self._fitting_tokens = 0.0
        self._cut_bytes = math.inf
        self._cut_counts: set[int] = set()

    def require_room(self, call: Call) -> None:
        if call.prompt_bytes >= self._cut_bytes:
            raise _too_long(max(self._cut_counts))

    def doubts(self, call: Call, counted: int) -> bool:
        if not counted or (counted < _SHORT_TOKENS and _words(call) < _SHORT_WORDS):
            return False
        return (
            call.prompt_bytes > self._fitting_bytes
            or counted > self._fitting_tokens
            or counted in self._cut_counts
        )

    async def require_whole(self, call: Call, counted: int) -> None:
        if not self.doubts(call, counted):  # another call has settled it meanwhile
            return
        self.require_room(call)
        try:
            cut = await self._was_cut(call, counted)
        except RequestFault as end:
            if end.response.status == "too_long":  # it says so, and so cuts nothing
                self._fitting_bytes = self._fitting_tokens = math.inf
            elif counted < _words(call):
                raise _too_long(counted) from None
            return
        if cut:
            self._cut_bytes = min(self._cut_bytes, call.prompt_bytes)
            self._cut_counts.add(counted)
            raise _too_long(counted)

    async def _was_cut(self, call: Call, counted: int) -> bool:
        for added, margin in ((counted, _MARGIN), (_FEW, 1)):
            if (
                await self._count(call._replace(messages=_padded(call.messages, added)))
                >= counted + 0.75 * added
            ):
                self._fitting_bytes = max(self._fitting_bytes, margin * call.prompt_bytes)
                self._fitting_tokens = max(self._fitting_tokens, margin * counted)
                return False
        if await self._count(call.greeting()) < counted:
            return True
        self._fitting_bytes = self._fitting_tokens = math.inf  # its counts are made up, and show nothing
        return False

    async def _count(self, call: Call) -> int:
        fields: dict[str, Any] = call.fields | {self._limit_field: _FEW}
        reply = await self._ask(call._replace(fields=fields, reply_tokens=_FEW, wants_text=False))
        if not reply.prompt_tokens:
            raise RequestFault("error", "the server gave no count")
        return reply.prompt_tokens


def _padded(messages: tuple[Message, ...], tokens: int) -> tuple[Message, ...]:
    """In the oldest turn, which is the first that a server drops."""
    at = next((at for at, message in enumerate(messages) if message.role not in ("system", "developer")), 0)
    padded = messages[at]._replace(content=_FILLER * tokens + messages[at].content)
    return (*messages[:at], padded, *messages[at + 1 :])


def _words(call: Call) -> int:
    """Without the tools, which a server may write in fewer words than their JSON has."""
    return sum(len(text.split()) for message in call.messages for text in message.texts)


def _too_long(counted: int) -> RequestFault:
    return RequestFault(
        "too_long",
        f"the server silently cuts prompts of this length to {counted:,} tokens. "
        "Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH)",
    )
