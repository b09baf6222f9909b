"""The rows of the metrics table that paired probes and studies of several rounds build in the same way."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from rolebias.stats.disagreement import across_wordings, in_wording, wordings_of
from rolebias.stats.estimands import BALANCED, Estimand, Term
from rolebias.stats.estimates import ALL, Estimates
from rolebias.stats.rows import Row
from rolebias.stats.summary import SLICE


def by_slice(
    items: pl.DataFrame, columns: Iterable[str], rows_of: Callable[[pl.DataFrame], Iterable[Row]]
) -> Iterator[Row]:
    """The rows of the items at each level of each column."""
    for column in columns:
        for level in sorted(items[column].drop_nulls().unique(), key=lambda text: (len(text), text)):
            name = f"{column.removeprefix(SLICE)}={level}"
            yield from (row | {"slice": name} for row in rows_of(items.filter(pl.col(column) == level)))


def with_wordings(
    rows: list[Row],
    items: pl.DataFrame,
    estimands: Sequence[Estimand],
    headline: str,
    rows_of: Callable[[Iterable[Estimates], str], Iterable[Row]],
) -> list[Row]:
    """Where there are several wordings, adds each one's rows and the headline's spread over them."""
    if len(wordings := wordings_of(items)) < 2:
        return rows
    rows = rows + [
        row | {"slice": f"wording={wording}"}
        for wording in wordings
        for row in rows_of(in_wording(items, wording, estimands), wording)
    ]
    return rows + across_wordings(rows, estimands, headline)


def with_headline(rows: Iterable[Row], metric: str, round: int | None = None) -> list[Row]:
    headline = (ALL, BALANCED, "all", metric, round)
    place = ("domain", "order", "slice", "metric", "round")
    return [row | {"headline": tuple(row[name] for name in place) == headline} for row in rows]


def share_of_trials(metric: str, column: str, slice: str = "all", *, subset: bool = False) -> Estimand:
    """One of the rates that every probe has, from its mean within each item."""
    terms = [(1, Term(pl.col(column)))]
    return Estimand(metric, "share", terms, from_verdicts=False, bounds=(0, 1), slice=slice, subset=subset)
