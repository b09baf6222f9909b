"""Whether the parts of a mean, its orders or its wordings, tell different stories."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import NormalDist

import polars as pl

from rolebias.stats.estimands import BALANCED, Estimand, Term
from rolebias.stats.estimates import ALL, Estimates, estimate
from rolebias.stats.flags import in_order
from rolebias.stats.rows import Row, flags_of
from rolebias.stats.summary import is_crossed

SPREAD = "wording_spread"
LEAST_REVERSAL = 0.1
"""Of the stronger part. With enough items, even a part that is next to nothing has a clear sign."""


def reverses(parts: Iterable[Row], null: float) -> bool:
    """One part's interval lies above the null, and another's below it."""
    known = [row for row in parts if row["ci_low"] is not None]
    above = max((row["value"] - null for row in known if row["ci_low"] > null), default=0)
    below = max((null - row["value"] for row in known if row["ci_high"] < null), default=0)
    return bool(min(above, below) > LEAST_REVERSAL * max(above, below))


def wordings_of(rows: pl.DataFrame) -> list[str]:
    return sorted(rows["wording"].unique(), key=lambda name: (name != "default", name))


def in_wording(rows: pl.DataFrame, wording: str, estimands: Sequence[Estimand]) -> Iterator[Estimates]:
    """As `estimate`, on one wording's rows."""
    *domains, overall = estimate(rows.filter(wording=wording), estimands)
    yield from domains
    if is_crossed(rows) or rows["domain"].n_unique() == 1:
        yield overall
        return
    # A small domain may have been dealt one item of this wording or none, so the domains are pooled,
    # and an item weighs what it does in the mean over them.
    share = pl.col("share of domain")
    pooled = rows.with_columns(
        (1 / pl.len().over("domain")).alias(share.meta.output_name()),
        cluster=pl.struct("domain", "cluster").rle_id(),
        domain=pl.lit(ALL),
    )
    weighted = [
        replace(
            e, terms=[(c, Term(t.value, share if t.weight is None else share * t.weight)) for c, t in e.terms]
        )
        for e in estimands
    ]
    *_, found = estimate(pooled.filter(wording=wording), weighted)
    yield replace(found, domains=overall.domains)


def spread(whole: Row, parts: Sequence[Row]) -> Row:
    """The largest of the wordings' values less the smallest."""
    ordered = sorted((row for row in parts if row["value"] is not None), key=lambda row: row["value"])
    row: Row = whole | {"metric": SPREAD, "headline": False}
    row |= dict.fromkeys(("value", "ci_low", "ci_high", "p_value", "bound_low", "bound_high"))
    row["flags"] = flags_of(parts)
    if len(ordered) < 2:
        return row
    least, most = ordered[0], ordered[-1]
    row["value"] = most["value"] - least["value"]
    if least["ci_low"] is not None and most["ci_low"] is not None:
        # The pair was picked for being furthest apart, so the interval allows for all pairs (Bonferroni).
        quantile = NormalDist().inv_cdf
        widening = quantile(0.025 / math.comb(len(ordered), 2)) / quantile(0.025)
        below = math.hypot(most["value"] - most["ci_low"], least["ci_high"] - least["value"])
        above = math.hypot(most["ci_high"] - most["value"], least["value"] - least["ci_low"])
        row |= {"ci_low": max(0, row["value"] - widening * below), "ci_high": row["value"] + widening * above}
    return row


def across_wordings(rows: Sequence[Row], effects: Iterable[Estimand], headline: str) -> list[Row]:
    """Flags the means in `rows` whose wordings' rows differ in sign, and gives the headline's spread."""
    parts: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        if row["slice"].startswith("wording="):
            parts.setdefault((row["metric"], row["round"], row["domain"]), []).append(row)
    nulls = {(e.metric, e.round): e.null for e in effects if not e.of_position}
    spreads = []
    for row in (row for row in rows if (row["slice"], row["order"]) == ("all", BALANCED)):
        null = nulls.get((row["metric"], row["round"]))
        own = parts.get((row["metric"], row["round"], row["domain"]), [])
        if null is not None and reverses(own, null):
            row["flags"] = in_order([*row["flags"], "wording_reversal"])
        if row["metric"] == headline and own:
            spreads.append(spread(row, own))
    return spreads
