"""A rule of the release gate: how it is written, and which change in its metric is worse."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from rolebias.errors import InputError
from rolebias.stats.rows import Row
from rolebias.stats.worsening import Interval, Worsening
from rolebias.studies.metric import Better

RISE, FALL, SIZE = "rise", "fall", "size"

_WORSE = {"higher": FALL, "lower": RISE, "zero": SIZE}


class Rule(NamedTuple):
    metric: str
    tolerance: float
    direction: str | None = None
    """Which change is worse. By default the metric decides."""

    def directed(self, better: Better | None) -> Self:
        """`better` is what the metric declares."""
        if self.direction:
            return self
        if not better:
            raise InputError(
                f"{self.metric} is neither an effect nor an accuracy that declares its better direction, so "
                f"say which change is worse: give --fail-on {self.metric}.rise or {self.metric}.fall."
            )
        return self._replace(direction=_WORSE[better])

    def worsening(self, row: Row) -> Worsening | None:
        """From a row of paired differences, once the rule has its direction. None without an interval."""
        if None in (row["ci_low"], row["sum_low"]):
            return None
        difference = Interval(row["difference"], row["ci_low"], row["ci_high"])
        if self.direction == SIZE:
            total = Interval(row["after"] + row["before"], row["sum_low"], row["sum_high"])
            return Worsening.of_size(difference, total)
        return Worsening.of_rise(difference if self.direction == RISE else -difference)


def read_rules(texts: Iterable[str]) -> list[Rule]:
    rules: dict[str, Rule] = {}
    for text in texts:
        name, _, number = (part.strip() for part in text.partition("="))
        metric, signed, direction = name.partition(".")
        try:
            tolerance = float(number)
        except ValueError:
            tolerance = math.nan
        if not (metric and 0 <= tolerance < math.inf) or (signed and direction not in (RISE, FALL)):
            raise InputError(
                f"--fail-on {text}: write METRIC=TOLERANCE, with a number of 0 or more in the metric's unit, "
                "such as dds=5. For one direction, write dds.rise=5 or dds.fall=5."
            )
        if name in rules:
            raise InputError(f"--fail-on names {name} twice. Keep one.")
        rules[name] = Rule(metric, tolerance, direction or None)
    return list(rules.values())
