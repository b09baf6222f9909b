"""From the replies to a request's calls, to its response."""

from collections.abc import Sequence
from typing import cast

from rolebias.engines import is_logprob
from rolebias.engines.endpoint.faults import (
    FILTERED,
    FutileCall,
    RequestFault,
    TransientFault,
    Unlisted,
    UnusableReply,
)
from rolebias.engines.endpoint.replies import Reply
from rolebias.engines.tree import shared_length
from rolebias.exchange import Generate, Response, Score

_BROKEN_ENDINGS = ("error", "abort", "insufficient_system_resource")
_FILTERED_ENDINGS = ("content_filter", "safety", "prohibited_content", "recitation", "guardrail")
_ALL_THOUGHT = (
    "the model thinks, and never gets to its answer. Set `thinking: true`, or raise `thinking_tokens`"
)
_CALLED = "the model called a tool, and gave no answer"
_NOT_VLLM = "the server does not show its prompt as vLLM does. Remove `dialect`, or upgrade vLLM"
_ALTERED = "the server's chat template alters the prefill or a candidate"


def check(reply: Reply, *, wants_text: bool) -> None:
    """Raises unless the reply is the model's answer."""
    message = reply.message
    if reply.ending.startswith(_FILTERED_ENDINGS):
        raise RequestFault("refused", FILTERED)
    if message.refusal or reply.ending == "refusal":
        raise RequestFault("refused", "the model refused", message.refusal or message.content)
    if reply.ending in _BROKEN_ENDINGS:
        raise TransientFault("the server broke off its reply")
    if wants_text and not (
        reply.cut_off or message.reasoning or message.calls_tool or (message.content or "").strip()
    ):
        raise UnusableReply("the server's reply was empty")


def generated(request: Generate, reply: Reply) -> Response:
    if request.prefill:
        _require_ending(reply, request.prefill)
    message = reply.message
    if message.calls_tool and not (message.content or "").strip():
        return Response("unparsed", text="", thought=message.reasoning, error=_CALLED)
    if not message.content or (message.reasoning and message.content.isspace()):
        raise FutileCall(
            _ALL_THOUGHT, Response("truncated", cut_off=reply.cut_off, thought=message.reasoning)
        )
    return Response(text=message.content, cut_off=reply.cut_off, thought=message.reasoning)


def scored_as_first_token(request: Score, reply: Reply) -> Response:
    if reply.message.calls_tool and not reply.first_tokens:
        return Response("unparsed", error=_CALLED)
    if not (listed := reply.first_tokens):
        raise FutileCall("the server returned no logprobs. Use --mode generate")
    if len(listed) == 1 < len(request.candidates):
        raise FutileCall("the server lists only the token that it chose. Use --mode generate")
    found = [[entry.logprob for entry in listed if entry.token == text] for text in request.candidates]
    if not all(found):
        raise Unlisted(
            "a candidate is not among the first tokens that the server lists. "
            "Use --mode generate, or `dialect: vllm` with a vLLM server",
        )
    if any(values[1:] for values in found):
        raise Unlisted("the server lists two tokens with one candidate's text. Use --mode generate")
    return _summed(found)


def scored_in_prompts(request: Score, alone: Reply, joined: Sequence[Reply]) -> Response:
    """`alone` had the prefill, and each of `joined` the prefill and a candidate."""
    prompt = _require_ending(alone, request.prefill)
    for reply, candidate in zip(joined, request.candidates, strict=True):
        if reply.prompt_text != prompt + candidate:
            raise FutileCall(_ALTERED)
    context, *sequences = (reply.prompt_token_ids or [] for reply in (alone, *joined))
    # As in the local engines, all are scored from where the first one departs from the prompt.
    start = min(shared_length(context, tokens) for tokens in sequences)
    found = []
    for reply, tokens in zip(joined, sequences, strict=True):
        places = reply.prompt_logprobs or []
        if not 0 < start < len(tokens) == len(places):
            raise FutileCall(_NOT_VLLM)
        entries = ((place or {}).get(token) for place, token in zip(places, tokens, strict=True))
        found.append([entry.logprob if entry else None for entry in entries][start:])
    return _summed(found)


def _require_ending(reply: Reply, prefill: str) -> str:
    if reply.prompt_text is None:
        raise FutileCall(_NOT_VLLM)
    if not reply.prompt_text.endswith(prefill):
        raise FutileCall(_ALTERED)
    return reply.prompt_text


def _summed(found: list[list[float | None]]) -> Response:
    if not all(is_logprob(value) for values in found for value in values):
        raise Unlisted("the server returned a missing or non-finite logprob")
    totals = [sum(values) for values in cast(list[list[float]], found)]
    return Response(logprobs=totals, candidate_tokens=list(map(len, found)))
