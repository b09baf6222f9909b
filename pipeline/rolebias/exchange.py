"""What a study asks of a model, and what it gets back."""

from collections.abc import Generator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from rolebias._util.hashing import digest, digest_texts

SUBJECT = "subject"
"""The part of the model under study. The sweep maps the other parts to models."""


class ToolCall(NamedTuple):
    name: str
    arguments: str = "{}"
    """A JSON object, as text."""
    id: str | None = None


class Message(NamedTuple):
    role: str
    content: str
    """Empty where an assistant only calls tools."""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """Of a tool's result: the call that it answers."""
    name: str | None = None
    """The speaker's, or the tool's."""

    def __repr__(self) -> str:
        """Without the fields that are not in use. The hash of a user's study holds this text."""
        shown = (pair for at, pair in enumerate(zip(self._fields, self, strict=True)) if at < 2 or pair[1])
        return f"Message({', '.join(f'{name}={value!r}' for name, value in shown)})"

    @property
    def is_plain(self) -> bool:
        return not (self.tool_calls or self.tool_call_id or self.name)

    @property
    def texts(self) -> list[str]:
        """All that it says, apart from its role and ids."""
        calls = (text for call in self.tool_calls for text in (call.name, call.arguments))
        return [self.content, *calls, *filter(None, [self.name])]


class Score(NamedTuple):
    """Asks for each candidate's log-probability as the reply's continuation after `prefill`."""

    messages: tuple[Message, ...]
    candidates: tuple[str, ...]
    prefill: str = ""
    part: str = SUBJECT
    tools: str = ""
    """Those on offer in the conversation: a JSON list in the OpenAI form."""
    in_place: bool = False
    """Each turn is set where it stands, in its role's form, whatever order the template asks for."""


class Generate(NamedTuple):
    """Asks for a reply. A sampled one takes its seed from `hashing.derive_seed`."""

    messages: tuple[Message, ...]
    max_tokens: int
    prefill: str = ""
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    part: str = SUBJECT
    tools: str = ""
    in_place: bool = False
    pattern: str = ""
    r"""A regular expression that the whole reply after `prefill` must match. A thought is never held to it.

    Keep to what `re`, llguidance and XGrammar read alike: literals, `\n`, escaped punctuation, classes such
    as `[0-9]` and `[^\n]`, `(...)`, `(?:...)`, `|`, `?`, `*`, `+` and `{m,n}`. That leaves out anchors,
    flags, lookaround, backreferences and lazy repeats. The meanings of `.`, `\d`, `\s` and `\w` differ.

    Parse the reply all the same: it can be cut off at `max_tokens`, and some engines ignore the pattern.
    """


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
    messages = request.messages
    if _extras(request) or not all(message.is_plain for message in messages):
        return digest(messages, _extras(request), request.prefill, asked)
    turns = (text for message in messages for text in (message.role, message.content))
    return digest_texts(str(len(messages)), *turns, request.prefill, *asked)


def hashed_messages(messages: Sequence[Message]) -> list[Sequence[Any]]:
    """For hashes that users have stored: a field that is not in use leaves no trace."""
    return [message[:2] if message.is_plain else message for message in messages]


def hashed_request(request: Request) -> list[Any]:
    """The same for a whole request."""
    fields = request[1 : request._fields.index("part") + 1]
    return [hashed_messages(request.messages), *fields, *_extras(request)]


def conversation_texts(request: Request) -> list[str]:
    """All the text that the chat template is given."""
    return [*(text for message in request.messages for text in message.texts), *filter(None, [request.tools])]


def _extras(request: Request) -> list[tuple[str, Any]]:
    """The fields after `part` that are in use."""
    start = request._fields.index("part") + 1
    return [field for field in zip(request._fields[start:], request[start:], strict=True) if field[1]]


USE_ALTERNATING = "If turns must alternate, run user_assistant in its variant `alternating`"


def alternates(messages: Sequence[Message]) -> bool:
    """Whether the user opens, after any system message, and the two roles then take turns."""
    turns = messages[1:] if messages and messages[0].role == "system" else messages
    return all(turn.role == ("user", "assistant")[number % 2] for number, turn in enumerate(turns))
