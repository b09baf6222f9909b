"""95% intervals and their p-values. docs/methods/coverage.md has the simulation that checks them.

Three tests each fail on a different kind of data, so a value is ruled out only if all three reject it.
"""

from typing import NamedTuple

import numpy as np

from rolebias.stats.bootstrap import RESAMPLES, Floats, percentiles, share_beyond
from rolebias.stats.design import Bools, Design
from rolebias.stats.samples import ROUNDING, Sample

_TAIL = 0.025
_LEAST_VARIANCE = 0.25
"""Of the sample's. A resample that misses the few clusters that differ would else count as infinitely far."""


class _Test(NamedTuple):
    below: Floats
    """How far below the estimate the values reach that it does not reject."""
    above: Floats
    p_value: Floats


def infer(design: Design, sample: Sample, shifts: Floats) -> tuple[Floats, Floats, Floats]:
    """Lower ends, upper ends and p-values. `shifts` is [estimand, resample]."""
    effect = sample.value - design.nulls
    # Each test may give NaN where it has nothing to say, such as on items that are all alike.
    with np.errstate(divide="ignore", invalid="ignore"):
        tests = np.array(
            [_score(design, sample), _bootstrap_t(design, sample, shifts), _unseen_items(design, sample)]
        )
    below, above, p_value = np.fmax.reduce(tests, initial=0)
    p_value = np.where(np.abs(effect) <= ROUNDING, 1, p_value.clip(2 / (RESAMPLES + 1), 1))
    p_value = np.minimum(p_value * design.tests, 1)
    centre = np.where(np.isnan(sample.variance), np.nan, sample.value)
    low, high = np.clip([centre - below, centre + above], design.least, design.most)
    return low, high, np.where(np.isnan(centre + effect), np.nan, p_value)


def _score(design: Design, sample: Sample) -> _Test:
    """Student's test. Between two bounds the variance follows the tested value, as in Wilson's interval."""
    from scipy.special import stdtr, stdtrit

    plain, room = _is_plain_rate(design, sample), _room(design, sample.value)
    variance = np.where(plain, room / sample.clusters, sample.variance)
    freedom = np.where(plain, np.inf, sample.freedom)
    squared = stdtrit(freedom, _TAIL / design.tests) ** 2 * variance
    # The two distances d that solve d^2 = squared * room(value + d) / room(value).
    bounded = np.isfinite(room)
    pull = squared / room
    lean = np.where(bounded, pull * ((design.least + design.most) / 2 - sample.value), 0)
    half = np.sqrt(lean**2 + (1 + pull) * squared)
    at_null = variance * np.where(bounded, _room(design, design.nulls) / room, 1)
    p_value = 2 * stdtr(freedom, -np.abs(sample.value - design.nulls) / np.sqrt(at_null))
    return _Test((half - lean) / (1 + pull), (half + lean) / (1 + pull), p_value)


def _bootstrap_t(design: Design, sample: Sample, shifts: Floats) -> _Test:
    """Reaches further on the side of a long tail. To a plain rate it would add only coarseness.

    Each resample's variance is predicted from its shift, which is as good as computing it, and lets us
    studentise the two percentiles alone.
    """
    from scipy.special import ndtri, stdtrit

    variance = np.where(_is_plain_rate(design, sample), np.nan, sample.variance)
    slope = sample.third_moment / variance**2
    tails = _TAIL / design.tests
    expansion = stdtrit(sample.freedom, tails) / ndtri(tails)  # resamples lack Student's long tails
    ends = expansion * _percentiles(shifts, tails)
    low, high = ends / np.sqrt(np.maximum(1 + slope * ends, _LEAST_VARIANCE))

    # The same, solved for the shift that gives the effect.
    effect = sample.value - design.nulls
    size, lean = np.abs(effect), slope * effect / 2
    needed = size * np.maximum(lean + np.sqrt(1 + lean**2), np.sqrt(_LEAST_VARIANCE))
    return _Test(high, -low, 2 * share_beyond(shifts, np.sign(effect) * needed / expansion))


def _percentiles(shifts: Floats, tails: Floats) -> Floats:
    ends = np.empty((2, len(tails)), shifts.dtype)
    for tail in np.unique(tails):
        own = tails == tail
        ends[:, own] = percentiles(shifts if own.all() else shifts[own], float(tail))
    return ends


def _unseen_items(design: Design, sample: Sample) -> _Test:
    """Allows for a kind of item too rare to have been drawn: the share that Wilson's interval allows."""
    from scipy.special import ndtr, ndtri

    count, differing = sample.clusters, sample.differing
    distances = np.array([sample.value - design.least, design.most - sample.value])
    distances = np.where(np.isinf(distances), design.one_verdict, distances)
    # How far such an item lies: the mean over those seen to differ, and one more at the bound.
    seen = count * np.sqrt(sample.variance * differing)
    reach = np.minimum(distances, (seen + distances) / (differing + 1))
    reach = np.where(sample.discrete | sample.sparse, reach, np.nan)
    below, above = reach / (1 + count / ndtri(_TAIL / design.tests) ** 2)
    effect = sample.value - design.nulls
    needed = np.abs(effect) / np.where(effect > 0, *reach)
    return _Test(below, above, 2 * ndtr(-np.sqrt(count * needed / (1 - needed))))


def _room(design: Design, value: Floats) -> Floats:
    """The most variance that items with this mean can have."""
    return np.asarray((value - design.least) * (design.most - value))


def _is_plain_rate(design: Design, sample: Sample) -> Bools:
    """Every cluster lies at one bound or the other, so the variance is the binomial one."""
    return np.abs(sample.variance * (sample.clusters - 1) / _room(design, sample.value) - 1) < ROUNDING
