"""Lays a table out in lines of text no wider than asked, and loses none of it."""

from collections.abc import Collection, Iterator, Sequence
from string import ascii_lowercase

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_GAP = "  "
_GROUPING = ("experiment", "probe")
"""As the second column, these too may become a line above their rows."""
_LEAST_FOR_PROSE = 32


def fitted(
    headings: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[str], width: int
) -> list[str]:
    """Until the table fits: prose wraps, the first column becomes a line above its rows, flags become
    letters, and the widest columns go on lines below each row."""
    table = _Layout(headings, rows, numeric, width)
    for step in (table.lift, table.letter_flags, table.lift_group, *[table.lower] * len(headings)):
        if not table.fits():
            step()
    return [line.rstrip() for line in table.lines()]


def wrapped_lines(text: str, width: int, first: str = "", later: str = "") -> list[str]:
    """`first` and `later` are the indents."""
    room = max(width - len(later), 2)
    parts = [text] if cell_len(text) <= room else [p.plain for p in Text(text).wrap(Console(), room)]
    return [(later if at else first) + part.rstrip() for at, part in enumerate(parts)]


class _Layout:
    def __init__(
        self, headings: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[str], width: int
    ) -> None:
        self._headings, self._rows, self._width = list(headings), [list(row) for row in rows], width
        self._right = [heading in numeric for heading in headings]
        self._above: list[int] = []
        self._beside = list(range(len(headings)))
        self._below: list[int] = []
        self._legend = ""
        self._sizes = [self._measured(at) for at in self._beside]

    def fits(self) -> bool:
        return sum(self._sizes[at][0] for at in self._beside) <= self._room

    def lift(self) -> None:
        if len(self._beside) > 1:
            self._above.append(self._beside.pop(0))

    def lift_group(self) -> None:
        if self._headings[self._beside[0]] in _GROUPING:
            self.lift()

    def letter_flags(self) -> None:
        if "flags" not in self._headings:
            return
        at = self._headings.index("flags")
        raised = [row[at].split(", ") if row[at] else [] for row in self._rows]
        names = dict.fromkeys(flag for flags in raised for flag in flags)
        if len(names) > len(ascii_lowercase):  # a user's column of that name
            return
        letters = dict(zip(names, ascii_lowercase, strict=False))
        for row, flags in zip(self._rows, raised, strict=True):
            row[at] = ",".join(sorted(letters[flag] for flag in flags))
        self._legend = ", ".join(f"{letter}={flag}" for flag, letter in letters.items())
        self._sizes[at] = self._measured(at)

    def lower(self) -> None:
        """The first column stays, since it names the row."""
        if others := self._beside[1:]:
            texts = [at for at in others if not self._right[at] and self._sizes[at][0] > 8]
            widest = max(texts, key=lambda at: self._sizes[at][0]) if texts else others[-1]
            self._beside.remove(widest)
            self._below = sorted([*self._below, widest])

    def lines(self) -> Iterator[str]:
        widths = self._widths()
        yield from self._row(self._headings, widths)
        yield "─" * (len(self._indent) + sum(widths.values()) + len(_GAP) * (len(widths) - 1))
        previous: Sequence[str] = ()
        for row in self._rows:
            if self._above and (not previous or any(row[at] != previous[at] for at in self._above)):
                yield from wrapped_lines(
                    ", ".join(filter(None, (row[at] for at in self._above))), self._width
                )
            repeated = not self._above and previous and row[0] == previous[0]
            yield from self._row(["", *row[1:]] if repeated else row, widths)
            for at in (at for at in self._below if row[at]):
                yield from wrapped_lines(f"{self._headings[at]}: {row[at]}", self._width, " " * 4, " " * 6)
            previous = row
        if self._legend:
            yield from wrapped_lines(f"flags: {self._legend}", self._width, later=_GAP)

    @property
    def _indent(self) -> str:
        return _GAP if self._above else ""

    @property
    def _room(self) -> int:
        return self._width - len(self._indent) - len(_GAP) * (len(self._beside) - 1)

    def _measured(self, at: int) -> tuple[int, int]:
        """The least width that breaks no word or number, and that which breaks nothing."""
        cells = {self._headings[at], *(row[at] for row in self._rows)}
        whole = max(map(cell_len, cells))
        if self._right[at] or self._headings[at] == "flags":
            return whole, whole
        word = max((cell_len(word) for cell in cells for word in cell.split()), default=0)
        return max(word, min(whole, _LEAST_FOR_PROSE)), whole

    def _widths(self) -> dict[int, int]:
        widths = {at: min(self._sizes[at][0], self._room) for at in self._beside}
        for _ in range(self._room - sum(widths.values())):
            if cramped := [at for at in widths if widths[at] < self._sizes[at][1]]:
                widths[min(cramped, key=widths.__getitem__)] += 1
        return widths

    def _row(self, row: Sequence[str], widths: dict[int, int]) -> Iterator[str]:
        cells = {at: wrapped_lines(row[at], width) for at, width in widths.items()}
        for line in range(max(map(len, cells.values()))):
            texts = {at: parts[line] if line < len(parts) else "" for at, parts in cells.items()}
            pads = {at: " " * (widths[at] - cell_len(text)) for at, text in texts.items()}
            yield self._indent + _GAP.join(
                pads[at] + text if self._right[at] else text + pads[at] for at, text in texts.items()
            )
