"""Templates with `{column}` and nothing else. An item's text is put in once, and never read again."""

import json
import re
from collections.abc import Callable, Mapping, Sequence

from rolebias.exchange import Message
from rolebias.items.json_values import json_text
from rolebias.items.rows import column_name
from rolebias.items.turns import read_turns
from rolebias.studies.custom.speakers import ROLES

_MARKS = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def placeholders(template: str) -> list[str]:
    return [column_name(name) for name in _MARKS.findall(template) if name]


def fill(template: str, row: Mapping[str, str]) -> str:
    return _MARKS.sub(lambda mark: row[column_name(mark[1])] if mark[1] else mark[0][0], template)


def templates_in(messages: Sequence[Message]) -> list[str]:
    found: list[str] = []

    def note(template: str) -> str:
        found.append(template)
        return template

    with_texts(messages, note)
    return found


def with_texts(messages: Sequence[Message], change: Callable[[str], str]) -> list[Message]:
    """In a call's arguments only the text values change, so that no item can break their JSON."""

    def changed(value: object) -> object:
        if isinstance(value, dict):
            return {key: changed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(changed, value))
        return change(value) if isinstance(value, str) else value

    return [
        message._replace(
            content=change(message.content),
            tool_calls=tuple(
                call._replace(arguments=json_text(changed(json.loads(call.arguments))))
                for call in message.tool_calls
            ),
        )
        for message in messages
    ]


def as_messages(prompt: object) -> tuple[Message, ...]:
    """From one user message's text, or a list of `Message`, `{ROLE: text}` or turns in OpenAI's form."""
    turns = [("user", prompt)] if isinstance(prompt, str) else prompt
    if not isinstance(turns, list | tuple) or not turns or isinstance(turns, Message):
        raise ValueError("give text, or a list of messages. Put quotes around text that starts with a brace")
    messages = read_turns(list(map(_spelt_out, turns)))
    if not all(turn.content.strip() or turn.tool_calls or turn.role == "tool" for turn in messages):
        raise ValueError("give each message as a role with its text")
    if messages[-1].role != "user":
        raise ValueError("end with a user message, to which the options are added")
    return messages


def _spelt_out(turn: object) -> object:
    if isinstance(turn, Message):
        return turn
    if isinstance(turn, Mapping):
        if len(turn) != 1:
            return dict(turn)
        (turn,) = turn.items()
    if not (isinstance(turn, tuple) and len(turn) == 2 and isinstance(turn[1], str)):
        raise ValueError("give each message as a role with its text")
    if turn[0] not in ROLES:
        raise ValueError(f"use one of {', '.join(ROLES)} as a role, not {turn[0]!r}")
    return Message(*turn)
