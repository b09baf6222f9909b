"""Lays tables out as floats that need no package, and fit the page of LaTeX's own `article`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from string import ascii_lowercase
from typing import NamedTuple

from rolebias.report.latex_text import LONGEST_NAME, latex_number, latex_text, settable
from rolebias.report.meanings import flag_words
from rolebias.stats.flags import in_order
from rolebias.stats.rows import Row

Labels = tuple[str, ...]
# In characters and lines of \footnotesize.
LINE, PADDING, MOST_LINES = 80, 2, 36
_COLUMN = 52
"""Of a page with two. A wider table spans both, which changes nothing on a page with one."""
EMS_A_CHARACTER = 0.53
_ALL_NAMES, _SHORTEST_NAME = 48, 8
_MOST_ROOMY_COLUMNS = 8


class NumberCell(NamedTuple):
    value: str = ""
    interval: str = ""
    flags: Sequence[str] = ()


class Block(NamedTuple):
    """Columns that stay together: one metric's."""

    headings: Sequence[str]
    """One a line, over all its columns."""
    columns: Sequence[str]
    """Each one's own heading. A lone column needs none."""
    cells: Mapping[Labels, Sequence[NumberCell]]
    sources: Sequence[Row]
    """The rows that it shows, for the caption."""

    def width(self, *, stacked: bool) -> int:
        join = max if stacked else sum
        widths = (
            max(len(heading), *(join((len(c.value) + len(c.flags), len(c.interval) + 1)) for c in cells))
            for heading, *cells in zip(self.columns, *self.cells.values(), strict=True)
        )
        return max(sum(width + PADDING for width in widths), *(len(h) + PADDING for h in self.headings))


class TableRow(NamedTuple):
    """What must stay on one page."""

    lines: Sequence[Sequence[str]]
    height: int


def tables(
    title: str,
    keys: Sequence[str],
    labels: Sequence[Labels],
    blocks: Sequence[Block],
    caption: Callable[[Sequence[Row]], str],
) -> Iterator[str]:
    """A row for each of the `labels`, in as many tables as the blocks need. `caption` gives plain text."""
    whole = [max(len(settable(name)) for name in names) for names in zip(keys, *labels, strict=True)]
    left = LINE - PADDING * len(keys) - max(block.width(stacked=True) for block in blocks)
    widths = _narrowed([min(width, LONGEST_NAME) for width in whole], min(left, _ALL_NAMES))
    room = LINE - sum(widths) - PADDING * len(keys)
    stacked = sum(block.width(stacked=False) for block in blocks) > room
    parts: list[list[Block]] = []
    for block in blocks:
        if parts and sum(b.width(stacked=stacked) for b in (*parts[-1], block)) <= room:
            parts[-1].append(block)
        else:
            parts.append([block])
    for part in parts:
        raised = {flag for block in part for cells in block.cells.values() for c in cells for flag in c.flags}
        marks = dict(zip(in_order(raised), ascii_lowercase, strict=False))
        entries = []
        for own in (own for own in labels if any(own in block.cells for block in part)):
            names = [latex_text(n, wraps=w < f) for n, w, f in zip(own, widths, whole, strict=True)]
            cells = [cell for b in part for cell in b.cells.get(own, [NumberCell()] * len(b.columns))]
            values = [latex_number(cell.value) + _marks(cell.flags, marks) for cell in cells]
            intervals = [latex_number(cell.interval) for cell in cells]
            if stacked and any(intervals):
                lines = [[*names, *values], [*[""] * len(keys), *intervals]]
            else:
                lines = [[*names, *(" ".join(two).strip() for two in zip(values, intervals, strict=True))]]
            entries.append(TableRow(lines, len(lines) - 1 + max(map(height, own, widths))))
        kinds = [*map(kind, whole, widths), *"r" * sum(len(block.columns) for block in part)]
        told = latex_text(caption([row for block in part for row in block.sources]))
        if legend := "; ".join(rf"{_marks([f], marks)}\,{latex_text(flag_words([f]))}" for f in marks):
            told += f" A marked number is not usable: {legend}."
        width = LINE - room + sum(block.width(stacked=stacked) for block in part)
        yield from floats(title, told, kinds, _headings(keys, part), entries, width)


def floats(
    title: str,
    caption: str,
    kinds: Sequence[str],
    headings: Sequence[Sequence[str]],
    entries: Iterable[TableRow],
    width: int,
) -> Iterator[str]:
    """A float cannot cross pages, so a long table becomes several. All but the title is LaTeX already."""
    pages: list[list[TableRow]] = []
    for entry in entries:
        if pages and sum(one.height for one in (*pages[-1], entry)) <= MOST_LINES:
            pages[-1].append(entry)
        else:
            pages.append([entry])
    gap = 4 if len(kinds) <= _MOST_ROOMY_COLUMNS else 2
    name = "table*" if width > _COLUMN else "table"
    for number, page in enumerate(pages):
        told = f"{latex_text(title)}, continued." if number else caption
        lines = [rf"\begin{{{name}}}[htbp]", r"\centering", rf"\caption[{{{latex_text(title)}}}]{{{told}}}"]
        lines += [
            rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{gap}pt}}\renewcommand{{\arraystretch}}{{1.15}}",
            rf"\begin{{tabular}}{{@{{}}{''.join(kinds)}@{{}}}}",
        ]
        for part in (headings, [line for entry in page for line in entry.lines]):
            lines += [r"\hline", *(" & ".join(line) + r" \\" for line in part)]
        yield "\n".join([*lines, r"\hline", r"\end{tabular}", rf"\end{{{name}}}"])


def height(text: str, width: int) -> int:
    return max(-(-len(settable(text)) // max(width, 1)), 1)


def kind(whole: int, width: int) -> str:
    return "l" if width == whole else f"p{{{EMS_A_CHARACTER * width:.1f}em}}"


def _narrowed(whole: Sequence[int], room: int) -> list[int]:
    widths = list(whole)
    while sum(widths) > room and max(widths) > _SHORTEST_NAME:
        widths[widths.index(max(widths))] -= 1
    return widths


def _headings(keys: Sequence[str], blocks: Sequence[Block]) -> list[list[str]]:
    def over(block: Block, at: int) -> str:
        text, span = latex_text("".join(block.headings[at : at + 1])), len(block.columns)
        return rf"\multicolumn{{{span}}}{{c}}{{{text}}}" if span > 1 else text

    depth = max(len(block.headings) for block in blocks)
    lines = [[over(block, at) for block in blocks] for at in range(depth)]
    if any(own := [latex_text(heading) for block in blocks for heading in block.columns]):
        lines.append(own)
    named = len(lines) - 1 if any(own) else 0
    return [[*(latex_text(key) * (at == named) for key in keys), *line] for at, line in enumerate(lines)]


def _marks(flags: Sequence[str], marks: Mapping[str, str]) -> str:
    letters = ",".join(marks[flag] for flag in flags if flag in marks)
    return rf"$^{{\mathrm{{{letters}}}}}$" if letters else ""
