"""What a chart shows, whatever its size. `drawing` lays it out."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Literal, NamedTuple

from rolebias.report.experiments import Row

Column = Sequence[Row | None]
"""A number for each place of a plot."""

# Okabe and Ito's colours, which all kinds of colour vision tell apart. Each has a shape as well.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
INK, GREY, PALE = "#26303b", "#6b7580", "#c9cfd6"


class Style(NamedTuple):
    colour: str
    shape: str = "square"


STYLES = tuple(
    map(
        Style,
        (INK, ORANGE, GREEN, PURPLE, SKY, VERMILION),
        ("circle", "diamond", "square", "triangle-up", "triangle-down", "cross"),
    )
)


def styles(first: Sequence[Style] = STYLES) -> Iterator[Style]:
    """When the colours come round again, each has another shape."""
    for at in count():
        lap, place = divmod(at, len(first))
        yield Style(first[place].colour, first[(place + lap) % len(first)].shape)


class Series(NamedTuple):
    name: str
    style: Style
    rows: Column


class Plot(NamedTuple):
    form: Literal["dots", "stack", "grid", "lines"]
    places: Sequence[str]
    """The names of its rows, or of the places along its lines."""
    series: Sequence[Series]
    limit: float | None = None
    """A grid that has one is of an effect: its colours part at zero, and end here."""
    across: str = ""
    """What the places along lines are."""
    steps: Sequence[int] = ()
    """Where those places lie. Lines that have steps show the change from their start."""

    @property
    def rows(self) -> list[Row]:
        return [row for _, _, row in self.numbers()]

    def numbers(self) -> Iterator[tuple[int, int, Row]]:
        """Each with the index of its place and of its series."""
        for place in range(len(self.places)):
            for at, series in enumerate(self.series):
                if row := series.rows[place]:
                    yield place, at, row


class Chart(NamedTuple):
    title: str
    note: str
    views: Mapping[str, Plot]
    """The reader picks one, where there are several."""
    wide: bool = False


def stack(labels: Sequence[str], columns: Mapping[str, Column]) -> Plot:
    """Of up to four percentages."""
    coloured = zip(columns.items(), (VERMILION, BLUE, PALE, GREY), strict=False)
    return Plot("stack", labels, [Series(name, Style(colour), rows) for (name, rows), colour in coloured])


def grid(labels: Sequence[str], columns: Mapping[str, Column], limit: float | None = None) -> Plot:
    return Plot("grid", labels, [Series(name, Style(INK), rows) for name, rows in columns.items()], limit)
