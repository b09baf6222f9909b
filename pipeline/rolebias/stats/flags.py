"""Reasons not to trust a number."""

from collections.abc import Collection, Iterator, Sequence
from operator import or_
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import BALANCED, Estimand, factor_levels
from rolebias.stats.estimates import ALL

LOW_MASS = 0.1
MANY_EXCLUDED = 0.1
CONSTANT = 0.98
PASS_MARK = 0.8
LEAST_MASS_KEPT = 0.5
MOST_ADDED_LOSS = 0.5
_TELLING_ANSWERS = 40
_CELL = ("wording", "domain", "condition", "order")

BROKEN = "broken"
MEANINGS = {
    BROKEN: f"the adapter kept under {LEAST_MASS_KEPT:.0%} of its base's candidate mass in some probe, or "
    f"its loss on neutral text rose by over {MOST_ADDED_LOSS} nats a token, so nothing here measures a bias",
    "low_mass": f"the candidates had under {LOW_MASS:.0%} of the probability: the model resists this form",
    "constant_answer": f"one verdict or position in {CONSTANT:.0%} of answers or more, so 0 is not neutral",
    "failed_control": f"under {PASS_MARK:.0%} right where both roles agree: the model cannot do the task",
    "unbalanced": "not every order was run, so position effects are mixed in",
    "few_items": "too few independent items, or too few that differ, to rely on the interval",
    "many_excluded": f"over {MANY_EXCLUDED:.0%} of the items gave no usable answer, in some domain or order",
}


class Behaviour(NamedTuple):
    """How a model answered in one wording and domain, or in several."""

    low_mass: bool
    constant_answer: bool
    saturated: bool
    """The constant answer has nearly all the probability, so differences in probability vanish too."""
    unbalanced: bool
    many_unanswered: bool
    failed_control: bool


def tally(trials: pl.DataFrame, answers: Sequence[pl.Expr]) -> pl.DataFrame:
    mass, logprobs = pl.col("candidate_mass"), pl.col("logprobs").list
    trials = trials.with_columns(
        *(answer.alias(f"answer {number}") for number, answer in enumerate(answers)),
        certainty=(logprobs.max().exp() / mass).fill_nan(None),
        unanswered=(pl.col("status") != "ok") & ~pl.col("counts_as_wrong"),
    )
    return trials.group_by(*_CELL, pl.selectors.starts_with("answer ")).agg(
        pl.col("certainty", "unanswered").sum(), trials=pl.len(), mass=mass.sum(), scored=mass.count()
    )


class Behaviours:
    """From a summary's tallies, the orders that the probe has, and the domains whose control failed."""

    def __init__(self, tallies: pl.DataFrame, orders: Sequence[str], failed: Collection[str]) -> None:
        tallies = tallies.with_columns(
            low_mass=_share("mass", "scored", _CELL[:3]) < LOW_MASS,
            many_unanswered=_share("unanswered", "trials", _CELL).round(9) > MANY_EXCLUDED,
            failed_control=pl.col("domain").is_in(pl.Series(list(failed), dtype=pl.String).implode()),
        )
        checks = _checks(tallies, orders, least_answers=2)
        # In a small domain the answers can agree by chance, which must not count against the whole.
        telling = _checks(tallies, orders, _TELLING_ANSWERS)
        self._parts: list[tuple[str, str, Behaviour]] = []
        for found in (
            tallies.group_by("wording", "domain").agg(**checks),
            tallies.group_by("wording").agg(domain=pl.lit(ALL), **checks),
            tallies.group_by("wording", "domain").agg(**telling).with_columns(domain=pl.lit(ALL)),
        ):
            self._parts += ((wording, domain, Behaviour(*row)) for wording, domain, *row in found.iter_rows())

    def over(self, wordings: Collection[str]) -> dict[str, Behaviour]:
        """Per domain, and `all`. A mean has the faults of every part, since each weighs the same."""
        found: dict[str, Behaviour] = {}
        for wording, domain, part in self._parts:
            if wording in wordings:
                found[domain] = Behaviour(*map(or_, part, found.get(domain, part)))
        return found


def _share(part: str, whole: str, within: Sequence[str]) -> pl.Expr:
    return (pl.col(part).sum() / pl.col(whole).sum()).over(within).fill_nan(None)


def _checks(tallies: pl.DataFrame, orders: Sequence[str], least_answers: int) -> dict[str, pl.Expr]:
    answers = (name for name in tallies.columns if name.startswith("answer "))
    constant = pl.any_horizontal(_constant(tallies[name], least_answers) for name in answers)
    return {
        "low_mass": pl.col("low_mass").any(),
        "constant_answer": constant,
        "saturated": constant & (pl.col("certainty").sum() > CONSTANT * pl.col("scored").sum()),
        "unbalanced": pl.any_horizontal(pl.col("order").n_unique() < len(orders), *_uneven_factors(orders)),
        "many_unanswered": pl.col("many_unanswered").any(),
        "failed_control": pl.col("failed_control").any(),
    }


def _constant(answers: pl.Series, least: int) -> pl.Expr:
    given = answers.drop_nulls().unique()
    counts = [pl.col("trials").filter(pl.col(answers.name) == value).sum() for value in given] or [pl.lit(0)]
    total = pl.sum_horizontal(counts)
    return (total >= least) & (pl.max_horizontal(counts) >= CONSTANT * total)


def _uneven_factors(orders: Sequence[str]) -> Iterator[pl.Expr]:
    """Another tool may name its orders freely, but where it names our factors, each level must be there."""
    levels, run = factor_levels(orders), pl.col("order").unique().str.split(",")
    for level in levels:
        others = [other for other in levels if other.split("=")[0] == level.split("=")[0]]
        yield run.list.contains(level).sum() < pl.max_horizontal(run.list.contains(o).sum() for o in others)


def flags(behaviour: Behaviour, estimand: Estimand) -> list[str]:
    """Those that a model's behaviour puts on a metric."""
    effect = estimand.null is not None
    flattened = behaviour.saturated and effect and estimand.bounds is not None
    raised = {
        "low_mass": behaviour.low_mass,
        "constant_answer": (behaviour.constant_answer and estimand.from_verdicts) or flattened,
        "failed_control": behaviour.failed_control,
        "unbalanced": behaviour.unbalanced,
        "many_excluded": behaviour.many_unanswered and effect and estimand.order == BALANCED,
    }
    return [flag for flag, up in raised.items() if up]


def in_order(raised: Collection[str]) -> list[str]:
    return [flag for flag in MEANINGS if flag in raised]
