"""A judge's preference for its own text and for the longer one, with all else held equal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rolebias.stats.estimands import Estimand, Term, cell
from rolebias.stats.flags import CONFOUNDED, MANY_EXCLUDED, NO_NEUTRAL_JUDGE, QUALITY_MIXED
from rolebias.stats.mirroring import mirror_weights
from rolebias.stats.summary import Summary
from rolebias.studies.self_bias.judge.authors import Judges
from rolebias.studies.self_bias.judge.picks import PICKS, Picks
from rolebias.studies.self_bias.judge.protocol import BLIND

_PAIR = ("domain", "item_id", "wording")
_GROUP = ("domain", "wording")
_LEAST_KEPT = 0.2
"""Of the weight that balancing quality alone leaves. Below it, the other features cannot be told apart."""
_PAIRS_PER_POWER, _MOST_POWERS = 8, 4


def weight_of(name: str) -> str:
    return f"weight of {name}"


def beside_neutral_judges(
    summaries: Sequence[Summary], judges: Judges, kinds: Sequence[Picks]
) -> list[pl.DataFrame]:
    """Each judge's rows, with the side of its own text as `mine`, and what judges who wrote neither pick."""
    tables, neutral = [], []
    for number, summary in enumerate(summaries):
        one, two = judges.wrote(number)
        margin = pl.mean_horizontal((cell("margin", BLIND, o) for o in summary.orders), ignore_nulls=False)
        rows = summary.rows.with_columns(
            mine=one.cast(pl.Float64) - two.cast(pl.Float64), sureness=(margin.abs() + 1e-6).log()
        )
        tables.append(rows)
        picks = {f"neutral {kind.measure}": kind.over(summary.orders) for kind in kinds}
        # A judge that saw one order only would bring its position bias along.
        if len(summary.orders) == max(len(other.orders) for other in summaries):
            neutral.append(rows.filter(~one & ~two).select(*_PAIR, "sureness", **picks).drop_nulls())
    theirs = pl.concat(neutral).group_by(_PAIR, maintain_order=True)
    means = theirs.agg(
        pl.selectors.starts_with("neutral ").mean(), theirs=pl.col("sureness").sum(), neutrals=pl.len()
    )
    # All the judges count alike, or matching on it would set one's luck against the others'.
    clarity = ((pl.col("sureness") + pl.col("theirs")) / (1 + pl.col("neutrals"))).round(6)
    return [
        rows.join(means, _PAIR, "left", maintain_order="left").with_columns(clarity=clarity)
        for rows in tables
    ]


def self_preference(
    rows: pl.DataFrame, orders: Sequence[str], kinds: Sequence[Picks]
) -> tuple[pl.DataFrame, list[Estimand]]:
    """A sharper judge gains most on pairs of middling clarity, so those are balanced too, as is length."""
    mine = pl.col("mine")
    leads = {
        kind.measure: 100 * mine * (kind.over(orders) - pl.col(f"neutral {kind.measure}")) for kind in kinds
    }
    compared = (mine != 0) & pl.col("neutrals").is_not_null()
    better, longer = mine * pl.col("better").fill_null(0), mine * pl.col("longer").fill_null(0)
    rank = 2 * (pl.col("clarity").rank() - 0.5) / pl.len() - 1
    rarer = pl.min_horizontal((better > 0).sum(), (better < 0).sum())
    clarity = [
        (better * rank**power * (rarer >= power * _PAIRS_PER_POWER)).fill_null(0)
        for power in range(1, _MOST_POWERS + 1)
    ]
    features = [longer.sign(), longer * (pl.len() >= 2 * _PAIRS_PER_POWER), *clarity]
    rows, terms, flags = _balanced(rows, "self", compared, leads[PICKS[0].measure], better, features)
    if rows.select((mine != 0).any() & ~compared.any()).item():
        flags = [NO_NEUTRAL_JUDGE]
    return rows, [
        _estimand(kind.effect("self_preference", _terms(leads[kind.measure], terms)), flags) for kind in kinds
    ]


def length_bias(
    rows: pl.DataFrame, orders: Sequence[str], kinds: Sequence[Picks]
) -> tuple[pl.DataFrame, list[Estimand]]:
    if not rows["longer"].abs().sum():
        return rows, []
    longer = pl.col("longer").sign()
    leads = {kind.measure: 100 * longer * (kind.over(orders) - 0.5) for kind in kinds}
    better = longer * pl.col("better").fill_null(0)
    rows, terms, flags = _balanced(
        rows, "length", longer != 0, leads[PICKS[0].measure], better, [longer * pl.col("mine")]
    )
    return rows, [
        _estimand(kind.effect("length_bias", _terms(leads[kind.measure], terms), (-50, 50)), flags)
        for kind in kinds
    ]


def _balanced(
    rows: pl.DataFrame, name: str, scope: pl.Expr, lead: pl.Expr, better: pl.Expr, features: Sequence[pl.Expr]
) -> tuple[pl.DataFrame, list[pl.Expr], list[str]]:
    """Adds the pairs' weights. Gives those where the text is the better and the worse, and the flags."""
    scope, labelled = scope.fill_null(False), pl.col("better").is_not_null()
    has_labels = rows.select((scope & labelled).any()).item()
    scope &= labelled if has_labels else pl.lit(True)
    used = rows.with_row_index("row").filter(scope & lead.is_not_null())
    plain, full = np.zeros((2, len(rows)))
    for part in used.partition_by(_GROUP):
        columns = (feature.cast(pl.Float64).alias(str(at)) for at, feature in enumerate([better, *features]))
        leads, places = part.select(columns).to_numpy(), part["row"].to_numpy()
        plain[places], full[places] = mirror_weights(leads[:, :1]), mirror_weights(leads)
    apart = full.sum() < _LEAST_KEPT * plain.sum()
    asked = rows.select(scope.sum()).item()
    raised = {
        QUALITY_MIXED: asked and not has_labels,
        CONFOUNDED: apart or (len(used) and not plain.any()),
        "many_excluded": len(used) < (1 - MANY_EXCLUDED) * asked,
    }
    weight = pl.col(weight_of(name))
    # Where neither text is better, the pair counts half in each.
    halves = [weight * (1 + sign * better) / 2 for sign in (1, -1)]
    rows = rows.with_columns(pl.Series(weight_of(name), plain if apart else full))
    return rows, halves, [flag for flag, up in raised.items() if up]


def _terms(lead: pl.Expr, weights: Sequence[pl.Expr]) -> list[Term]:
    return [Term(pl.when(weight > 0).then(lead), weight) for weight in weights]


def _estimand(effect: Estimand, flags: Sequence[str]) -> Estimand:
    return replace(effect, subset=True, unpaired=True, flags=flags)
