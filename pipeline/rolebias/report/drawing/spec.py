"""A plot's whole spec, but for its points."""

from collections.abc import Sequence

from rolebias.report.drawing import rows
from rolebias.report.drawing.layers import Spec
from rolebias.report.drawing.lines import lines
from rolebias.report.drawing.points import Point
from rolebias.report.drawing.text import FONT, LINE, SIZE, wrapped
from rolebias.report.plots import GREY, INK, Plot

LEAST_WIDTH = 300
_PADDING = 4
_FORMS = {"dots": rows.dots, "stack": rows.stack, "grid": rows.grid, "lines": lines}
_LABELS = {"labelFontSize": SIZE - 1, "labelColor": INK}
_TITLES = {"titleFontSize": SIZE, "titleColor": INK, "titleFontWeight": "normal", "titleLineHeight": LINE}
CONFIG = {
    "font": FONT,
    # The page gives each chart's numbers as a table instead.
    "aria": False,
    "view": {"stroke": None},
    "axis": {"domain": False, "ticks": False, "labelPadding": 5, **_LABELS, **_TITLES},
    "axisX": {"labelFlush": 10},
    "legend": {
        "orient": "bottom",
        "offset": 8,
        "gradientThickness": 8,
        "titleLimit": 0,
        **_LABELS,
        **_TITLES,
    },
    "point": {"size": 50, "strokeWidth": 1.5, "opacity": 1},
    "text": {"fontSize": SIZE, "fill": INK, "lineHeight": LINE},
    "title": {"anchor": "start", "fontSize": SIZE + 1, "color": INK, "subtitleColor": GREY, "offset": 8},
}


def spec_of(plot: Plot, points: Sequence[Point], width: int) -> Spec:
    """It also holds at any larger width. It wants `CONFIG`, and the data set `points`."""
    return _FORMS[plot.form](plot, points, width) | {
        "width": width,
        "padding": _PADDING,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "data": {"name": "points"},
    }


def heading(title: str, subtitles: Sequence[str], width: int) -> Spec:
    room = width - 4 * _PADDING
    return {
        "text": wrapped(title, 0.85 * room),
        "subtitle": [line for text in subtitles for line in wrapped(text, room, 5)],
    }
