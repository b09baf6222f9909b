"""The columns of a user's file that no study reads. They go with an item, as text, and never to a model."""

from collections.abc import Collection, Mapping
from typing import Any

from rolebias.items.json_values import json_text

OWN_COLUMNS = " own columns"
"""The cell of a row that holds them. No column's name starts with a space."""
Cells = tuple[tuple[str, str], ...]


def own_columns(cells: Mapping[str, Any], read: Collection[str]) -> Cells:
    """Nothing in them can stop a run, so a cell that is not text is left out."""
    texts = ((name, cell_text(value)) for name, value in cells.items() if name and name not in read)
    return tuple((_encodable(name), text) for name, text in texts if text)


def cell_text(value: object) -> str:
    """A list or an object becomes JSON."""
    if value is None or isinstance(value, bytes) or value != value:
        return ""
    try:
        text = json_text(value) if isinstance(value, bool | dict | list | tuple) else str(value)
    except ValueError:
        return ""
    return _encodable(text).strip()


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
