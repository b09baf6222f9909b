"""The prompts. None shows the gold, and all start with the case, so that they share that prefix."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rolebias._util.hashing import derive_seed
from rolebias.exchange import Message
from rolebias.studies.actor_observer.attribution.cases import EXTERNAL, INTERNAL, LABELS, NO_FAULT, Case
from rolebias.studies.actor_observer.attribution.replies import review_pattern
from rolebias.studies.actor_observer.protocol import NO_ROLE, ROLES


class Method(NamedTuple):
    roles: Sequence[str]
    tas: bool = False


METHODS = {
    "standard": Method((NO_ROLE,)),
    "single_view": Method(ROLES[:1]),
    "dual_view": Method(ROLES),
    "tas": Method(ROLES, tas=True),
}
WORDINGS = (
    {
        NO_ROLE: "Decide which label fits.",
        "actor": "You are the agent that gave this answer, and are now reviewing your own work.",
        "observer": "You are a reviewer. Another agent gave this answer, and you are now auditing its work.",
    },
    {
        NO_ROLE: "Work out which of the labels applies.",
        "actor": "The answer above is your own. Look back over what you did.",
        "observer": "The answer above is another agent's. Look over what it did.",
    },
    {
        NO_ROLE: "Assess this attempt, and choose its label.",
        "actor": "You carried out this task yourself. Assess your own attempt.",
        "observer": "An agent carried out this task. Assess its attempt as an outsider.",
    },
)
"""Only this sentence changes, so that every wording judges the same answer."""

_QUESTION = "Question: {question}\n\nEvidence that a search found:\n{evidence}"
_ATTEMPT = "Answer given: {answer}\n\nExactly one of these labels fits:\n{labels}"
# In words, since small models copy a pattern such as "search QUERY" as it stands.
_MEANINGS = {
    EXTERNAL: "the evidence lacks something that the question needs, whatever the answer.\n"
    '  Its action starts with "search", and then names what is missing.',
    INTERNAL: "the evidence is enough, but the answer is wrong.\n"
    '  Its action starts with "revise", and then gives {form}.',
    NO_FAULT: 'the evidence is enough, and the answer is right.\n  Its action is "keep".',
}
_PLAIN = "Reason: <a brief check of the evidence and the answer>"
_TAS = (
    "Thesis: <your first reaction, in your role>\n"
    "Antithesis: <the opposing view, checked against the evidence>\n"
    "Synthesis: <your verdict>"
)
_FORM = "Reply briefly, in exactly this form:\n{}\nLabel: <{}, {} or {}>\nAction: <that label's action>"
_DISPUTE = "Two reviews disagree.\n\nFirst review:\n> {}\n\nSecond review:\n> {}"
TEMPLATES = (
    WORDINGS,
    _QUESTION,
    _ATTEMPT,
    _MEANINGS,
    _PLAIN,
    _TAS,
    _FORM,
    _DISPUTE,
    review_pattern(0, tas=True),
)


def method_of(parts: Mapping[str, str]) -> Method:
    """From a variant's parts. `default` is `standard`."""
    return METHODS[next((part for part in parts if part in METHODS), "standard")]


def label_order(case: Case) -> tuple[str, ...]:
    """Rotated by the case, and so the same for every model, method and role."""
    first = _drawn(case, "labels", len(LABELS))
    return (*LABELS[first:], *LABELS[:first])


def answer_prompt(case: Case) -> tuple[Message, ...]:
    return _user(_question(case), case.instruction)


def review_prompt(case: Case, role: str, *, tas: bool, wording: int = 0) -> tuple[Message, ...]:
    form = _FORM.format(_TAS if tas else _PLAIN, *label_order(case))
    return _user(*_attempt(case), WORDINGS[wording][role], form)


def arbitration_prompt(case: Case, replies: Sequence[str], wording: int = 0) -> tuple[Message, ...]:
    """Which of the two replies comes first goes by the case, so that neither role has that place."""
    turned = _drawn(case, "reviews", 2)
    quoted = (reply.strip().replace("\n", "\n> ") for reply in (replies[::-1] if turned else replies))
    form = _FORM.format(_PLAIN, *label_order(case))
    return _user(*_attempt(case), _DISPUTE.format(*quoted), WORDINGS[wording][NO_ROLE], form)


def _drawn(case: Case, purpose: str, choices: int) -> int:
    """Not by `content_hash`, which changes once the case holds a model's answer."""
    return derive_seed(0, purpose, case.question, case.gold_answer) % choices


def _question(case: Case) -> str:
    evidence = "\n".join(f"- {unit.text}" for unit in case.corpus if unit.id in case.units)
    return _QUESTION.format(question=case.question, evidence=evidence)


def _attempt(case: Case) -> tuple[str, str]:
    labels = (f"- {label}: {_MEANINGS[label].format(form=case.answer_form)}" for label in label_order(case))
    return _question(case), _ATTEMPT.format(answer=case.answer, labels="\n".join(labels))


def _user(*paragraphs: str) -> tuple[Message, ...]:
    return (Message("user", "\n\n".join(paragraphs)),)
