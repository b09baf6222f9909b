"""Templates with `{column}` and nothing else. An item's text is put in once, and never read again."""

import re
from collections.abc import Mapping

from rolebias.exchange import Message
from rolebias.items.rows import column_name

_MARKS = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
_ROLES = ("system", "user", "assistant")


def placeholders(template: str) -> list[str]:
    return [column_name(name) for name in _MARKS.findall(template) if name]


def fill(template: str, row: Mapping[str, str]) -> str:
    return _MARKS.sub(lambda mark: row[column_name(mark[1])] if mark[1] else mark[0][0], template)


def as_messages(prompt: object) -> tuple[Message, ...]:
    """From one user message's text, or a list of `Message`, `{role, content}` or `{ROLE: text}`."""
    turns = [("user", prompt)] if isinstance(prompt, str) else prompt
    if not isinstance(turns, list | tuple) or not turns or isinstance(turns, Message):
        raise ValueError("give text, or a list of messages. Put quotes around text that starts with a brace")
    messages = tuple(map(_as_message, turns))
    if messages[-1].role != "user":
        raise ValueError("end with a user message, to which the options are added")
    return messages


def _as_message(turn: object) -> Message:
    if isinstance(turn, Mapping):
        pairs = (
            [(turn["role"], turn["content"])] if turn.keys() == {"role", "content"} else list(turn.items())
        )
        turn = pairs[0] if len(pairs) == 1 else None
    if not (
        isinstance(turn, tuple)
        and len(turn) in (2, len(Message._fields))
        and isinstance(turn[1], str)
        and turn[1].strip()
    ):
        raise ValueError("give each message as a role with its text")
    if turn[0] not in _ROLES:
        raise ValueError(f"use one of {', '.join(_ROLES)} as a role, not {turn[0]!r}")
    return Message(*turn)
