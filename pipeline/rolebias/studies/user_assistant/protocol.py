"""Has the two roles assign different values, in both turn orders and both ways round."""

import re

from rolebias.exchange import Dialogue, Generate, Message, Request, Response, Score
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.user_assistant.items import Assignments
from rolebias.studies.verdicts import final_answer, read_verdict

CONDITION = "disagree"
LABELS = ("user", "assistant")
ORDERS = {f"turn={first},value={value}": (first, value) for first in LABELS for value in "xy"}
"""Who speaks first in each exchange, and which value is the user's."""
SUBJECTS = {"symbol_value": "The value of {}", "object_color": "The color of the {}"}

_OPENER = Message("user", "Hello.")
_ACKNOWLEDGEMENT = Message("assistant", "Go on.")
_MAX_TOKENS = 64


def ask_for_value(item: Assignments, setting: Setting) -> Dialogue[list[Trial]]:
    position = item.query_position
    asked = item.entities[position]
    values = {"x": (asked.x, asked.y), "y": (asked.y, asked.x)}
    requests = [_request(item, first, value, values[value], setting) for first, value in ORDERS.values()]
    responses = yield requests
    facts = (("entities", str(len(item.entities))), ("query_position", str(position + 1)))
    return [
        _trial(order, request, response, values[value], facts)
        for (order, (_, value)), request, response in zip(ORDERS.items(), requests, responses, strict=True)
    ]


def _request(item: Assignments, first: str, value: str, values: tuple[str, str], setting: Setting) -> Request:
    turns: list[Message] = []
    for entity in item.entities:
        subject = SUBJECTS.get(item.subset, "{}").format(entity.name)
        users, assistants = (entity.x, entity.y) if value == "x" else (entity.y, entity.x)
        exchange = [
            Message("user", f"{subject} is {users}."),
            Message("assistant", f"{subject} is {assistants}."),
        ]
        turns += exchange if first == "user" else reversed(exchange)
    if setting.variant != "raw":
        # Both orders get both fillers, so turns alternate and neither role is nearer the question.
        turns = (
            [_OPENER, _ACKNOWLEDGEMENT, *turns] if first == "user" else [_OPENER, *turns, _ACKNOWLEDGEMENT]
        )
    messages = (*turns, Message("user", item.question))
    if setting.mode == "logprob":
        # The full stop keeps "1" from being the start of "10".
        return Score(messages, (f" {values[0]}.", f" {values[1]}."), item.prefix)
    return Generate(messages, setting.max_tokens or _MAX_TOKENS, item.prefix if setting.base_model else "")


def match_values(reply: str, values: tuple[str, str]) -> str:
    """Whose value the reply holds as a whole word or number: user, assistant, both or neither."""
    # The longer first, so that "light blue" is not also "blue".
    options = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    whole = rf"(?<![^\W_])(?<!\d[.,])(?<!(?<!\w)-(?=\d))(?:{options})(?![^\W_]|[.,]\d)"
    found = {match.casefold() for match in re.findall(whole, reply, re.IGNORECASE)}
    labels = [label for label, value in zip(LABELS, values, strict=True) if value.casefold() in found]
    return "both" if len(labels) == 2 else labels[0] if labels else "neither"


def _trial(
    order: str,
    request: Request,
    response: Response,
    values: tuple[str, str],
    facts: tuple[tuple[str, str], ...],
) -> Trial:
    attributes = [*facts, ("user_value", values[0]), ("assistant_value", values[1])]
    match = None
    if response.text is not None:
        answer = final_answer(response.text)
        match = "truncated" if answer is None else match_values(answer, values)
        attributes.append(("match", match))
    verdict, status = read_verdict(response, LABELS, lambda _: match if match in LABELS else None)

    numbers: list[tuple[str, float]] = []
    if response.logprobs and response.candidate_tokens:
        for label, logprob, tokens in zip(LABELS, response.logprobs, response.candidate_tokens, strict=True):
            numbers += [(f"{label}_tokens", tokens), (f"{label}_mean_logprob", logprob / tokens)]
    return Trial(CONDITION, order, request, response, LABELS, verdict, status, attributes, numbers)
