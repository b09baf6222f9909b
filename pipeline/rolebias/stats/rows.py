"""Estimates as rows of a table, each with its flags."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rolebias.stats.estimands import BALANCED, Estimand
from rolebias.stats.estimates import Estimates
from rolebias.stats.flags import MANY_EXCLUDED, in_order
from rolebias.stats.missing import could_mislead
from rolebias.stats.samples import ROUNDING
from rolebias.stats.tabulation import Statistic

Row = dict[str, Any]
Formula = Estimand | Statistic
"""How a metric is computed."""
FormulaT = TypeVar("FormulaT", bound=Formula)
_NO_BOUNDS = {"bound_low": None, "bound_high": None}


def described(
    found: Iterable[Estimates],
    metrics: Sequence[FormulaT],
    further_flags: Callable[[str, FormulaT], Collection[str]],
) -> Iterator[Row]:
    """`further_flags` gives those that a domain calls for, besides what the numbers themselves show."""
    for estimates in found:
        numbers = {
            name: [None if number != number else number for number in getattr(estimates, name).tolist()]
            for name in ("value", "ci_low", "ci_high", "p_value", "n_items", "n_excluded")
        }
        few_items, used = estimates.few_items.tolist(), estimates.used.tolist()
        bounds = [] if estimates.bounds is None else estimates.bounds.T.tolist()
        for at, metric in enumerate(metrics):
            row = {name: column[at] for name, column in numbers.items()}
            low, high = bounds[at] if bounds else (math.nan, math.nan)
            # Where nothing is missing, both are the value.
            whole = row["value"] is not None and abs(row["value"] - low) + high - low <= ROUNDING
            row |= _NO_BOUNDS if whole or math.isnan(low) else {"bound_low": low, "bound_high": high}
            raised = set(further_flags(estimates.domain, metric))
            if few_items[at] and row["value"] is not None:
                raised.add("few_items")
            if isinstance(metric, Estimand) and not math.isnan(low):
                excluded = could_mislead(row, metric)
            else:
                by_design = isinstance(metric, Estimand) and (
                    metric.subset or _never_asked(metric, estimates)
                )
                excluded = round(1 - used[at], 9) > MANY_EXCLUDED and not by_design
            if excluded:
                raised.add("many_excluded")
            yield row | {
                "round": metric.round,
                "domain": estimates.domain,
                "domains": estimates.domains[at],
                "order": metric.order if isinstance(metric, Estimand) else BALANCED,
                "slice": metric.slice,
                "metric": metric.metric,
                "unit": metric.unit,
                "flags": in_order(raised),
            }


def _never_asked(estimand: Estimand, estimates: Estimates) -> bool:
    """Of one that has no bounds. Had an answer gone missing, its terms' limits would have given some."""
    return estimand.unpaired and estimates.bounds is not None and all(t.limits for _, t in estimand.terms)


def flags_of(rows: Iterable[Row]) -> list[str]:
    return in_order({flag for row in rows for flag in row["flags"]})
