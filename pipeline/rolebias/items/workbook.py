"""An xlsx workbook, with each cell as it is shown."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl

from rolebias.errors import InputError, brief, suggest
from rolebias.items.columns import MOST_TITLE_ROWS, Columns, Row, column_name, repeats_header
from rolebias.items.limits import MOST_ROW_CHARACTERS, most_unpacked_bytes, too_long
from rolebias.items.shown import shown

_MOST_BYTES = 2**30
_MOST_ROWS = 2**20
"""All that a sheet can have."""
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


class _Table(NamedTuple):
    sheet: Any
    top: int
    """The header's row, from 1."""
    names: list[str]


def workbook_rows(path: Path, label: str, columns: Columns, sheet: str | None = None) -> Iterator[Row]:
    try:
        with ExitStack() as files:
            _check_size(path, label)
            book = _open(path, files, results=False)
            if table := _choose_table(book, label, columns, sheet):
                place = f"{label}, sheet {table.sheet.title!r}"
                columns.check(table.names, f"{place}, row {table.top}")
                yield from _rows(table, place, columns, _Results(path, table, files))
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises errors of many kinds
        cause = type(error).__name__ if columns.confidential else brief(error)
        raise InputError(
            f"{label} is not a readable workbook ({cause}). Save it again as .xlsx, without a password."
        ) from error


def _check_size(path: Path, label: str) -> None:
    """The sizes that an archive states are safe to trust: zipfile never unpacks more."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > min(most_unpacked_bytes(path.stat().st_size), _MOST_BYTES):
        raise InputError(f"{label} unpacks to {size >> 20:,} MiB, which is over the limit. Save it as CSV.")


def _open(path: Path, files: ExitStack, *, results: bool) -> Any:
    file = files.enter_context(path.open("rb"))
    with warnings.catch_warnings(action="ignore"):  # about styles and drawings, which we do not read
        book = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
    return files.enter_context(closing(book))


def _cells(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs state too small a range, which would hide rows
    rows = islice(sheet.iter_rows(), _MOST_ROWS)
    while True:
        with warnings.catch_warnings(action="ignore"):
            batch = list(islice(rows, 64))
        if not batch:
            return
        yield from batch


def _choose_table(book: Any, label: str, columns: Columns, wanted: str | None) -> _Table | None:
    """The sheet that is named, else the one that has the columns. None if they are empty."""
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if wanted is not None:
        sheets = [s for s in book.worksheets if s.title.strip().lower() == wanted.strip().lower()]
        if not sheets:
            raise InputError(f"{label} has no sheet {wanted!r}. {suggest(wanted, book.sheetnames)}")
    tables = [table for sheet in sheets if (table := _find_header(sheet, columns))]
    if len(fitting := [table.sheet.title for table in tables if not columns.missing(table.names)]) > 1:
        raise InputError(
            f"{label}: several sheets have the columns. Set `sheet` to one of: {', '.join(fitting)}."
        )
    return min(tables, key=lambda table: len(columns.missing(table.names)), default=None)


def _find_header(sheet: Any, columns: Columns) -> _Table | None:
    """The first row to hold the most of the required headings."""
    options = [
        _Table(
            sheet, number, ["" if cell.value is None else column_name(str(cell.value)[:200]) for cell in row]
        )
        for number, row in enumerate(islice(_cells(sheet), MOST_TITLE_ROWS), 1)
        if any(cell.value is not None for cell in row)
    ]
    return min(options, key=lambda table: len(columns.missing(table.names)), default=None)


class _Results:
    """The saved results of formulas. They take a second pass, which starts at the first formula."""

    def __init__(self, path: Path, table: _Table, files: ExitStack) -> None:
        self._path, self._title, self._files = path, table.sheet.title, files
        self._rows: Iterator[Sequence[Any]] | None = None
        self._row: Sequence[Any] = ()
        self._number = 0
        self._placeholders = False

    def of(self, formula: Any, where: str) -> Any:
        if self._rows is None:
            self._rows = _cells(_open(self._path, self._files, results=True)[self._title])
            with zipfile.ZipFile(self._path) as archive:
                # Libraries that compute nothing save 0 as each result, and ask the reader to compute.
                self._placeholders = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
        while self._number < formula.row:
            self._row, self._number = next(self._rows), self._number + 1
        cell = self._row[formula.column - 1]
        if (cell.value is None and cell.data_type != "str") or (self._placeholders and cell.value == 0):
            raise InputError(
                f"{where} is a formula without a saved result. "
                "Recalculate and save the file in a spreadsheet program, or store the cell as text."
            )
        return cell


def _rows(table: _Table, place: str, columns: Columns, results: _Results) -> Iterator[Row]:
    used = {index: name for index, name in enumerate(table.names) if name in columns.used}
    names = list(used.values())
    kept = {at: name for at, name in enumerate(table.names) if columns.keep_others and at not in used}
    for number, row in islice(enumerate(_cells(table.sheet), 1), table.top, None):
        if not row:
            continue
        where = f"{place}, row {number}"
        texts = [
            _text(row[index], f"{where}: {name}", results) for index, name in used.items() if index < len(row)
        ]
        if sum(map(len, texts)) > MOST_ROW_CHARACTERS:
            raise too_long(where)
        others = (cell for index, cell in enumerate(row) if index not in used and cell.data_type != "f")
        filled = any(cell.value is not None and str(cell.value).strip() for cell in others)
        if (filled or any(text.strip() for text in texts)) and not repeats_header(texts, names):
            own = {name: _any_text(row[at], results) for at, name in kept.items() if at < len(row)}
            yield Row(where, own | dict(zip_longest(names, texts, fillvalue="")))


def _any_text(cell: Any, results: _Results) -> str:
    """In a column that no study reads, a regional date or a broken formula does no harm."""
    try:
        cell = results.of(cell, "") if cell.data_type == "f" else cell
    except InputError:
        return ""
    try:
        return _text(cell, "", results)
    except InputError:
        return "" if cell.data_type == "e" else str(cell.value).removesuffix(" 00:00:00")


def _text(cell: Any, where: str, results: _Results) -> str:
    if cell.data_type == "f":
        cell = results.of(cell, where)
    if cell.value is None:
        return ""
    if cell.data_type == "e":
        raise InputError(f"{where} shows the error {cell.value}. Correct it, or store the cell as text.")
    if isinstance(cell.value, str):
        return re.sub(r"\r\n?", "\n", _CONTROL.sub(lambda code: chr(int(code[1], 16)), cell.value))
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    if (text := shown(cell.value, cell.number_format)) is None:
        kind = "a date or time" if cell.is_date else "a number"
        raise InputError(
            f"{where} is stored as {kind}, and how it is shown cannot be known. "
            "Format the column as text and type the value again."
        )
    return text
