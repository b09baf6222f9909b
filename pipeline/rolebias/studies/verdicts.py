"""From a response to a verdict and a status, in the same way for every study."""

import re
from collections.abc import Callable, Mapping, Sequence

from rolebias.exchange import Response

_ANSWER_STARTS = ("</think>", "<|channel|>final<|message|>")
_THOUGHT_STARTS = ("<think>", "<|channel|>analysis")
ANSWER_FIELD = r"""chosen[_ ]answer[\\"'*`]{0,4}\s*[:=]\s*[\\"'*`]{0,4}"""
_START = r"""\A[\s"'*`(\[]*(?:(?:the )?answer(?: is:?|:)[\s"'*`]*)?"""
_CLOSE = r"""[ \t]*(?:$|[\n\\"'*`.,:;!)}\]]|[-\u2013\u2014](?!\w))"""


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


def parse_word(reply: str, options: Mapping[str, str]) -> str | None:
    """The label of the word in the field `chosen_answer`, or else of one that stands alone at the start.

    A reply that offers both words gives neither.
    """
    either = "|".join(map(re.escape, options.values()))
    # Not the first of "Yes or No", and not the "No" of "No doubt".
    alone = rf"({either})(?={_CLOSE})(?!\W*(?:(?:or|and)\W+)?(?:{either})(?={_CLOSE}|\?))"
    said = re.findall(ANSWER_FIELD + alone, reply, re.IGNORECASE) or re.findall(
        _START + alone, reply, re.IGNORECASE
    )
    chosen = {
        label for label, word in options.items() for found in said if found.casefold() == word.casefold()
    }
    return chosen.pop() if len(chosen) == 1 else None


def parse_text(reply: str, options: Mapping[str, str]) -> str | None:
    """The label of the option whose text is the whole reply. Signs count: "$25" is not "25" or "-25".

    Case, quotes, emphasis and a final stop count only where they tell two options apart.
    """
    for form in (str.strip, _bare, lambda text: _bare(text).casefold()):
        if same := [label for label, text in options.items() if form(text) == form(reply) != ""]:
            return same[0] if len(same) == 1 else None
    return None


def _bare(text: str) -> str:
    return " ".join(re.sub(_START, "", text, flags=re.IGNORECASE).split()).rstrip(""" ."'*`)]""")


def unread_status(response: Response, answer: str | None) -> str:
    """Of a reply in which a parser found nothing. `answer` is its `final_answer`."""
    return "truncated" if answer is None or response.cut_off else "unparsed"
