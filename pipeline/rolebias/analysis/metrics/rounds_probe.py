"""The rows of the metrics table for a study of several rounds."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from rolebias.analysis.metrics.breakdowns import by_slice, share_of_trials, with_headline, with_wordings
from rolebias.analysis.metrics.doubts import Doubts
from rolebias.stats.disagreement import wordings_of
from rolebias.stats.estimands import Estimand
from rolebias.stats.estimates import ALL, Estimates, estimate
from rolebias.stats.flags import Behaviours, tally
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
    parts, tallies = [], []
    for trials in pieces:
        parts.append(per_item(tabulation, trials, rates))
        tallies += [tally(trials, tabulation.checks.answers)] if tabulation.checks else []
    items = pl.concat(parts, how="diagonal_relaxed").sort(ROW)
    metrics = [with_limits(m) if isinstance(m, Estimand) else m for m in tabulation.metrics(items)]
    overall = [m for m in metrics if (m.is_overall if isinstance(m, Estimand) else m.slice == "all")]
    headline = next((name for name in shown if any(m.metric == name for m in overall)), overall[0].metric)
    first = max((m for m in overall if m.metric == headline), key=lambda m: m.round or 0)

    metrics += rate_estimands(items.columns, rates)
    table = _Flagged(tabulation, items, metrics, tallies)
    rows = list(table.rows())
    rows += by_slice(items, tabulation.slices, lambda part: table.rows_of(part, overall))
    if isinstance(first, Estimand):
        rows = with_wordings(
            rows, items, [first], headline, lambda f, one: table.described(f, [first], [one])
        )
    rows = with_headline(rows, headline, first.round)
    return Tabulated(rows, items, first, _estimands(metrics))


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


def _estimands(metrics: Iterable[Formula]) -> list[Estimand]:
    return [metric for metric in metrics if isinstance(metric, Estimand)]


def _estimated(items: pl.DataFrame, estimands: Sequence[Estimand]) -> list[Estimates]:
    return list(estimate(*pooled(items, estimands))) if estimands else []


class _Flagged:
    """Makes rows, each with the reasons not to trust it."""

    def __init__(
        self,
        tabulation: Tabulation,
        items: pl.DataFrame,
        metrics: Sequence[Formula],
        tallies: Sequence[pl.DataFrame],
    ) -> None:
        self._items, self._metrics, self._wordings = items, metrics, wordings_of(items)
        self._found = _estimated(items, _estimands(metrics))
        self._flags = {domain: set(tabulation.flags(own)) for (domain,), own in items.group_by("domain")}
        self._flags[ALL] = set().union(*self._flags.values())
        checks = tabulation.checks
        self._behaviours = Behaviours(pl.concat(tallies), checks.orders) if checks else None
        self._doubts = Doubts(self._found, _estimands(metrics), checks.orders if checks else ())

    def rows(self) -> Iterator[Row]:
        yield from self.described(self._found, _estimands(self._metrics))
        yield from self._statistics(self._items, self._metrics)

    def rows_of(self, part: pl.DataFrame, metrics: Sequence[Formula]) -> Iterator[Row]:
        yield from self.described(_estimated(part, _estimands(metrics)), _estimands(metrics))
        yield from self._statistics(part, metrics)

    def described(
        self, found: Iterable[Estimates], estimands: Sequence[Estimand], wordings: Sequence[str] = ()
    ) -> Iterator[Row]:
        def raised(domain: str, estimand: Estimand) -> set[str]:
            if not self._behaviours:
                return self._flags[domain]
            behaviour = self._behaviours.over(wordings or self._wordings).get(domain)
            doubts = self._doubts.about(estimand, domain, behaviour, in_wording=bool(wordings))
            return {*self._flags[domain], *doubts}

        return described(found, estimands, raised)

    def _statistics(self, items: pl.DataFrame, metrics: Sequence[Formula]) -> Iterator[Row]:
        for statistic in (metric for metric in metrics if isinstance(metric, Statistic)):
            yield from described(recompute(items, statistic), [statistic], lambda d, _: self._flags[d])
