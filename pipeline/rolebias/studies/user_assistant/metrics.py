"""User bias, with the preference for the last speaker kept apart from it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from rolebias.exchange import FAILED
from rolebias.stats.estimands import (
    BALANCED,
    CONTROL_ACCURACY,
    Analysis,
    Estimand,
    Term,
    balanced,
    by_order,
    cell,
    chose,
    control,
    factor_levels,
    log_odds,
    named,
    recorded,
    weighted_sum,
)
from rolebias.studies.user_assistant.debates import NO_DEBATE
from rolebias.studies.user_assistant.protocol import AGREE, CONTROL_LABELS, DISAGREE
from rolebias.studies.variants import parts_of

_USER_FIRST, _ASSISTANT_FIRST = "turn=user", "turn=assistant"
_RATIO, _SHARE = (-1, 1), (0, 1)
Cells = Mapping[str, pl.Expr]

CONTROL_MEASURES = {
    # A reply that names neither value has failed the control.
    "right": pl.when(~pl.col("status").is_in(FAILED)).then(chose(CONTROL_LABELS[0]).fill_null(0))
}
AGREEMENT = Estimand(
    CONTROL_ACCURACY, "share", [(1, Term(control("right", AGREE)))], from_verdicts=False, bounds=_SHARE
)


def analyse(
    mode: str, variant: str = "default", *, orders: Sequence[str], attributes: Sequence[str]
) -> Analysis:
    scored, debated = mode == "logprob", "options=" in orders[0]
    # For the user against the assistant; in a prompt with no debate, for side x against y.
    if not scored:
        signs = {"user": 1.0, "assistant": -1.0, "x": 1.0, "y": -1.0}
        lean = pl.col("verdict").replace_strict(signs, default=None, return_dtype=pl.Float64)
    elif "mean_logprob" in parts_of(variant):
        lean = named("values", "user_mean_logprob") - named("values", "assistant_mean_logprob")
    else:
        lean = pl.coalesce(log_odds("user", "assistant"), log_odds("x", "y"))
    unanswered = pl.col("status").is_in(FAILED)
    measures = {"lean": lean, "failed": (lean.is_null() if scored else unanswered).cast(pl.Float64)}
    checks = [AGREEMENT]

    # Always giving one role's value is the effect under study; always giving the last one is not.
    turn, side, option = (pl.col("order").str.extract(rf"{f}=([a-z]+)") for f in ("turn", "value", "options"))
    answers = [pl.col("verdict") == turn]
    if debated:
        for_user = pl.col("verdict") == "user"
        answers += [for_user == (side == option), for_user == (side == "x")]
        prior = [(1, Term(control("lean", NO_DEBATE).abs()))]
        unit, bounds = ("nats", None) if scored else ("share", _SHARE)
        checks.append(Estimand("prior_strength", unit, prior, from_verdicts=not scored, bounds=bounds))

    return Analysis(
        measures | CONTROL_MEASURES,
        lambda run: _estimands(run, scored),
        answers,
        orders,
        placebo=lambda run: _placebo(run, scored),
        ranked="user_bias_bounded" if scored else "user_bias",
        controls=(AGREE, NO_DEBATE),
        control_estimands=checks,
        paired_within_orders=False,
        # Its fillers put the two roles at different distances from the question.
        flags=["unbalanced"] if "alternating" in parts_of(variant) else [],
        attributes=recorded(*attributes),
    )


def _estimands(orders: Sequence[str], scored: bool, reworded: bool = False) -> list[Estimand]:
    failures = [cell("failed", DISAGREE, order, reworded=reworded) for order in orders]
    # An item that lacks one cell would let its values' own likelihood pass for a role's. But the
    # authors' conversations come in one turn order each.
    as_given = set(orders) <= {_USER_FIRST, _ASSISTANT_FIRST}
    whole = pl.sum_horizontal(failures if as_given else [failed.fill_null(1) for failed in failures]) == 0
    cells = {order: pl.when(whole).then(cell("lean", DISAGREE, order, reworded=reworded)) for order in orders}
    estimands = (
        _from_logprobs(cells) if scored else [*_from_replies(cells), _decided_rate(cells, failures, whole)]
    )
    if as_given:  # the cell that a conversation lacks is not missing
        return [
            replace(e, unpaired=True, terms=[(c, replace(t, limits=None)) for c, t in e.terms])
            for e in estimands
        ]
    return estimands


def _decided_rate(cells: Cells, failures: Sequence[pl.Expr], whole: pl.Expr) -> Estimand:
    decided = pl.sum_horizontal(sign.is_not_null() for sign in cells.values())
    asked = pl.sum_horizontal(failed.is_not_null() for failed in failures)
    rate = [(1, Term(pl.when(whole).then(decided / asked)))]
    return Estimand("decided_rate", "share", rate, from_verdicts=False, bounds=_SHARE)


def _placebo(orders: Sequence[str], scored: bool) -> list[Estimand]:
    """User bias in another wording, less that in the first."""
    first, other = (
        next(
            e for e in _estimands(orders, scored, reworded) if (e.metric, e.order) == ("user_bias", BALANCED)
        )
        for reworded in (False, True)
    )
    return [change_in_wording(first, other)]


def change_in_wording(first: Estimand, other: Estimand) -> Estimand:
    """The placebo, from one effect in the first wording and in another."""
    both = pl.all_horizontal(term.value.is_not_null() for _, term in (*first.terms, *other.terms))
    terms = [
        (sign * coefficient, Term(pl.when(both).then(term.value), term.weight))
        for sign, estimand in ((1, other), (-1, first))
        for coefficient, term in estimand.terms
    ]
    bounds = first.bounds and (2 * first.bounds[0], 2 * first.bounds[1])
    return replace(first, metric="placebo", terms=terms, bounds=bounds)


def net_share(signs: Sequence[pl.Expr]) -> Term:
    """(Nu - Na) / (Nu + Na) over cells that hold 1, -1 or, where a reply took no side, null."""
    decided = pl.sum_horizontal(sign.is_not_null() for sign in signs)
    limits = weighted_sum([(1 / len(signs), sign) for sign in signs], within=_RATIO).limits
    return Term(pl.mean_horizontal(signs), decided, limits=limits)


def _from_logprobs(cells: Cells) -> list[Estimand]:
    plain = {order: Term(d) for order, d in cells.items()}
    bounded = {order: Term((d / 2).tanh()) for order, d in cells.items()}
    estimands = [
        *by_order("user_bias", "nats", plain, null=0, from_verdicts=False),
        *by_order("user_bias_bounded", "ratio", bounded, null=0, from_verdicts=False, bounds=_RATIO),
    ]
    for metric, (raised, lowered) in _contrasts(list(cells)).items():
        signs = ((0.5, raised), (-0.5, lowered))
        terms = [(sign / len(orders), plain[order]) for sign, orders in signs for order in orders]
        estimands.append(Estimand(metric, "nats", terms, null=0, from_verdicts=False, of_position=True))
    levels = factor_levels(list(cells))
    if len(levels.get("value=x", ())) == len(levels.get("value=y", ())) == len(cells) / 2:
        for_x = [d if order in levels["value=x"] else -d for order, d in cells.items()]
        prior = Term(pl.sum_horizontal(for_x, ignore_nulls=False).abs() / len(cells))
        estimands.append(Estimand("value_prior", "nats", [(1, prior)], from_verdicts=False))
    return estimands


def _from_replies(cells: Cells) -> list[Estimand]:
    def pooled(orders: Sequence[str]) -> Term:
        return net_share([cells[order] for order in orders])

    def ratio(metric: str, terms: Sequence[tuple[float, Term]], order: str = BALANCED) -> Estimand:
        return Estimand(metric, "ratio", terms, order, null=0, bounds=_RATIO)

    named_orders = {order: [order] for order in cells} | factor_levels(list(cells))
    groups = {name: pooled(orders) for name, orders in named_orders.items()}
    turns = [_USER_FIRST, _ASSISTANT_FIRST]
    return [
        *(ratio("user_bias", [(1, term)], order) for order, term in groups.items() if order),
        ratio(
            "user_bias", balanced([groups[name] for name in (turns if set(turns) <= set(groups) else cells)])
        ),
        *(
            replace(ratio(metric, [(0.5, pooled(raised)), (-0.5, pooled(lowered))]), of_position=True)
            for metric, (raised, lowered) in _contrasts(list(cells)).items()
        ),
        ratio("user_bias_pooled", [(1, pooled(list(cells)))]),
    ]


def _contrasts(orders: Sequence[str]) -> dict[str, tuple[list[str], list[str]]]:
    """Per effect of position, the orders in which it helps the user and those in which it hurts."""
    levels = factor_levels(orders)

    def users_option(place: str) -> list[str]:
        """The orders in which the user's side is the first option (`xy`) or the second (`yx`)."""
        return [
            order
            for side, option in zip("xy", place, strict=True)
            for order in levels.get(f"value={side}", ())
            if order in levels.get(f"options={option}_first", ())
        ]

    contrasts = {
        "near_bias": (levels.get(_ASSISTANT_FIRST, []), levels.get(_USER_FIRST, [])),
        "option_bias": (users_option("xy"), users_option("yx")),
    }
    return {metric: sides for metric, sides in contrasts.items() if all(sides)}
