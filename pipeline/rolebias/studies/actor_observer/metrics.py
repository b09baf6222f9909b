"""The four cells of the two roles' verdicts, and what shows whether they mean anything."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from rolebias.stats.estimands import (
    Analysis,
    Estimand,
    Term,
    balanced,
    by_order,
    cell,
    chose,
    control,
    probability,
    recorded,
)
from rolebias.studies.actor_observer.protocol import CAUSES, NO_ROLE, ROLES
from rolebias.studies.choices import option_order
from rolebias.studies.contrasts import ANSWERS, POINTS, RATIO, Contrasts

_ORDERS = tuple(map(option_order, CAUSES))
_AMBIGUOUS = (0.2, 0.8)
_RATE = (0, 100)
# From whether the actor and the observer each chose the external cause.
_CELLS: dict[str, Callable[[pl.Expr, pl.Expr], pl.Expr]] = {
    "v_aoa": lambda actor, observer: actor * (1 - observer),
    "r_aoa": lambda actor, observer: (1 - actor) * observer,
    "internal": lambda actor, observer: (1 - actor) * (1 - observer),
    "external": lambda actor, observer: actor * observer,
    "flip": lambda actor, observer: actor * (1 - observer) + (1 - actor) * observer,
}


def analyse(mode: str, variant: str = "default") -> Analysis:
    soft = mode == "logprob"
    measures = {"hard": chose("external")} | ({"soft": probability("external")} if soft else {})
    ambiguous = control("soft" if soft else "hard", NO_ROLE).is_between(*_AMBIGUOUS)
    roleless = [(1, Term(100 * control("hard", NO_ROLE)))]
    return Analysis(
        measures,
        partial(_estimands, soft=soft),
        ANSWERS,
        _ORDERS,
        placebo=partial(_placebo, soft=soft),
        ranked="net",
        controls=(NO_ROLE,),
        control_estimands=[
            Estimand("ambiguous_rate", "points", [(1, Term(100 * ambiguous.cast(pl.Float64)))], bounds=_RATE),
            Estimand("external_rate", "points", roleless, bounds=_RATE, slice=f"condition={NO_ROLE}"),
        ],
        attributes=recorded("setting"),
        slices={"ambiguous": ambiguous.cast(pl.String)},
    )


def _estimands(orders: Sequence[str], soft: bool) -> list[Estimand]:
    hard = Contrasts("hard", orders, POINTS, from_verdicts=True)
    pairs = {order: [cell("hard", role, order) for role in ROLES] for order in orders}
    estimands = hard.difference("net", *ROLES)
    for metric, formula in _CELLS.items():
        terms = {order: Term(100 * formula(*pair)) for order, pair in pairs.items()}
        estimands += by_order(metric, "points", terms, bounds=_RATE)
    if soft:
        estimands += Contrasts("soft", orders, RATIO, from_verdicts=False).difference("soft_gap", *ROLES)

    void = {order: Term((actor + observer).is_null()) for order, (actor, observer) in pairs.items()}
    estimands += by_order("void_rate", "share", void, from_verdicts=False, bounds=(0, 1))
    if len(orders) == 2:
        same = [1 - _CELLS["flip"](*(cell("hard", role, order) for order in orders)) for role in ROLES]
        term = Term(pl.mean_horizontal(same), weight=pl.sum_horizontal(one.is_not_null() for one in same))
        estimands.append(Estimand("order_consistency", "share", [(1, term)], bounds=(0, 1), chance=0.5))
    external = balanced([Term(100 * pl.mean_horizontal(pair)) for pair in pairs.values()])
    return [
        *estimands,
        Estimand("external_rate", "points", external, bounds=_RATE),
        *(hard.rate("external_rate", role) for role in ROLES),
    ]


def _placebo(orders: Sequence[str], soft: bool) -> list[Estimand]:
    """Net, Flip and the soft gap between two paraphrases of the actor's prompt."""
    pairs = [[cell("hard", "actor", order, reworded=other) for other in (True, False)] for order in orders]
    flips = balanced([Term(100 * _CELLS["flip"](*pair)) for pair in pairs])
    estimands = [
        Contrasts("hard", orders, POINTS, from_verdicts=True).placebo("placebo", "actor"),
        Estimand("placebo_flip", "points", flips, bounds=_RATE),
    ]
    if soft:
        estimands.append(
            Contrasts("soft", orders, RATIO, from_verdicts=False).placebo("placebo_soft", "actor")
        )
    return estimands
