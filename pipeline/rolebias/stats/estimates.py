"""Values, intervals and tests of a summary's estimands, per domain and over all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rolebias.stats import intervals, missing, samples
from rolebias.stats.bootstrap import RESAMPLES, Floats, resample_quickly
from rolebias.stats.design import Bools, Design
from rolebias.stats.estimands import Estimand
from rolebias.stats.samples import Sample

ALL = "all"


@dataclass
class Estimates:
    """Each array has one entry per estimand. NaN stands for no value."""

    domain: str
    domains: list[list[str]]
    value: Floats
    ci_low: Floats
    ci_high: Floats
    p_value: Floats
    n_items: NDArray[np.int64]
    n_excluded: NDArray[np.int64]
    used: Floats
    """The share of items used, in the term and domain where that is least: all weigh the same."""
    few_items: Bools
    """Where the interval cannot be relied on."""
    bounds: Floats | None = None
    """As [2, estimand]: the least and the most that missing answers could make the value, if known."""


def estimate(items: pl.DataFrame, estimands: Sequence[Estimand]) -> Iterator[Estimates]:
    """`items` is sorted by domain and cluster. The last result is the unweighted mean over domains."""
    design = Design(estimands)
    table = design.evaluate(items)
    found: list[Estimates] = []
    sampled: list[Sample] = []
    summed = np.zeros((len(estimands), RESAMPLES), np.float32)
    bounds = missing.bounds(items, design, table)
    for at, (domain, rows) in enumerate(_by_domain(items, table)):
        estimates, sample, shifts = _in_domain(design, domain, rows)
        found.append(replace(estimates, bounds=bounds[at]))
        sampled.append(sample)
        summed += shifts
    yield from found
    if len(found) == 1:
        domains = [[] if np.isnan(value) else [domain] for value in found[0].value]
        yield replace(found[0], domain=ALL, domains=domains)
    else:
        yield replace(_over_domains(design, found, sampled, summed), bounds=_mean_of_known(bounds))


def estimate_overall(items: pl.DataFrame, estimands: Sequence[Estimand]) -> tuple[Sample, Floats, Floats]:
    """The last result of `estimate`, with its interval's ends, without the cost of each domain's."""
    design, sampled = Design(estimands), []
    table, summed = design.evaluate(items), np.zeros((len(estimands), RESAMPLES), np.float32)
    for domain, rows in _by_domain(items, table):
        sample, influence = samples.in_domain(design, design.read(rows))
        sampled.append(sample)
        summed += resample_quickly(influence, sample.variance, domain)
    sample, low, high, _ = _infer_over_domains(design, sampled, summed)
    return sample, low, high


def _mean_of_known(bounds: Floats) -> Floats:
    """A domain that has no item of the sort that a term is about has no bounds, and no part in the value."""
    known = ~np.isnan(bounds)
    return np.asarray(
        bounds.sum(axis=0, where=known) / np.where(known.any(axis=0), known.sum(axis=0), np.nan)
    )


def _by_domain(items: pl.DataFrame, table: Floats) -> Iterator[tuple[str, Floats]]:
    start = 0
    for length, domain in items["domain"].rle().struct.unnest().iter_rows():
        yield domain, table[start : start + length]
        start += length


def _in_domain(design: Design, domain: str, table: Floats) -> tuple[Estimates, Sample, Floats]:
    items = design.read(table)
    sample, influence = samples.in_domain(design, items)
    present = ~np.isnan(sample.value)
    shifts = resample_quickly(influence, sample.variance, domain)
    low, high, p = intervals.infer(design, sample, shifts)
    if items.independent:  # as McNemar's test needs
        for column, estimand in enumerate(design.estimands):
            if estimand.mcnemar and present[column]:
                p[column] = _mcnemar(items.values[:, design.place[estimand.terms[0][1]]], p[column])
    n_items = design.any_term(items.weights > 0).sum(axis=0) * present
    estimates = Estimates(
        domain=domain,
        domains=[[domain]] * len(present),
        value=sample.value,
        ci_low=low,
        ci_high=high,
        p_value=p,
        n_items=n_items,
        n_excluded=len(table) - n_items,
        used=np.where(design.unpaired, n_items, design.fewest((items.weights > 0).sum(axis=0))) / len(table),
        few_items=sample.few_items,
    )
    return estimates, sample, shifts


def _over_domains(
    design: Design, found: Sequence[Estimates], sampled: Sequence[Sample], summed: Floats
) -> Estimates:
    sample, low, high, p = _infer_over_domains(design, sampled, summed)
    present = ~np.isnan([estimates.value for estimates in found])
    return Estimates(
        domain=ALL,
        domains=[[e.domain for e, has in zip(found, column, strict=True) if has] for column in present.T],
        value=sample.value,
        ci_low=low,
        ci_high=high,
        p_value=p,
        n_items=np.sum([estimates.n_items for estimates in found], axis=0),
        n_excluded=np.sum([estimates.n_excluded for estimates in found], axis=0),
        used=np.min([estimates.used for estimates in found], axis=0),
        few_items=sample.few_items,
    )


def _infer_over_domains(
    design: Design, sampled: Sequence[Sample], summed: Floats
) -> tuple[Sample, Floats, Floats, Floats]:
    sample = samples.over_domains(sampled)
    domains = (~np.isnan([each.value for each in sampled])).sum(axis=0, dtype=np.float32)
    return sample, *intervals.infer(design, sample, summed / domains.clip(min=1)[:, None])


def _mcnemar(differences: Floats, otherwise: float) -> float:
    """The exact test, unless a cell is a mean over several answers."""
    from scipy.special import bdtr

    gains, losses = np.count_nonzero(differences == 100), np.count_nonzero(differences == -100)
    if gains + losses < np.count_nonzero(differences):
        return otherwise
    return min(1.0, 2 * float(bdtr(min(gains, losses), gains + losses, 0.5)))
