"""How a study of several rounds states its metrics: it makes its own table, with a row per item."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import polars as pl

from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import Estimand

ROW = ("domain", "cluster", "item_id", "wording")


@dataclass(frozen=True)
class Statistic:
    """A metric that is no sum of means, and so is computed anew without each cluster."""

    metric: str
    unit: str
    inputs: Sequence[pl.Expr]
    """An item counts only if it has them all."""
    compute: Callable[[Floats, Floats], Floats]
    """From the inputs, as [item, input], and each item's count, as [sample, item], to [sample]."""
    slice: str = "all"
    round: int | None = None
    most: float = 1
    """It lies between 0 and this."""
    unseen: Callable[[Floats], Floats] = lambda inputs: inputs[:0]
    """From the inputs to those of the kinds of item that a sample may have missed, as [kind, input]."""
    by_chance: Callable[[Floats, Floats], float] = lambda inputs, members: 0.0
    """From the inputs and each cluster's members, as [cluster, item], to how much of it chance may give."""


@dataclass(frozen=True)
class Checks:
    """What it takes to flag a study's estimands as those of a paired probe are."""

    answers: Sequence[pl.Expr]
    """Ways to read a trial's answer, or null. A model that hardly varies in one of them is flagged."""
    orders: Sequence[str]
    """All that a balanced run has."""


@dataclass(frozen=True)
class Tabulation:
    per_item: Callable[[pl.DataFrame], pl.DataFrame]
    """From the trials of whole items, in any order, to the columns `ROW` and any others, one row each.

    It is called on piece after piece, and a column that one piece lacks is null there.
    """
    metrics: Callable[[pl.DataFrame], Sequence[Estimand | Statistic]]
    """From all those rows. The headline is the last round of the first shown metric that is there."""
    slices: Sequence[str] = ()
    """Text columns by which to break the metrics down."""
    summaries: Sequence[str] = ()
    """Steps whose trials answer no request, and so count in no rate of failures."""
    flags: Callable[[pl.DataFrame], Collection[str]] = lambda rows: ()
    """Those that a domain's rows call for, besides `few_items` and `many_excluded`."""
    checks: Checks | None = None
