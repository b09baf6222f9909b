"""How much worse a number has become, with an interval that holds near zero too."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

from rolebias.stats.samples import ROUNDING

_TAIL = 0.025
_POWER = 0.8
_MARGIN = 1 + NormalDist().inv_cdf(_POWER) / NormalDist().inv_cdf(1 - _TAIL)
"""The half-widths between an estimate and a limit at which a new sample clears the limit that often."""


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def __neg__(self) -> "Interval":
        return Interval(-self.value, -self.high, -self.low)

    def widened(self, factor: float) -> "Interval":
        value, low, high = self
        return Interval(value, value - factor * (value - low), value + factor * (high - value))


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

    def corrected(self, checks: int, clusters: int) -> Interval:
        """The interval at the level of 5% over `checks`. Each part widens as Student's interval would."""
        from scipy.special import stdtrit

        factor = float(stdtrit(clusters - 1, _TAIL / checks) / stdtrit(clusters - 1, _TAIL))
        return Worsening([[part.widened(factor) for part in case] for case in self.cases]).interval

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


def holm(domains: Mapping[str, tuple[Worsening, int]], tolerance: float) -> dict[str, Interval]:
    """The domains that are worse by more than the tolerance, from each one's worsening and clusters."""
    found: dict[str, Interval] = {}
    while left := {name: domain for name, domain in domains.items() if name not in found}:
        intervals = {name: each.corrected(len(left), clusters) for name, (each, clusters) in left.items()}
        if not (beyond := {name: i for name, i in intervals.items() if i.low > tolerance + ROUNDING}):
            break
        found |= beyond
    return found
