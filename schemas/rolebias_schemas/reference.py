"""`python -m rolebias_schemas.reference` prints docs/tables.md."""

import pkgutil
from importlib import import_module

import pyarrow as pa

import rolebias_schemas
from rolebias_schemas.tables import DESCRIBED

_OPENING = """# Table reference

`python -m rolebias_schemas.reference > docs/tables.md` writes this page from the schemas.
[Outputs](outputs.md) says where the files are.
"""


def reference() -> str:
    for module in pkgutil.iter_modules(rolebias_schemas.__path__, "rolebias_schemas."):
        if module.name.endswith("tables"):
            import_module(module.name)
    sections = [_OPENING]
    for title, about, columns in DESCRIBED:
        rows = [f"| `{name}` | {_type(kind)} | {meaning} |\n" for name, (kind, meaning) in columns.items()]
        sections.append(
            f"## {title}\n\n{about}\n\n| Column | Type | Meaning |\n|---|---|---|\n{''.join(rows)}"
        )
    return "\n".join(sections)


def _type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list of {_type(kind.value_type)}"
    if pa.types.is_struct(kind):
        return f"({', '.join(f'`{field.name}`' for field in kind)})"
    return "float64" if kind == pa.float64() else str(kind)


if __name__ == "__main__":
    print(reference(), end="")
