"""CSV and TSV, with whichever delimiter the header has."""

import csv
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

from rolebias.errors import InputError
from rolebias.items.columns import MOST_TITLE_ROWS, Columns, Row, column_name, repeats_header
from rolebias.items.limits import MOST_ROW_CHARACTERS, too_long
from rolebias.items.text import open_text

_DELIMITERS = ",\t;|"


def delimited_rows(path: Path, label: str, columns: Columns, encoding: str | None) -> Iterator[Row]:
    csv.field_size_limit(2 * MOST_ROW_CHARACTERS)
    lines = _lines(path, label, encoding)
    head = list(islice(lines, MOST_TITLE_ROWS))
    if not any(line.strip() for line in head):
        return
    top, delimiter, names = _find_header(head, columns)
    columns.check(names, f"{label}, line {top + 1}")
    where, size = label, 0

    def counted() -> Iterator[str]:
        """A row with quotes can span any number of lines."""
        nonlocal size
        for line in chain(head[top + 1 :], lines):
            size += len(line)
            if size > MOST_ROW_CHARACTERS + 1:
                raise too_long(where)
            yield line

    reader = csv.reader(counted(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        where, size = f"{label}, line {top + reader.line_num + 2}", 0
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise InputError(
                f"{where}: {error}. Check the quotes: "
                "a cell that starts with one ends with one, and doubles those inside."
            ) from error
        if cells is None:
            return
        if not any(cell.strip() for cell in cells):
            continue
        if any(
            cell.strip() and not name
            for cell, name in zip(cells[1:], chain(names[1:], repeat("")), strict=False)
        ):
            raise InputError(
                f"{where}: more cells than headings. Put quotes around text that holds {delimiter!r}."
            )
        if not repeats_header(cells, names):
            yield Row(where, dict(zip(names, chain(cells, repeat("")), strict=False)))


def _lines(path: Path, label: str, encoding: str | None) -> Iterator[str]:
    with open_text(path, label, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_ROW_CHARACTERS + 2), ""), 1):
            if len(line) > MOST_ROW_CHARACTERS + 1:
                raise too_long(f"{label}, line {number}")
            yield line


def _find_header(head: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The first line, and its delimiter, to hold the most of the required headings."""
    options = [
        (number, delimiter, list(map(column_name, next(csv.reader([line[:65536]], delimiter=delimiter)))))
        for number, line in enumerate(head)
        if line.strip()
        for delimiter in _DELIMITERS
    ]
    return min(options, key=lambda option: (len(columns.missing(option[2])), option[0], -len(option[2])))
