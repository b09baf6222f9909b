"""The forms with a row for each place: dots, stacked bars and heat maps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rolebias.report.drawing import layers
from rolebias.report.drawing.layers import TOOLTIP, Spec, as_given, pixels, scaled
from rolebias.report.drawing.points import Point, colour_range
from rolebias.report.drawing.text import LINE, WIDER, fitted, widest, wrapped
from rolebias.report.plots import BLUE, INK, VERMILION, Plot
from rolebias.report.wording import shortened

_PITCH, _DOT_PITCH, _GAP = 22, 11, 8
_MOST_LABELS_SHARE = 0.4
_NEUTRAL = "#f6f6f4"
_LEAST_CELL, _ROOMY_CELL, _MOST_CELL = 15, 100, 160
_MOST_NUMBERED_HEIGHT, _USUAL_HEAD = 900, 110
"""As a figure, it then still fits a page."""
_TALL = 20
"""Of more rows than this, the foot may be off the screen, so the axis goes on top."""


class _Rows(NamedTuple):
    labels: Sequence[str]
    left: float
    """The room for labels beside the rows. With none, each stands above its row."""
    body: int
    """The height of a row's marks."""

    @classmethod
    def of(cls, plot: Plot, width: int, body: int = _PITCH) -> "_Rows":
        labels = shortened(plot.places, 48)
        if widest(labels) > _MOST_LABELS_SHARE * width:
            labels = shortened(plot.places)
        if (left := widest(labels) + _GAP) <= _MOST_LABELS_SHARE * width:
            return cls(labels, left, body)
        return cls(fitted(plot.places, (width - 2 * _GAP) / WIDER), 0, body)

    @property
    def pitch(self) -> int:
        return self.body + (0 if self.left else LINE + 6)

    @property
    def height(self) -> int:
        return self.pitch * len(self.labels)

    def y(self, share: float | str, start: str = "0") -> Spec:
        """This far down the body of a point's row."""
        above = self.pitch - self.body
        return pixels(f"{start} + datum.place * {self.pitch} + {above} + {self.body} * ({share})")

    def bands(self) -> Spec:
        """They lead the eye from a name to its dots. Behind names above their rows, they hide the grid."""
        places = range(1, len(self.labels), 2) if self.left else range(len(self.labels))
        look = {"fill": INK, "opacity": 0.04} if self.left else {"fill": "#f1f3f5"}
        top, bottom = (0, self.pitch) if self.left else (3, self.pitch - self.body)
        return {
            "data": {"values": [{"y": place * self.pitch} for place in places]},
            "mark": {"type": "rect", "x": 0, "x2": "width", **look},
            "encoding": {"y": pixels(f"datum.y + {top}"), "y2": pixels(f"datum.y + {bottom}")},
        }

    def names(self, starts: Sequence[float] = (0,)) -> Spec:
        middle = self.body / 2 if self.left else LINE / 2 + 5
        placed = [
            {"text": label, "y": start + place * self.pitch + middle}
            for start in starts
            for place, label in enumerate(self.labels)
        ]
        where = {"x": {"value": -_GAP if self.left else 2}, "y": pixels("datum.y")}
        return layers.words(placed, where, align="right" if self.left else "left")


def dots(plot: Plot, points: Sequence[Point], width: int) -> Spec:
    """Where a row has several dots, each series has a line of its own."""
    lines = len(plot.series) if len(points) > len({point["place"] for point in points}) else 1
    rows = _Rows.of(plot, width, max(_PITCH, _DOT_PITCH * lines + 6))
    axis = layers.value_axis(plot.rows, width - rows.left - 2 * _GAP)
    scale = {"scale": {"zero": True, "padding": 7, "nice": False}, "axis": axis | _side(plot)}
    y = rows.y(f"(datum.series + 0.75) / {lines + 0.5}" if lines > 1 else 0.5)
    marks = layers.intervals_and_dots(plot.rows, "x", scale, {"y": y})
    return {
        "height": rows.height,
        "layer": [rows.bands(), *marks, rows.names(), *_legend(plot, rows, width, axis)],
    }


