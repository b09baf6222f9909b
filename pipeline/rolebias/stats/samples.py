"""What the items say about each estimand: its value, its variance, and how much evidence is behind them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rolebias.stats.bootstrap import Floats
from rolebias.stats.design import Bools, Design, Items

ROUNDING = 1e-9
# `python -m benchmarks.coverage` shows what these catch.
FEW_CLUSTERS = 15
FEW_AT_AN_END = 5
MANY_DOMAINS = 10
SPARSE_SHARE = 1 / 3


class Sample(NamedTuple):
    """Each array has one entry per estimand."""

    value: Floats
    variance: Floats
    """NaN where there are not two clusters."""
    third_moment: Floats
    clusters: Floats
    """Behind the thinnest term. Over several domains, how many in one domain would be as precise."""
    freedom: Floats
    """Student's degrees of freedom: fewer where clusters are uneven."""
    discrete: Bools
    """It counts verdicts or other events."""
    sparse: Bools
    """It is bounded and most items hardly differ, as a sure model's probabilities do."""
    differing: Floats
    """The clusters that depart from the usual value. Measurements count as shares of the largest."""
    at_an_end: Floats
    """In how many domains an arcsine is of a proportion so near 0 or 1 that it is biased."""

    @property
    def few_items(self) -> Bools:
        # A few measurements can hide a long tail. Verdicts have none beyond the allowance for unseen items.
        may_hide_a_tail = ~self.discrete & (self.clusters.round(6) < FEW_CLUSTERS)
        # One domain's interval holds its bias, but a mean over domains shrinks only the interval.
        return may_hide_a_tail | (self.at_an_end >= MANY_DOMAINS) | np.isnan(self.variance)


def in_domain(design: Design, items: Items) -> tuple[Sample, Floats]:
    """With each cluster's influence, as [cluster, estimand]."""
    values, weights, _ = items
    sums, sizes = items.per_cluster(values * weights), items.per_cluster(weights)
    totals = sizes.sum(axis=0)
    divisors = np.where(totals > 0, totals, 1)
    means, shares = sums.sum(axis=0) / divisors, sizes / divisors
    clusters = (sizes > 0).sum(axis=0)

    usual = _medians(values, weights > 0)
    filled = np.where(weights > 0, values, usual)
    # Counted on the whole estimand, since its terms may all vary and yet cancel.
    whole, used = filled @ design.coefficients, design.any_term(weights > 0)
    departures = items.per_cluster(used * np.abs(whole - _medians(whole, used)))
    departures *= departures > ROUNDING
    discrete = design.from_verdicts | (design.shares & design.any_term((usual == 0) | (usual == 1)))
    in_largest = departures.sum(axis=0) / departures.max(axis=0).clip(min=ROUNDING)
    differing = np.where(discrete, np.count_nonzero(departures, axis=0), in_largest)
    # Where the terms have different items, those that differ in one say nothing of what another has missed.
    in_each_term = np.count_nonzero(items.per_cluster(1.0 * (filled != usual)), axis=0)

    entered, slopes, hidden = _arcsines(means, clusters, design.arcsine)
    # Where no item differs, all that is left is the mean's rounding.
    influence = (sums / divisors - shares * means) * (slopes * (filled != usual).any(axis=0))
    # A cluster pulls the mean towards itself, which hides part of its distance (the CR2 correction).
    corrected = (influence / np.sqrt((1 - shares).clip(min=ROUNDING))) @ design.coefficients
    parts = corrected**2
    fewest = design.fewest(clusters)
    rarer_side = np.minimum(means, 1 - means) * totals
    sample = Sample(
        # A mean that lacks one of its orders is not balanced, so it has no value.
        value=np.where(design.any_term(totals == 0), np.nan, entered @ design.coefficients),
        variance=np.where(fewest < 2, np.nan, parts.sum(axis=0) + hidden @ design.coefficients**2),
        third_moment=(parts * corrected).sum(axis=0),
        clusters=fewest,
        freedom=design.fewest(1 / (shares**2).sum(axis=0).clip(min=ROUNDING) - 1).clip(min=1),
        discrete=discrete,
        sparse=np.isfinite(design.most - design.least)
        & (_effective_count(departures) < SPARSE_SHARE * fewest),
        differing=np.where(design.unpaired, np.minimum(differing, design.fewest(in_each_term)), differing),
        at_an_end=1.0 * design.any_term(design.arcsine & (rarer_side < FEW_AT_AN_END)),
    )
    return sample, influence @ design.coefficients


def over_domains(samples: Sequence[Sample]) -> Sample:
    """The unweighted mean over the domains that have a value."""
    each = Sample(*map(np.array, zip(*samples, strict=True)))
    present = ~np.isnan(each.value)
    count = np.where(present.any(axis=0), present.sum(axis=0), np.nan)

    def total(array: Floats | Bools) -> Floats:
        summed: Floats = array.sum(axis=0, where=present)
        return summed

    # Satterthwaite's formula for domains of equal spread. The bootstrap covers those that are not.
    precision = 1 / (each.freedom + 1)
    return Sample(
        value=total(each.value) / count,
        variance=total(each.variance) / count**2,
        third_moment=total(each.third_moment) / count**3,
        clusters=np.nan_to_num(count**2 / total(1 / each.clusters.clip(min=1))),
        freedom=(total(precision) / count) ** 2 / (total(precision**2 / each.freedom) / count**2),
        discrete=total(each.discrete) > 0,
        sparse=total(each.sparse) > 0,
        differing=total(each.differing),
        at_an_end=total(each.at_an_end),
    )


def _medians(values: Floats, used: Bools) -> Floats:
    """Per column, the middle one of the used values, or 0."""
    ordered = np.sort(np.where(used, values, np.inf), axis=0)
    return np.where(used.any(axis=0), ordered[used.sum(axis=0) // 2, np.arange(values.shape[1])], 0)


def _effective_count(sizes: Floats) -> Floats:
    """Per column, how many equal sizes would have the same sum and sum of squares (Kish's formula)."""
    return np.asarray(sizes.sum(axis=0) ** 2 / (sizes**2).sum(axis=0).clip(min=ROUNDING**2))


def _arcsines(means: Floats, clusters: Floats, wanted: Bools) -> tuple[Floats, Floats, Floats]:
    """Each mean as it enters an estimand, the slope of that, and the variance that the slope misses."""
    proportions = means.clip(0, 1)
    spread = np.sqrt(proportions * (1 - proportions))
    slopes = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    # At 0 or 1 the slope is infinite and nothing varies. This variance reaches as far as Wilson's interval.
    hidden = np.where(wanted & (spread == 0), 4 / clusters.clip(min=1), 0)
    return np.where(wanted, 2 * np.arcsin(np.sqrt(proportions)), means), np.where(wanted, slopes, 1), hidden
