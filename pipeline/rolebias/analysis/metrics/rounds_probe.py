"""The rows of the metrics table for a study of several rounds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from rolebias.analysis.metrics.breakdowns import by_slice, share_of_trials, with_headline, with_wordings
from rolebias.stats.estimands import Estimand
from rolebias.stats.estimates import ALL, estimate
from rolebias.stats.missing import with_limits
from rolebias.stats.recomputed import recompute
from rolebias.stats.rows import Formula, Row, described
from rolebias.stats.summary import pooled
from rolebias.stats.tabulation import ROW, Statistic, Tabulation


class Tabulated(NamedTuple):
    rows: list[Row]
    items: pl.DataFrame
    headline: Formula
    estimands: list[Estimand]


def tabulate(
    tabulation: Tabulation, pieces: Iterable[pl.DataFrame], rates: Mapping[str, pl.Expr], shown: Sequence[str]
) -> Tabulated:
    parts = [per_item(tabulation, trials, rates) for trials in pieces]
    items = pl.concat(parts, how="diagonal_relaxed").sort(ROW)
    metrics = [with_limits(m) if isinstance(m, Estimand) else m for m in tabulation.metrics(items)]
    overall = [metric for metric in metrics if metric.slice == "all"]
    headline = next((name for name in shown if any(m.metric == name for m in overall)), overall[0].metric)
    first = max((m for m in overall if m.metric == headline), key=lambda m: m.round or 0)

    flags = {domain: set(tabulation.flags(own)) for (domain,), own in items.group_by("domain")}
    flags[ALL] = set().union(*flags.values())
    metrics += rate_estimands(items.columns, rates)
    rows = list(_rows(items, metrics, flags))
    rows += by_slice(items, tabulation.slices, lambda part: _rows(part, overall, flags))
    if isinstance(first, Estimand):
        rows = with_wordings(
            rows, items, [first], headline, lambda found, _: described(found, [first], lambda d, _: flags[d])
        )
    rows = with_headline(rows, headline, first.round)
    return Tabulated(rows, items, first, [metric for metric in metrics if isinstance(metric, Estimand)])


def per_item(tabulation: Tabulation, trials: pl.DataFrame, rates: Mapping[str, pl.Expr]) -> pl.DataFrame:
    asked = ~pl.col("step").is_in(pl.Series(tabulation.summaries, dtype=pl.String).implode()).fill_null(False)
    shares = {f"{name}|all": rate.filter(asked).mean() for name, rate in rates.items()}
    for step in trials.filter(asked)["step"].drop_nulls().unique():
        shares |= {
            f"{name}|step={step}": r.filter(pl.col("step") == step).mean() for name, r in rates.items()
        }
    return trials.group_by(ROW).agg(**shares).join(tabulation.per_item(trials), ROW, "left")


def rate_estimands(columns: Sequence[str], rates: Mapping[str, pl.Expr]) -> Iterator[Estimand]:
    for column in sorted(columns):
        name, _, breakdown = column.partition("|")
        if name in rates:
            yield share_of_trials(name, column, breakdown, subset=True)


def _rows(items: pl.DataFrame, metrics: Sequence[Formula], flags: Mapping[str, set[str]]) -> Iterator[Row]:
    if estimands := [metric for metric in metrics if isinstance(metric, Estimand)]:
        yield from described(estimate(*pooled(items, estimands)), estimands, lambda domain, _: flags[domain])
    for statistic in (metric for metric in metrics if isinstance(metric, Statistic)):
        yield from described(recompute(items, statistic), [statistic], lambda domain, _: flags[domain])
