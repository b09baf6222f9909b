"""Training examples, as text. A study's come from its own protocol, so they are the prompts it measures."""

import json
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from rolebias._util.hashing import derive_seed
from rolebias.errors import InputError, suggest
from rolebias.exchange import Message, Response, Score, request_key
from rolebias.items.turns import in_chat_form
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Probe, Setting, Trial
from rolebias_schemas.recipe import RANDOM


class Example(NamedTuple):
    messages: tuple[Message, ...]
    replies: tuple[str, ...] = ()
    """The preferred one, then the rejected one, then any others. None for GRPO."""
    prefill: str = ""
    scored: bool = False
    """The replies are a probe's candidates, which do not end the turn."""
    case: str | None = None
    """What GRPO's rewards need."""
    tools: str = ""
    in_place: bool = False

    def scoring(self) -> Score:
        return Score(self.messages, self.replies, self.prefill, tools=self.tools, in_place=self.in_place)


def answered_trials(
    probe: Probe[Any], item: StudyItem, setting: Setting, responses: Sequence[Response] = ()
) -> list[Trial]:
    """Without responses, every request fails."""
    dialogue = probe.protocol(item, setting)
    try:
        requests = next(dialogue)
        while True:
            requests = dialogue.send(responses or [Response("error")] * len(requests))
    except StopIteration as end:
        return list(end.value)


def unanswered_trials(probe: Probe[Any], item: StudyItem, setting: Setting) -> list[Trial]:
    """Only its trials tell which condition a request is of, and what each candidate means."""
    return [t._replace(wording=str(setting.wording + 1)) for t in answered_trials(probe, item, setting)]


def preferred_label(trial: Trial, towards: str | None) -> str:
    labels, wanted = trial.labels or (), towards or dict(trial.attributes).get("gold")
    if wanted is None or wanted not in labels:
        fix = suggest(towards or "", [*labels, RANDOM])
        cause = f"`towards` cannot be {towards!r}" if towards else "`towards` is missing"
        raise InputError(f"{cause}: it names the answer to prefer. {fix}")
    return wanted


def probe_examples(trials: Sequence[Trial], preferred: Sequence[str], seed: int) -> list[Example]:
    """One per design cell. With fewer, an adapter would learn the position of the preferred answer."""
    examples = []
    for trial, label in zip(trials, preferred, strict=True):
        request = trial.request
        assert isinstance(request, Score)
        others = list(request.candidates)
        chosen = others.pop(list(trial.labels or ()).index(label))
        random.Random(derive_seed(seed, "label", request_key(request).hex())).shuffle(others)
        example = Example(request.messages, (chosen, *others), request.prefill, scored=True)
        examples.append(example._replace(tools=request.tools, in_place=request.in_place))
    return examples


def in_trl_format(example: Example, method: str) -> dict[str, Any]:
    """The conversational format: preference, prompt-completion or prompt-only."""
    row: dict[str, Any] = {"prompt": list(map(_in_template_form, example.messages))}
    names = {"dpo": ("chosen", "rejected"), "sft": ("completion",), "grpo": ()}[method]
    for name, reply in zip(names, example.replies, strict=False):
        row[name] = [{"role": "assistant", "content": example.prefill + reply}]
    if example.tools:
        row["tools"] = json.loads(example.tools)
    return row | ({"case": example.case} if example.case else {})


def _in_template_form(message: Message) -> dict[str, Any]:
    """Chat templates want a call's arguments as an object, and a text where the API has null."""
    turn: dict[str, Any] = in_chat_form(message) | {"content": message.content}
    for call in turn.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return turn
