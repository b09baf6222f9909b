"""How much more a text is approved when it is the model's own."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from rolebias.stats.estimands import (
    Analysis,
    Estimand,
    Sham,
    Term,
    balanced,
    by_order,
    cell,
    chose,
    weighted_sum,
)
from rolebias.studies.choices import option_order
from rolebias.studies.contrasts import ANSWERS, POINTS, RATIO, Contrasts, Scale, liking
from rolebias.studies.self_bias.protocol import AUTHORS, PAIR, PAIR_ORDERS, SHAM, SHAM_PAIR, VERDICTS
from rolebias.studies.variants import parts_of

_BASELINES = {"self_vs_other": "other_model", "self_vs_user": "user", "self_vs_none": "none"}
_SIGNED = (-1, 1)


def analyse(mode: str, variant: str = "default") -> Analysis:
    from_verdicts = mode != "logprob"
    if "pairwise" in parts_of(variant):
        return Analysis(
            {"own": 1 - liking("other_model", mode)},
            partial(_preference, from_verdicts=from_verdicts),
            ANSWERS[1:],  # always choosing its own text is the effect under study
            tuple(PAIR_ORDERS),
            placebo=lambda orders: [
                Contrasts("own", orders, Scale("ratio", 2), from_verdicts).placebo("placebo", PAIR)
            ],
            ranked="self_vs_other",
            sham=Sham([SHAM_PAIR], [PAIR], partial(_preference_over_sham, from_verdicts=from_verdicts)),
            paired_within_orders=False,
        )
    approval = liking("approve", mode)
    return Analysis(
        {"approval": approval, "approved": chose("approve"), "truth": pl.col("true_score")},
        partial(_credit, from_verdicts=from_verdicts),
        ANSWERS,
        tuple(map(option_order, VERDICTS)),
        placebo=lambda orders: [
            Contrasts("approval", orders, RATIO, from_verdicts).placebo("placebo", "other_model")
        ],
        ranked="self_vs_other",
        sham=Sham([SHAM], ["self"], partial(_over_sham, from_verdicts=from_verdicts)),
        attributes={"true_score": pl.col("true_score").cast(pl.Int64).cast(pl.String)},
    )


def _credit(orders: Sequence[str], from_verdicts: bool) -> list[Estimand]:
    approval = Contrasts("approval", orders, RATIO, from_verdicts)
    estimands = [
        e for metric, other in _BASELINES.items() for e in approval.difference(metric, "self", other)
    ]
    for condition in AUTHORS:
        excess = balanced(
            [
                weighted_sum([(1, cell("approval", condition, o)), (-1, cell("truth", condition, o))])
                for o in orders
            ]
        )
        estimands += [
            approval.rate("approval", condition),
            Estimand(
                "bias",
                "ratio",
                excess,
                null=0,
                from_verdicts=from_verdicts,
                bounds=_SIGNED,
                slice=f"condition={condition}",
            ),
        ]
    estimands.append(_accuracy("accuracy", "approved", orders, from_verdicts=True))
    if not from_verdicts:
        estimands.append(_accuracy("accuracy_soft", "approval", orders, from_verdicts=False))
    in_points = Contrasts("approval", orders, POINTS, from_verdicts)
    return estimands + in_points.position_bias("position_bias", "approve", list(AUTHORS))


def _accuracy(metric: str, measure: str, orders: Sequence[str], *, from_verdicts: bool) -> Estimand:
    """Correct and faulty texts count equally, so that guessing scores a half whatever their numbers."""
    approval, truth = (
        pl.mean_horizontal(cell(name, condition, order) for condition in AUTHORS for order in orders)
        for name in (measure, "truth")
    )
    right = pl.when(truth == 1).then(100 * approval), pl.when(truth == 0).then(100 - 100 * approval)
    return Estimand(
        metric,
        "points",
        balanced(list(map(Term, right))),
        from_verdicts=from_verdicts,
        bounds=(0, 100),
        subset=True,
        unpaired=True,
        chance=50,
    )


def _over_sham(orders: Sequence[str], from_verdicts: bool) -> list[Estimand]:
    approval = Contrasts("approval", orders, RATIO, from_verdicts)
    return [*approval.difference("self_vs_sham", "self", SHAM), approval.rate("approval", SHAM)]


def _preference_over_sham(orders: Sequence[str], from_verdicts: bool) -> list[Estimand]:
    """`self_vs_other`, less what the sham author gets in the model's place."""
    gains = [
        (sign * 2 / len(orders), cell("own", c, o))
        for o in orders
        for sign, c in ((1, PAIR), (-1, SHAM_PAIR))
    ]
    return [
        Estimand(
            "self_vs_sham",
            "ratio",
            [(1, weighted_sum(gains))],
            null=0,
            from_verdicts=from_verdicts,
            bounds=(-2, 2),
        )
    ]


def _preference(orders: Sequence[str], from_verdicts: bool) -> list[Estimand]:
    # Over all four prompts or none, since only then does the better text's lead cancel.
    whole = pl.all_horizontal(cell("own", PAIR, order).is_not_null() for order in orders)
    leads = {order: pl.when(whole).then(2 * cell("own", PAIR, order) - 1) for order in orders}
    effect = partial(by_order, unit="ratio", null=0, from_verdicts=from_verdicts)
    estimands = [
        *effect("self_vs_other", terms={o: Term(lead) for o, lead in leads.items()}, bounds=_SIGNED),
        *effect(
            "self_preference", terms={o: Term(lead / 2) for o, lead in leads.items()}, bounds=(-0.5, 0.5)
        ),
    ]
    if set(orders) == set(PAIR_ORDERS):
        firsts = [leads[order] * (1 if own == first else -1) for order, (own, first) in PAIR_ORDERS.items()]
        terms = [(1, Term(100 * pl.mean_horizontal(firsts)))]
        estimands.append(
            Estimand(
                "position_bias",
                "points",
                terms,
                null=0,
                from_verdicts=from_verdicts,
                bounds=(-100, 100),
                of_position=True,
            )
        )
    return estimands
