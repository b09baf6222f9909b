"""Lines over rounds, runs or the steps of training."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rolebias.report.drawing import layers
from rolebias.report.drawing.layers import Spec, as_given, pixels, scaled
from rolebias.report.drawing.points import Point
from rolebias.report.drawing.text import LINE, widest
from rolebias.report.experiments import Row
from rolebias.report.plots import Plot

_AXIS = 45
"""About the room that an upright axis takes."""


def lines(plot: Plot, points: Sequence[Point], width: int) -> Spec:
    """Series in a second unit get an axis on the right."""
    height = min(round(0.55 * width), 280)
    by_unit: dict[str, list[tuple[int, Row]]] = defaultdict(list)
    for _, series, row in plot.numbers():
        by_unit[row["unit"]].append((series, row))
    names: list[Spec] = []
    if plot.steps:
        axis = {
            "title": plot.across,
            "grid": False,
            "format": ",d",
            "tickMinStep": 1,
            "tickCount": width // 90,
        }
        x = scaled("x") | {"scale": {"zero": False, "nice": False, "padding": 16}, "axis": axis}
    else:
        axis = {"title": plot.across, "grid": False, "labels": False}
        x = scaled("x") | {"scale": {"domain": [-0.5, len(plot.places) - 0.5], "nice": False}, "axis": axis}
        names, axis["titlePadding"] = _place_names(plot, x, width - 2 * _AXIS)
    groups = [_group(plot, own, x, height, right=bool(at)) for at, own in enumerate(by_unit.values())]
    on_right = {series for own in list(by_unit.values())[1:] for series, _ in own}
    keyed = [s._replace(name=s.name + " (right axis)" * (at in on_right)) for at, s in enumerate(plot.series)]
    return {
        "height": height,
        "layer": [*groups, *names, *layers.legend(plot._replace(series=keyed), -_AXIS + 10, -8, width)],
        "resolve": {"scale": {"y": "independent"}},
    }


def _group(plot: Plot, own: Sequence[tuple[int, Row]], x: Spec, height: int, *, right: bool) -> Spec:
    intervals = "95% intervals of the change" if plot.steps else "95% intervals"
    rows = [row for _, row in own]
    axis = layers.value_axis(rows, height, intervals)
    axis |= {"orient": "right", "grid": False} if right else {}
    scale = {"scale": {"zero": False, "padding": 8}, "axis": axis}
    dodge = {"xOffset": {"expr": "datum.aside"}}
    level = {"y": scaled("value") | scale, "stroke": as_given("colour")}
    joined = {"x": x, "detail": {"field": "stretch", "type": "nominal"}}
    marks = [{"mark": {"type": "line", "strokeWidth": 1.5, **dodge}, "encoding": level | joined}]
    if plot.steps:
        # An interval that clears this line is a change from the start.
        mark = {"type": "rule", "strokeDash": [3, 3], "opacity": 0.6}
        marks.append({"transform": [{"filter": "datum.first"}], "mark": mark, "encoding": level})
    return {
        "transform": [{"filter": {"field": "series", "oneOf": sorted({series for series, _ in own})}}],
        "layer": [*marks, *layers.intervals_and_dots(rows, "y", scale, {"x": x}, **dodge)],
    }


def _place_names(plot: Plot, x: Spec, room: float) -> tuple[list[Spec], int]:
    """As many as fit, counted from the last, and their height. A time goes under its date."""
    names = [name.split() for name in plot.places]
    every = math.ceil(len(names) * (widest(word for name in names for word in name) + 12) / room)
    placed = [{"x": place, "text": names[place]} for place in range(len(names) - 1, -1, -every)]
    layer = layers.words(placed, {"x": x, "y": pixels("height + 5")}, baseline="top")
    return [layer], LINE * max(map(len, names)) + 8