def stack(plot: Plot, points: Sequence[Point], width: int) -> Spec:
    rows = _Rows.of(plot, width, _PITCH + 2)
    told = layers.measured(plot.rows)
    axis = {
        "title": wrapped(f"% of pairs: {told}", width - rows.left - 2 * _GAP),
        "grid": False,
        "tickCount": 5,
    }
    scale = {"scale": {"domain": [0, 100]}, "axis": axis | _side(plot)}
    box = {"x": scaled("start") | scale, "x2": {"field": "end"}, "y": rows.y(0.08), "y2": rows.y(0.92)}
    bars = {
        "mark": {"type": "rect", "stroke": "white"},
        "encoding": box | {"fill": as_given("colour")} | TOOLTIP,
    }
    texts = layers.cell_texts({"x": scaled("middle") | scale, "y": rows.y(0.5)})
    return {
        "height": rows.height,
        "transform": [
            {"calculate": "datum.start + datum.value", "as": "end"},
            {"calculate": "datum.start + datum.value / 2", "as": "middle"},
        ],
        "layer": [bars, texts, rows.names(), *_legend(plot, rows, width, axis)],
    }


def grid(plot: Plot, points: Sequence[Point], width: int) -> Spec:
    """Columns that do not fit go on in a further block. If numbers would take too many, only colours show."""
    rows, count = _Rows.of(plot, width), len(plot.series)
    room = width - rows.left - 2 * _GAP
    blocks = math.ceil(count / max(room // (widest(point["text"] for point in points) + 4), 1))
    numbered = blocks == 1 or blocks * (_USUAL_HEAD + rows.height) <= _MOST_NUMBERED_HEIGHT
    blocks = blocks if numbered else math.ceil(count / (room // _LEAST_CELL))
    across = math.ceil(count / blocks)
    headings, head, look = _headings([series.name for series in plot.series], min(room / across, _MOST_CELL))
    block = head + rows.height + _GAP
    start = f"floor(datum.series / {across}) * {block} + {head}"

    def x(share: float) -> Spec:
        return pixels(f"(datum.series % {across} + {share}) * min(width / {across}, {_MOST_CELL})")

    box = {"x": x(0), "x2": x(1), "y": rows.y(0, start), "y2": rows.y(1, start)}
    cells = {
        "mark": {"type": "rect", "stroke": "white", "strokeWidth": 2},
        "encoding": box | {"color": _shades(plot, room)} | TOOLTIP,
    }
    shown = "datum.text" if numbered else "datum.flagged ? '†' : ''"
    return {
        "height": block * blocks - _GAP,
        "layer": [
            cells,
            layers.cell_texts({"x": x(0.5), "y": rows.y(0.5, start)}, shown),
            rows.names([at * block + head for at in range(blocks)]),
            layers.words(headings, {"x": x(0.5), "y": pixels(f"{start} - 4 - datum.rise")}, **look),
        ],
    }


def _headings(names: Sequence[str], cell: float) -> tuple[list[Spec], float, Spec]:
    """With their height and look. They stand upright over columns that are too narrow for their words."""
    flat = [wrapped(name, cell / WIDER - 2) for name in names]
    whole = all(" ".join(lines).split() == name.split() for lines, name in zip(flat, names, strict=True))
    if whole or (cell >= _ROOMY_CELL and len(set(map(tuple, flat))) == len(names)):
        placed = [
            {"series": at, "text": text, "rise": LINE * (len(text) - 1)} for at, text in enumerate(flat)
        ]
        return placed, LINE * max(map(len, flat)) + 4, {"baseline": "bottom"}
    short = shortened(names, 22)
    placed = [{"series": at, "text": text, "rise": 0} for at, text in enumerate(short)]
    return placed, math.ceil(widest(short)) + 4, {"angle": 270, "align": "left"}


def _shades(plot: Plot, room: float) -> Spec:
    least, most = colour_range(plot)
    stops = {least: BLUE, 0: _NEUTRAL, most: VERMILION} if plot.limit else {least: _NEUTRAL, most: BLUE}
    rows = plot.rows
    title = layers.measured(rows) + ". † not usable" * any(row["flags"] for row in rows)
    return scaled("value") | {
        "scale": {"domain": list(stops), "range": list(stops.values()), "clamp": True, "interpolate": "rgb"},
        "legend": {
            "title": wrapped(title, room),
            "gradientLength": min(room, 180),
            "values": list(stops),
            "format": ",.3~r",
        },
    }


def _side(plot: Plot) -> Spec:
    return {"orient": "top" if len(plot.places) > _TALL else "bottom"}


def _legend(plot: Plot, rows: _Rows, width: int, axis: Spec) -> list[Spec]:
    above = LINE * (len(axis["title"]) + 2) if len(plot.places) > _TALL else 0
    return layers.legend(plot, -rows.left, -above, width)
