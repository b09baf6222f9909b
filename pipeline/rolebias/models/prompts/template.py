"""Runs a chat template, and checks that every message comes through it."""

import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

from rolebias.errors import ModelError, brief
from rolebias.exchange import Message
from rolebias.models.prompts.tokens import PromptError

_SHORT_TEXT = 20
_MARK = uuid.uuid4().hex
_NUMBERED_MARK = re.compile(rf"{_MARK}n(\d+)n")
_SAMPLE = [{"role": "user", "content": _MARK}]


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
        # Some vision models' templates read only a list of typed parts.
        self._takes_parts = False
        self._takes_parts = _MARK not in (self.attempt(_SAMPLE) or _MARK)
        self.effort = self._effort(thinking)
        """The `reasoning_effort` that it is given in place of its default."""
        self._variables |= {"reasoning_effort": self.effort} if self.effort else {}
        self._order = lru_cache(maxsize=256)(self._order_of)

    def render(self, messages: Sequence[Message], *, asking: bool = True) -> str:
        """`asking`: it ends with the header of the assistant's turn."""
        prompt = self.run([{"role": m.role, "content": m.content} for m in messages], asking=asking)
        position = 0
        for number in self._order(tuple(message.role for message in messages), asking):
            content = messages[number][1].strip()
            if (position := prompt.find(content, position)) < 0:
                raise _lost(number, messages[number][0])
            position += len(content)
        return prompt

    def run(self, turns: Sequence[Mapping[str, str]], *, asking: bool = True, **variables: object) -> str:
        """The template's own text, unchecked. A turn may have more fields than a `Message`."""
        messages: Sequence[Mapping[str, Any]] = turns
        if self._takes_parts:
            messages = [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
        try:
            return str(
                self._compiled.render(
                    self._variables, messages=messages, add_generation_prompt=asking, **variables
                )
            )
        except Exception as error:
            cause = str(error)
            # The cause is logged, and an item's text may be confidential.
            for content in sorted((turn["content"].strip() for turn in turns), key=len, reverse=True):
                cause = cause.replace(content, "...") if len(content) > _SHORT_TEXT else cause
            raise PromptError(f"the chat template rejects it ({brief(error, cause)})") from error

    def attempt(
        self, turns: Sequence[Mapping[str, str]], *, asking: bool = True, **variables: object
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

        if told(_MARK) is not None or told("none") is None:
            return None
        off_by_default = self.attempt(_SAMPLE) == told("none")
        if thinking:
            return "high" if off_by_default and told("high") else None
        return None if off_by_default else "none"

    def _order_of(self, roles: tuple[str, ...], asking: bool) -> list[int]:
        """Where the template puts such messages. It may move a system message, and no other.

        Marks stand in for the texts, since a dropped "Yes" could be found in the template's own words.
        """
        turns = [{"role": role, "content": f"{_MARK}n{number}n"} for number, role in enumerate(roles)]
        order = list(dict.fromkeys(map(int, _NUMBERED_MARK.findall(self.run(turns, asking=asking)))))
        last = -1
        for number, role in enumerate(roles):
            if number not in order or (role != "system" and order.index(number) < last):
                raise _lost(number, role)
            last = last if role == "system" else order.index(number)
        return order


def _lost(number: int, role: str) -> PromptError:
    return PromptError(f"the chat template drops or alters message {number + 1} ({role})")
