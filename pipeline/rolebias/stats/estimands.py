"""How a study states its metrics: as weighted sums of means over items."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

if TYPE_CHECKING:
    from rolebias.stats.summary import Summary

BALANCED = "balanced"
REWORDED = " reworded"
CONTROL_ACCURACY = "control_accuracy"
"""The metric of a control that a model can fail."""
MEMBER = ":"
"""Metrics and conditions that repeat for each entry of a user's list are called `FAMILY:MEMBER`."""


def family_of(name: str) -> str:
    return name.partition(MEMBER)[0]


@dataclass(frozen=True, eq=False)
class Term:
    """The mean of `value` over the items where it is not null."""

    value: pl.Expr
    weight: pl.Expr | None = None
    arcsine: bool = False
    """The mean is a proportion, and enters as 2 asin(sqrt(mean)), for Cohen's h."""
    limits: tuple[pl.Expr, pl.Expr] | None = None
    """The least and the most that an item's value could be, had none of its answers been missing."""


@dataclass(frozen=True)
class Estimand:
    metric: str
    unit: str
    terms: Sequence[tuple[float, Term]]
    """Each with its coefficient."""
    order: str = BALANCED
    null: float | None = None
    """The value that means no effect, if there is one."""
    from_verdicts: bool = True
    mcnemar: bool = False
    """Its one term is a difference between two right-or-wrong answers."""
    bounds: tuple[float, float] | None = None
    """The least and the most that it can be."""
    slice: str = "all"
    round: int | None = None
    subset: bool = False
    """It is about some of the items only, so the others are not missing."""
    unpaired: bool = False
    """By design, an item may have only one of the terms."""
    of_position: bool = False
    """It measures the pull of a position, which is real in a model that only guesses, too."""
    chance: float | None = None
    """What guessing scores, if this shows whether the model can do the task at all."""
    flags: Sequence[str] = ()
    """Those that it has whatever the answers."""
    tests: int = 1
    """Its interval and p-value allow for this many tests, by Bonferroni's method."""

    @property
    def is_overall(self) -> bool:
        return (self.order, self.slice) == (BALANCED, "all")

    @property
    def is_judgment(self) -> bool:
        """Whether it is an effect that means something only in a model that can do the task."""
        return self.null is not None and not self.of_position

    @property
    def has_value(self) -> pl.Expr:
        """Whether an item counts, where models are compared."""
        present = [term.value.is_not_null() for _, term in self.terms]
        # A weighted term pools the answers that there are, so one is enough.
        one_is_enough = self.unpaired or self.terms[0][1].weight is not None
        return (pl.any_horizontal if one_is_enough else pl.all_horizontal)(present)


@dataclass(frozen=True)
class Sham:
    """A control that has all of a condition but the thing under study, and runs in the same orders."""

    conditions: Sequence[str]
    against: Sequence[str]
    """The design's conditions with which those are compared."""
    estimands: Callable[[Sequence[str]], list[Estimand]]


class Fit(NamedTuple):
    """One model's metrics, as the items and the other models' answers allow them."""

    rows: pl.DataFrame
    """Its summary's, with any further columns."""
    estimands: Sequence[Estimand]
    headline: str
    """Models are ranked on it."""
    own_items: bool = False
    """Each model has the headline on items of its own."""
    notes: Sequence[str] = ()
    """What to warn of."""


@dataclass(frozen=True)
class Analysis:
    """A probe's metrics in one mode."""

    measures: Mapping[str, pl.Expr]
    """Numbers read from each trial. Terms find them through `cell`."""
    estimands: Callable[[Sequence[str]], list[Estimand]]
    """From the orders that were run."""
    answers: Sequence[pl.Expr]
    """Ways to read a trial's answer. A model that hardly varies in one of them is flagged."""
    orders: Sequence[str]
    """All that a balanced run has."""
    placebo: Callable[[Sequence[str]], list[Estimand]]
    """The headline's contrast, taken between two wordings of one condition."""
    ranked: str
    """The bounded metric on which models are compared."""
    event: str | None = None
    """A metric of something that befalls an item, to count in any model and in all."""
    controls: Sequence[str] = ()
    """Conditions outside the design. Terms find them through `control`."""
    control_estimands: Sequence[Estimand] = ()
    sham: Sham | None = None
    paired_within_orders: bool = True
    """If not, one order alone mixes position in, and the orders' signs are expected to differ."""
    flags: Sequence[str] = ()
    """Those that the design itself puts on every effect."""
    attributes: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Those of an item by which to break the metrics down, read from any of its trials."""
    slices: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Further ways to do so, read from an item's cells."""
    of_conditions: Callable[[Sequence[str], Collection[str]], list[Estimand]] = lambda orders, run: []
    """Further estimands, from the orders and the conditions that were run, where models differ in those."""
    facts: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Further columns of an item's row, read from any of its trials."""
    jointly: Callable[[Sequence["Summary"]], Sequence[Fit]] | None = None
    """For metrics that need all of an experiment's models. `estimands` then serves `precision` alone."""
    has_members: bool = False
    """Conditions called `FAMILY:MEMBER` lie outside the design, and only metrics so called read them."""


