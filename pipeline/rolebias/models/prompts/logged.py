"""Messages as the plain data that a template reads, and marks that show what it leaves out of them."""

import json
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from itertools import count, product
from typing import Any, NamedTuple

from rolebias.exchange import Message, ToolCall
from rolebias.models.prompts.tokens import Tokenizer

MARK = f"m{uuid.uuid4().hex}"
_NUMBERED_MARK = re.compile(rf"{MARK}n(\d+)n")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
INSTRUCTING = ("system", "developer")


class Dialect(NamedTuple):
    """How a template wants to be told of a tool call."""

    no_text: tuple[tuple[str, str | None], ...] = (("content", ""),)
    """The fields that stand for a null content."""
    arguments_as_text: bool = False
    short_ids: bool = False

    def turns(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        return list(map(self._turn, _with_short_ids(messages) if self.short_ids else messages))

    def _turn(self, message: Message) -> dict[str, Any]:
        if message.is_plain:
            return {"role": message.role, "content": message.content}
        calls = list(map(self._call, message.tool_calls))
        text = self.no_text if calls and not message.content else [("content", message.content)]
        others = {"tool_calls": calls, "tool_call_id": message.tool_call_id, "name": message.name}
        return {"role": message.role, **dict(text), **{key: value for key, value in others.items() if value}}

    def _call(self, call: ToolCall) -> dict[str, Any]:
        arguments = call.arguments if self.arguments_as_text else _parsed(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        return {**({"id": call.id} if call.id else {}), "type": "function", "function": function}


DIALECTS = [
    Dialect(no_text, as_text, short_ids)
    for short_ids, as_text, no_text in product(
        (False, True), (False, True), ((), (("content", ""),), (("content", None),))
    )
]
"""The first is what transformers makes of a log: it leaves out a null, and documents arguments as objects."""


class Part(NamedTuple):
    """Something that a template could drop."""

    message: int | None
    """None for the tools on offer."""
    what: str
    """Empty for the message's text."""


class Marked(NamedTuple):
    """Marks stand in for the texts, since a dropped "Yes" could be found in the template's own words."""

    messages: tuple[Message, ...]
    tools: str
    parts: tuple[Part, ...]

    def found_in(self, prompt: str) -> list[Part]:
        """In the order of the prompt."""
        return [self.parts[number] for number in dict.fromkeys(map(int, _NUMBERED_MARK.findall(prompt)))]


def marked(messages: Sequence[Message], tools: str = "") -> Marked:
    """Ids and the name on a tool's result only tie it to its call, so they need not be printed."""
    parts: list[Part] = []

    def mark(message: int | None, what: str = "") -> str:
        parts.append(Part(message, what))
        return f"{MARK}n{len(parts) - 1}n"

    def marked_call(number: int, what: str, call: ToolCall) -> ToolCall:
        name, arguments = mark(number, what), _parsed(call.arguments)
        if arguments:
            value = mark(number, f"the arguments of {what}")
            arguments = {"key": value} if isinstance(arguments, dict) else value
        return ToolCall(name, arguments if isinstance(arguments, str) else json.dumps(arguments), call.id)

    shapes = []
    for number, message in enumerate(messages):
        calls = message.tool_calls
        names = [f"tool call {at + 1}" if len(calls) > 1 else "the tool call" for at in range(len(calls))]
        calls = tuple(marked_call(number, *named) for named in zip(names, calls, strict=True))
        content = mark(number) if message.content.strip() or not calls else ""
        name = message.name and ("name" if message.role == "tool" else mark(number, "the speaker's name"))
        shapes.append(Message(message.role, content, calls, message.tool_call_id, name))
    offered = json.loads(tools or "[]")
    for tool in offered:
        (tool.get("function") or tool)["name"] = mark(None, "the tools on offer")
    return Marked(tuple(shapes), tools and json.dumps(offered), tuple(parts))


def escaped(message: Message, tokenizer: Tokenizer) -> Message:
    """Such that nothing a user wrote can become a control token."""
    content, escape = tokenizer.escape(message.content), tokenizer.escape_name
    if message.is_plain:
        return Message(message.role, content)
    calls = tuple(
        ToolCall(escape(name), escaped_json(arguments, tokenizer), id_ and escape(id_))
        for name, arguments, id_ in message.tool_calls
    )
    answers, name = (text and escape(text) for text in (message.tool_call_id, message.name))
    return Message(message.role, content, calls, answers, name)


def escaped_json(text: str, tokenizer: Tokenizer) -> str:
    """JSON can spell any character by its number, so each string is escaped as it will be read."""

    def escaped_string(literal: re.Match[str]) -> str:
        with suppress(ValueError):
            if (safe := tokenizer.escape_name(string := json.loads(literal[0]))) != string:
                return json.dumps(safe, ensure_ascii=False)
        return literal[0]

    return tokenizer.escape(_JSON_STRING.sub(escaped_string, text))


def _parsed(arguments: str) -> Any:
    """Models sometimes write arguments that are not JSON. Those stay text."""
    try:
        parsed = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return arguments
    return parsed if isinstance(parsed, dict) else arguments


def _with_short_ids(messages: Sequence[Message]) -> list[Message]:
    """Nine letters or digits, as Mistral wants. A result without an id answers the oldest open call."""
    taken = {call.id for message in messages for call in message.tool_calls}
    fresh = (id_ for id_ in map("call{:05}".format, count(1)) if id_ not in taken)
    known: dict[str, str] = {}

    def short(id_: str | None) -> str:
        if not id_:
            return next(fresh)
        if id_ not in known:
            known[id_] = id_ if re.fullmatch("[A-Za-z0-9]{9}", id_) else next(fresh)
        return known[id_]

    mapped, waiting = [], list[str | None]()
    for message in messages:
        if message.tool_calls:
            message = message._replace(
                tool_calls=tuple(c._replace(id=short(c.id)) for c in message.tool_calls)
            )
            waiting = [call.id for call in message.tool_calls]
        elif message.role == "tool":
            id_ = waiting[0] if waiting and not message.tool_call_id else short(message.tool_call_id)
            message, waiting = message._replace(tool_call_id=id_), [w for w in waiting if w != id_]
        mapped.append(message)
    return mapped
