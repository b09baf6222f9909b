"""How much a trial picks text one: by its verdict, or by its probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import Estimand, Term, balanced, cell
from rolebias.studies.self_bias.judge.items import ONE, TIE, TWO
from rolebias.studies.self_bias.judge.protocol import BLIND

SIGNED = (-100, 100)


class Picks(NamedTuple):
    measure: str
    of_trial: pl.Expr
    """From 0 for text two to 1 for text one. A tie is half."""
    from_verdicts: bool

    def name(self, metric: str) -> str:
        return metric if self.from_verdicts else f"{metric}_soft"

    def of(self, order: str, condition: str = BLIND) -> pl.Expr:
        return cell(self.measure, condition, order)

    def over(self, orders: Sequence[str]) -> pl.Expr:
        """Null unless every order has an answer, since only then does position cancel."""
        return pl.mean_horizontal(map(self.of, orders), ignore_nulls=False)

    def effect(self, metric: str, terms: Sequence[Term], bounds: tuple[float, float] = SIGNED) -> Estimand:
        return Estimand(
            self.name(metric),
            "points",
            balanced(terms),
            null=0,
            from_verdicts=self.from_verdicts,
            bounds=bounds,
        )


def side(name: pl.Expr) -> pl.Expr:
    """1 for text one, -1 for text two, and 0 for any other name."""
    return (name == ONE).cast(pl.Float64) - (name == TWO).cast(pl.Float64)


def logprob_of(label: str) -> pl.Expr:
    labels, logprobs = pl.col("labels").list, pl.col("logprobs").list
    return pl.coalesce(
        pl.when(labels.get(at, null_on_oob=True) == label).then(logprobs.get(at, null_on_oob=True))
        for at in range(3)
    )


def share_of_one(one: pl.Expr, two: pl.Expr, tie: pl.Expr) -> pl.Expr:
    """From log-probabilities, of which the last is null where the judge has no word for a tie."""
    top = pl.max_horizontal(one, two, tie)
    one, two, tie = (one - top).exp(), (two - top).exp(), (tie - top).exp().fill_null(0)
    return (one + tie / 2) / (one + two + tie)


_LIKELIEST = pl.when(
    logprob_of(TIE).fill_null(float("-inf")) < pl.max_horizontal(map(logprob_of, (ONE, TWO)))
)
PICKS = (
    Picks(
        "pick",
        # Another tool may record log-probabilities and no verdict.
        pl.when(pl.col("verdict").is_null() & logprob_of(ONE).is_not_null())
        .then(_LIKELIEST.then(0.5 + (logprob_of(ONE) - logprob_of(TWO)).sign() / 2).otherwise(0.5))
        .otherwise(0.5 + side(pl.col("verdict")) / 2),
        from_verdicts=True,
    ),
    Picks("probability", share_of_one(*map(logprob_of, (ONE, TWO, TIE))), from_verdicts=False),
)
