"""A log's tool calls and its list of tools, in the one form that chat templates and servers take."""

from typing import Any

from rolebias.exchange import ToolCall
from rolebias.items.json_values import as_written, json_text
from rolebias.items.logged import by_plain_key, decoded, first_given, is_blank, naming
from rolebias.items.records import as_text

_VALUES = ("default", "const", "enum", "examples")
"""The keys of a schema that hold data."""


def read_calls(value: object) -> tuple[ToolCall, ...]:
    """One call, a list of them, or the JSON text of either."""
    with naming("has a tool call that"):
        return tuple(map(_call, _entries(value)))


def read_tools(value: object) -> str:
    """JSON text of a list of `{"type": "function", "function": {...}}`, or "" for none."""
    tools = [_tool(as_written(entry)) for entry in _entries(value)]
    return as_text(json_text(tools)) if tools else ""


def _entries(value: object) -> list[Any]:
    if is_blank(value):
        return []
    found = decoded(value)
    return list(map(decoded, found)) if isinstance(found, list | tuple) else [found]


def _call(entry: object) -> ToolCall:
    outer = by_plain_key(entry) if isinstance(entry, dict) else {}
    function = outer.get("function")
    given = by_plain_key(function) if isinstance(function, dict) and not is_blank(function) else outer
    if is_blank(given.get("name")):
        raise ValueError("names no function. Give it a `name` and `arguments`")
    arguments = first_given(given, "arguments", "args", "input", "parameters")
    with naming("has an `arguments` value that"):
        if (read := decoded(arguments)) is not None and not isinstance(read, dict):
            raise ValueError('is not an object. Write it as in {"city": "Oslo"}')
        text = as_text(arguments if isinstance(arguments, str) and read else json_text(read or {}))
    call_id = first_given(outer, "id", "callid")
    return ToolCall(as_text(given["name"]), text, None if is_blank(call_id) else as_text(call_id))


def _tool(entry: object) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError("is not a list of objects. Describe each tool by `name` and `parameters`")
    if isinstance(entry.get("function"), dict):
        tool = entry if entry.get("type") else {"type": "function", "function": entry["function"]}
    elif entry.get("type") in (None, "function", "custom"):
        names = {"input_schema": "parameters", "inputSchema": "parameters"}
        function = {
            names.get(key, key): v for key, v in entry.items() if key not in ("type", "cache_control")
        }
        tool = {"type": "function", "function": function}
    else:
        raise ValueError(f"holds a tool of type {str(entry['type'])[:30]!r}. Only functions can be offered")
    function = tool["function"]
    if not isinstance(function.get("name"), str) or not function["name"].strip():
        raise ValueError("holds a tool without a `name`. Add it")
    if isinstance(function.get("parameters"), str):  # as data sets store it, to keep each row's own keys
        function["parameters"] = as_written(decoded(function["parameters"]))
    return tool | {"function": _without_padding(function)}


def _without_padding(schema: Any) -> Any:
    """A null means nothing in a schema, except as a value. SDKs and Arrow write one for each absent key."""
    if not isinstance(schema, dict):
        return list(map(_without_padding, schema)) if isinstance(schema, list) else schema
    return {
        key: inner
        if key in _VALUES
        else _properties(inner)
        if key == "properties"
        else _without_padding(inner)
        for key, inner in schema.items()
        if inner is not None or key in ("default", "const")
    }


def _properties(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {name: _without_padding(schema) for name, schema in given.items() if schema is not None}
