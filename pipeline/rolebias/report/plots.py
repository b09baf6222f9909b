"""The forms of chart, as plain data for plotly.js. What they have in common is in page.js."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rolebias.report.experiments import Row
from rolebias.report.formats import printable
from rolebias.report.meanings import flag_words
from rolebias.report.wording import counted, decimals_of, figures, number, shortened, unit_name

Spec = dict[str, Any]
Column = Sequence[Row | None]
"""A number for each row of a chart."""

# Okabe and Ito's colours, which all kinds of colour vision tell apart. Each has a shape as well.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
INK, GREY, PALE = "#26303b", "#6b7580", "#c9cfd6"
_DIVERGING = [[0, BLUE], [0.5, "#f6f6f4"], [1, VERMILION]]
_SEQUENTIAL = [[0, "#f6f6f4"], [1, BLUE]]
_MOST_NUMBERED_COLUMNS = 16
_PITCH = 24


class Style(NamedTuple):
    colour: str
    symbol: str


STYLES = tuple(
    map(
        Style,
        (INK, ORANGE, GREEN, PURPLE, SKY, VERMILION),
        ("circle", "diamond", "square", "triangle-up", "triangle-down", "hexagon"),
    )
)


def plain(text: str) -> str:
    """Plotly reads tags and entities in every text that it draws."""
    # Its export decodes entities once more, unless something invisible follows the ampersand.
    return html.escape(printable(text).replace("&", "&\N{WORD JOINER}"), quote=False)


def wrapped(text: str, width: int, lines: int) -> str:
    return "<br>".join(map(plain, textwrap.wrap(printable(text), width, max_lines=lines, placeholder="…")))


def marks(name: str, style: Style, rows: Column, names: Sequence[str], along: str) -> Spec:
    """Values with their intervals along one axis; the caller adds the other. A flagged one is hollow."""

    def reach(end: str) -> list[float | None]:
        return [
            _rounded(abs(row[end] - row["value"])) if row and row[end] is not None else None for row in rows
        ]

    # The legend takes the first mark's look, even where that has no value.
    all_flagged = all(row["flags"] for row in rows if row)
    hollow = [bool(row["flags"]) if row else all_flagged for row in rows]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": wrapped(name, 60, 2),
        along: _values(rows),
        f"error_{along}": {"array": reach("ci_high"), "arrayminus": reach("ci_low"), "color": style.colour},
        "marker": {
            "color": ["white" if flagged else style.colour for flagged in hollow],
            "line": {"color": style.colour},
            "symbol": style.symbol,
        },
        "line": {"color": style.colour},
        "hovertext": list(map(_hover, names, rows)),
    }


def dots(labels: Sequence[str], series: Sequence[tuple[str, Style, Column]], *, spread: bool = True) -> Spec:
    """A row for each label. With `spread`, each series has a line of its own in the row."""
    lines = len(series) if spread else 1
    data = []
    for at, (name, style, rows) in enumerate(series):
        offset = 0.7 * (at - (lines - 1) / 2) / lines if spread else 0
        places = [round(place + offset, 3) for place in range(len(labels))]
        data.append(marks(name, style, rows, labels, "x") | {"y": places})
    stripes = [
        {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": place - 0.5, "y1": place + 0.5}
        for place in range(1, len(labels), 2)
    ]
    axis = {"title": {"text": _unit([rows for _, _, rows in series])}, "rangemode": "tozero"}
    return {
        "data": data,
        "layout": _rows(labels, axis, max(_PITCH, 11 * lines)) | {"shapes": stripes},
    }


def stack(labels: Sequence[str], series: Mapping[str, Column]) -> Spec:
    """Of up to four percentages."""
    data = [
        {
            "type": "bar",
            "orientation": "h",
            "name": plain(name),
            "x": _values(rows),
            "y": list(range(len(labels))),
            "marker": {"color": colour},
            "text": [_cell(row, 0) if row and row["value"] >= 8 else "" for row in rows],
            "hovertext": [_hover(f"{label}: {name}", row) for label, row in zip(labels, rows, strict=True)],
        }
        for (name, rows), colour in zip(series.items(), (VERMILION, BLUE, PALE, GREY), strict=False)
    ]
    axis = {"title": {"text": "% of pairs"}, "range": [0, 100]}
    return {"data": data, "layout": _rows(labels, axis) | {"barmode": "stack"}}


def grid(labels: Sequence[str], columns: Mapping[str, Column], limit: float | None = None) -> Spec:
    """A heat map. With a `limit` it is of an effect, and its colours part at zero and end there."""
    table = list(zip(*columns.values(), strict=True))
    largest = max((row for rows in table for row in rows if row), key=lambda row: abs(row["value"]))
    decimals = decimals_of(largest["unit"], abs(largest["value"]))
    numbered = len(columns) <= _MOST_NUMBERED_COLUMNS
    scale = (
        {"zmin": -limit, "zmax": limit, "colorscale": _DIVERGING} if limit else {"colorscale": _SEQUENTIAL}
    )
    heat = {
        "type": "heatmap",
        "z": list(map(_values, table)),
        "text": [[_cell(row, decimals if numbered else None) for row in rows] for rows in table],
        "hovertext": [
            [_hover(f"{label}: {name}", row) for name, row in zip(columns, rows, strict=True)]
            for label, rows in zip(labels, table, strict=True)
        ],
        "colorbar": {
            "title": {"text": _unit(table).rpartition(" ")[2]},
            "len": min(40 + _PITCH * len(labels), 240),
        },
    }
    axis = _ticks(shortened(list(columns), 22)) | {"side": "top", "showgrid": False, "zeroline": False}
    layout = _rows(labels, axis | {"fixedrange": True}, around=60) | {"showlegend": False}
    return {"data": [heat | scale], "layout": layout}


def lines(data: Sequence[Spec], steps: Sequence[str], across: str, up: str) -> Spec:
    """`data` has the places 0, 1, … on its x axis, of which `steps` are the names."""
    every = -(-len(steps) // max(110 // max(map(len, steps)), 1))
    places = range(len(steps) - 1, -1, -every)
    axis = {
        "tickvals": list(places),
        "ticktext": [plain(steps[place]) for place in places],
        "title": {"text": across},
        "range": [-0.5, len(steps) - 0.5],
        "zeroline": False,
        "showgrid": False,
    }
    layout = {"height": 340, "xaxis": axis, "yaxis": {"title": {"text": plain(unit_name(up))}}}
    return {"data": [trace | {"mode": "lines+markers"} for trace in data], "layout": layout}


def curves(data: Sequence[Spec], across: str, up: str) -> Spec:
    """As `lines`, along an axis of numbers."""
    axes = {"xaxis": {"title": {"text": across}, "zeroline": False}, "yaxis": {"title": {"text": plain(up)}}}
    return {"data": [trace | {"mode": "lines+markers"} for trace in data], "layout": {"height": 340, **axes}}


def _rows(labels: Sequence[str], across: Spec, pitch: int = _PITCH, around: int = 100) -> Spec:
    axis = {"range": [len(labels) - 0.5, -0.5], "zeroline": False, "showgrid": False, "fixedrange": True}
    roomy = pitch + (12 if len(labels) <= 8 else 0)
    return {
        "height": around + roomy * len(labels),
        "yaxis": _ticks(shortened(labels)) | axis,
        # The foot of a tall chart is off the screen.
        "xaxis": {"side": "top" if len(labels) > 20 else "bottom"} | across,
    }


def _ticks(names: Sequence[str]) -> Spec:
    """Places are numbers, since Plotly would take some names for dates or numbers."""
    return {"tickvals": list(range(len(names))), "ticktext": list(map(plain, names))}


def _unit(columns: Sequence[Column]) -> str:
    return plain(next((unit_name(row["unit"]) for rows in columns for row in rows if row), ""))


def _values(rows: Column) -> list[float | None]:
    return [_rounded(row["value"]) if row else None for row in rows]


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _cell(row: Row | None, decimals: int | None) -> str:
    if not row:
        return ""
    return ("" if decimals is None else number(row["value"], decimals)) + ("†" if row["flags"] else "")


def _hover(name: str, row: Row | None) -> str:
    if not row:
        return ""
    value, interval = figures(row)
    told = [
        f"{row['metric']} {value}, {interval}",
        "; ".join(filter(None, [counted(row["n_items"], "item"), flag_words(row["flags"])])),
    ]
    return "<br>".join([plain(name) if len(name) <= 60 else wrapped(name, 60, 4), *map(plain, told)])
