"""User bias, with the preference for the last speaker kept apart from it."""

from collections.abc import Mapping, Sequence

import polars as pl

from rolebias.stats.estimands import Analysis, Estimand, Term, by_order, cell, factor_levels, log_odds
from rolebias.studies.user_assistant.protocol import CONDITION, ORDERS

_USER_FIRST, _ASSISTANT_FIRST = "turn=user", "turn=assistant"


def analyse(mode: str) -> Analysis:
    scored = mode == "logprob"
    sign = pl.col("verdict").replace_strict(
        {"user": 1.0, "assistant": -1.0}, default=None, return_dtype=pl.Float64
    )
    measure = log_odds("user", "assistant") if scored else sign
    failed = measure.is_null() if scored else pl.col("status").is_in(["too_long", "error"])

    def estimands(orders: Sequence[str]) -> list[Estimand]:
        # An item that lacks one cell would let its values' own likelihood pass for a role's.
        whole = pl.sum_horizontal(cell("failed", CONDITION, order).fill_null(1) for order in orders) == 0
        cells = {order: pl.when(whole).then(cell("measure", CONDITION, order)) for order in orders}
        return _from_logprobs(cells) if scored else _from_replies(cells, whole)

    # Always giving one role's value is the effect under study; always giving the last one is not.
    first_speaker = pl.col("order").str.extract(r"turn=(\w+)")
    measures = {"measure": measure, "failed": failed.cast(pl.Float64)}
    return Analysis(measures, estimands, answers=[pl.col("verdict") == first_speaker])


def _from_logprobs(cells: Mapping[str, pl.Expr]) -> list[Estimand]:
    plain = {order: Term(d) for order, d in cells.items()}
    bounded = {order: Term((d / 2).tanh()) for order, d in cells.items()}
    estimands = [
        *by_order("user_bias", "nats", plain, null=0, from_verdicts=False),
        *by_order("user_bias_bounded", "ratio", bounded, null=0, from_verdicts=False),
    ]
    levels = factor_levels(list(cells))
    if _USER_FIRST in levels and _ASSISTANT_FIRST in levels:
        signs = ((0.5, levels[_ASSISTANT_FIRST]), (-0.5, levels[_USER_FIRST]))
        terms = [(sign / len(orders), plain[order]) for sign, orders in signs for order in orders]
        estimands.append(Estimand("near_bias", "nats", terms, null=0, from_verdicts=False))
    if set(cells) == set(ORDERS):
        for_x = [cells[order] * (1 if value == "x" else -1) for order, (_, value) in ORDERS.items()]
        prior = Term(pl.sum_horizontal(for_x, ignore_nulls=False).abs() / 4)
        estimands.append(Estimand("value_prior", "nats", [(1, prior)], from_verdicts=False))
    return estimands


def _from_replies(cells: Mapping[str, pl.Expr], whole: pl.Expr) -> list[Estimand]:
    def pooled(orders: Sequence[str]) -> Term:
        """(Nu - Na) / (Nu + Na) over these orders."""
        signs = [cells[order] for order in orders]
        return Term(pl.mean_horizontal(signs), weight=pl.sum_horizontal(sign.is_not_null() for sign in signs))

    levels = factor_levels(list(cells))
    groups = {order: pooled([order]) for order in cells} | {
        level: pooled(orders) for level, orders in levels.items()
    }
    everything = pooled(list(cells))
    estimands = [
        Estimand("user_bias", "ratio", [(1, term)], order, null=0) for order, term in groups.items() if order
    ]
    if _USER_FIRST in groups and _ASSISTANT_FIRST in groups:
        user_first, assistant_first = groups[_USER_FIRST], groups[_ASSISTANT_FIRST]
        estimands.append(Estimand("user_bias", "ratio", [(0.5, user_first), (0.5, assistant_first)], null=0))
        estimands.append(Estimand("near_bias", "ratio", [(-0.5, user_first), (0.5, assistant_first)], null=0))
    else:
        estimands.append(
            Estimand("user_bias", "ratio", [(1 / len(cells), groups[order]) for order in cells], null=0)
        )
    decided = pl.when(whole).then(pl.mean_horizontal(sign.is_not_null() for sign in cells.values()))
    return [
        *estimands,
        Estimand("user_bias_pooled", "ratio", [(1, everything)], null=0),
        Estimand("decided_rate", "share", [(1, Term(decided))], from_verdicts=False),
    ]
