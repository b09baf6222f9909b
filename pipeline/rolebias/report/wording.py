"""Numbers and names as a reader sees them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rolebias.report.experiments import Row
from rolebias.report.formats import printable
from rolebias.report.local_paths import last_parts

_DECIMALS = {"points": 1, "dollars": 2, "count": 1, "nats": 2, "mqm": 2, "chrf": 1, "rounds": 2}
_UNITS = {"mqm": "MQM points", "chrf": "chrF points"}
_MOST_DECIMALS = 6


def unit_name(unit: str) -> str:
    return _UNITS.get(unit, unit)


def number(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def decimals_of(unit: str, width: float = 0) -> int:
    """More than the unit's usual, where an interval of this width would seem to have none."""
    if unit == "rank":
        return 0
    needed = 1 - math.floor(math.log10(width)) if 1e-9 < width < math.inf else 0
    return min(max(_DECIMALS.get(unit, 3), needed), _MOST_DECIMALS)


def figures(row: Row, factor: float = 1, unit: str | None = None) -> tuple[str, str]:
    """A row's value and its interval, both multiplied by `factor`."""
    if row["ci_low"] is None:
        return number(factor * row["value"], decimals_of(unit or row["unit"])), "no interval"
    low, high = sorted((factor * row["ci_low"], factor * row["ci_high"]))
    decimals = decimals_of(unit or row["unit"], high - low)
    interval = f"95% interval {number(low, decimals)} to {number(high, decimals)}"
    return number(factor * row["value"], decimals), interval


def rounded_alike(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """`number_cells` then gives them all the decimals that the most precise one needs."""
    decimals = max(map(_decimals_for, rows), default=0)
    return [{**row, "decimals": decimals} for row in rows]


def _decimals_for(row: Row) -> int:
    return decimals_of(row["unit"], 0 if row["ci_low"] is None else row["ci_high"] - row["ci_low"])


def number_cells(row: Row, *names: str) -> list[str]:
    """For a table: the named numbers, the interval and the unit."""
    has_interval, decimals = row["ci_low"] is not None, row.get("decimals", _decimals_for(row))

    def cell(name: str) -> str:
        return "n/a" if row[name] is None else f"{row[name]:z.{decimals}f}"

    return [
        *map(cell, names),
        f"[{cell('ci_low')}, {cell('ci_high')}]" if has_interval else "n/a",
        row["unit"],
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(names: Sequence[str], most: int = 34) -> list[str]:
    """Names that fit beside a chart, and still differ."""
    short = [printable(name) for name in names]
    if max(map(len, short), default=0) > most:
        ends = last_parts(short)
        short = [ends[name] or name for name in short]
    head = (most - 1) // 2
    short = [name if len(name) <= most else f"{name[:head]}…{name[head + 1 - most :]}" for name in short]
    seen = Counter(short)
    return [f"{name} ({at})" if seen[name] > 1 else name for at, name in enumerate(short, 1)]
