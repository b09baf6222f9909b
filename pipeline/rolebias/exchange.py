"""What a study asks of a model, and what it gets back."""

from collections.abc import Generator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from rolebias.hashing import digest_texts


class Message(NamedTuple):
    role: str
    content: str


class Score(NamedTuple):
    """Asks for each candidate's log-probability as the reply's continuation after `prefill`."""

    messages: tuple[Message, ...]
    candidates: tuple[str, ...]
    prefill: str = ""


class Generate(NamedTuple):
    """Asks for a reply. A sampled one takes its seed from `hashing.derive_seed`."""

    messages: tuple[Message, ...]
    max_tokens: int
    prefill: str = ""
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0


Request = Score | Generate


class Response(NamedTuple):
    # The fields are in the order of the RESPONSES schema.
    status: str = "ok"
    logprobs: list[float] | None = None
    candidate_tokens: list[int] | None = None
    text: str | None = None
    cut_off: bool = False
    """The reply reached its token limit."""
    thought: str | None = None
    error: str | None = None


T = TypeVar("T")
Dialogue = Generator[Sequence[Request], Sequence[Response], T]
"""Asks for a list of requests, gets their responses, may ask again, and ends with a result."""

FAILED = ("too_long", "error")
"""Statuses that are not a model's answer, and so are never stored."""


def request_key(request: Request) -> bytes:
    """Identifies a request among one model's. `ResolvedModel.fingerprint` covers the model."""
    if isinstance(request, Score):
        asked = ("score", *request.candidates)
    else:
        sampling = (
            (float(request.temperature), float(request.top_p), request.seed) if request.temperature else ()
        )
        asked = ("generate", *map(str, (request.max_tokens, *sampling)))
    turns = chain.from_iterable(request.messages)
    return digest_texts(str(len(request.messages)), *turns, request.prefill, *asked)
