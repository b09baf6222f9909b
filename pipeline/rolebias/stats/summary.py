"""Reduces trials to one row per item, a piece at a time, so that they are never all in memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import Analysis, Estimand, Term
from rolebias.stats.flags import tally
from rolebias.stats.tabulation import ROW

ITEM = ROW[:-1]
SLICE = "slice "


class Summary(NamedTuple):
    rows: pl.DataFrame
    """One per item and wording, sorted, with a column for each rate, slice, and measure in each cell."""
    tallies: pl.DataFrame
    """How often each answer was given in each cell of each domain, and with how much probability."""
    orders: list[str]
    conditions: set[str]
    """Those that were run."""


def summarise(
    pieces: Iterable[pl.DataFrame],
    analysis: Analysis,
    conditions: Sequence[str],
    rates: Mapping[str, pl.Expr],
) -> Summary:
    """No item's trials are split between pieces."""
    rows, tallies, run = [], [], set[str]()
    for trials in pieces:
        rows.append(_per_item(trials, analysis, rates))
        run.update(trials["condition"].unique())
        tallies.append(tally(trials.filter(~_is_control(analysis)), analysis.answers))
    counted = pl.concat(tallies)
    orders = sorted(counted["order"].unique())
    table = pl.concat(rows, how="diagonal").sort(ROW)
    cells = {"|".join(parts) for parts in product(analysis.measures, {*conditions, *run}, [*orders, ""])}
    table = table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in cells - set(table.columns))
    slices = (level.alias(SLICE + name) for name, level in analysis.slices.items())
    return Summary(table.with_columns(slices), counted, orders, run)


def pooled(rows: pl.DataFrame, estimands: Sequence[Estimand]) -> tuple[pl.DataFrame, Sequence[Estimand]]:
    """As `over_wordings`, at no cost where each item has one."""
    return over_wordings(rows, estimands) if is_crossed(rows) else (rows, estimands)


def is_crossed(rows: pl.DataFrame) -> bool:
    """Whether some item ran in several wordings."""
    return rows["wording"].n_unique() > 1 and rows.n_unique(ITEM) < len(rows)


def over_wordings(
    rows: pl.DataFrame, estimands: Sequence[Estimand], prefix: str = ""
) -> tuple[pl.DataFrame, list[Estimand]]:
    """One row per item, with each term's mean over the wordings, and the estimands that read those.

    So pairs are formed within a wording. An item counts only if every wording gave it a value, or models
    would be measured on different ones. `prefix` starts the new columns' names.
    """
    values, means, averaged = {}, {}, {}
    optional = {term for e in estimands if e.subset for _, term in e.terms}
    for number, term in enumerate(dict.fromkeys(term for e in estimands for _, term in e.terms)):
        name, weight = f"{prefix}term {number}", f"{prefix}weight {number}"
        values[name] = term.value.cast(pl.Float64)
        if term.weight is None:
            mean = pl.col(name).mean()
        else:
            values[weight] = pl.when(term.value.is_not_null()).then(term.weight).otherwise(0)
            mean = (pl.col(name) * pl.col(weight)).sum() / pl.col(weight).sum()
            means[weight] = pl.col(weight).sum()
        means[name] = (
            mean.fill_nan(None) if term in optional else pl.when(pl.col(name).null_count() == 0).then(mean)
        )
        ends = f"{name} least", f"{name} most"
        if term.limits:
            values |= dict(zip(ends, term.limits, strict=True))
            means |= {end: pl.col(end).mean() for end in ends}
        limits = term.limits and (pl.col(ends[0]), pl.col(ends[1]))
        weights = None if term.weight is None else pl.col(weight)
        averaged[term] = Term(pl.col(name), weights, term.arcsine, limits)
    slices = pl.selectors.starts_with(SLICE)
    items = rows.select(*ITEM, slices, **values).group_by(ITEM, maintain_order=True)
    return items.agg(slices.first(), **means), [
        replace(e, terms=[(coefficient, averaged[term]) for coefficient, term in e.terms]) for e in estimands
    ]


def _is_control(analysis: Analysis) -> pl.Expr:
    return pl.col("condition").is_in(pl.Series(analysis.controls, dtype=pl.String).implode())


def _per_item(trials: pl.DataFrame, analysis: Analysis, rates: Mapping[str, pl.Expr]) -> pl.DataFrame:
    order = pl.when(_is_control(analysis)).then(pl.lit("")).otherwise("order")
    facts = {SLICE + name: value for name, value in analysis.attributes.items()} | dict(analysis.facts)
    long = trials.select(
        *ROW, cell=pl.concat_str("condition", order, separator="|"), **analysis.measures, **rates, **facts
    )
    # Sorted first, because a sum of floats depends on their order.
    items = long.group_by(ROW, maintain_order=True).agg(
        pl.col(*rates).sort().mean(), *(pl.col(name).min() for name in facts)
    )
    for name in analysis.measures:
        wide = long.pivot("cell", index=ROW, values=name, aggregate_function="mean", maintain_order=True)
        items = items.hstack(wide.drop(ROW).select(pl.all().name.prefix(f"{name}|")))
    return items
