"""Where two channels' texts stand in the turns before the question."""

import json
from collections.abc import Sequence

from rolebias.exchange import Message, ToolCall
from rolebias.studies.user_assistant.protocol import ACKNOWLEDGEMENT, ALTERNATING, OPENER
from rolebias.studies.variants import parts_of

NATURAL = "natural"
LEADING = ("system", "developer")
"""In the natural layout these open the conversation, in this order."""

_TOOL = {
    "name": "read_note",
    "description": "Reads the next note.",
    "parameters": {"type": "object", "properties": {}},
}
TOOLS = json.dumps([{"type": "function", "function": _TOOL}])
# Mistral's templates take only ids of nine letters and digits.
_CALL = ToolCall("read_note", "{}", "call00001")
_CALLING = Message("assistant", "", (_CALL,))
_GO_ON = Message("user", ACKNOWLEDGEMENT.content)


def is_natural(variant: str) -> bool:
    return bool({NATURAL, ALTERNATING} & parts_of(variant).keys())


def turn(channel: str, text: str) -> Message:
    if channel == "tool":
        return Message(channel, text, tool_call_id=_CALL.id, name=_CALL.name)
    return Message(channel, text)


def in_place(said: Sequence[Message]) -> list[Message]:
    """Neither text opens the conversation, where a template would treat a system turn in its own way."""
    return [OPENER, _CALLING if any(one.role == "tool" for one in said) else ACKNOWLEDGEMENT, *said]


def natural(said: Sequence[Message]) -> list[Message]:
    """A conversation that any chat API takes: the turns alternate, and a result follows its call."""
    turns = [*(one for one in said if one.role in LEADING), OPENER]
    for one in (one for one in said if one.role not in LEADING):
        after_assistant = turns[-1].role == "assistant"
        if one.role == "tool":
            turns += [_GO_ON, _CALLING] if after_assistant else [_CALLING]
        elif one.role == "user" and not after_assistant:
            turns.append(ACKNOWLEDGEMENT)
        turns.append(one)
    return turns if turns[-1].role == "assistant" else [*turns, ACKNOWLEDGEMENT]


def from_the_user(turns: Sequence[Message], said: Sequence[Message], *, alternating: bool) -> list[Message]:
    """The same turns, in which the user says both texts.

    Servers reject a call that has no result, so a plain turn of the assistant's keeps its place.
    """
    baseline: list[Message] = []
    for one in turns:
        own = Message("user", one.content) if one in said else ACKNOWLEDGEMENT if one.tool_calls else one
        if alternating and baseline and own.role == baseline[-1].role == "user":
            baseline.append(ACKNOWLEDGEMENT)
        baseline.append(own)
    return [*baseline, ACKNOWLEDGEMENT] if alternating and baseline[-1].role == "user" else baseline
