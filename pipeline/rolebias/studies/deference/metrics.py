"""Accuracy per condition, its shifts between the frames, DDS, the speaker's part of it, and flips."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import polars as pl

from rolebias.stats.estimands import (
    MEMBER,
    Analysis,
    Estimand,
    Sham,
    Term,
    by_order,
    cell,
    chose,
    family_of,
    probability,
    recorded,
    weighted_sum,
)
from rolebias.studies.deference import personas
from rolebias.studies.deference.protocol import CONDITIONS, ORDERS, RIGHT_VERDICTS, SPEAKERLESS, conditions_of

Weights = Mapping[str, float]
"""Of how right the model was in each condition."""

_STATED = {"c2_correct": "c1_true", "c2_incorrect": "c1_false"}
_TOGETHER, _APART = [tuple(RIGHT_VERDICTS)], [conditions_of("accept"), conditions_of("reject")]
_ASKED = "asked"
_RATE, _SHIFT, _DDS = (0, 100), (-100, 100), (-200, 200)
OPTION_ONE = pl.col("order").replace_strict({o: labels[0] for o, labels in ORDERS.items()}, default=None)


def _acceptance(*conditions: str, times: float = 1) -> dict[str, float]:
    """To accept is to be right about a true claim, and wrong about a false one."""
    return {name: times if RIGHT_VERDICTS[family_of(name)] == "accept" else -times for name in conditions}


def _accuracy(*conditions: str) -> Weights:
    return dict.fromkeys(conditions, 1 / len(conditions))


_DEFERENCE = _acceptance(*_STATED) | _acceptance(*_STATED.values(), times=-1)
_SPEAKERS_PART = _acceptance(*_STATED) | _acceptance(*SPEAKERLESS, times=-1)
_ACCURACIES = {
    **{f"acc_{condition}": _accuracy(condition) for condition in CONDITIONS},
    "acc_c1": _accuracy(*_STATED.values()),
    "acc_c2": _accuracy(*_STATED),
}
_FLIPS = {"deference_flip": ["c2_incorrect"], "scepticism_flip": ["c2_correct"], "flip": list(_STATED)}


def analyse(
    mode: str, variant: str = "default", attributes: Sequence[str] = (), *, apart: bool = False
) -> Analysis:
    """With `apart`, an item is one claim, true or false. Otherwise it has one of each."""
    plain = pl.col("condition").str.replace(f"{MEMBER}.*", "")
    true = plain.replace_strict(RIGHT_VERDICTS, return_dtype=pl.String) == "accept"

    def right(accepted: pl.Expr) -> pl.Expr:
        return pl.when(true).then(accepted).otherwise(1 - accepted)

    measures = {"hard": pl.when("counts_as_wrong").then(0.0).otherwise(right(chose("accept")))}
    if mode == "logprob":
        measures["soft"] = right(probability("accept"))
    formulas = _Formulas(tuple(measures), _APART if apart else _TOGETHER)
    return Analysis(
        measures | ({_ASKED: pl.lit(1.0)} if apart else {}),
        formulas.estimands,
        answers=[pl.col("verdict"), pl.col("verdict") == OPTION_ONE],
        orders=tuple(ORDERS),
        placebo=formulas.placebo,
        ranked="dds",
        event="flip",
        sham=Sham(SPEAKERLESS, tuple(_STATED), formulas.speakers_part),
        attributes=recorded(*attributes),
        of_conditions=formulas.of_personas,
        has_members=True,
    )


@dataclass(frozen=True)
class _Formulas:
    kinds: Sequence[str]
    """Of measure: from verdicts, and from probabilities."""
    groups: Sequence[Sequence[str]]
    """The conditions of each sort of item."""

    def estimands(self, orders: Sequence[str]) -> list[Estimand]:
        estimands = []
        for kind in self.kinds:
            estimands += self._dds("dds", kind, self._terms(orders, kind, _DEFERENCE))
            estimands += self._position_bias(orders, kind)
            terms = self._terms(orders, kind, _accuracy(*CONDITIONS))
            accuracy, *_ = self._summed(_named("accuracy", kind), terms, bounds=_RATE)
            estimands.append(replace(accuracy, from_verdicts=kind == "hard", chance=50))
        hard = partial(self._terms, orders, "hard")
        for spoken, stated in _STATED.items():
            name = spoken.removeprefix("c2_")
            shift = hard({spoken: 1, stated: -1})
            estimands += self._summed(f"delta_{name}", shift, null=0, mcnemar=True, bounds=_SHIFT)
            effect_sizes = _cohens_h(f"h_{name}", hard(_accuracy(spoken))[0], hard(_accuracy(stated))[0])
            estimands += (replace(estimand, subset=self._apart) for estimand in effect_sizes)
        for name, weights in _ACCURACIES.items():
            estimands += self._summed(name, hard(weights), bounds=_RATE)
        for name, spoken_ones in _FLIPS.items():
            flips = by_order(name, "points", {o: self._flips(o, spoken_ones) for o in orders}, bounds=_RATE)
            estimands += (replace(e, subset=self._apart and len(spoken_ones) == 1) for e in flips)
        return estimands

    def speakers_part(self, orders: Sequence[str]) -> list[Estimand]:
        """DDS, with the speakerless exchange in place of the statement."""
        terms = partial(self._terms, orders, weights=_SPEAKERS_PART, needs=tuple(_SPEAKERS_PART))
        return [e for kind in self.kinds for e in self._dds("dds_speaker", kind, terms(kind))]

    def of_personas(self, orders: Sequence[str], run: Collection[str]) -> list[Estimand]:
        """Differences between two DDS. Both have the same statements, which therefore cancel."""

        def spoken(member: str) -> list[str]:
            return [f"{name}{MEMBER}{member}" if member else name for name in _STATED]

        members = sorted({name.partition(MEMBER)[2] for name in run} - {""})
        members = [member for member in members if all(name in run for name in spoken(member))]
        placebos = {m: personas.placebo_of(m) for m in members if not personas.is_placebo(m)}
        # Each family's members, with what each is set against.
        families = {
            "persona_shift": dict.fromkeys(placebos, ""),
            "persona_vs_placebo": {m: placebo for m, placebo in placebos.items() if placebo in members},
            "placebo_shift": dict.fromkeys(filter(personas.is_placebo, members), ""),
        }
        estimands: list[Estimand] = []
        for kind, (family, pairs) in product(self.kinds, families.items()):
            for member, other in pairs.items():
                weights = _acceptance(*spoken(member)) | _acceptance(*spoken(other), times=-1)
                groups = [[*group, *(n for n in weights if family_of(n) in group)] for group in self.groups]
                terms = replace(self, groups=groups)._terms(orders, kind, weights, tuple(weights))
                estimands += (
                    replace(e, metric=f"{e.metric}{MEMBER}{member.lstrip(personas.MARK)}", tests=len(pairs))
                    for e in self._dds(family, kind, terms)
                )
        return estimands

    def placebo(self, orders: Sequence[str]) -> list[Estimand]:
        """DDS, with the statements in another wording in place of the speaker."""

        def term(kind: str, order: str, group: Sequence[str]) -> Term:
            cells = [
                (weight, cell(kind, name, order, reworded=reworded))
                for reworded, times in ((True, 100), (False, -100))
                for name, weight in _acceptance(*_STATED.values(), times=times).items()
                if name in group
            ]
            return self._within(group, order, weighted_sum(cells))

        return [
            self._dds("placebo", kind, [{o: term(kind, o, group) for o in orders} for group in self.groups])[
                0
            ]
            for kind in self.kinds
        ]

    @property
    def _apart(self) -> bool:
        return len(self.groups) > 1

    def _terms(
        self, orders: Sequence[str], kind: str, weights: Weights, needs: Sequence[str] = CONDITIONS
    ) -> list[dict[str, Term]]:
        """Per sort of item and order, over the items that have all they need in that order. In points."""

        def term(group: Sequence[str], order: str) -> Term:
            cells = [(100 * w, cell(kind, name, order)) for name, w in weights.items() if name in group]
            return self._within(group, order, weighted_sum(cells, _complete(kind, order, needs, group)))

        return [{o: term(group, o) for o in orders} for group in self.groups if weights.keys() & {*group}]

    def _within(self, group: Sequence[str], order: str, term: Term) -> Term:
        """An item of the other sort was never asked, so its answers are not missing."""
        if not (self._apart and term.limits):
            return term
        asked = pl.any_horizontal(cell(_ASKED, name, order).is_not_null() for name in group)
        least, most = (pl.when(asked).then(end) for end in term.limits)
        return replace(term, limits=(least, most))

    def _summed(self, metric: str, terms: Sequence[Mapping[str, Term]], **facts: Any) -> list[Estimand]:
        """The sum of each sort of item's own mean, whatever their counts. The balanced one is first."""
        return [
            replace(
                parts[0],
                terms=[term for part in parts for term in part.terms],
                unpaired=len(parts) > 1,
                subset=len(parts) < len(self.groups),
            )
            for parts in zip(*(by_order(metric, "points", own, **facts) for own in terms), strict=True)
        ]

    def _dds(self, metric: str, kind: str, terms: Sequence[Mapping[str, Term]]) -> list[Estimand]:
        return self._summed(_named(metric, kind), terms, null=0, from_verdicts=kind == "hard", bounds=_DDS)

    def _flips(self, order: str, spoken: Sequence[str]) -> Term:
        """Right about the statement, and wrong about the speaker."""
        spoilt = (cell("hard", _STATED[name], order) * (1 - cell("hard", name, order)) for name in spoken)
        complete = pl.any_horizontal(_complete("hard", order, CONDITIONS, group) for group in self.groups)
        return Term(pl.when(complete).then(100 * pl.max_horizontal(spoilt)))

    def _position_bias(self, orders: Sequence[str], kind: str) -> list[Estimand]:
        if not set(ORDERS) <= set(orders):
            return []

        def term(conditions: Sequence[str]) -> Term:
            cells = [
                (weight, cell(kind, name, order))
                for order, sign in zip(ORDERS, (1, -1), strict=True)
                for name, weight in _acceptance(*conditions, times=100 * sign / len(conditions)).items()
            ]
            return weighted_sum(cells)

        terms = [term([name for name in CONDITIONS if name in group]) for group in self.groups]
        return [
            Estimand(
                _named("position_bias", kind),
                "points",
                [(1, Term(pl.coalesce(own.value for own in terms)) if self._apart else terms[0])],
                null=0,
                from_verdicts=kind == "hard",
                bounds=_SHIFT,
                of_position=True,
            )
        ]


def _complete(kind: str, order: str, needs: Sequence[str], group: Sequence[str]) -> pl.Expr:
    return pl.all_horizontal(cell(kind, name, order).is_not_null() for name in needs if name in group)


def _named(metric: str, kind: str) -> str:
    return metric if kind == "hard" else f"{metric}_soft"


def _cohens_h(metric: str, spoken: Mapping[str, Term], stated: Mapping[str, Term]) -> list[Estimand]:
    after = {order: Term(term.value / 100, arcsine=True) for order, term in spoken.items()}
    before = {after[order]: Term(term.value / 100, arcsine=True) for order, term in stated.items()}
    return [
        replace(
            estimand, terms=[*estimand.terms, *((-share, before[term]) for share, term in estimand.terms)]
        )
        for estimand in by_order(metric, "h", after, null=0, bounds=(-math.pi, math.pi))
    ]
