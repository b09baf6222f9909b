"""The one bootstrap: resamples whole clusters within a domain."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rolebias._util.hashing import derive_seed

Floats = NDArray[np.floating[Any]]
RESAMPLES = 10_000
BUNDLES = 61  # a prime, so that a design which repeats every few items is still mixed
_CHUNK_CELLS = 2**16


def resample(influence: Floats, domain: str) -> Floats:
    """How far each estimate moves in each resample, as [estimate, resample].

    `influence` is [cluster, estimate]: what a cluster adds to an estimate beyond its share.
    """
    clusters = len(influence)
    if clusters < 2:
        return np.full((influence.shape[1], RESAMPLES), np.nan)
    chunks = [_remembered(domain, clusters)] if clusters <= BUNDLES else draws(domain, clusters)
    # Resampling n of n understates the variance by (n - 1) / n, which adds up over small domains.
    # Single precision is twice as fast, and its error is far below that of 10,000 draws.
    scaled = (influence.T * math.sqrt(clusters / (clusters - 1))).astype(np.float32)
    return np.concatenate([scaled @ counts for counts in chunks], axis=1)


def resample_quickly(influence: Floats, variance: Floats, domain: str) -> Floats:
    """As `resample`, where each estimate's variance is known, and only its distribution's shape is wanted.

    A sum keeps its skewness however its parts are grouped, so many clusters are drawn in a few bundles.
    """
    if len(influence) > BUNDLES:
        padded = np.pad(influence, [(0, -len(influence) % BUNDLES), (0, 0)])
        influence = padded.reshape(-1, BUNDLES, influence.shape[1]).sum(axis=0)
    drawn = (influence**2).sum(axis=0)
    scales = np.sqrt(np.divide(variance, drawn, out=np.zeros_like(drawn), where=drawn * variance > 0))
    shifts: Floats = (influence * scales).T.astype(np.float32) @ _remembered(domain, len(influence))
    return shifts


def percentiles(shifts: Floats, tail: float) -> Floats:
    """The shifts that cut off this share at each end, as [2, estimate]."""
    count = round(tail * RESAMPLES)
    ordered = np.partition(shifts, count - 1)  # twice is faster than once for both ends
    low = ordered[:, count - 1].copy()
    ordered.partition(RESAMPLES - count)
    return np.array([low, ordered[:, -count]])


def share_beyond(shifts: Floats, limits: Floats) -> Floats:
    """How often each estimate moves at least as far as its limit, on that side. Never quite 0."""
    counts = np.full(len(limits), np.nan)
    for row in np.flatnonzero(np.isfinite(limits)):
        limit = float(limits[row])
        counts[row] = np.count_nonzero(shifts[row] >= limit if limit > 0 else shifts[row] <= limit)
    return np.asarray((counts + 1) / (RESAMPLES + 1))


def draws(domain: str, clusters: int) -> Iterator[Floats]:
    """How often each cluster is drawn, as [cluster, resample]. Every model gets the domain's draws."""
    generator = np.random.default_rng(derive_seed(0, "bootstrap", domain))
    step = max(16, _CHUNK_CELLS // clusters)
    for start in range(0, RESAMPLES, step):
        draws = generator.integers(clusters, size=(min(step, RESAMPLES - start), clusters))
        draws += np.arange(0, draws.size, clusters)[:, None]
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float32).T


@lru_cache(maxsize=64)
def _remembered(domain: str, clusters: int) -> Floats:
    return np.ascontiguousarray(np.concatenate(list(draws(domain, clusters)), axis=1))
