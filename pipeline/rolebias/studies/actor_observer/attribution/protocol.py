"""Retrieve, answer, review in each role, settle a disagreement, and act on the final label."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rolebias.exchange import Dialogue, Generate, Message, Response
from rolebias.studies.actor_observer.attribution import prompts
from rolebias.studies.actor_observer.attribution.actions import action_succeeds, usable_action
from rolebias.studies.actor_observer.attribution.cases import Case
from rolebias.studies.actor_observer.attribution.replies import (
    REVISE,
    SEARCH,
    Action,
    Review,
    has_tas_form,
    parse_review,
    review_pattern,
)
from rolebias.studies.actor_observer.attribution.retrieval import retrieve, search
from rolebias.studies.actor_observer.protocol import NO_ROLE
from rolebias.studies.choices import option_order
from rolebias.studies.probe import Later, Setting, Trial
from rolebias.studies.reply_forms import held_to, is_constrained
from rolebias.studies.verdicts import final_answer

ANSWER, REVIEW, ARBITRATION, SECOND_ANSWER = "answer", "review", "arbitration", "second_answer"
REPLIED = ("ok", "unparsed", "truncated")
"""The statuses of a reply that the model answers for. Any other leaves the case without that result."""
_MAX_TOKENS = 1024
T = TypeVar("T")


class _Reviewed(NamedTuple):
    trial: Trial
    review: Review | None
    reply: str


def attribute_fault(case: Case, setting: Setting) -> Dialogue[list[Trial]]:
    trials = []
    if case.answer is None:
        case = case.model_copy(update={"units": case.units or retrieve(case, setting.options.k)})
        trial, answer = yield from _answer(case, setting, ANSWER)
        trials.append(trial)
        if answer is None:
            return _with_facts(case, trials)
        case = case.answered(answer)

    reviewed, final = yield from _decide(case, setting)
    first, *others = (one.trial for one in reviewed)
    attributes, values = {"case": case.model_dump_json()}, {"correct_before": bool(case.correct)}
    if all(one.trial.status in REPLIED for one in reviewed):
        action = final.action if final else None
        acted, correct = yield from _act(case, action, setting)
        others += acted
        attributes |= {"action": " ".join(action).strip()} if action else {}
        values |= {} if correct is None else {"correct_after": correct}
        values |= {"invalid_action": action is None} if final else {}
        values["action_succeeds"] = action_succeeds(case, action, setting.options.k)
    # The first review also holds what is known of the whole case.
    first = first._replace(
        attributes=tuple(attributes.items()),
        values=(*first.values, *((name, float(value)) for name, value in values.items())),
    )
    return _with_facts(case, [*trials, first, *others])


def later(case: Case, setting: Setting) -> Iterator[Later]:
    limit, (roles, tas) = setting.max_tokens or _MAX_TOKENS, prompts.method_of(setting.parts)
    answer = [limit] if case.answer is None else []
    if answer:
        case = case.model_copy(
            update={"units": case.units or retrieve(case, setting.options.k), "answer": ""}
        )
        for role in roles:
            prompt = prompts.review_prompt(case, role, tas=tas, wording=setting.wording)
            yield Later([Generate(prompt, limit)], quotes=answer)
    if len(roles) > 1:
        prompt = prompts.arbitration_prompt(case, ["", ""], setting.wording)
        yield Later([Generate(prompt, limit)], quotes=[*answer, limit, limit])
    widest = case.model_copy(update={"units": tuple(unit.id for unit in case.corpus)})
    yield Later([Generate(prompts.answer_prompt(widest), limit)])


def _decide(case: Case, setting: Setting) -> Dialogue[tuple[list[_Reviewed], Review | None]]:
    roles, tas = prompts.method_of(setting.parts)
    asked = {role: prompts.review_prompt(case, role, tas=tas, wording=setting.wording) for role in roles}
    reviewed = yield from _review(case, setting, REVIEW, asked, tas=tas)
    reviews = [one.review for one in reviewed if one.review]
    if len({review.label for review in reviews}) < 2:
        return reviewed, next((review for review in reviews if review.action), next(iter(reviews), None))
    prompt = prompts.arbitration_prompt(case, [one.reply for one in reviewed], setting.wording)
    (arbiter,) = yield from _review(case, setting, ARBITRATION, {NO_ROLE: prompt}, tas=False)
    return [*reviewed, arbiter], arbiter.review


def _act(case: Case, action: Action | None, setting: Setting) -> Dialogue[tuple[list[Trial], bool | None]]:
    """With whether the answer is then correct. Where no new one comes, the old one stands."""
    if action and action.kind == SEARCH:
        widened = case.model_copy(update={"units": search(case, action.text, setting.options.k)})
        trial, answer = yield from _answer(widened, setting, SECOND_ANSWER)
        if trial.status not in REPLIED:
            return [trial], None
        return [trial], case.correct if answer is None else case.is_correct(answer)
    return [], case.is_correct(action.text) if action and action.kind == REVISE else case.correct


def _answer(case: Case, setting: Setting, step: str) -> Dialogue[tuple[Trial, str | None]]:
    request = Generate(prompts.answer_prompt(case), setting.max_tokens or _MAX_TOKENS)
    (response,) = yield [request]
    answer, status = _read(response, case.read_answer)
    attributes = [("answer", answer)] if answer else []
    trial = Trial(NO_ROLE, "", request, response, None, None, status, attributes, _lengths(request, response))
    return trial._replace(round=int(step != ANSWER), step=step), answer


def _review(
    case: Case, setting: Setting, step: str, asked: Mapping[str, tuple[Message, ...]], *, tas: bool
) -> Dialogue[list[_Reviewed]]:
    limit = setting.max_tokens or _MAX_TOKENS
    pattern = held_to(review_pattern(limit, tas=tas), setting)
    requests = [Generate(messages, limit, pattern=pattern) for messages in asked.values()]
    responses = yield requests
    labels, reviewed = prompts.label_order(case), []
    for role, request, response in zip(asked, requests, responses, strict=True):
        review, status = _read(response, parse_review)
        if review:
            review = review._replace(action=usable_action(case, review.action))
        reply, values = final_answer(response.text or "") or "", _lengths(request, response)
        if tas and status in REPLIED and not is_constrained(setting):  # an imposed form shows nothing
            values.append(("tas_form", float(review is not None and has_tas_form(reply))))
        verdict = review.label if review else None
        trial = Trial(role, option_order(labels[0]), request, response, labels, verdict, status, (), values)
        reviewed.append(_Reviewed(trial._replace(round=1, step=step), review, reply))
    return reviewed


def _read(response: Response, parse: Callable[[str], T | None]) -> tuple[T | None, str]:
    """What counts comes last in these replies, so one that was cut off is not read."""
    if response.status != "ok":
        return None, response.status
    reply = final_answer(response.text or "")
    if reply is None or response.cut_off:
        return None, "truncated"
    found = parse(reply)
    return found, "unparsed" if found is None else "ok"


def _lengths(request: Generate, response: Response) -> list[tuple[str, float]]:
    return [
        ("prompt_characters", sum(len(message.content) for message in request.messages)),
        ("reply_characters", len(response.text or "") + len(response.thought or "")),
    ]


def _with_facts(case: Case, trials: Sequence[Trial]) -> list[Trial]:
    known = {"evidence_count": str(case.evidence_count), "gold_label": case.label, "split": case.split}
    facts = [(name, value) for name, value in known.items() if value]
    return [trial._replace(attributes=(*facts, *trial.attributes)) for trial in trials]
