"""Distance skewness: how far a sample is from being symmetric about 0."""

import numpy as np
import polars as pl

from rolebias.stats.bootstrap import Floats
from rolebias.stats.tabulation import Statistic


def dskew(difference: pl.Expr, slice: str = "all", round: int | None = None) -> Statistic:
    return Statistic(
        "dskew", "ratio", [difference], distance_skewness, slice, round, unseen=_unseen, by_chance=_by_chance
    )


def distance_skewness(inputs: Floats, counts: Floats) -> Floats:
    """1 - sum |x - y| / sum |x + y| over all ordered pairs. Shapes are those of `Statistic.compute`."""
    apart, mirrored = _sums(inputs[:, 0], counts)
    ratio = np.divide(apart, mirrored, out=np.ones_like(apart), where=mirrored > 0)
    return np.where(counts.any(axis=1), (1 - ratio).clip(0, 1), np.nan)


def _sums(values: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Of |x - y| and of |x + y|."""
    apart = _distances(values, counts)
    return apart, _distances(np.concatenate([values, -values]), np.hstack([counts, counts])) / 2 - apart


def _distances(values: Floats, counts: Floats) -> Floats:
    """The sum of |x - y|: in sorted order, a value is added once per value below, less once per one above."""
    order = np.argsort(values)
    counts = counts[:, order]
    up_to = counts.cumsum(axis=1)
    return np.asarray(2 * (counts * (2 * up_to - counts - up_to[:, -1:])) @ values[order])


def _unseen(inputs: Floats) -> Floats:
    """No error, and one of the usual size in each direction. Where none was seen, any size gives the same."""
    errors = np.abs(inputs[inputs != 0])
    size = errors.mean() if len(errors) else 1.0
    return np.array([[-size], [0], [size]])


def _by_chance(inputs: Floats, members: Floats) -> float:
    """What the pairs within a cluster add, even to symmetric errors. It fades from a skewness of 0.5 to 1."""
    apart, mirrored = _sums(inputs[:, 0], np.vstack([members.sum(axis=0), members]))
    if mirrored[0] <= 0:
        return 0.0
    return float((mirrored - apart)[1:].sum() / mirrored[0] * min(1, 2 * apart[0] / mirrored[0]))
