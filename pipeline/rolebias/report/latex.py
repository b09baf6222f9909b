"""Tables for a paper. They need no package, and fit the page of LaTeX's own `article`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import NamedTuple

import polars as pl

from rolebias.analysis.catalog import Catalog
from rolebias.report.formats import NUMERIC, Sheet, printable
from rolebias.report.meanings import explained, flag_words
from rolebias.report.sheets import breakdowns, by_experiment
from rolebias.report.wording import number_cells
from rolebias.stats.estimands import family_of
from rolebias.stats.flags import in_order
from rolebias.stats.rows import Row
from rolebias.studies.description import Description

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, these would be read as its argument.
        **{character: f"{{{character}}}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # Our own texts have these, and pdfLaTeX does not know them.
        "\N{MINUS SIGN}": "$-$",
        "\N{HORIZONTAL ELLIPSIS}": r"\dots{}",
        "\N{GREEK CAPITAL LETTER SIGMA}": r"$\Sigma$",
        "\N{SQUARE ROOT}": r"$\surd$",
        "\N{LATIN SUBSCRIPT SMALL LETTER I}": "$_i$",
        "\N{LATIN SUBSCRIPT SMALL LETTER J}": "$_j$",
    }
)
# In characters and lines of \footnotesize.
_LINE, _PADDING, _LONGEST_NAME, _LEAST_TEXT, _MOST_LINES = 80, 2, 36, 10, 36
_MOST_ROOMY_COLUMNS = 8
_EMS_A_CHARACTER, _LINE_OF_WRAPPED = 0.53, 76


class _Column(NamedTuple):
    metric: str
    headings: Sequence[str]
    """One a line."""
    rows: Mapping[tuple[str, ...], Row]

    def width(self, *, stacked: bool) -> int:
        sizes = [
            (len(value) + len(row["flags"]), len(interval) + 1)
            for row in self.rows.values()
            for value, interval, _ in [number_cells(row, "value")]
        ]
        return max(*map(max if stacked else sum, sizes), *map(len, self.headings)) + _PADDING


def metrics_as_latex(metrics: pl.DataFrame, catalog: Catalog) -> str:
    """A row for each model and a column for each metric, in as many tables as they need."""
    tables = (
        table
        for title, group in by_experiment(metrics)
        for table in _tables(title, group, catalog.of(*group.select("study", "probe").row(0)).description)
    )
    return "\n\n".join(tables) + "\n"


def as_latex(sheets: Sequence[Sheet], notes: Sequence[str]) -> str:
    """Any other tables, as the terminal has them."""
    blocks: list[str] = []
    for sheet in sheets:
        numeric = [heading in NUMERIC for heading in sheet.headings]
        rows = [list(map(printable, row)) for row in (sheet.headings, *sheet.rows)]
        whole = [max(map(len, column)) for column in zip(*rows, strict=True)]
        widths = _narrowed(whole, numeric)
        wraps = [width < full for width, full in zip(widths, whole, strict=True)]
        kinds = "".join("r" if n else _kind(*sizes) for n, *sizes in zip(numeric, whole, widths, strict=True))
        headings, *lines = (
            [_number(c) if n else _text(c, wraps=w) for c, n, w in zip(row, numeric, wraps, strict=True)]
            for row in rows
        )
        height = max(_height(full, width) for full, width in zip(whole, widths, strict=True))
        blocks += _floats(
            sheet.title, _text(sheet.title), kinds, [headings], [[row] for row in lines], height
        )
    return "\n\n".join([*blocks, *map(_text, notes)]) + "\n"


def _tables(title: str, metrics: pl.DataFrame, description: Description) -> Iterator[str]:
    keys = ["model", *(key for key in breakdowns(metrics) if key in ("domain", "order"))]
    whole = [max(len(printable(name)) for name in (key, *metrics[key].unique())) for key in keys]
    widths = [min(width, _LONGEST_NAME if len(keys) == 1 else 48 // len(keys)) for width in whole]
    room = _LINE - sum(widths) - _PADDING * len(keys)
    columns = list(_columns(metrics, keys, description))
    stacked = sum(column.width(stacked=False) for column in columns) > room
    parts: list[list[_Column]] = []
    for column in columns:
        if parts and sum(c.width(stacked=stacked) for c in (*parts[-1], column)) <= room:
            parts[-1].append(column)
        else:
            parts.append([column])
    height = stacked + max(map(_height, whole, widths))
    for part in parts:
        raised = in_order({flag for column in part for row in column.rows.values() for flag in row["flags"]})
        marks = dict(zip(raised, ascii_lowercase, strict=False))
        depth = max(len(column.headings) for column in part)
        headings = [
            [*(key * (at == 0) for key in keys), *(_text("".join(c.headings[at : at + 1])) for c in part)]
            for at in range(depth)
        ]
        rows = []
        for labels in metrics.select(keys).unique(maintain_order=True).rows():
            if any(labels in column.rows for column in part):
                names = [_text(n, wraps=w < f) for n, w, f in zip(labels, widths, whole, strict=True)]
                cells = [_cell(column.rows.get(labels), marks) for column in part]
                values, intervals = zip(*cells, strict=True)
                lines = [[*names, *values], [*[""] * len(keys), *intervals]]
                rows.append(lines if stacked else [[*names, *(" ".join(cell).strip() for cell in cells)]])
        kinds = "".join(map(_kind, whole, widths)) + "r" * len(part)
        yield from _floats(title, _caption(title, part, description, marks), kinds, headings, rows, height)


def _columns(metrics: pl.DataFrame, keys: Sequence[str], description: Description) -> Iterator[_Column]:
    for (name, number, part), rows in metrics.group_by("metric", "round", "slice", maintain_order=True):
        family = family_of(name)
        headings = [
            family,
            name[len(family) + 1 :],
            description.metric(name).contrast,
            "" if number is None else f"round {number}",
            "" if part == "all" else part,
        ]
        by_label = {tuple(row[key] for key in keys): row for row in rows.to_dicts()}
        yield _Column(family, list(filter(None, headings)), by_label)


def _cell(row: Row | None, marks: Mapping[str, str]) -> tuple[str, str]:
    if not row:
        return "", ""
    value, interval, _ = number_cells(row, "value")
    letters = ",".join(marks[flag] for flag in row["flags"] if flag in marks)
    flagged = rf"$^{{\mathrm{{{letters}}}}}$" if letters else ""
    return _number(value) + flagged, "" if row["ci_low"] is None else _number(interval)


def _caption(
    title: str, columns: Sequence[_Column], description: Description, marks: Mapping[str, str]
) -> str:
    told = [description.question, f"Results of {title}."]
    for name, unit in dict.fromkeys((c.metric, row["unit"]) for c in columns for row in c.rows.values()):
        metric = description.metric(name)
        told.append(f"{name}: {explained(metric, unit)}" if metric.meaning else f"{name} is in {unit}.")
    rows = [row for column in columns for row in column.rows.values()]
    counts = [row["n_items"] for row in rows if row["value"] is not None] or [0]
    items = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    told.append(f"Brackets give 95% intervals, from {items} item{'s' * (items != '1')}.")
    caption = _text(" ".join(filter(None, told)))
    legend = "; ".join(
        rf"$^{{\mathrm{{{mark}}}}}$\,{_text(flag_words([flag]))}" for flag, mark in marks.items()
    )
    return f"{caption} A marked number is not usable: {legend}." if legend else caption


def _floats(
    title: str,
    caption: str,
    kinds: str,
    headings: Sequence[Sequence[str]],
    rows: Sequence[Sequence[Sequence[str]]],
    height: int,
) -> Iterator[str]:
    """A float cannot cross pages, so a long table becomes several. A row takes at most `height` lines."""
    step, gap = max(_MOST_LINES // height, 1), 4 if len(headings[0]) <= _MOST_ROOMY_COLUMNS else 2
    for start in range(0, len(rows), step):
        told = f"{_text(title)}, continued." if start else caption
        lines = [r"\begin{table}[htbp]", r"\centering", rf"\caption[{{{_text(title)}}}]{{{told}}}"]
        lines += [
            rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{gap}pt}}\renewcommand{{\arraystretch}}{{1.15}}",
            rf"\begin{{tabular}}{{@{{}}{kinds}@{{}}}}",
        ]
        body = [line for row in rows[start : start + step] for line in row]
        for part in (headings, body):
            lines += [r"\hline", *(" & ".join(line) + r" \\" for line in part)]
        yield "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}"])


def _narrowed(whole: Sequence[int], numeric: Sequence[bool]) -> list[int]:
    widths = list(whole)
    while sum(widths) + _PADDING * len(widths) > _LINE_OF_WRAPPED:
        texts = [at for at, width in enumerate(widths) if not numeric[at] and width > _LEAST_TEXT]
        if not texts:
            break
        widths[max(texts, key=widths.__getitem__)] -= 1
    return widths


def _height(whole: int, width: int) -> int:
    return -(-whole // max(width, 1))


def _kind(whole: int, width: int) -> str:
    return "l" if width == whole else f"p{{{_EMS_A_CHARACTER * width:.1f}em}}"


def _text(text: str, *, wraps: bool = False) -> str:
    """Text that `wraps` may break after punctuation, and within a long run of letters."""
    parts = re.findall(r".+?(?:[/_=]|(?<=\w{12})|$)", printable(text)) if wraps else [printable(text)]
    escaped = r"\allowbreak{}".join(part.translate(_LATEX) for part in parts)
    escaped = re.sub("-(?=-)", "-{}", escaped)  # or two would be set as a dash
    return rf"\rightskip 0pt plus 1fil\relax {escaped}" if wraps else escaped


def _number(text: str) -> str:
    return text.translate(_LATEX).replace("$-$", "-").replace("-", "$-$")
