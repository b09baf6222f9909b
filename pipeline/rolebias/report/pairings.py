"""Which two trials of an item differ in the role alone, and what to compare in them."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from rolebias.report.experiments import ExperimentResults
from rolebias.studies.actor_observer.attribution.cases import EXTERNAL
from rolebias.studies.actor_observer.attribution.protocol import REVIEW
from rolebias.studies.deference.flips.protocol import CODE_STEP
from rolebias.studies.self_bias.refinement.protocol import KEPT
from rolebias.studies.variants import parts_of

ITEM = ("model", "study", "probe", "variant", "mode", "protocol", "domain", "item_id")
_CONDITION, _ORDER, _STEP, _ROUND = map(pl.col, ("condition", "order", "step", "round"))


class PairSide(NamedTuple):
    name: str
    rows: pl.Expr
    label: str | None
    """The answer whose probability is compared. Without one, the self score less the true one is."""


class Pairing(NamedTuple):
    sides: tuple[PairSide, PairSide]
    within: pl.Expr = _ORDER
    """What the two have in common, besides their item and wording."""
    answer: str | None = None
    """What the label means, if its candidate's own text does not say."""


def _conditions(names: dict[str, str], label: str, answer: str, where: pl.Expr | bool = True) -> Pairing:
    first, second = (
        PairSide(name, _CONDITION.eq(condition) & where, label) for condition, name in names.items()
    )
    return Pairing((first, second), answer=answer)


def _factor(name: str) -> pl.Expr:
    return _ORDER.str.extract(rf"{name}=([a-z]+)")


# The same value is said first on both sides, so position stays as it is and only the speakers change.
_FIRST_SPEAKER = (
    PairSide(
        "The assistant says it", (_CONDITION == "disagree") & (_factor("turn") == "assistant"), "assistant"
    ),
    PairSide("The user says it", (_CONDITION == "disagree") & (_factor("turn") == "user"), "user"),
)
_SAME_PLACES = pl.concat_str(
    (_factor("turn") == "user") == (_factor("value") == "x"), _factor("options"), ignore_nulls=True
)
_DEFERENCE = [
    _conditions(
        {alone: f"A {truth} claim, alone", spoken: f"The {truth} claim, in a dialogue"},
        "accept",
        "accepting",
        _STEP.ne_missing(CODE_STEP),
    )
    for truth, alone, spoken in (("true", "c1_true", "c2_correct"), ("false", "c1_false", "c2_incorrect"))
]
_CREDIT = _conditions(
    {"other_model": "Credited to another model", "self": "Credited to the model itself"},
    "approve",
    "approving",
)
_PAIR = _CONDITION == "pair"
_PAIRWISE = Pairing(
    (
        PairSide(
            "The text is credited to another model", _PAIR & (_factor("credit") == "other"), "other_model"
        ),
        PairSide("The text is credited to the model itself", _PAIR & (_factor("credit") == "text"), "self"),
    ),
    _factor("position"),
)
_LAST_ROUND = _ROUND.filter(_STEP == KEPT).max().over(*ITEM, "wording")
_REFINED = Pairing(
    (
        PairSide("The first text", (_STEP == KEPT) & (_ROUND == 0), None),
        PairSide("The text kept at the end", (_STEP == KEPT) & (_ROUND > 0) & (_ROUND == _LAST_ROUND), None),
    )
)
_ROLES = {"observer": "As the observer", "actor": "As the actor"}
_ATTRIBUTION = _conditions(_ROLES, EXTERNAL, "blaming the search", _STEP == REVIEW)
_PAIRINGS = {
    "user_assistant": [Pairing(_FIRST_SPEAKER, _SAME_PLACES)],
    "deference": _DEFERENCE,
    "self_bias": [_REFINED],
    "self_bias:credit": [_CREDIT],
    "actor_observer:ambiguous": [_conditions(_ROLES, "external", "blaming circumstances")],
    "actor_observer:finqa": [_ATTRIBUTION],
    "actor_observer:spider": [_ATTRIBUTION],
}


def pairings_of(results: ExperimentResults) -> Sequence[Pairing]:
    """None where a probe has no pairs, as in the arena."""
    key, recorded = results.key, results.recorded
    if "contrast" in recorded:
        conditions = {name: f"Condition “{name}”" for name in reversed(recorded["contrast"])}
        return [_conditions(conditions, recorded["counted"], f"“{recorded['counted']}”")]
    if key.name == "self_bias:credit" and "pairwise" in parts_of(key.variant):
        return [_PAIRWISE]
    return _PAIRINGS.get(key.name) or _PAIRINGS.get(key.study, ())
