"""What the parts of a logged conversation have in common: loose keys, empty values, and JSON in text."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from rolebias.items.json_rows import DECODER
from rolebias.items.limits import TOO_DEEP, too_deep


def is_blank(value: object) -> bool:
    """As SDKs, Parquet, pandas and spreadsheets write what is not there."""
    if isinstance(value, str):
        return value.strip() in ("", "[]", "{}", "null")
    if isinstance(value, dict | list | tuple):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or value is False or value != value  # NaN is pandas' empty cell


def by_plain_key(given: Mapping[Any, Any]) -> dict[str, Any]:
    """`tool_calls`, `toolCalls` and `Tool Calls` are all `toolcalls`."""
    found: dict[str, Any] = {}
    for key, value in given.items():
        if found.get(plain := _plain(str(key))) is None:
            found[plain] = value
    return found


@lru_cache(maxsize=256)
def _plain(key: str) -> str:
    return "".join(filter(str.isalnum, key.lower()))


def first_given(given: Mapping[str, Any], *keys: str) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), None)


def decoded(value: object) -> Any:
    """Text is read as JSON, and anything else stays as it is."""
    if not isinstance(value, str):
        return value
    try:
        found = DECODER.decode(value.strip()) if value.strip() else None
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not valid JSON at character {error.pos + 1}. Write it with brackets and double quotes"
        ) from None
    except RecursionError:
        raise ValueError(f"is {TOO_DEEP}") from None
    if too_deep(found):
        raise ValueError(f"is {TOO_DEEP}")
    return found


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Puts the subject before the cause of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject} {error}") from None
