"""A plot's numbers as Vega's data, which is the same at every width."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from rolebias.report.experiments import Row
from rolebias.report.formats import printable
from rolebias.report.meanings import flag_words
from rolebias.report.plots import PALE, Plot
from rolebias.report.wording import decimals_of, figures, number, unit_name

Point = dict[str, Any]
HEADINGS = ("Of", "Series", "Value", "95% interval", "Metric", "Items", "Flags")
"""Of each point's `cells`, from which the page makes a tooltip and a table."""
_LEAST_LABELLED_PERCENT = 10
_DODGE, _MOST_DODGE = 5, 20


def points_of(plot: Plot) -> list[Point]:
    points = [_point(plot, place, series, row) for place, series, row in plot.numbers()]
    if plot.form == "grid":
        _shade(plot, points)
    elif plot.form == "stack":
        _pile(plot, points)
    elif plot.form == "lines":
        _join(plot, points)
        _dodge(points)
    return points


def _point(plot: Plot, place: int, at: int, row: Row) -> Point:
    name, style, _ = plot.series[at]
    value, interval = figures(row)
    interval = interval.removeprefix("95% interval ")
    if change := row.get("change"):  # the interval is not this value's own
        moved, ends = figures(change)
        interval = f"change of {moved}: {ends.removeprefix('95% interval ')}"
    cells = [
        plot.places[place],
        name,
        f"{value} {unit_name(row['unit'])}",
        interval,
        row["metric"],
        row["n_items"],
        flag_words(row["flags"]),
    ]
    return {
        "place": place,
        "series": at,
        **{end.removeprefix("ci_"): _rounded(row[end]) for end in ("value", "ci_low", "ci_high")},
        "colour": style.colour,
        "shape": style.shape,
        "flagged": bool(row["flags"]),
        "cells": list(map(printable, cells)),
    }


def colour_range(plot: Plot) -> tuple[float, float]:
    if plot.limit:
        return -plot.limit, plot.limit
    values = [row["value"] for row in plot.rows]
    least, most = min(0, *values), max(0, *values)
    return least, most if most > least else 1


def _shade(plot: Plot, points: list[Point]) -> None:
    largest = max(plot.rows, key=lambda row: abs(row["value"]))
    decimals = decimals_of(largest["unit"], abs(largest["value"]))
    least, most = colour_range(plot)
    for point, row in zip(points, plot.rows, strict=True):
        depth = -row["value"] / most if plot.limit else (row["value"] - least) / (most - least)
        point.update(text=number(row["value"], decimals) + "†" * point["flagged"], dark=depth > 0.8)


def _pile(plot: Plot, points: list[Point]) -> None:
    filled = [0.0] * len(plot.places)
    for point in points:
        start = filled[point["place"]]
        filled[point["place"]] += point["value"]
        text = number(point["value"], 0) * (point["value"] >= _LEAST_LABELLED_PERCENT)
        point.update(start=start, text=text + "†" * (point["flagged"] and point["value"] >= 3))
        point.update(dark=point["colour"] != PALE)


def _join(plot: Plot, points: list[Point]) -> None:
    """A line breaks where the protocol changes, and at a missed place. Runs may differ in their steps."""
    last: dict[int, tuple[Point, Row]] = {}
    for at, (point, (place, series, row)) in enumerate(zip(points, plot.numbers(), strict=True)):
        point.update(x=plot.steps[place] if plot.steps else place, stretch=at, first=series not in last)
        if series in last:
            before, its_row = last[series]
            if plot.steps or (before["place"] == place - 1 and its_row["protocol"] == row["protocol"]):
                point["stretch"] = before["stretch"]
        last[series] = point, row


def _dodge(points: list[Point]) -> None:
    """Only points that share a place step aside, and never so far that they seem to be at another."""
    for _, group in groupby(points, itemgetter("place")):
        gaps = len(together := list(group)) - 1
        for at, point in enumerate(together):
            point["aside"] = round((at - gaps / 2) * min(_DODGE, _MOST_DODGE / max(gaps, 1)), 1)


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.5g}")
