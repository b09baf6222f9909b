"""Estimates as rows of a table, each with its flags."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rolebias.stats.estimands import BALANCED, Estimand
from rolebias.stats.estimates import Estimates
from rolebias.stats.flags import MANY_EXCLUDED, in_order
from rolebias.stats.tabulation import Statistic

Row = dict[str, Any]
Metric = Estimand | Statistic
MetricT = TypeVar("MetricT", bound=Metric)


def described(
    found: Iterable[Estimates],
    metrics: Sequence[MetricT],
    further_flags: Callable[[str, MetricT], Collection[str]],
) -> Iterator[Row]:
    """`further_flags` gives those that a domain calls for, besides what the numbers themselves show."""
    for estimates in found:
        numbers = {
            name: [None if number != number else number for number in getattr(estimates, name).tolist()]
            for name in ("value", "ci_low", "ci_high", "p_value", "n_items", "n_excluded")
        }
        few_items, used = estimates.few_items.tolist(), estimates.used.tolist()
        for at, metric in enumerate(metrics):
            raised = set(further_flags(estimates.domain, metric))
            if few_items[at]:
                raised.add("few_items")
            if round(1 - used[at], 9) > MANY_EXCLUDED and not (
                isinstance(metric, Estimand) and metric.subset
            ):
                raised.add("many_excluded")
            yield {name: column[at] for name, column in numbers.items()} | {
                "round": metric.round,
                "domain": estimates.domain,
                "domains": estimates.domains[at],
                "order": metric.order if isinstance(metric, Estimand) else BALANCED,
                "slice": metric.slice,
                "metric": metric.metric,
                "unit": metric.unit,
                "flags": in_order(raised),
            }


def flags_of(rows: Iterable[Row]) -> list[str]:
    return in_order({flag for row in rows for flag in row["flags"]})
