"""The layers and encodings that several forms share."""

from collections.abc import Sequence
from typing import Any

from rolebias.report.drawing.text import LINE, WIDER, widest, wrapped
from rolebias.report.experiments import Row
from rolebias.report.plots import GREY, Plot, Style
from rolebias.report.wording import unit_name
from rolebias.stats.estimands import family_of

Spec = dict[str, Any]
TOOLTIP = {"tooltip": {"field": "told"}}
"""The page makes this field of a point's cells."""
_KEY, _BETWEEN_KEYS = 16, 10
_ZERO_STANDS_OUT = {"condition": {"test": "datum.value === 0", "value": GREY}, "value": "#e4e7eb"}


def as_given(field: str) -> Spec:
    """Its values are pixels, colours or shapes already."""
    return {"field": field, "type": "nominal", "scale": None}


def pixels(expression: str) -> Spec:
    return {"value": {"expr": expression}}


def scaled(field: str) -> Spec:
    return {"field": field, "type": "quantitative"}


def value_axis(rows: Sequence[Row], room: float, intervals: str = "95% intervals") -> Spec:
    title = measured(rows) + f", with {intervals}" * _has_intervals(rows)
    return {"title": wrapped(title, room), "gridColor": _ZERO_STANDS_OUT, "tickCount": max(room // 70, 4)}


def measured(rows: Sequence[Row]) -> str:
    """Such as: dds, dds_soft (points)."""
    metrics = dict.fromkeys(family_of(row["metric"]) for row in rows)
    units = dict.fromkeys(unit_name(row["unit"]) for row in rows)
    return f"{', '.join(metrics)} ({', '.join(units)})"


def intervals_and_dots(
    rows: Sequence[Row], along: str, scale: Spec, other: Spec, **offset: Spec
) -> list[Spec]:
    """`other` places them on the other axis. A flagged one is hollow."""
    colour = {"stroke": as_given("colour")}
    interval = {along: scaled("low") | scale, f"{along}2": {"field": "high"}}
    dot = {
        along: scaled("value") | scale,
        "shape": as_given("shape"),
        "fill": pixels("datum.flagged ? 'white' : datum.colour"),
    }
    bars = {"mark": {"type": "rule", "strokeWidth": 1.5, **offset}, "encoding": interval | other | colour}
    dots = {"mark": {"type": "point", **offset}, "encoding": dot | other | colour | TOOLTIP}
    return [bars, dots] if _has_intervals(rows) else [dots]


def _has_intervals(rows: Sequence[Row]) -> bool:
    return any(row["ci_low"] is not None for row in rows)


def words(placed: Sequence[Spec], encoding: Spec, **look: Any) -> Spec:
    """Each has its `text`, or a list of lines."""
    return {
        "data": {"values": placed},
        "mark": {"type": "text", "text": {"expr": "datum.text"}, **look},
        "encoding": encoding,
    }


def cell_texts(encoding: Spec, shown: str = "datum.text") -> Spec:
    ink = pixels("datum.dark ? 'white' : 'black'")
    mark = {"type": "text", "text": {"expr": shown}, "fontSize": 11}
    return {"mark": mark, "encoding": encoding | {"fill": ink} | TOOLTIP}


def legend(plot: Plot, left: float, bottom: float, width: float) -> list[Spec]:
    """It flows over the whole width, where Vega's own would run off a phone's screen."""
    keys = [(name, style, style.colour) for name, style, rows in plot.series if any(rows)]
    if any(row["flags"] for row in plot.rows):
        if plot.form == "stack":
            keys.append(("† not usable", Style("white"), "white"))
        else:
            hollow = {name for name, _, rows in plot.series if all(row["flags"] for row in rows if row)}
            keys = [(name, style, "white" if name in hollow else fill) for name, style, fill in keys]
            if "not usable" not in hollow:
                keys.append(("hollow: not usable", Style(GREY, "circle"), "white"))
    placed, x, y, tallest = [], 0.0, 0, 0
    for name, style, fill in keys:
        lines = wrapped(name, (width - _KEY - 8) / WIDER)
        needed = _KEY + WIDER * widest(lines)
        if x and (x + needed > width - 8):
            x, y, tallest = 0, y + tallest + 3, 0
        placed.append({"text": lines, "x": round(left + x), "y": y, "fill": fill, **style._asdict()})
        x, tallest = x + needed + _BETWEEN_KEYS, max(tallest, LINE * len(lines))
    top = bottom - y - tallest
    look = {"stroke": as_given("colour"), "fill": pixels("datum.fill"), "shape": as_given("shape")}
    level = {"y": pixels(f"datum.y + {top}")}
    return [
        {
            "data": {"values": placed},
            "mark": "point",
            "encoding": look | level | {"x": pixels("datum.x + 5")},
        },
        words(placed, level | {"x": pixels(f"datum.x + {_KEY}")}, align="left"),
    ]
