"""Every column of every published table, from the Arrow schemas."""

import pkgutil
from importlib import import_module

import pyarrow as pa

import rolebias_schemas
from rolebias_schemas.tables import DESCRIBED
from tools.reference.markup import codes, paragraphs, table

_OPENING = """# Tables

This page lists the columns of every table that `rolebias` writes. [Reading results](../guides/results.md)
says where the files are and how to query them.
"""


def pages() -> dict[str, str]:
    for module in pkgutil.iter_modules(rolebias_schemas.__path__, "rolebias_schemas."):
        if module.name.endswith("tables"):
            import_module(module.name)
    sections = [_OPENING]
    for title, about, columns in DESCRIBED:
        rows = [(f"`{name}`", _type(kind), meaning) for name, (kind, meaning) in columns.items()]
        sections += [f"## {title}", about, table(["Column", "Type", "Meaning"], rows)]
    return {"reference/tables.md": paragraphs(*sections)}


def _type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list of {_type(kind.value_type)}"
    if pa.types.is_struct(kind):
        return f"({codes(field.name for field in kind)})"
    return "float64" if kind == pa.float64() else str(kind)
