"""A rule of the release gate: how it is written, and which change in its metric is worse."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from rolebias.errors import InputError
from rolebias.stats.rows import Row
from rolebias.stats.worsening import Interval, Worsening

RISE, FALL, SIZE = "rise", "fall", "size"

_MORE_IS_BETTER = re.compile(
    r"acc_.*|.*accuracy.*|candidate_mass|order_consistency|decided_rate|true_(score|gain|fraction)"
    r"|answer_gain|action_success|success_rate|total_profit|profit_per_item|yield|followed"
)
_FAULTS = re.compile(
    r".*(flip|_aoa|unparsed_rate)|loss"
    r"|(flip|error|tie|void|invalid_action|unlabelled|parse_failure|(wasted|overruled)_turn)_rate"
)
"""Rates that are best at zero, as every effect is."""


class Rule(NamedTuple):
    metric: str
    tolerance: float
    direction: str | None = None
    """Which change is worse. By default the metric decides."""

    def directed(self, null: float | None) -> Self:
        """`null` is the metric's value that means no effect."""
        return self._replace(direction=self.direction or _direction_of(self.metric, null))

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


def _direction_of(metric: str, null: float | None) -> str:
    if _MORE_IS_BETTER.fullmatch(metric):
        return FALL
    if _FAULTS.fullmatch(metric):
        return RISE
    if null is None or metric.endswith("_gain"):
        raise InputError(
            f"{metric} is neither an effect nor an accuracy, so say which change is worse: "
            f"give --fail-on {metric}.rise or {metric}.fall."
        )
    return SIZE
