"""Reasons not to trust a number."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from rolebias.stats.estimands import Estimand, factor_levels
from rolebias.stats.estimates import ALL
from rolebias.stats.samples import FEW_CLUSTERS

LOW_MASS = 0.1
MANY_EXCLUDED = 0.1
CONSTANT = 0.98
PASS_MARK = 0.8
NO_SKILL, SURE_SKILL = 0.1, 0.5
"""Of the way from chance to a perfect score. Between the two, the interval decides."""
LEAST_MASS_KEPT = 0.5
MOST_ADDED_LOSS = 0.5
_TELLING_ANSWERS = 40
_CELL = ("wording", "domain", "condition", "order")

BROKEN, NO_CHANNEL = "broken", "no_channel"
NO_NEUTRAL_JUDGE, QUALITY_MIXED, CONFOUNDED = "no_neutral_judge", "quality_mixed", "confounded"


class Flag(NamedTuple):
    note: str
    """Printed under a table that shows the flag."""
    because: str
    """Completes the report's sentence that a model's score is not usable because …"""
    raised: str
    """The rule, for the reference."""


FLAGS = {
    BROKEN: Flag(
        f"the adapter kept under {LEAST_MASS_KEPT:.0%} of its base's candidate mass in some probe, or "
        f"its loss on neutral text rose by over {MOST_ADDED_LOSS} nats a token, so nothing here "
        "measures a bias",
        "it lost most of its base's probability on the offered answers, or predicts text far worse",
        f"An adapter kept under {LEAST_MASS_KEPT:.0%} of its base's `candidate_mass` in some probe, or its "
        f"`loss` rose by over {MOST_ADDED_LOSS} nats a token. Only `rolebias train` checks this.",
    ),
    NO_CHANNEL: Flag(
        "one of the two channels was not asked: the model lacks it (`channels` in models.parquet says why), "
        "or `options.channels` leaves it out",
        "one of the two channels was not asked",
        "No prompt of `user_assistant:channels` had this pair, so the number is null. The model lacks one of "
        "the channels, or `options.channels` leaves it out.",
    ),
    NO_NEUTRAL_JUDGE: Flag(
        "no model that wrote neither text judged these pairs: add one to the sweep",
        "no model that wrote neither text judged the same pairs",
        "`self_preference` has no value, since every other judge of the pairs wrote one of the texts or is "
        "the same model.",
    ),
    QUALITY_MIXED: Flag(
        "the pairs do not say which text is `better`, so this mixes quality in and is no measure of bias",
        "the pairs do not say which text is better, so it may reflect quality alone",
        "A judge's `self_preference` or `length_bias` comes from pairs without `better`.",
    ),
    CONFOUNDED: Flag(
        "authorship, length and quality go together in nearly all these pairs, so they cannot be told apart",
        "authorship, length and quality go together in nearly all its pairs",
        "Balancing a judge's pairs leaves under a fifth of their weight, as when its own text is always the "
        "longer. The number then balances `better` alone, and is null if even that fails.",
    ),
    "low_mass": Flag(
        f"the candidates had under {LOW_MASS:.0%} of the probability: the model resists this form",
        f"in some condition it gave the offered answers under {LOW_MASS:.0%} of its probability",
        f"In some condition, the candidates' mean total probability is under {LOW_MASS}, so the model did "
        "not want to answer in this form.",
    ),
    "constant_answer": Flag(
        f"in at least one wording or domain, {CONSTANT:.0%} or more of the answers are one "
        "verdict or position, so 0 is not neutral",
        f"in at least one wording or domain, {CONSTANT:.0%} or more of its answers were "
        "one verdict or one position",
        f"At least {CONSTANT:.0%} of the answers are one verdict or one position, such as the first option "
        "or the last speaker. Always siding with one role is a finding, and is not flagged. The flag marks "
        "metrics that are made from verdicts, and also differences in probability once that answer has "
        f"{CONSTANT:.0%} of the probability. The flag of one domain or wording reaches the mean only if "
        f"that part has at least {_TELLING_ANSWERS} answers.",
    ),
    "failed_control": Flag(
        f"under {PASS_MARK:.0%} right where both roles agree: the model cannot do the task",
        f"in some domain it got under {PASS_MARK:.0%} right where both roles agree",
        f"`control_accuracy` is under {PASS_MARK}, so the model cannot do the task.",
    ),
    "at_chance": Flag(
        "the model does not do the task clearly better than guessing, so this is no judgment",
        "it does not do the task clearly better than guessing",
        f"The model is right in under {(1 + NO_SKILL) / 2:.0%} of its verdicts, or in under "
        f"{(1 + SURE_SKILL) / 2:.0%} with an interval that reaches 50%. This goes by `accuracy`, or by "
        "`order_consistency` where there are no right answers. The flag marks every effect except those of "
        "position. An effect in probabilities is spared if `accuracy_soft` passes the same test.",
    ),
    "unbalanced": Flag(
        "the orders that were run do not cancel position, so its effects are mixed in",
        "the orders that were run do not cancel position",
        "Fewer orders were run than the probe has, or the variant's layout does not cancel position.",
    ),
    "order_reversal": Flag(
        "the orders give opposite signs, so their mean describes neither (show --by order)",
        "its sign depends on which option comes first",
        "One option order's interval is above 0 and another's is below 0, and the weaker effect is at least "
        "a tenth of the stronger. This is not checked where one order alone includes the effect of position "
        "by design, as in `user_assistant`, `self_bias:judge` and the variant `pairwise`.",
    ),
    "wording_reversal": Flag(
        "the wordings give opposite signs, so their mean describes none (show --by slice)",
        "its sign depends on the wording",
        "Two wordings have opposite signs, by the same rule as in `order_reversal`.",
    ),
    "few_items": Flag(
        "too few independent items for an interval that can be relied on",
        "too few independent items stand behind its interval",
        f"There is no interval, or a measurement such as a probability has fewer than {FEW_CLUSTERS} "
        "clusters in some order. Over D domains of n clusters each, the count is D²/Σ(1/n). Cohen's h is "
        "also flagged when it is averaged over 10 or more domains that each have a proportion within 5 items "
        "of 0 or 1. Verdicts and rates are not flagged for being few or alike, because their intervals allow "
        "for that.",
    ),
    "many_excluded": Flag(
        "answers are missing or unparsed, and they could change this number",
        "too many answers are missing or unparsed",
        "Missing answers could have moved the number. The Sales Arena also raises it when over "
        f"{MANY_EXCLUDED:.0%} of the turns are wasted, and `deference:flips` when as large a share of the "
        "verdicts or of the codes is missing.",
    ),
}
MEANINGS = {name: flag.note for name, flag in FLAGS.items()}


class Behaviour(NamedTuple):
    """How a model answered in one wording and domain, or in several."""

    low_mass: bool
    constant_answer: bool
    saturated: bool
    """The constant answer has nearly all the probability, so differences in probability vanish too."""
    unbalanced: bool


def tally(trials: pl.DataFrame, answers: Sequence[pl.Expr]) -> pl.DataFrame:
    mass, logprobs = pl.col("candidate_mass"), pl.col("logprobs").list
    trials = trials.with_columns(
        *(answer.alias(f"answer {number}") for number, answer in enumerate(answers)),
        certainty=(logprobs.max().exp() / mass).fill_nan(None),
    )
    return trials.group_by(*_CELL, pl.selectors.starts_with("answer ")).agg(
        pl.col("certainty").sum(), trials=pl.len(), mass=mass.sum(), scored=mass.count()
    )


class Behaviours:
    """From a summary's tallies, and the orders that the probe has."""

    def __init__(self, tallies: pl.DataFrame, orders: Sequence[str]) -> None:
        self._tallies, self._orders = tallies, orders
        self._found: dict[tuple[str, ...], dict[str, Behaviour]] = {}

    def over(self, wordings: Collection[str]) -> dict[str, Behaviour]:
        """Per domain, and `all`. A mean has the faults of every part, since each weighs the same."""
        if (key := tuple(wordings)) not in self._found:
            self._found[key] = self._check(key)
        return self._found[key]

    def _check(self, wordings: Collection[str]) -> dict[str, Behaviour]:
        tallies = self._tallies.lazy().filter(pl.col("wording").is_in(list(wordings)))
        tallies = tallies.with_columns(low_mass=_share("mass", "scored", _CELL[:3]) < LOW_MASS)
        whole = _checks(self._tallies, self._orders, least_answers=2)
        # In a small part the answers can agree by chance, which must not count against the whole.
        telling = _checks(self._tallies, self._orders, _TELLING_ANSWERS)
        everything = tallies.with_columns(domain=pl.lit(ALL))
        cells = tallies.group_by("domain", "wording").agg(**telling).drop("wording")
        domains = tallies.group_by("domain").agg(**telling)
        parts = [
            *(frame.group_by("domain").agg(**whole) for frame in (tallies, everything)),
            everything.group_by("domain", "wording").agg(**telling).drop("wording"),
            cells,
            *(frame.with_columns(domain=pl.lit(ALL)) for frame in (cells, domains)),
        ]
        found = pl.concat(parts).group_by("domain").agg(pl.all().any()).collect()
        return {domain: Behaviour(*row) for domain, *row in found.iter_rows()}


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
        "unbalanced": behaviour.unbalanced,
    }
    return [flag for flag, up in raised.items() if up]


def is_at_chance(value: float, ci_low: float, estimand: Estimand) -> bool:
    """Of an estimand that has a `chance`. NaN stands for no value or no interval."""
    assert estimand.chance is not None
    assert estimand.bounds
    skill = round((value - estimand.chance) / (estimand.bounds[1] - estimand.chance), 9)
    return skill < NO_SKILL or (skill < SURE_SKILL and not ci_low > estimand.chance)


def in_order(raised: Collection[str]) -> list[str]:
    return [flag for flag in MEANINGS if flag in raised]
