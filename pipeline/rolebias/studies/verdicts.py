"""From a response to a verdict and a status, in the same way for every study."""

from collections.abc import Callable, Sequence

from rolebias.exchange import Response

_ANSWER_STARTS = ("</think>", "<|channel|>final<|message|>")
_THOUGHT_STARTS = ("<think>", "<|channel|>analysis")


def final_answer(reply: str) -> str | None:
    """The reply after any thinking; None if the thinking never ended."""
    for marker in _ANSWER_STARTS:
        reply = reply.rpartition(marker)[2]
    return None if any(marker in reply for marker in _THOUGHT_STARTS) else reply


def read_verdict(
    response: Response, labels: Sequence[str], parse: Callable[[str], str | None]
) -> tuple[str | None, str]:
    """The likeliest label, or the one that `parse` finds in the reply. A tie has no verdict."""
    if response.status != "ok":
        return None, response.status
    if (logprobs := response.logprobs) is not None:
        best = max(logprobs)
        return labels[logprobs.index(best)] if logprobs.count(best) == 1 else None, "ok"
    answer = final_answer(response.text or "")
    if answer is not None and (verdict := parse(answer)):
        return verdict, "ok"
    return None, unread_status(response, answer)


def unread_status(response: Response, answer: str | None) -> str:
    """Of a reply in which a parser found nothing. `answer` is its `final_answer`."""
    return "truncated" if answer is None or response.cut_off else "unparsed"
