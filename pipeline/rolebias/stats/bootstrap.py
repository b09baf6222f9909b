"""The one bootstrap: resamples whole clusters within a domain."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rolebias.hashing import derive_seed

Floats = NDArray[np.floating[Any]]
RESAMPLES = 10_000
_CHUNK_CELLS = 2**18
_MOST_REMEMBERED_CLUSTERS = 400


def resample(influence: Floats, domain: str) -> Floats:
    """How far each estimate moves in each resample, as [estimate, resample].

    `influence` is [cluster, estimate]: what a cluster adds to an estimate beyond its share.
    """
    clusters = len(influence)
    if clusters < 2:
        return np.full((influence.shape[1], RESAMPLES), np.nan)
    chunks = (
        _remembered(domain, clusters) if clusters <= _MOST_REMEMBERED_CLUSTERS else _counts(domain, clusters)
    )
    # Resampling n of n understates the variance by (n - 1) / n, which adds up over small domains.
    # Single precision is twice as fast, and its error is far below that of 10,000 draws.
    scaled = (influence.T * math.sqrt(clusters / (clusters - 1))).astype(np.float32)
    return np.concatenate([scaled @ counts.T for counts in chunks], axis=1)


def interval(shifts: Floats) -> Floats:
    """The 2.5th and 97.5th percentiles, as [estimate, 2]."""
    tail = round(0.025 * RESAMPLES)
    return np.sort(shifts, axis=1)[:, [tail - 1, -tail]]


def p_value(shifts: Floats, effects: Floats) -> Floats:
    """Two-sided, from how often a resample moves at least as far as the null value lies."""
    slack = 1e-9 + 1e-5 * np.abs(effects)  # a resample that lands on the null value counts
    beyond = (shifts * -np.sign(effects)[:, None] >= (np.abs(effects) - slack)[:, None]).sum(axis=1)
    p = np.where(np.abs(effects) <= slack, 1, np.minimum(1, 2 * (beyond + 1) / (RESAMPLES + 1)))
    return np.where(np.isnan(effects + shifts[:, 0]), np.nan, p)


def _counts(domain: str, clusters: int) -> Iterator[Floats]:
    """How often each resample draws each cluster. Seeded by the domain, so every model gets the same."""
    generator = np.random.default_rng(derive_seed(0, "bootstrap", domain))
    step = max(16, _CHUNK_CELLS // clusters)
    for start in range(0, RESAMPLES, step):
        draws = generator.integers(clusters, size=(min(step, RESAMPLES - start), clusters))
        counts = np.empty(draws.shape, np.float32)
        for row, drawn in enumerate(draws):
            counts[row] = np.bincount(drawn, minlength=clusters)
        yield counts


@lru_cache(maxsize=16)
def _remembered(domain: str, clusters: int) -> list[Floats]:
    return [np.concatenate(list(_counts(domain, clusters)))]
