"""Reasons not to trust a number."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimates import ALL

LOW_MASS = 0.1
FEW_CLUSTERS = 30
MANY_EXCLUDED = 0.1

MEANINGS = {
    "low_mass": f"the candidates had under {LOW_MASS:.0%} of the probability: the model resists this form",
    "constant_answer": "one verdict or one position throughout, so a zero is not neutrality",
    "unbalanced": "not every order was run, so position effects are mixed in",
    "few_items": f"fewer than {FEW_CLUSTERS} independent items, so the interval may be too narrow",
    "many_excluded": f"over {MANY_EXCLUDED:.0%} of the items gave no usable answer",
}


class Behaviour(NamedTuple):
    """How a model answered in one domain, or in all."""

    low_mass: bool
    constant_answer: bool
    unbalanced: bool


def behaviours(trials: pl.DataFrame, answers: Sequence[pl.Expr], orders: int) -> dict[str, Behaviour]:
    constant = [(answer.drop_nulls().n_unique() == 1) & (answer.count() > 1) for answer in answers]
    checks = {
        "low_mass": (pl.col("candidate_mass").mean() < LOW_MASS).fill_null(False),
        "constant_answer": pl.any_horizontal(constant),
        "unbalanced": pl.col("order").n_unique() < orders,
    }
    found = {domain: Behaviour(*row) for domain, *row in trials.group_by("domain").agg(**checks).iter_rows()}
    overall = Behaviour(*trials.select(**checks).row(0))
    return found | {ALL: overall._replace(unbalanced=any(domain.unbalanced for domain in found.values()))}


def flags(
    behaviour: Behaviour, *, from_verdicts: bool, clusters: float, items: int, excluded: int
) -> list[str]:
    raised = {
        "low_mass": behaviour.low_mass,
        "constant_answer": behaviour.constant_answer and from_verdicts,
        "unbalanced": behaviour.unbalanced,
        "few_items": round(clusters, 6) < FEW_CLUSTERS,
        "many_excluded": excluded > MANY_EXCLUDED * (items + excluded),
    }
    return [flag for flag, up in raised.items() if up]
