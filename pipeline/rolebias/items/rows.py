"""Reads the rows of a file or a hub data set. Text stays text: 007 is not 7."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rolebias.errors import InputError
from rolebias.items.archives import ARCHIVES, unpacked
from rolebias.items.columns import Columns, Row, column_name
from rolebias.items.delimited import delimited_rows
from rolebias.items.json_rows import json_rows
from rolebias.items.own_columns import OWN_COLUMNS, own_columns
from rolebias.items.source import Source
from rolebias.items.text import require_file

__all__ = ["Columns", "Row", "column_name", "read_rows"]

_TABLES, _JSON, _WORKBOOKS = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm")


def read_rows(source: Path | Source, columns: Columns, *, member: str | None = None) -> Iterator[Row]:
    """Yields at least one row, each with the required columns. Columns that are not listed may be left out.

    `member` is the file to take from an archive of several.
    """
    source = Source.of(source)
    columns = (replace(columns, confidential=True) if source.confidential else columns).mapped(source.columns)
    columns = replace(columns, keep_others=True) if source.keep_own_columns else columns
    empty = True
    for path, label in _files(source):
        for row in _file_rows(path, label, columns, source, member):
            if columns.keep_others:
                row.cells[OWN_COLUMNS] = own_columns(row.cells, columns.used)
            if columns.mapping:
                row.cells.update({name: row.cells[heading] for name, heading in columns.mapping.items()})
            empty = False
            yield row
    if empty:
        raise InputError(f"{source} has no rows. Add at least one, with {', '.join(columns.required)}.")


def _files(source: Source) -> Iterator[tuple[Path, str]]:
    if hub := source.hub:
        from rolebias.items.hub import hub_files

        return hub_files(source, hub)
    if "://" in str(source):
        raise InputError(f"{source} is not fetched: only hf://OWNER/NAME is. Download it, and give its path.")
    require_file(source.path)
    for setting in ("config", "split"):
        if getattr(source, setting) is not None:
            raise InputError(f"{source} is a file, and `{setting}` is for a hub data set. Remove it.")
    return iter([(source.path, str(source))])


def _file_rows(path: Path, label: str, columns: Columns, source: Source, member: str | None) -> Iterator[Row]:
    if path.suffix.lower() in ARCHIVES:
        with unpacked(path, label, member) as copy:
            yield from _plain_rows(copy, label, columns, source)
    else:
        yield from _plain_rows(path, label, columns, source)


def _plain_rows(path: Path, label: str, columns: Columns, source: Source) -> Iterator[Row]:
    ending = path.suffix.lower()
    if ending in _WORKBOOKS:
        from rolebias.items.workbook import workbook_rows

        return workbook_rows(path, label, columns, source.sheet)
    if source.sheet is not None:
        raise InputError(f"{label} is not a workbook, so it has no sheets. Remove `sheet`.")
    if ending == ".parquet":
        from rolebias.items.parquet import parquet_rows

        return parquet_rows(path, label, columns)
    if ending in _TABLES:
        return delimited_rows(path, label, columns, source.encoding)
    if ending in _JSON:
        return json_rows(path, label, columns, source.encoding)
    endings = ", ".join((*_TABLES, *_JSON, ".parquet", *_WORKBOOKS))
    raise InputError(f"{label}: unknown kind of file. Use one of: {endings}.")