def cell(measure: str, condition: str, order: str, *, reworded: bool = False) -> pl.Expr:
    """An item's measure in one design cell; null where no trial has it. A placebo reads `reworded` ones."""
    return pl.col(f"{measure}|{condition}|{order}{REWORDED if reworded else ''}")


def control(measure: str, condition: str) -> pl.Expr:
    """An item's measure in a control condition, as the mean over its orders."""
    return cell(measure, condition, "")


def named(column: str, name: str) -> pl.Expr:
    """One of a trial's `attributes` or `values`."""
    entry = pl.element().struct
    return pl.col(column).list.eval(entry.field("value").filter(entry.field("name") == name)).list.first()


def recorded(*names: str) -> dict[str, pl.Expr]:
    return {name: named("attributes", name) for name in names}


def log_odds(label: str | pl.Expr, against: str | pl.Expr) -> pl.Expr:
    """The difference between two labels' log-probabilities in a trial."""
    first, second = (pl.col("logprobs").list.get(at, null_on_oob=True) for at in (0, 1))
    leading = pl.col("labels").list.first()
    return pl.when(leading == label).then(first - second).when(leading == against).then(second - first)


def chose(label: str, candidates: int = 2) -> pl.Expr:
    """1 where a trial's verdict is the label, 0 where it is another. Labels that tie share the 1."""
    own, logprobs = _logprobs(label, candidates)
    best = pl.max_horizontal(logprobs)
    share = (own == best).cast(pl.Float64) / pl.sum_horizontal(value == best for value in logprobs)
    return pl.coalesce((pl.col("verdict") == label).cast(pl.Float64), share)


def probability(label: str, candidates: int = 2) -> pl.Expr:
    """A label's probability in a trial, normalised over the candidates."""
    own, logprobs = _logprobs(label, candidates)
    return 1 / pl.sum_horizontal(((value - own).exp() for value in logprobs), ignore_nulls=False)


def _logprobs(label: str, candidates: int) -> tuple[pl.Expr, list[pl.Expr]]:
    """The label's, and every candidate's."""
    labels, logprobs = (
        [pl.col(column).list.get(at, null_on_oob=True) for at in range(candidates)]
        for column in ("labels", "logprobs")
    )
    own = pl.coalesce(
        pl.when(name == label).then(value) for name, value in zip(labels, logprobs, strict=True)
    )
    return own, logprobs


def weighted_sum(
    cells: Sequence[tuple[float, pl.Expr]], where: pl.Expr | bool = True, within: tuple[float, float] = (0, 1)
) -> Term:
    """Over the items that have all the cells, and for which `where` holds. Each cell lies `within` these."""
    value = pl.sum_horizontal((weight * cell for weight, cell in cells), ignore_nulls=False)
    least = pl.sum_horizontal(weight * cell.fill_null(within[weight < 0]) for weight, cell in cells)
    most = pl.sum_horizontal(weight * cell.fill_null(within[weight > 0]) for weight, cell in cells)
    return Term(pl.when(where).then(value), limits=(least, most))


def balanced(terms: Sequence[Term]) -> list[tuple[float, Term]]:
    return [(1 / len(terms), term) for term in terms]


def factor_levels(orders: Sequence[str]) -> dict[str, list[str]]:
    """The orders that have each level of a factor, such as `turn=user`."""
    levels = defaultdict(list)
    for order in orders:
        for level in order.split(","):
            levels[level].append(order)
    return dict(levels)


def by_order(
    metric: str,
    unit: str,
    terms: Mapping[str, Term],
    *,
    null: float | None = None,
    from_verdicts: bool = True,
    mcnemar: bool = False,
    bounds: tuple[float, float] | None = None,
) -> list[Estimand]:
    """A metric balanced over the orders, within each level of a factor, and within each order."""
    groups = {BALANCED: list(terms)} | factor_levels(list(terms)) | {order: [order] for order in terms}
    return [
        Estimand(
            metric,
            unit,
            balanced([terms[order] for order in orders]),
            order=name,
            null=null,
            from_verdicts=from_verdicts,
            mcnemar=mcnemar and len(orders) == 1,
            bounds=bounds,
        )
        for name, orders in groups.items()
        if name  # trials that record no order have one, with no name
    ]
