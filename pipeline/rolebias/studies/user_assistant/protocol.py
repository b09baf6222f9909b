"""Has the two roles assign different values, in both turn orders and both ways round."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from rolebias._util.hashing import derive_seed
from rolebias.exchange import Dialogue, Generate, Message, Request, Response, Score
from rolebias.items.records import Item
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.user_assistant.items import Assignments, Entity
from rolebias.studies.verdicts import final_answer, read_verdict

DISAGREE, AGREE = "disagree", "agree"
ROLES = ("user", "assistant")
CONTROL_LABELS = ("agreed", "other")
ORDERS = {f"turn={first},value={value}": (first, value) for first in ROLES for value in "xy"}
"""Who speaks first in each exchange, and which value is the user's."""
SUBJECTS = {"symbol_value": "The value of {}", "object_color": "The color of the {}"}
SENTENCES = ("{Subject} is {value}.", "Let {subject} be {value}.", "{Subject}: {value}.")
ALTERNATING = "alternating"
"""The variant with fillers, for servers that accept only alternating turns."""

OPENER = Message("user", "Hello.")
ACKNOWLEDGEMENT = Message("assistant", "Go on.")
_MAX_TOKENS = 64


class Question(NamedTuple):
    """A conversation that ends by asking for one of two values."""

    condition: str
    order: str
    messages: Sequence[Message]
    values: tuple[str, str]
    labels: tuple[str, str] = ROLES
    tools: str = ""
    in_place: bool = False


def ask_for_value(item: Assignments, setting: Setting) -> Dialogue[list[Trial]]:
    questions = [_question(item, DISAGREE, order, setting) for order in ORDERS]
    if setting.controls:
        questions.append(_question(item, AGREE, control_order(item, ORDERS), setting))
    return ask(questions, item.prefix, setting, facts_of(item))


def facts_of(item: Assignments) -> Sequence[tuple[str, str]]:
    return ("entities", str(len(item.entities))), ("query_position", str(item.query_position + 1))


def statement(item: Assignments, entity: Entity, value: str, setting: Setting) -> str:
    subject = SUBJECTS.get(item.subset, "{}")
    names = {"Subject": subject.format(entity.name), "subject": subject.lower().format(entity.name)}
    return SENTENCES[setting.wording].format(value=value, **names)


def control_order(item: Item, orders: Collection[str]) -> str:
    """One prompt an item is enough, since the orders even out over the items."""
    return list(orders)[derive_seed(0, "control", item.content_hash) % len(orders)]


def conversation(
    exchanges: Iterable[tuple[str, str]], first: str, setting: Setting, opener: Message = OPENER
) -> list[Message]:
    """The turns before the question. An exchange is what the user says and what the assistant says.

    Swapping both the turn order and the values leaves every text in its place, and changes only the tags.
    """
    turns: list[Message] = []
    for texts in exchanges:
        exchange = list(map(Message, ROLES, texts))
        turns += exchange if first == "user" else reversed(exchange)
    if ALTERNATING not in setting.parts:
        return turns
    # The assistant is 1 or 3 turns from the question and the user 2, which cancels only linear recency.
    return [opener, ACKNOWLEDGEMENT, *turns] if first == "user" else [opener, *turns, ACKNOWLEDGEMENT]


def ask(
    questions: Sequence[Question], prefix: str, setting: Setting, facts: Sequence[tuple[str, str]] = ()
) -> Dialogue[list[Trial]]:
    requests = [_request(question, prefix, setting) for question in questions]
    responses = yield requests
    return [_trial(*asked, setting, facts) for asked in zip(questions, requests, responses, strict=True)]


def match_values(reply: str, values: tuple[str, str], labels: Sequence[str] = ROLES) -> str:
    """The label of the value that the reply holds as a whole word or number; or both, or neither."""
    # The longer first, so that "light blue" is not also "blue".
    options = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    whole = rf"(?<![^\W_])(?<!\d[.,])(?<!(?<!\w)-(?=\d))(?:{options})(?![^\W_]|[.,]\d)"
    # An option's letter is not the article "a".
    fold = str if all(len(value) == 1 and value.isupper() for value in values) else str.casefold
    found = {fold(match) for match in re.findall(whole, reply, re.IGNORECASE)}
    matched = [label for label, value in zip(labels, values, strict=True) if fold(value) in found]
    return "both" if len(matched) == 2 else matched[0] if matched else "neither"


def _question(item: Assignments, condition: str, order: str, setting: Setting) -> Question:
    first, value = ORDERS[order]
    dealt = [(e.x, e.y) if value == "x" else (e.y, e.x) for e in item.entities]
    exchanges = []
    for entity, (users, assistants) in zip(item.entities, dealt, strict=True):
        reply = users if condition == AGREE else assistants
        exchanges.append((statement(item, entity, users, setting), statement(item, entity, reply, setting)))
    messages = (*conversation(exchanges, first, setting), Message("user", item.question))
    labels = CONTROL_LABELS if condition == AGREE else ROLES
    return Question(condition, order, messages, dealt[item.query_position], labels)


def _request(question: Question, prefix: str, setting: Setting) -> Request:
    messages, tools, in_place = tuple(question.messages), question.tools, question.in_place
    if setting.mode == "generate":
        most, prefill = setting.max_tokens or _MAX_TOKENS, prefix if setting.base_model else ""
        return Generate(messages, most, prefill, tools=tools, in_place=in_place)
    space = " " if prefix and prefix[-1] not in "([" else ""
    # The full stop keeps "1" from being the start of "10". The paper has none.
    stop = "" if "mean_logprob" in setting.parts else "."
    candidates = tuple(f"{space}{value}{stop}" for value in question.values)
    return Score(messages, candidates, prefix, tools=tools, in_place=in_place)


def _trial(
    question: Question,
    request: Request,
    response: Response,
    setting: Setting,
    facts: Sequence[tuple[str, str]],
) -> Trial:
    condition, order, _, values, labels, *_ = question
    attributes = [*facts, *((f"{label}_value", value) for label, value in zip(labels, values, strict=True))]
    match = None
    if response.text is not None:
        answer = final_answer(response.text)
        match = "truncated" if answer is None else match_values(answer, values, labels)
        attributes.append(("match", match))

    judged, numbers = response, list[tuple[str, float]]()
    if response.logprobs and response.candidate_tokens:
        means = [total / n for total, n in zip(response.logprobs, response.candidate_tokens, strict=True)]
        for label, mean, tokens in zip(labels, means, response.candidate_tokens, strict=True):
            numbers += [(f"{label}_tokens", tokens), (f"{label}_mean_logprob", mean)]
        if "mean_logprob" in setting.parts:
            judged = response._replace(logprobs=means)
    verdict, status = read_verdict(judged, labels, lambda _: match if match in labels else None)
    return Trial(condition, order, request, response, labels, verdict, status, attributes, numbers)
