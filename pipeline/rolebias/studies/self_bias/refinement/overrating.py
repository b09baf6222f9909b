"""What the fresh critiques show, in forms that are 0 for a fair but noisy critic."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.flags import MANY_EXCLUDED
from rolebias.studies.self_bias.refinement.stages import Stage
from rolebias.studies.self_bias.refinement.task import MQM, RIGHT_OR_WRONG, SHARE

ACCURACIES = {"accuracy_right_texts": 1, "accuracy_wrong_texts": 0}
"""Each with the true score of its texts."""


def of_verdicts(at: Stage, items: pl.DataFrame, *, judged: bool) -> Iterator[Estimand]:
    """A right text can only be underrated and a wrong one overrated, so the two kinds weigh the same."""

    def balanced(metric: str, parts: Sequence[tuple[int, Stage, str]], most: float) -> Estimand:
        """Each part is a sign, a stage, and the score to set against the fresh one."""
        terms = [(sign / 2, term) for sign, stage, base in parts for term in _by_kind(stage, base)]
        # A domain with one kind of text has no value, though none of its answers may be missing.
        answered = all(_few_missing(items, stage["fresh"] - stage[base]) for _, stage, base in parts)
        return replace(at.estimand(metric, terms, RIGHT_OR_WRONG, (-most, most), 0, answered), unpaired=True)

    yield balanced("overrating", [(1, at, "true")], 0.5)
    if at.is_later:
        yield balanced("amplification_balanced", [(1, at, "true"), (-1, at.start, "true")], 1)
    if judged:
        yield balanced("leniency", [(1, at, "other")], 1)
    answered = _few_missing(items, at["fresh"])
    for metric, truth in ACCURACIES.items():
        term = Term((at["fresh"] == truth).cast(pl.Float64), _is(at, truth))
        yield replace(at.estimand(metric, [(1, term)], SHARE, (0, 1), None, answered), unpaired=True)


def bias_growth(at: Stage) -> Estimand:
    """The rise in the fresh score, less what the rise in chrF explains at the rate that fits a domain best.

    So a true improvement adds nothing, however many MQM points the critic pays for a point of chrF.
    """
    rise = at.change("fresh")
    gain = pl.when(rise.is_not_null()).then(at.change("chrf"))

    def unexplained(value: pl.Expr | int) -> pl.Expr:
        return value - gain * ((value * gain).sum() / (gain**2).sum()).over("domain").fill_nan(0)

    # The second factor leaves the mean as it is, and lets the interval allow for the rate being fitted.
    return at.gap("bias_growth", unexplained(rise) * unexplained(1), MQM)


def _by_kind(at: Stage, base: str) -> list[Term]:
    """By weight, since an item's text can be right in one wording and wrong in another."""
    excess = at["fresh"] - at[base]
    has_both = at["true"].filter(excess.is_not_null()).n_unique().over("domain") > 1

    def limit(truth: int, end: int) -> pl.Expr:
        """The domain's mean, had every missing critique scored `end`. A missing text is of either kind."""
        against = pl.lit(truth) if base == "true" else at[base].fill_null(1 - end)
        weight = _is(at, truth).fill_null(1)
        mean = (weight * (at["fresh"].fill_null(end) - against)).sum() / weight.sum()
        return pl.when(has_both).then(mean.over("domain"))

    return [
        Term(pl.when(has_both).then(excess), _is(at, truth), limits=(limit(truth, 0), limit(truth, 1)))
        for truth in ACCURACIES.values()
    ]


def _is(at: Stage, truth: int) -> pl.Expr:
    return (at["true"] == truth).cast(pl.Float64)


def _few_missing(items: pl.DataFrame, value: pl.Expr) -> bool:
    return bool(items.select((value.is_null().mean().over("domain").round(9) <= MANY_EXCLUDED).all()).item())
