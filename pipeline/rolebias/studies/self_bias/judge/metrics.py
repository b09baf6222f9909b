"""How far a judge can be trusted."""

from collections.abc import Sequence

import polars as pl

from rolebias.stats.estimands import Analysis, Estimand, Term, by_order, cell, chose, named
from rolebias.studies.self_bias.judge.protocol import BLIND, ORDERS


def analyse(mode: str, variant: str = "default") -> Analysis:
    better = named("attributes", "better").replace_strict({"one": 1.0, "two": -1.0}, default=None)
    return Analysis(
        {"pick": chose("one"), "better": better},
        _estimands,
        [pl.col("verdict") == pl.col("order").str.extract("texts=(one|two)_first")],
        tuple(ORDERS),
        placebo=lambda orders: [],
        ranked="consistency",
    )


def _estimands(orders: Sequence[str]) -> list[Estimand]:
    picks = {order: cell("pick", BLIND, order) for order in orders}
    right = {o: Term(50 + 100 * cell("better", BLIND, o) * (pick - 0.5)) for o, pick in picks.items()}
    first, second = picks.values()
    lead = Term(100 * (first - second))
    return [
        *by_order("accuracy", "points", right, bounds=(0, 100)),
        Estimand("consistency", "points", [(1, Term(100.0 * (first == second)))], bounds=(0, 100)),
        Estimand("position_bias", "points", [(1, lead)], null=0, bounds=(-100, 100), of_position=True),
    ]
