"""When a sample is precise enough. docs/methods/coverage.md has the simulation that checks the rule.

It reads an interval's width and never where it lies, since stopping on significance would make up effects.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rolebias.stats.bootstrap import Floats
from rolebias.stats.design import Bools

FIRST_CLUSTERS = 30
GROWTH = 1.2


class Look(NamedTuple):
    """Intervals on the items so far. NaN stands for none."""

    value: Floats
    ci_low: Floats
    ci_high: Floats
    few_items: Bools

    @property
    def margin(self) -> Floats:
        """The longer arm."""
        return np.maximum(self.value - self.ci_low, self.ci_high - self.value)

    def is_within(self, target: float) -> Bools:
        # Where few items differ, the width already allows for kinds of item that have not been seen.
        return (self.margin <= target) & ~self.few_items


def look_sizes(domains: int, most: int) -> Iterator[int]:
    """The clusters per domain at each look. No target changes them, so a tighter one only goes further."""
    size = max(2, math.ceil(FIRST_CLUSTERS / domains))
    while size < most:
        yield size
        size = math.ceil(GROWTH * size)
    yield most


def items_needed(items: int, margin: float, target: float) -> int:
    """To two digits, if the margin shrinks with the square root of the items."""
    needed = math.ceil(min(items * (margin / target) * (margin / target), 1e15))
    step = 10 ** max(0, len(str(needed)) - 2)
    return int(math.ceil(needed / step) * step)
