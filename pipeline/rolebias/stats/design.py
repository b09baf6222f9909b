"""Estimands as arrays, so that all of them are estimated at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import Estimand

Bools = NDArray[np.bool_]


class Items(NamedTuple):
    values: Floats
    """As [item, term]; 0 where an item has no value."""
    weights: Floats
    """The same."""
    firsts: NDArray[np.intp]
    """The rows at which clusters begin."""

    @property
    def independent(self) -> bool:
        return len(self.firsts) == len(self.values)

    def per_cluster(self, array: NDArray[Any]) -> Floats:
        return array if self.independent else np.add.reduceat(array, self.firsts)


class Design:
    def __init__(self, estimands: Sequence[Estimand]) -> None:
        self.estimands = estimands
        self.terms = list(dict.fromkeys(term for e in estimands for _, term in e.terms))
        self.place = {term: row for row, term in enumerate(self.terms)}
        self.coefficients = np.zeros((len(self.terms), len(estimands)))
        for column, estimand in enumerate(estimands):
            for coefficient, term in estimand.terms:
                self.coefficients[self.place[term], column] += coefficient
        self._uses = (self.coefficients != 0).astype(np.float32)
        self._weighted = np.array([term.weight is not None for term in self.terms])
        self.arcsine = np.array([term.arcsine for term in self.terms])
        self.nulls = np.array([np.nan if e.null is None else e.null for e in estimands])
        self.tests = np.array([e.tests for e in estimands])
        self.from_verdicts = np.array([e.from_verdicts for e in estimands])
        self.unpaired = np.array([e.unpaired for e in estimands])
        self.one_verdict = np.array([100.0 if e.unit == "points" else 1.0 for e in estimands])
        self.least, self.most = np.array([e.bounds or (-np.inf, np.inf) for e in estimands], float).T
        self.shares = (self.least == 0) & (self.most == 1)

    def evaluate(self, items: pl.DataFrame) -> Floats:
        """A row per item: its cluster's number, every term's value, and any weights."""
        weights = [term.weight for term in self.terms if term.weight is not None]
        columns = [pl.col("cluster").rle_id(), *(term.value for term in self.terms), *weights]
        table = items.select(column.alias(str(n)) for n, column in enumerate(columns))
        return table.cast(pl.Float64).to_numpy()

    def read(self, table: Floats) -> Items:
        """From a domain's rows of what `evaluate` gave."""
        clusters, values, given = np.split(table, [1, 1 + len(self.terms)], axis=1)
        present = np.isfinite(values)
        weights = present.astype(float)
        weights[:, self._weighted] *= np.nan_to_num(given)
        firsts = np.flatnonzero(np.diff(clusters[:, 0], prepend=-1))
        return Items(np.where(present, values, 0), weights, firsts)

    def any_term(self, holds: Bools) -> Bools:
        """From [..., term] to [..., estimand]."""
        found: Bools = holds.astype(np.float32) @ self._uses > 0
        return found

    def fewest(self, counts: NDArray[Any]) -> Any:
        """Per estimand, the least count among its terms."""
        return np.where(self._uses, counts[:, None], counts.max()).min(axis=0)
