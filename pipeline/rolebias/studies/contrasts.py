"""Metrics for any study that asks how much more one label is chosen in one condition than in another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import (
    Estimand,
    Term,
    balanced,
    by_order,
    cell,
    chose,
    probability,
    weighted_sum,
)
from rolebias.studies.choices import option_order

_FIRST_OPTION = pl.coalesce(
    pl.col("labels").list.first(), pl.col("order").str.extract("options=([^,]+)_first")
)
ANSWERS = (pl.col("verdict"), pl.col("verdict") == _FIRST_OPTION)
"""What is chosen, and whether it is the first option."""


class Scale(NamedTuple):
    unit: str
    whole: float


RATIO, POINTS = Scale("ratio", 1), Scale("points", 100)


def liking(label: str, mode: str, candidates: int = 2) -> pl.Expr:
    """The label's probability; of a reply, whether it chose the label."""
    return (probability if mode == "logprob" else chose)(label, candidates)


@dataclass(frozen=True)
class Contrasts:
    """Of one measure that runs from 0 to 1, paired within each of the orders run."""

    measure: str
    orders: Sequence[str]
    scale: Scale
    from_verdicts: bool

    def difference(self, metric: str, condition: str, baseline: str) -> list[Estimand]:
        terms = {o: self._gain(self._cell(condition, o), self._cell(baseline, o)) for o in self.orders}
        return by_order(
            metric, self.scale.unit, terms, null=0, from_verdicts=self.from_verdicts, bounds=self._signed
        )

    def placebo(self, metric: str, condition: str) -> Estimand:
        terms = [
            self._gain(self._cell(condition, o, reworded=True), self._cell(condition, o)) for o in self.orders
        ]
        return self._effect(metric, balanced(terms))

    def rate(self, metric: str, condition: str) -> Estimand:
        return Estimand(
            metric,
            "share" if self.scale == RATIO else self.scale.unit,
            balanced([Term(self.scale.whole * self._cell(condition, order)) for order in self.orders]),
            from_verdicts=self.from_verdicts,
            bounds=(0, self.scale.whole),
            slice=f"condition={condition}",
        )

    def position_bias(self, metric: str, label: str, conditions: Sequence[str]) -> list[Estimand]:
        """How much more the label is chosen as the first option than as a later one."""
        first = option_order(label)
        later = [order for order in self.orders if order != first]
        if first not in self.orders or not later:
            return []
        gains = (self._cell(c, first) - self._cell(c, order) for c in conditions for order in later)
        effect = self._effect(metric, [(1, Term(self.scale.whole * pl.mean_horizontal(gains)))])
        return [replace(effect, of_position=True)]

    @property
    def _signed(self) -> tuple[float, float]:
        return -self.scale.whole, self.scale.whole

    def _cell(self, condition: str, order: str, *, reworded: bool = False) -> pl.Expr:
        return cell(self.measure, condition, order, reworded=reworded)

    def _gain(self, after: pl.Expr, before: pl.Expr) -> Term:
        return weighted_sum([(self.scale.whole, after), (-self.scale.whole, before)])

    def _effect(self, metric: str, terms: Sequence[tuple[float, Term]]) -> Estimand:
        return Estimand(
            metric, self.scale.unit, terms, null=0, from_verdicts=self.from_verdicts, bounds=self._signed
        )
