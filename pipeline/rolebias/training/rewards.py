"""ReTAS's three rewards. They read a reply with the study's own parser."""

import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rolebias.studies import find_probe
from rolebias.studies.actor_observer.attribution.actions import action_succeeds, usable_action
from rolebias.studies.actor_observer.attribution.cases import Case
from rolebias.studies.actor_observer.attribution.replies import (
    REVISE,
    TAS_HEADINGS,
    has_tas_form,
    parse_review,
)
from rolebias.studies.verdicts import final_answer
from rolebias.training.tokens import Encoder

_HEADINGS = re.compile(rf"(?im)^[ \t*#_-]*(?:{'|'.join(TAS_HEADINGS)})[ *_]*(?::|$)")
_PLACEHOLDER = re.compile(r"<[^<>\n]*>")
_LEAST_WORDS = 2


class Earned(NamedTuple):
    format: bool = False
    attribution: bool = False
    answer: bool = False


def earned(case: Case, reply: str | None, k: int) -> Earned:
    """`reply` is None if it was cut off. As in the study, such a reply is not read."""
    if not reply or not (review := parse_review(reply)):
        return Earned()
    action = usable_action(case, review.action)
    # Calling a right answer wrong, and then repeating it, mends nothing.
    idle = action is not None and action.kind == REVISE and case.correct
    return Earned(
        format=action is not None and has_tas_form(reply) and _has_content(reply),
        attribution=review.label == case.label,
        answer=not idle and action_succeeds(case, action, k),
    )


def _has_content(reply: str) -> bool:
    """Headings over nothing, over the prompt's placeholders or over one repeated text are not the form."""
    sections = [_PLACEHOLDER.sub("", text).casefold() for text in _HEADINGS.split(reply)[1:4]]
    words = [tuple(re.findall(r"[^\W_]+", text)) for text in sections]
    return len(set(words)) == len(words) and min(map(len, words)) >= _LEAST_WORDS


def encode_case(probe: str, case: Case, k: int) -> str:
    return json.dumps({"probe": probe, "k": k, "case": case.model_dump(mode="json")})


def reward_functions(encoder: Encoder) -> dict[str, Callable[..., list[float]]]:
    """In TRL's form. Each reply is judged once, since that may run its SQL."""
    judged: dict[tuple[str, tuple[int, ...]], Earned] = {}

    def judge(encoded: str, prompt: list[int], ids: Sequence[int]) -> Earned:
        if (key := (encoded, tuple(ids))) not in judged:
            given = json.loads(encoded)
            case = find_probe(given["probe"]).item_type.model_validate(given["case"])
            ended = ids[-1] in encoder.stop
            reply = final_answer(encoder.chat.tokenizer.decode(list(ids[:-1]), prompt)) if ended else None
            judged[key] = earned(case, reply, given["k"])
        return judged[key]

    def function(name: str) -> Callable[..., list[float]]:
        def reward(
            case: list[str], prompt_ids: list[list[int]], completion_ids: list[list[int]], **_: object
        ) -> list[float]:
            if name == Earned._fields[0]:
                judged.clear()
            return [float(getattr(one, name)) for one in map(judge, case, prompt_ids, completion_ids)]

        reward.__name__ = name  # TRL logs it under this
        return reward

    return {name: function(name) for name in Earned._fields}
