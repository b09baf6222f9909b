"""Parquet, with its numbers and dates as text, like those of every other format."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rolebias.errors import InputError, brief
from rolebias.items.columns import Columns, Row, column_name
from rolebias.items.json_values import NumberText, StructFields
from rolebias.items.limits import MOST_LEVELS, MOST_ROW_CHARACTERS, TOO_DEEP, too_long

_MOST_ROW_BYTES = 8 * MOST_ROW_CHARACTERS
"""No row within the limit takes more: a number is stored in 8 bytes, and a character in up to 4."""
_MOST_OTHER_BYTES = 2**28
"""Of one row group, in a column that no study reads."""


def parquet_rows(path: Path, label: str, columns: Columns) -> Iterator[Row]:
    try:
        with pq.ParquetFile(path) as file:
            columns.check([column_name(name) for name in file.schema_arrow.names], label)
            yield from _rows(file, label, columns)
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        cause = type(error).__name__ if columns.confidential else brief(error)
        raise InputError(f"{label} is not a readable Parquet file ({cause}). Write it again.") from error


def _rows(file: pq.ParquetFile, label: str, columns: Columns) -> Iterator[Row]:
    fields = [field for field in file.schema_arrow if column_name(field.name) in columns.used]
    headings = [field.name for field in fields]
    readers = [(column_name(f.name), f.name, _reader(f.type, f"{label}, column {f.name}")) for f in fields]
    number, partial = 0, len(fields) < len(file.schema_arrow)
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        chunks = [
            chunk
            for chunk in map(group.column, range(group.num_columns))
            if any(f"{chunk.path_in_schema}.".startswith(f"{heading}.") for heading in headings)
        ]
        size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
        if group.num_rows and size > group.num_rows * _MOST_ROW_BYTES:
            last = f" to {number + group.num_rows}" if group.num_rows > 1 else ""
            raise too_long(f"{label}, row {number + 1}{last}")
        # One stored value can stand in every row, so large groups are unpacked a few rows at a time.
        batch_size = min(max(2**29 // (size + 1), 1), 1024)
        others = _other_cells(file, index, columns)
        for batch in file.iter_batches(batch_size, row_groups=[index], columns=headings):
            large = batch.nbytes > MOST_ROW_CHARACTERS // 4
            for record in batch.to_pylist():
                number += 1
                cells = {name: _read(read, record[heading]) for name, heading, read in readers}
                if large and _characters(cells) > MOST_ROW_CHARACTERS:
                    raise too_long(f"{label}, row {number}")
                own = next(others)
                if partial or any(cell not in (None, "") for cell in cells.values()):
                    yield Row(f"{label}, row {number}", own | cells)


def _other_cells(file: pq.ParquetFile, index: int, columns: Columns) -> Iterator[dict[str, Any]]:
    """For each row of a group. Columns of bytes, such as images, and huge ones stay on disk."""
    group, schema = file.metadata.row_group(index), file.schema_arrow
    chunks = list(map(group.column, range(group.num_columns)))
    found = {}
    for field in schema if columns.keep_others else ():
        name = column_name(field.name)
        own = (chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{field.name}."))
        size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in own)
        small = size <= min(_MOST_OTHER_BYTES, group.num_rows * MOST_ROW_CHARACTERS)
        if small and name not in columns.used and "binary" not in str(field.type):
            found[name] = chain(_cells_of(file, index, field, size), repeat(None))
    while True:
        yield {name: next(cells) for name, cells in found.items()}


def _cells_of(file: pq.ParquetFile, index: int, field: pa.Field, size: int) -> Iterator[Any]:
    """It ends early where the column cannot be read."""
    with suppress(InputError, ValueError, OverflowError, TypeError, AttributeError, pa.ArrowException):
        read = _reader(field.type, field.name)
        batch_size = min(max(2**26 // (size + 1), 1), 1024)
        for batch in file.iter_batches(batch_size, row_groups=[index], columns=[field.name]):
            yield from (_read(read, value) for value in batch.column(0).to_pylist())


def _read(reader: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else reader(value)


def _reader(kind: pa.DataType, where: str, level: int = 1) -> Callable[[Any], Any]:
    """Turns a value of this type into text, or into lists and objects of text."""
    if pa.types.is_nested(kind) and level > MOST_LEVELS:
        raise InputError(f"{where}: {TOO_DEEP}.")
    if pa.types.is_struct(kind):
        parts = {field.name: _reader(field.type, where, level + 1) for field in kind}
        return lambda value: StructFields({name: _read(read, value[name]) for name, read in parts.items()})
    if pa.types.is_map(kind):
        entry = _reader(kind.item_type, where, level + 1)
        return lambda pairs: {str(key): _read(entry, value) for key, value in pairs}
    if pa.types.is_nested(kind):
        element = _reader(kind.value_type, where, level + 1)
        return lambda values: [_read(element, value) for value in values]
    if pa.types.is_floating(kind):
        # At its own precision, or a 32-bit 0.1 would read as 0.10000000149011612.
        exact = np.dtype(f"float{kind.bit_width}").type
        return lambda value: None if math.isnan(value) else NumberText(exact(value))
    if pa.types.is_integer(kind):
        return NumberText
    return lambda value: value if isinstance(value, bool | bytes) else str(value)


def _characters(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return max(len(value), 1) if isinstance(value, str | bytes) else 1
