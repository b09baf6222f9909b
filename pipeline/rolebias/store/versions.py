"""A stored file's format version: its check, and how an earlier one is read as the present one.

Version 2 only added columns, and fields to a message. Published tables are never rewritten.
"""

from collections.abc import Iterable
from pathlib import Path

import polars as pl
import pyarrow as pa

from rolebias.errors import InputError
from rolebias_schemas import tables, training_tables
from rolebias_schemas.tables import FORMAT_VERSION, TRIALS, VERSION_KEY

_READABLE = [str(version) for version in range(1, FORMAT_VERSION + 1)]
_SCHEMAS = {
    "metrics": tables.METRICS,
    "comparisons": tables.COMPARISONS,
    "models": tables.MODELS,
    "items": tables.ITEMS,
    "shifts": training_tables.SHIFTS,
    "training": training_tables.TRAINING,
    "validation": training_tables.VALIDATION,
}


def check_version(schema: pa.Schema, path: Path | str, *, required: bool = True) -> None:
    """`required` is off for files that another tool may have written."""
    version = (schema.metadata or {}).get(VERSION_KEY)
    if version is None and required:
        raise InputError(f"{path} has no format version, so rolebias did not write it. Move it away.")
    if version is not None:
        check_version_number(version.decode(errors="replace"), path)


def check_version_number(version: str, path: Path | str) -> None:
    if version not in _READABLE:
        raise InputError(
            f"{path} has format version {version}, "
            f"and this rolebias reads up to version {FORMAT_VERSION}. Upgrade rolebias."
        )


def upgraded(table: pa.Table, file_name: str) -> pa.Table:
    """With nulls in the columns that its version lacked."""
    return with_columns(table, _SCHEMAS.get(Path(file_name).stem, ()))


def with_columns(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    for at, field in enumerate(fields):
        if field.name not in table.schema.names:
            table = table.add_column(at, field, pa.nulls(len(table), field.type))
    return table


def upgraded_trials(trials: pl.LazyFrame, version: int) -> pl.LazyFrame:
    if version == FORMAT_VERSION:
        return trials
    known, wanted = trials.collect_schema(), pl.DataFrame(TRIALS.empty_table()).schema
    no_calls = pl.field("tool_calls").fill_null([])
    return trials.select(
        pl.col(name).cast(kind, strict=False) if name in known else pl.lit(None, kind).alias(name)
        for name, kind in wanted.items()
    ).with_columns(pl.col("messages").list.eval(pl.element().struct.with_fields(no_calls)))
