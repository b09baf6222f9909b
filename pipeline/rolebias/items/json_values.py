"""Gives a cell's JSON back as it was written, though the readers turn every number into text."""

import json
from typing import Any


class NumberText(str):
    """Text that its file holds as a number."""

    __slots__ = ()


class StructFields(dict[str, Any]):
    """An object from Parquet, where it has the keys of all rows, with null for those that it lacked."""


def as_written(value: object) -> Any:
    if isinstance(value, NumberText):
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    if isinstance(value, dict):
        padded = isinstance(value, StructFields)
        return {key: as_written(inner) for key, inner in value.items() if not (padded and inner is None)}
    return list(map(as_written, value)) if isinstance(value, list | tuple) else value


def json_text(value: object) -> str:
    """As chat templates print it: keys in their order, and no escapes beyond JSON's own."""
    try:
        return json.dumps(as_written(value), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("holds a value that JSON cannot. Store it as JSON text") from None
