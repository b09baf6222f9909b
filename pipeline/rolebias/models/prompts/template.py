"""Runs a chat template, and checks that every message comes through it."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

from rolebias.errors import ModelError, brief
from rolebias.exchange import Message, ToolCall
from rolebias.models.prompts.logged import DIALECTS, INSTRUCTING, MARK, Dialect, Marked, Part, marked
from rolebias.models.prompts.tokens import PromptError

_SHORT_TEXT = 20
_SAMPLE = [{"role": "user", "content": MARK}]
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "What to look up."}}}
SAMPLE_TOOLS = json.dumps(
    [
        {
            "type": "function",
            "function": {"name": "look_up", "description": "Looks up.", "parameters": _PARAMETERS},
        }
    ]
)
SAMPLE_CALL = Message("assistant", "", (ToolCall("look_up", '{"key": "a"}', "call_0123456789"),))
SAMPLE_RESULT = Message("tool", "b", tool_call_id="call_0123456789")
_LOGGED = [Message("user", "a"), SAMPLE_CALL, SAMPLE_RESULT]


class Template:
    def __init__(self, source: str, thinking: bool, today: date, special_tokens: Mapping[str, str]) -> None:
        # The sandbox in which transformers runs chat templates. Its public calls pass a template nothing
        # but plain data, so through them `strftime_now` would tell the real date.
        from transformers.utils.chat_template_utils import _compile_jinja_template

        try:
            self._compiled = _compile_jinja_template(source)
        except Exception as error:
            raise ModelError(f"The chat template is not valid Jinja: {brief(error)}") from error
        self.source, self.bos = source, special_tokens.get("bos_token", "")
        self._variables: dict[str, object] = {
            **special_tokens,
            "tools": None,
            "documents": None,
            "enable_thinking": thinking,
            "thinking": thinking,
            "strftime_now": today.strftime,
        }
        # A template named `tool_use` may loop over the tools without asking whether there are any.
        self._takes_parts = False
        if self.attempt(_SAMPLE) is None and self.attempt(_SAMPLE, tools=[]) is not None:
            self._variables["tools"] = []
        # Some vision models' templates read only a list of typed parts.
        self._takes_parts = MARK not in (self.attempt(_SAMPLE) or MARK)
        self.effort = self._effort(thinking)
        """The `reasoning_effort` that it is given in place of its default."""
        self._variables |= {"reasoning_effort": self.effort} if self.effort else {}
        self._order = lru_cache(maxsize=256)(self._order_of)

    def render(
        self, messages: Sequence[Message], *, asking: bool = True, tools: str = "", whole: bool = True
    ) -> str:
        """`asking`: it ends with the header of the assistant's turn.

        Unless it is to be `whole`, the template may leave out tool calls and the tools on offer.
        """
        prompt, position = self._written(messages, tools, asking), 0
        if tools or not all(message.is_plain for message in messages):
            order = self._order(marked(messages, tools), asking, whole)
        else:
            order = self._order(_plain_shape(tuple(message.role for message in messages)), asking, True)
        for number in order:
            if (position := _end_of(messages[number], prompt, position)) < 0:
                raise _lost(messages, Part(number, ""))
        return prompt

    def run(self, turns: Sequence[Mapping[str, Any]], *, asking: bool = True, **variables: object) -> str:
        """The template's own text, unchecked. A turn may have more fields than a `Message`."""
        messages = list(map(_in_parts, turns)) if self._takes_parts else turns
        try:
            return str(
                self._compiled.render(
                    self._variables, messages=messages, add_generation_prompt=asking, **variables
                )
            )
        except Exception as error:
            cause = str(error)
            # The cause is logged, and an item's text may be confidential.
            for content in sorted(((t.get("content") or "").strip() for t in turns), key=len, reverse=True):
                cause = cause.replace(content, "...") if len(content) > _SHORT_TEXT else cause
            raise PromptError(f"the chat template rejects it ({brief(error, cause)})") from error

    def attempt(
        self, turns: Sequence[Mapping[str, Any]], *, asking: bool = True, **variables: object
    ) -> str | None:
        """`run`, or None where the template rejects it."""
        try:
            return self.run(turns, asking=asking, **variables)
        except PromptError:
            return None

    def _effort(self, thinking: bool) -> str | None:
        """Where "none" is among the efforts that a template checks for, that is its switch."""

        def told(effort: str) -> str | None:
            return self.attempt(_SAMPLE, reasoning_effort=effort)

        if told(MARK) is not None or told("none") is None:
            return None
        off_by_default = self.attempt(_SAMPLE) == told("none")
        if thinking:
            return "high" if off_by_default and told("high") else None
        return None if off_by_default else "none"

    @cached_property
    def _dialect(self) -> Dialect:
        """The first in which most of a call and its result comes through, and no null is printed."""
        sample = marked(_LOGGED)

        def merit(dialect: Dialect) -> tuple[int, bool]:
            prompt = self.attempt(dialect.turns(sample.messages), tools=json.loads(SAMPLE_TOOLS)) or ""
            return len(sample.found_in(prompt)), "None" not in prompt.partition(MARK)[2]

        return max(DIALECTS, key=merit)

    def _written(self, messages: Sequence[Message], tools: str, asking: bool) -> str:
        has_calls = any(message.tool_calls for message in messages)
        turns = (self._dialect if has_calls else Dialect()).turns(messages)
        return self.run(turns, asking=asking, tools=json.loads(tools) if tools else self._variables["tools"])

    def _order_of(self, shape: Marked, asking: bool, whole: bool) -> list[int]:
        """Where the template puts the messages' texts."""
        found = shape.found_in(self._written(shape.messages, shape.tools, asking))
        for part in shape.parts:
            if found.count(part) < shape.parts.count(part) and (whole or not part.what):
                raise _lost(shape.messages, part)
        order = [part.message for part in found if part.message is not None and not part.what]
        # Instructions may be moved, and a call's results may be sorted, or come before its text.
        fixed = [number for number in order if shape.messages[number].role not in (*INSTRUCTING, "tool")]
        for earlier, later in pairwise(fixed):
            if later < earlier:
                raise _lost(shape.messages, Part(earlier, ""))
        return order


@lru_cache(maxsize=256)
def _plain_shape(roles: tuple[str, ...]) -> Marked:
    return marked([Message(role, "") for role in roles])


def _end_of(message: Message, prompt: str, start: int) -> int:
    """Where its text next ends, or -1. Some templates quote a tool's result as JSON."""
    spellings = [text := message.content.strip()]
    if message.role == "tool":
        spellings += [json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True)]
    return min((at + len(text) for text in spellings if (at := prompt.find(text, start)) >= 0), default=-1)


def _in_parts(turn: Mapping[str, Any]) -> Mapping[str, Any]:
    text = turn.get("content")
    return turn if text is None else {**turn, "content": [{"type": "text", "text": text}]}


def _lost(messages: Sequence[Message], part: Part) -> PromptError:
    if part.message is None:
        return PromptError(f"the chat template drops {part.what}")
    message = messages[part.message]
    place = f"message {part.message + 1} ({message.role})"
    if what := part.what or ("the text beside a tool call" if message.tool_calls else ""):
        return PromptError(f"the chat template drops {what} in {place}")
    return PromptError(f"the chat template drops or alters {place}")
