"""How much worse a number has become, with an interval that holds near zero too."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from rolebias.stats.samples import ROUNDING

_POWER = 0.8
_MARGIN = 1 + NormalDist().inv_cdf(_POWER) / NormalDist().inv_cdf(0.975)
"""The half-widths between an estimate and a limit at which a new sample clears the limit that often."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.value, -self.high, -self.low)


class Worsening(NamedTuple):
    """The largest, over some cases, of the least of each case's parts. Each part is a sum of means."""

    cases: Sequence[Sequence[Interval]]

    @classmethod
    def of_size(cls, difference: Interval, total: Interval) -> "Worsening":
        """|a| - |b| is the larger of min(a - b, a + b) and min(b - a, -a - b).

        So no sign is read from the sample, which near zero would be read wrongly half the time.
        """
        return cls([(difference, total), (-difference, -total)])

    @classmethod
    def of_rise(cls, difference: Interval) -> "Worsening":
        return cls([(difference,)])

    @property
    def interval(self) -> Interval:
        return Interval(*(max(min(part[end] for part in case) for case in self.cases) for end in range(3)))

    def growth_needed(self, tolerance: float) -> float | None:
        """How many times the items would settle it four times in five, if the estimates are right."""
        value = self.interval.value
        if abs(value - tolerance) <= ROUNDING:
            return None

        def growth(gap: float, reach: float) -> float:
            return (_MARGIN * reach / gap) ** 2 if gap > 0 else math.inf

        if value < tolerance:
            return max(
                min(growth(tolerance - p.value, p.high - p.value) for p in case) for case in self.cases
            )
        return min(max(growth(p.value - tolerance, p.value - p.low) for p in case) for case in self.cases)
