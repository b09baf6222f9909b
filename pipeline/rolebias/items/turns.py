"""Conversations as people log them: in OpenAI's chat form, in Anthropic's, or in ShareGPT's."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from rolebias.exchange import Message, ToolCall
from rolebias.items.json_values import json_text
from rolebias.items.logged import by_plain_key, decoded, first_given, is_blank, naming
from rolebias.items.records import as_text
from rolebias.items.tool_use import read_calls, read_tools

CONVERSATION_ALIASES = {"conversations": "messages", "conversation": "messages", "functions": "tools"}
"""Other headings of the columns that hold a log."""

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "ai", "model"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython"), "tool"),
    **dict.fromkeys(("functionresponse", "toolresponse", "toolresult"), "tool"),
    **dict.fromkeys(("functioncall", "toolcall"), "call"),
}
_NOT_SENT = (
    *("tool_responses", "tools", "functions", "refusal", "channel", "recipient"),
    *("reasoning_content", "reasoning", "reasoning_details", "thinking", "thinking_blocks", "thought"),
    *("image", "images", "image_url", "audio", "video", "videos", "files", "attachments"),
)
"""The logged model saw these, so a prompt without them would be another. Ids and times it never saw."""
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_KEYS = ("image", "imageurl", "audio", "inputaudio", "video", "videourl", "file", "source", "mimetype")
_MEDIA_PARTS = ("image", "audio", "video", "file", "document", "_url")


class Conversation(NamedTuple):
    messages: tuple[Message, ...]
    tools: str = ""
    """JSON text, or "" for none."""


def read_conversation(value: object, tools: object = None, system: object = None) -> Conversation:
    """`value` is a list of turns, an object with `messages` and `tools`, or the JSON text of either.

    `tools` and `system` are the row's other cells. A `ValueError` reads on from the name of the column,
    and quotes no text of the conversation.
    """
    turns, offered, systems = decoded(value), [tools], [system]
    if isinstance(turns, Conversation):
        turns = as_logged(turns)
    if isinstance(turns, dict):
        given = by_plain_key(turns)
        _require_all_sent(given, ("images", "audio", "videos"))
        offered += [given.get("tools"), given.get("functions")]
        systems.insert(0, given.get("system"))
        if (turns := decoded(first_given(given, "messages", "conversations", "conversation"))) is None:
            raise ValueError("is an object without `messages`. Give a list of turns")
    if is_blank(turns) and not (isinstance(turns, list) and turns):
        raise ValueError("is empty. Fill it in")
    messages = read_turns(turns)
    for cell in systems:
        with naming("has a `system` that"):
            opening = Message("system", "" if is_blank(cell) else _text_of(cell))
        if opening.content and opening not in messages:
            messages = (opening, *messages)
    with naming("has a `tools` value that"):
        found = set(map(read_tools, offered)) - {""}
    if len(found) > 1:
        raise ValueError("has two different lists of tools. Keep one")
    return Conversation(messages, found.pop() if found else "")


def read_turns(value: object) -> tuple[Message, ...]:
    if not isinstance(turns := decoded(value), list | tuple):
        raise ValueError('is not a list of turns. Write it as in [{"role": "user", "content": "Hi"}]')
    messages: list[Message] = []
    for number, turn in enumerate(turns, 1):
        with naming(f"turn {number}"):
            messages += _messages_of(turn)
    return tuple(messages)


def as_logged(conversation: Conversation) -> Any:
    """What `read_conversation` reads as the same conversation. Stored hashes of items rest on this form."""
    turns = list(map(in_chat_form, conversation.messages))
    return {"messages": turns, "tools": conversation.tools} if conversation.tools else turns


def in_chat_form(message: Message) -> dict[str, Any]:
    """OpenAI's form, with only the keys that the message needs."""
    calls = [
        ({"id": call.id} if call.id else {})
        | {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    others = {"tool_calls": calls, "tool_call_id": message.tool_call_id, "name": message.name}
    content = None if calls and not message.content else message.content
    return {"role": message.role, "content": content} | {key: v for key, v in others.items() if v}


class _Cells(NamedTuple):
    value: object
    tools: object
    system: object


Logged = Annotated[
    Conversation,
    PlainValidator(lambda value: read_conversation(*(value if isinstance(value, _Cells) else (value,)))),
    PlainSerializer(as_logged),
]
"""A conversation as a field of an item. `with_context` adds the row's `tools` and `system` to its cell."""


def with_context(cells: Mapping[str, Any], column: str) -> dict[str, Any]:
    """The row, with its `tools` and `system` moved into the cell that a `Logged` field reads."""
    row = dict(cells)
    context = {name: row.pop(name, None) for name in ("tools", "system")}
    return row | {column: _Cells(row[column], **context)} if column in row else row


def _messages_of(turn: object) -> Iterator[Message]:
    if isinstance(turn, Message):
        turn = in_chat_form(turn)
    if not isinstance(turn, dict):
        raise ValueError("is not an object. Give it a `role` and a `content`")
    given = by_plain_key(turn)
    _require_all_sent(given, _NOT_SENT)
    role, content = _role_of(given), first_given(given, "content", "value")
    calls = read_calls(given.get("toolcalls")) or read_calls(given.get("functioncall"))
    name, call_id = (None if is_blank(v := given.get(key)) else as_text(v) for key in ("name", "toolcallid"))
    if role == "call":  # ShareGPT gives a call a turn of its own
        role, content, calls = "assistant", "", calls or read_calls(content)
        if not calls:
            raise ValueError("is a call of no tool. Give it a `name` and `arguments`")
    if (
        content is None
        and not calls
        and not (role in ("assistant", "tool") and {"content", "value"} & {*given})
    ):
        raise ValueError("has no `content`. Fill it in")
    if role == "tool":
        text = _result_of(content)
    else:
        text, results, more = _split(content)
        calls = calls or more  # some frameworks log each call in both places
        yield from results
        if results and not (text or calls):
            return
    if calls and role != "assistant":
        raise ValueError(f"has a tool call in the role {role}. Only the assistant calls tools")
    if call_id and role != "tool":
        raise ValueError(f"has a `tool_call_id` in the role {role}. Give it the role tool, or remove the id")
    yield Message(role, text, calls, call_id, name)


def _require_all_sent(given: Mapping[str, Any], names: tuple[str, ...]) -> None:
    for name in names:
        if not is_blank(given.get(name.replace("_", ""))):
            raise ValueError(
                f"has `{name}`, which the model would not see. Move it into `content`, or remove it"
            )


def _role_of(given: Mapping[str, Any]) -> str:
    if is_blank(role := first_given(given, "role", "from")):
        raise ValueError("has no `role`. Add it")
    if (known := _ROLES.get("".join(filter(str.isalnum, str(role).lower())))) is None:
        raise ValueError(f"has the role {str(role)[:20]!r}. Use system, developer, user, assistant or tool")
    return known


def _split(content: object) -> tuple[str, list[Message], tuple[ToolCall, ...]]:
    """A turn's text, and the results and calls that Anthropic's form has among its parts."""
    texts: list[str] = []
    results: list[Message] = []
    calls: tuple[ToolCall, ...] = ()
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        if not isinstance(part, dict):
            texts.append(as_text(part))
            continue
        given = by_plain_key(part)
        kind = str(given.get("type") or "text").lower()
        if kind in _TEXT_PARTS and given.get("text") is not None:
            texts.append(as_text(given["text"]))
        elif kind == "tool_use":
            calls += read_calls(part)
        elif kind == "tool_result":
            if given.get("iserror"):
                raise ValueError("has `is_error`, which the model would not see. Say it in the result's text")
            call_id = as_text(given.get("tooluseid") or "") or None
            results.append(Message("tool", _result_of(given.get("content")), tool_call_id=call_id))
        else:
            what = "without text" if kind in _TEXT_PARTS else f"of type {kind[:20]!r}"
            raise ValueError(f"has a part {what}, which the model would not see. Only text is read")
    return "".join(texts), results, calls


def _text_of(content: object) -> str:
    text, results, calls = _split(content)
    if results or calls:
        raise ValueError("has a tool call or a result where only text can be. Give it a turn of its own")
    return text


def _result_of(content: object) -> str:
    """A tool may return any JSON value, which is told from a list of parts by the parts' own keys."""
    if isinstance(content, dict) or (isinstance(content, list) and not _is_parts(content)):
        return as_text(json_text(content))
    return _text_of(content)


def _is_parts(entries: list[Any]) -> bool:
    found = [
        (str(entry.get("type")), {key for key, value in by_plain_key(entry).items() if value is not None})
        for entry in entries
        if isinstance(entry, dict)
    ]
    if any(kind.endswith(_MEDIA_PARTS) and keys & {*_MEDIA_KEYS} for kind, keys in found):
        return True
    plain = {"type", "text", "annotations", "cachecontrol", "citations", "meta"}
    texts = [kind in _TEXT_PARTS and "text" in keys and keys <= plain for kind, keys in found]
    return 0 < len(entries) == sum(texts)
