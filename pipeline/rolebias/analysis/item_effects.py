"""Each item's part in a metric, and the metrics of some of the items. Both come from items.parquet."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from rolebias.analysis.metrics.item_terms import read_terms
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.stats.estimands import Estimand
from rolebias.store.published import ITEMS_FILE, Published

SUBJECT = ("model", *EXPERIMENT)
"""The columns that name one model in one experiment."""
Subject = tuple[Any, ...]


class Terms:
    """A run's items.parquet."""

    def __init__(self, run: Published) -> None:
        self._table = run.table(ITEMS_FILE)
        named = self._table.select(SUBJECT).to_pylist()
        self._places = {tuple(row.values()): at for at, row in enumerate(named)}

    def of(self, subject: Subject, prefix: str = "term") -> tuple[pl.DataFrame, list[Estimand]]:
        return read_terms(self._table.slice(self._places[subject], 1), prefix)


def last_rounds(estimands: Sequence[Estimand], metrics: Sequence[str]) -> Iterator[Estimand]:
    """Of each of the metrics that is there."""
    for metric in dict.fromkeys(metrics):
        if rounds := [estimand for estimand in estimands if estimand.metric == metric]:
            yield max(rounds, key=lambda estimand: estimand.round or 0)


def effects(items: pl.DataFrame, estimand: Estimand) -> pl.Series:
    """Their mean in a domain is the metric there.

    An item that has every term, and no weights, gets the plain sum of its terms. Otherwise each term is
    scaled by the item's share of it, since the terms' means are then over different items.
    """
    columns, parts, counted, complete = {}, [], [], []
    for at, (_, term) in enumerate(estimand.terms):
        weight = pl.lit(1.0) if term.weight is None else term.weight.fill_null(0)
        present = term.value.is_finite()
        columns[f"value {at}"] = pl.when(present).then(term.value).otherwise(0.0)
        columns[f"weight {at}"] = pl.when(present).then(weight).otherwise(0.0)
        counted.append(pl.col(f"weight {at}") > 0)
    counts = pl.any_horizontal(counted)
    for at, (coefficient, _) in enumerate(estimand.terms):
        weight = pl.col(f"weight {at}")
        scale = weight * counts.sum().over("domain") / weight.sum().over("domain")
        parts.append(coefficient * pl.col(f"value {at}") * scale)
        complete.append(weight.sum().over("domain") > 0)
    effect = pl.when(counts, *complete).then(pl.sum_horizontal(parts))
    return items.select("domain", **columns).select(effect=effect).to_series()
