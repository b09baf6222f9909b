"""Writes frames as the sheets of an Excel file. Numbers stay numbers, and text stays text, all of it."""

import logging
import math
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from rolebias._util.places import write_whole
from rolebias.analysis.selection import flat
from rolebias.errors import InputError
from rolebias.store.files import reporting

log = logging.getLogger(__name__)

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_MARK = b"Written by rolebias export"
"""The archive's comment. A program that saves the workbook again writes a new archive, without it."""
_NOT_XML = r"\x00-\x08\x0b-\x1f\ufffe\uffff"  # with the carriage return, which XML reads as a line feed
# Excel writes these as _xHHHH_, so an underscore that would start such a code needs one itself.
_NEEDS_CODE = re.compile(rf"[{_NOT_XML}]|_(?=x[0-9A-Fa-f]{{4}}[_{_NOT_XML}])")
_CODE_LENGTH = len("_x0000_")
_P_VALUES = ("p_value", "q_value", "p_corrected")
_WIDEST, _WIDEST_PROSE, _ROWS_MEASURED = 50, 90, 500
_PROSE_LINE, _LINE_POINTS, _MOST_ROW_POINTS = 85, 15, 409
_FLAGGED = PatternFill("solid", bgColor="FFF2CC")


def require_replaceable(path: Path) -> None:
    if not os.path.lexists(path):
        return
    with suppress(OSError, BadZipFile), ZipFile(path) as archive:
        if archive.comment == _MARK:
            return
    raise InputError(
        f"{path} is not an export of rolebias, or has been edited since. Remove it, or name another file."
    )


def write_sheets(path: Path, sheets: Mapping[str, pl.DataFrame], prose: Sequence[str] = ()) -> None:
    """The sheets that `prose` names are for reading: their text wraps, and no row is shaded."""
    frames = {title: _within_cells(title, flat(frame)) for title, frame in sheets.items()}
    book = Workbook(write_only=True)
    book.properties.creator = "rolebias"
    with reporting("write", path), write_whole(path) as draft:
        for title, frame in frames.items():
            parts = list(frame.iter_slices(MOST_ROWS - 1)) or [frame]
            if parts[1:]:
                log.warning("%s has more rows than a sheet holds, so it takes %s sheets.", title, len(parts))
            for name, part in zip(_numbered(title), parts, strict=False):
                _fill(book.create_sheet(name), part, prose=title in prose)
        book.save(draft)
        with ZipFile(draft, "a") as archive:
            archive.comment = _MARK


def _fill(sheet: Any, frame: pl.DataFrame, *, prose: bool) -> None:
    for at, column in enumerate(frame, 1):
        sheet.column_dimensions[get_column_letter(at)].width = _width(column, prose=prose)
    corner = f"{get_column_letter(frame.width)}{frame.height + 1}"
    sheet.freeze_panes = "B2" if frame.columns[0] == "model" else "A2"
    sheet.auto_filter.ref = f"A1:{corner}"
    if "flags" in frame.columns and frame.height:
        flags = get_column_letter(frame.columns.index("flags") + 1)
        sheet.conditional_formatting.add(f"A2:{corner}", FormulaRule([f'${flags}2<>""'], fill=_FLAGGED))
    headings = [_cell(sheet, name) for name in frame.columns]
    for heading in headings:
        heading.font = Font(name="Calibri", size=11, bold=True)
    sheet.append(headings)
    forms = ["[<0.001]0.0E+00;0.000" if name in _P_VALUES else "0.000" for name in frame.columns]
    for number, row in enumerate(frame.iter_rows(), 2):
        if prose:  # LibreOffice does not make room for wrapped text by itself
            lines = max(len(textwrap.wrap(str(value), _PROSE_LINE)) for value in row)
            sheet.row_dimensions[number].height = min(_LINE_POINTS * max(lines, 1), _MOST_ROW_POINTS)
        cells = [_cell(sheet, value, form) for value, form in zip(row, forms, strict=True)]
        for cell in filter(None, cells) if prose else ():
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        sheet.append(cells)


def _cell(sheet: Any, value: object, number_format: str = "") -> Any:
    if value is None or value == "":
        return None
    if isinstance(value, float) and not math.isfinite(value):
        value = str(value)  # Excel has no such numbers
    cell = WriteOnlyCell(sheet, _coded(value) if isinstance(value, str) else value)
    if isinstance(value, float):
        cell.number_format = number_format
    elif isinstance(value, str):
        cell.data_type = "s"  # openpyxl takes `=1+1` for a formula, and `#N/A` for an error
        if value[0] in "=+-@'":
            cell.quotePrefix = True  # so would Excel, once the cell is edited
    return cell


def _coded(text: str) -> str:
    return _NEEDS_CODE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _within_cells(title: str, frame: pl.DataFrame) -> pl.DataFrame:
    """A text that is too long for a cell goes on in further columns."""
    columns, taken = [], set(frame.columns)
    for column in frame:
        could_overflow = column.dtype == pl.String and (
            (column.str.len_chars() > MOST_CHARACTERS // _CODE_LENGTH).any()
        )
        if not could_overflow:
            columns.append(column)
            continue
        pieces = pl.Series([list(_pieces(text or "")) for text in column], dtype=pl.List(pl.String))
        needed = max(pieces.list.len())
        free = (name for name in _numbered(column.name) if name not in taken)
        names = [column.name, *islice(free, needed - 1)]
        taken.update(names)
        columns += (pieces.list.get(at, null_on_oob=True).alias(name) for at, name in enumerate(names))
        if names[1:]:
            log.warning("In %s, text too long for a cell goes on in the column %r.", title, names[1])
    if len(columns) > MOST_COLUMNS:
        raise InputError(
            f"{title} needs {len(columns):,} columns, and a sheet has {MOST_COLUMNS:,}. "
            "Export one study at a time, or use `show --by item --format csv`."
        )
    return pl.DataFrame(columns)


def _pieces(text: str) -> Iterator[str]:
    """openpyxl cuts a text after it is coded, and Excel counts an emoji as two characters."""
    while text:
        size = MOST_CHARACTERS
        while (over := len(_coded(text[:size]).encode("utf-16-le")) // 2 - MOST_CHARACTERS) > 0:
            size = min(size, len(text)) - math.ceil(over / _CODE_LENGTH)
        yield text[:size]
        text = text[size:]


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in count(2))


def _width(column: pl.Series, *, prose: bool) -> int:
    """The heading leaves room for its filter's button."""
    filled = column.drop_nulls()
    sample = filled.gather_every(len(filled) // _ROWS_MEASURED + 1)
    texts = (f"{value:.3f}" if isinstance(value, float) else str(value) for value in sample)
    longest = max(map(len, texts), default=0)
    return min(max(longest + 2, len(column.name) + 4, 9), _WIDEST_PROSE if prose else _WIDEST)
