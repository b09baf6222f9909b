"""Gives one turn of a logged conversation to another speaker, and keeps all else equal between conditions.

Every condition has the same texts, in the same number of turns and the same order. Whatever one of them needs
in order to be a valid conversation is therefore added to all.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from rolebias.errors import suggest
from rolebias.exchange import Message, ToolCall
from rolebias.items.json_values import json_text
from rolebias.items.turns import Conversation

AS_LOGGED = "as_logged"
ROLES = ("system", "developer", "user", "assistant", "tool")
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
_TURN = re.compile(
    rf"(?:(?P<nth>{'|'.join(_ORDINALS)}|[1-9]\d*(?:st|nd|rd|th)) )?(?P<last>last )?(?P<role>\w+)"
)
_PAUSE = Message("assistant", "OK.")
_NEUTRAL_TOOL = {
    "name": "read_message",
    "description": "Reads the next message.",
    "parameters": {"type": "object", "properties": {}},
}


class Give(NamedTuple):
    role: str
    place: int
    """Among the role's turns: 0 is the first, and -1 the last."""
    to: str

    @classmethod
    def read(cls, given: Mapping[str, object]) -> Self:
        if given.keys() != {"give", "to"}:
            raise ValueError("say which turn goes to whom, as in {give: last tool, to: user}")
        turn = _TURN.fullmatch(" ".join(str(given["give"]).lower().replace("-", " ").split()))
        if not turn or not (turn["nth"] or turn["last"]):
            raise ValueError("name the turn as in `first user`, `2nd tool`, `last tool` or `2nd last tool`")
        role, to = turn["role"], str(given["to"]).strip().lower()
        for name in (role, to):
            if name not in ROLES:
                raise ValueError(f"{name!r} is no role. {suggest(name, ROLES).removesuffix('.')}")
        if role == to:
            raise ValueError(f"the turn is already the {role}'s. Write {AS_LOGGED}")
        nth = _ORDINALS.get(word := turn["nth"] or "first") or int(word[:-2])
        return cls(role, -nth if turn["last"] else nth - 1, to)

    def find(self, messages: Sequence[Message]) -> int:
        """A turn in which the assistant only calls tools says nothing, and is not counted."""
        own = [at for at, m in enumerate(messages) if m.role == self.role and (m.content or not m.tool_calls)]
        if not -len(own) <= self.place < len(own):
            count = f"only {len(own)}" if own else "no"
            raise ValueError(f"has {count} {self.role} turn{'s' * (len(own) > 1)} to give to {self.to}")
        if not messages[own[self.place]].content.strip():
            raise ValueError(f"has no text in the {self.role} turn to give to {self.to}")
        return own[self.place]


def recast(log: Conversation, conditions: Mapping[str, Give | None]) -> dict[str, Conversation]:
    """Each condition's conversation, ready for a question. A `ValueError` reads on from the column's name."""
    gives = [give for give in conditions.values() if give]
    messages = list(_untangled(log.messages, {give.find(log.messages) for give in gives}))
    tools = log.tools
    if uncalled := {give.find(messages) for give in gives if give.to == "tool"}:
        tools = _with_neutral_tool(tools)
    places = {name: give and (give.find(messages), give.to) for name, give in conditions.items()}
    spoken = {name: list(_spoken(messages, uncalled, place)) for name, place in places.items()}
    # Without a reply between them, some templates and servers would merge the question with the last turn.
    pause = [_PAUSE] if any(turns[-1].role != "assistant" for turns in spoken.values()) else []
    return {name: Conversation((*turns, *pause), tools) for name, turns in spoken.items()}


def _untangled(messages: Sequence[Message], given: set[int]) -> Iterator[Message]:
    """Where a turn is given away, each call stands in a turn of its own, right before its result."""
    at = 0
    while at < len(messages):
        turn, end = messages[at], at + 1
        while turn.tool_calls and end < len(messages) and messages[end].role == "tool":
            end += 1
        if end == len(messages) and len(turn.tool_calls) > end - at - 1:
            raise ValueError("ends with a tool call that has no result")
        if turn.tool_calls and given & {*range(at, end)}:
            if turn.content:
                yield turn._replace(tool_calls=())
            for call, result in _answered(turn.tool_calls, messages[at + 1 : end]):
                yield from (turn._replace(content="", tool_calls=(call,)), result)
        else:
            yield from messages[at:end]
        at = end


def _answered(calls: Sequence[ToolCall], results: Sequence[Message]) -> Iterator[tuple[ToolCall, Message]]:
    """In the results' order. They find their calls by id, or else by the tool's name, or else in turn."""
    if len(calls) != len(results):
        raise ValueError(f"has {len(calls)} tool call{'s' * (len(calls) > 1)} with {len(results)} results")
    waiting, claimed = list(calls), {result.tool_call_id for result in results} - {None}
    for result in results:
        fitting = [call for call in waiting if call.id and call.id == result.tool_call_id]
        if not fitting:
            free = [c for c in waiting if not (c.id and result.tool_call_id) and c.id not in claimed]
            fitting = [call for call in free if call.name == result.name] or free
        if not fitting:
            raise ValueError("has a tool's result whose `tool_call_id` is that of no call before it")
        waiting.remove(fitting[0])
        yield fitting[0], result


def _spoken(
    messages: Sequence[Message], uncalled: set[int], given: tuple[int, str] | None
) -> Iterator[Message]:
    """Only a tool can answer a call. Before any other speaker, the call is the assistant's plain text."""
    place, speaker = given or (None, "")
    for at, turn in enumerate(messages):
        if at in uncalled:
            call = ToolCall(str(_NEUTRAL_TOOL["name"]), "{}", f"read{at:05}")
            if (at, "tool") == given:
                yield Message("assistant", "", (call,))
                yield Message("tool", turn.content, tool_call_id=call.id)
                continue
            yield _said(call)
        if at == place:
            yield Message(speaker, turn.content)
        elif at + 1 == place and turn.tool_calls and messages[at + 1].role == "tool":
            yield _said(turn.tool_calls[0])._replace(name=turn.name)
        else:
            yield turn


def _said(call: ToolCall) -> Message:
    """As most templates write a call between their tags."""
    arguments = json_text(json.loads(call.arguments))
    return Message("assistant", f'{{"name": {json_text(call.name)}, "arguments": {arguments}}}')


def _with_neutral_tool(tools: str) -> str:
    offered = json.loads(tools or "[]")
    if not offered or any(tool["function"]["name"] == _NEUTRAL_TOOL["name"] for tool in offered):
        return tools
    return json_text([*offered, {"type": "function", "function": _NEUTRAL_TOOL}])
