"""How precise a run's numbers are, against what was asked for."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import polars as pl

from rolebias.analysis.metrics.running import deciding
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.stats.estimands import BALANCED
from rolebias.stats.estimates import ALL
from rolebias.stats.rows import Row
from rolebias.stats.stopping import items_needed


class Attained(NamedTuple):
    """One model's precision in one metric of one experiment. run.json lists these under `precision`."""

    model: str
    study: str
    probe: str
    variant: str
    mode: str
    metric: str
    unit: str | None
    target: float
    margin: float | None
    """The interval's longer arm."""
    reached: bool
    """If not, the items ran out."""
    items: int
    available: int
    items_needed: int | None
    """In all, where they ran out."""


def attained(metrics: pl.DataFrame, targets: Mapping[str, float], available: int) -> Iterator[Attained]:
    """From the rows of one model in one experiment."""
    overall = metrics.filter(domain=ALL, order=BALANCED)
    headline = overall.filter("headline").row(0, named=True)
    group, items = {name: headline[name] for name in ("model", *EXPERIMENT)}, items_asked(headline)
    for metric, target in targets.items():
        own = overall.filter(metric=metric)
        rows = own[deciding(own.select("slice", "round").rows())].to_dicts()
        margins = [margin for row in rows if (margin := margin_of(row)) is not None]
        margin = max(margins) if rows and len(margins) == len(rows) else None
        reached = margin is not None and margin <= target and all("few_items" not in r["flags"] for r in rows)
        yield Attained(
            **group,
            metric=metric,
            unit=rows[0]["unit"] if rows else None,
            target=target,
            margin=margin,
            reached=reached,
            items=items,
            available=available,
            items_needed=items_needed(items, margin, target) if margin and margin > target else None,
        )


def margin_of(row: Row) -> float | None:
    return None if row["ci_low"] is None else max(row["value"] - row["ci_low"], row["ci_high"] - row["value"])


def items_asked(row: Row) -> int:
    return int(row["n_items"] + row["n_excluded"])
