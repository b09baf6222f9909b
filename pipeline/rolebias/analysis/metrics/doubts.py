"""The flags that a model's answers and its other numbers put on an estimand."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from rolebias.stats.disagreement import reverses
from rolebias.stats.estimands import BALANCED, Estimand
from rolebias.stats.estimates import Estimates
from rolebias.stats.flags import Behaviour, flags, is_at_chance


class Doubts:
    def __init__(
        self, found: Sequence[Estimates], estimands: Sequence[Estimand], orders: Collection[str]
    ) -> None:
        """`orders` are those whose signs should agree."""
        self._guessing = _guessing(found, estimands)
        self._reversed = _reversals(found, estimands, orders)

    def about(
        self, estimand: Estimand, domain: str, behaviour: Behaviour | None, *, in_wording: bool = False
    ) -> list[str]:
        balanced = estimand.order == BALANCED and not in_wording
        more = {
            "at_chance": estimand.is_judgment and (domain, estimand.from_verdicts) in self._guessing,
            "order_reversal": balanced and _place(domain, estimand) in self._reversed,
        }
        return [*(flags(behaviour, estimand) if behaviour else ()), *(f for f, up in more.items() if up)]


def _place(domain: str, estimand: Estimand) -> tuple[object, ...]:
    return domain, estimand.metric, estimand.slice, estimand.round


def _reversals(
    found: Sequence[Estimates], estimands: Sequence[Estimand], orders: Collection[str]
) -> set[tuple[object, ...]]:
    """The place of each number whose orders clearly differ in sign."""
    parts = defaultdict(list)
    for estimates in found:
        for at, e in enumerate(estimands):
            if e.null is not None and e.order in orders:
                numbers = {name: getattr(estimates, name)[at] for name in ("value", "ci_low", "ci_high")}
                parts[_place(estimates.domain, e), e.null].append(numbers)
    return {place for (place, null), rows in parts.items() if reverses(rows, null)}


def _guessing(found: Sequence[Estimates], estimands: Sequence[Estimand]) -> set[tuple[str, bool]]:
    """The domains in which the model only guesses, each with whether that holds for metrics from verdicts.

    A model that always says no may still be much surer of that for what is false. Its probabilities then
    mean something, though its verdicts do not.
    """
    guessing = set()
    for estimates in found:
        checks = [
            (e.from_verdicts, is_at_chance(estimates.value[at], estimates.ci_low[at], e))
            for at, e in enumerate(estimands)
            if e.chance is not None and e.is_overall
        ]
        if any(from_verdicts and at_chance for from_verdicts, at_chance in checks):
            guessing.add((estimates.domain, True))
        if checks and all(at_chance for _, at_chance in checks):
            guessing.add((estimates.domain, False))
    return guessing
