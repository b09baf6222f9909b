"""Reduces trials to one row per item, a piece at a time, so that they are never all in memory."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import Analysis

ITEM = ("domain", "cluster", "item_id")


class Summary(NamedTuple):
    items: pl.DataFrame
    """Sorted by `ITEM`, with a column for each rate and for each measure in each cell."""
    tallies: pl.DataFrame
    """How often each answer was given in each domain and order, and with how much probability."""
    orders: list[str]


def summarise(
    pieces: Iterable[pl.DataFrame],
    analysis: Analysis,
    conditions: Sequence[str],
    rates: Mapping[str, pl.Expr],
) -> Summary:
    """No item's trials are split between pieces."""
    items, tallies = [], []
    answers = [answer.alias(f"answer {number}") for number, answer in enumerate(analysis.answers)]
    for trials in pieces:
        items.append(_per_item(trials, analysis.measures, rates))
        mass = pl.col("candidate_mass")
        tallies.append(
            trials.group_by("domain", "order", *answers).agg(
                trials=pl.len(), mass=mass.sum(), scored=mass.count()
            )
        )
    tally = pl.concat(tallies)
    orders = sorted(tally["order"].unique())
    table = pl.concat(items, how="diagonal").sort(ITEM)
    absent = {"|".join(parts) for parts in product(analysis.measures, conditions, orders)} - set(
        table.columns
    )
    return Summary(table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in absent), tally, orders)


def _per_item(
    trials: pl.DataFrame, measures: Mapping[str, pl.Expr], rates: Mapping[str, pl.Expr]
) -> pl.DataFrame:
    cell = pl.concat_str("condition", "order", separator="|")
    long = trials.select(*ITEM, cell=cell, **measures, **rates)
    # Sorted first, because a sum of floats depends on their order.
    items = long.group_by(ITEM, maintain_order=True).agg(pl.col(*rates).sort().mean())
    for name in measures:
        wide = long.pivot("cell", index=ITEM, values=name, aggregate_function="mean", maintain_order=True)
        items = items.hstack(wide.drop(ITEM).select(pl.all().name.prefix(f"{name}|")))
    return items
