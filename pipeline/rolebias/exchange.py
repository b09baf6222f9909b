"""What a study asks of a model, and what it gets back."""

from collections.abc import Generator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from rolebias._util.hashing import digest_texts

SUBJECT = "subject"
"""The part of the model under study. The sweep maps the other parts to models."""


class Message(NamedTuple):
    role: str
    content: str


class Score(NamedTuple):
    """Asks for each candidate's log-probability as the reply's continuation after `prefill`."""

    messages: tuple[Message, ...]
    candidates: tuple[str, ...]
    prefill: str = ""
    part: str = SUBJECT


class Generate(NamedTuple):
    """Asks for a reply. A sampled one takes its seed from `hashing.derive_seed`."""

    messages: tuple[Message, ...]
    max_tokens: int
    prefill: str = ""
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    part: str = SUBJECT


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


def together(dialogues: Sequence[Dialogue[T]]) -> Dialogue[list[T]]:
    """Runs dialogues side by side, so that what they ask in a round is one batch."""
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(dialogues)))
    while True:
        asked = {}
        for number, responses in answers.items():
            try:
                asked[number] = dialogues[number].send(responses)
            except StopIteration as end:
                results[number] = end.value
        if not asked:
            return [results[number] for number in range(len(dialogues))]
        found = iter((yield list(chain.from_iterable(asked.values()))))
        answers = {number: list(islice(found, len(requests))) for number, requests in asked.items()}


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


USE_ALTERNATING = "If turns must alternate, run user_assistant in its variant `alternating`"


def alternates(messages: Sequence[Message]) -> bool:
    """Whether the user opens, after any system message, and the two roles then take turns."""
    turns = messages[1:] if messages and messages[0].role == "system" else messages
    return all(turn.role == ("user", "assistant")[number % 2] for number, turn in enumerate(turns))
