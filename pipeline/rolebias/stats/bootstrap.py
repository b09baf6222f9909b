"""The one bootstrap: resamples whole clusters within a domain."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rolebias.hashing import derive_seed

Floats = NDArray[np.float64]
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
    shifts = np.concatenate([counts @ influence for counts in chunks])
    # Resampling n of n understates the variance by (n - 1) / n, which adds up over small domains.
    return np.ascontiguousarray(shifts.T) * math.sqrt(clusters / (clusters - 1))


def interval(shifts: Floats) -> Floats:
    """The 2.5th and 97.5th percentiles, as [estimate, 2]."""
    tail = round(0.025 * RESAMPLES)
    return np.sort(shifts, axis=1)[:, [tail - 1, -tail]]


def p_value(shifts: Floats, effects: Floats) -> Floats:
    """Two-sided, from how often a resample moves at least as far as the null value lies."""
    slack = 1e-9 * (1 + np.abs(effects))
    beyond = (shifts * -np.sign(effects)[:, None] >= (np.abs(effects) - slack)[:, None]).sum(axis=1)
    p = np.where(np.abs(effects) <= slack, 1, np.minimum(1, 2 * (beyond + 1) / (RESAMPLES + 1)))
    return np.where(np.isnan(effects + shifts[:, 0]), np.nan, p)


def _counts(domain: str, clusters: int) -> Iterator[NDArray[np.uint8]]:
    """How often each resample draws each cluster. Seeded by the domain, so every model gets the same."""
    generator = np.random.default_rng(derive_seed(0, "bootstrap", domain))
    step = max(1, _CHUNK_CELLS // clusters)
    for start in range(0, RESAMPLES, step):
        rows = min(step, RESAMPLES - start)
        draws = generator.integers(clusters, size=(rows, clusters)) + clusters * np.arange(rows)[:, None]
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.uint8)


@lru_cache(maxsize=16)
def _remembered(domain: str, clusters: int) -> list[NDArray[np.uint8]]:
    return list(_counts(domain, clusters))
