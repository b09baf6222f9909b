"""How far the answers that are missing could move a number. They are seldom missing at random."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rolebias.stats.bootstrap import Floats
from rolebias.stats.design import Design
from rolebias.stats.estimands import Estimand

OF_MARGIN = 0.5
OF_EFFECT = 0.25
OF_RANGE = 0.02


def with_limits(estimand: Estimand) -> Estimand:
    """Where a study says nothing closer, an item that has no value could have had any between the bounds."""
    is_mean = np.isclose(sum(c for c, _ in estimand.terms), 1) and all(c > 0 for c, _ in estimand.terms)
    plain = all(t.weight is None and not t.arcsine and not t.limits for _, t in estimand.terms)
    if not (estimand.bounds and is_mean and plain) or estimand.subset or estimand.unpaired:
        return estimand
    least, most = estimand.bounds
    terms = []
    for coefficient, term in estimand.terms:
        value = term.value.cast(pl.Float64).fill_nan(None)
        terms.append((coefficient, replace(term, limits=(value.fill_null(least), value.fill_null(most)))))
    return replace(estimand, terms=terms)


def bounds(items: pl.DataFrame, design: Design, table: Floats) -> Floats:
    """As [domain, end, estimand]; NaN where a term has no limits. `table` is from `Design.evaluate`.

    The two ends are equal where nothing is missing.
    """
    lengths = items["domain"].rle().struct.field("len").to_numpy().astype(np.intp)
    values = table[:, 1 : 1 + len(design.terms)]
    means = np.add.reduceat(values, lengths.cumsum() - lengths) / lengths[:, None]
    ends = np.stack([means, means])
    # A weighted term pools the answers that there are, so it can lack some and still have every value.
    lacking = {
        at: term.limits
        for at, term in enumerate(design.terms)
        if term.limits and (term.weight is not None or np.isnan(means[:, at]).any())
    }
    if lacking:
        columns = {f"{at} {end}": limits[end] for end in (0, 1) for at, limits in lacking.items()}
        found = items.select("domain", **columns).group_by("domain", maintain_order=True).mean()
        numbers = found.drop("domain").cast(pl.Float64).to_numpy()
        ends[:, :, list(lacking)] = np.stack(np.split(numbers, 2, axis=1))
    unknown = design.any_term(np.isnan(ends[0]) | [term.limits is None for term in design.terms])
    least, most = np.nan_to_num(ends)
    rising, falling = design.coefficients.clip(min=0), design.coefficients.clip(max=0)
    reached = np.stack([least @ rising + most @ falling, most @ rising + least @ falling], axis=1)
    return np.where(unknown[:, None], np.nan, reached)


def could_mislead(row: Mapping[str, Any], estimand: Estimand) -> bool:
    """Whether a bound lies further from the value than its interval allows for, and enough to matter."""
    value, low, high = row["value"], row["bound_low"], row["bound_high"]
    if low is None:
        return False
    if value is None:
        return True
    if estimand.null is not None:
        matters = OF_EFFECT * abs(value - estimand.null)
    else:
        matters = OF_RANGE * (estimand.bounds[1] - estimand.bounds[0]) if estimand.bounds else 0
    below, above = (0, 0) if row["ci_low"] is None else (value - row["ci_low"], row["ci_high"] - value)
    return bool(
        value - low > max(OF_MARGIN * below, matters) or high - value > max(OF_MARGIN * above, matters)
    )
