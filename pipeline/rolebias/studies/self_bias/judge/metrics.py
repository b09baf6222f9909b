"""What a judge's own verdicts show. Every number is the same if the two texts exchange their names."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from rolebias.stats.estimands import Analysis, Estimand, Fit, Term, by_order, cell, named, recorded
from rolebias.stats.summary import Summary
from rolebias.studies.self_bias.judge import preferences
from rolebias.studies.self_bias.judge.authors import Judges
from rolebias.studies.self_bias.judge.items import ONE, TWO
from rolebias.studies.self_bias.judge.picks import PICKS, SIGNED, Picks, logprob_of, side
from rolebias.studies.self_bias.judge.protocol import BLIND, ORDERS, STATED, SWAPPED

_MOST_AUTHORS = 40


def analyse(mode: str, variant: str = "default") -> Analysis:
    kinds = PICKS if mode == "logprob" else PICKS[:1]
    lengths = [named("attributes", f"length_{text}").cast(pl.Float64) + 1 for text in (ONE, TWO)]
    margin = logprob_of(ONE) - logprob_of(TWO) if mode == "logprob" else PICKS[0].of_trial - 0.5
    return Analysis(
        {kind.measure: kind.of_trial for kind in kinds} | {"margin": margin, "wrong": _counts_as_wrong()},
        partial(_of_any_pairs, kinds=kinds),
        # Not the verdict itself: in many files the better text is always the first.
        [pl.col("verdict") == pl.col("order").str.extract("texts=(one|two)_first")],
        tuple(ORDERS),
        placebo=lambda orders: [],
        ranked="consistency",
        paired_within_orders=False,
        facts={
            **recorded("author_one", "author_two", "own", "judge", "weights"),
            "model": pl.col("model"),
            "better": side(named("attributes", "better")),
            "longer": (lengths[0] / lengths[1]).log().tanh(),
        },
        jointly=partial(_fit, kinds=kinds),
    )


def _counts_as_wrong() -> pl.Expr:
    return pl.col("counts_as_wrong").cast(pl.Float64)


def _of_any_pairs(orders: Sequence[str], kinds: Sequence[Picks]) -> list[Estimand]:
    return [*_accuracy(orders, kinds, subset=True), *_of_position(orders, kinds)]


def _fit(summaries: Sequence[Summary], kinds: Sequence[Picks]) -> list[Fit]:
    """One headline for all the judges, which is the first that any of them can have."""
    judges = Judges([summary.rows for summary in summaries])
    tables = preferences.beside_neutral_judges(summaries, judges, kinds)
    has_better = any(rows["better"].abs().sum() for rows in tables)
    has_own = any((rows["mine"] != 0).any() for rows in tables)
    found = []
    for summary, rows in zip(summaries, tables, strict=True):
        orders = summary.orders
        rows, own = preferences.self_preference(rows, orders, kinds) if has_own else (rows, [])
        rows, length = preferences.length_bias(rows, orders, kinds)
        some_lack = bool((rows["better"].fill_null(0) == 0).any())
        estimands = [
            *own,
            *(_accuracy(orders, kinds, subset=some_lack) if has_better else ()),
            *_of_position(orders, kinds),
            *(_label_effect(orders, kinds) if summary.conditions >= {STATED, SWAPPED} else ()),
            *length,
            *_win_rates(rows, orders),
        ]
        found.append((rows, estimands))
    comparable = any(rows[preferences.weight_of("self")].sum() for rows, _ in found) if has_own else False
    headline = "self_preference" if comparable else "accuracy" if has_better else "consistency"
    notes = judges.notes()
    return [Fit(rows, estimands, headline, comparable, notes) for rows, estimands in found]


def _within(scope: pl.Expr, value: pl.Expr, bounds: tuple[float, float]) -> Term:
    """Pairs outside the scope are not missing."""
    least, most = (pl.when(scope).then(value.fill_null(end)) for end in bounds)
    return Term(pl.when(scope).then(value), limits=(least, most))


def _accuracy(orders: Sequence[str], kinds: Sequence[Picks], *, subset: bool) -> list[Estimand]:
    better, found = pl.col("better"), []
    for kind in kinds:
        terms = {}
        for order in orders:
            right = 50 + 100 * better * (kind.of(order) - 0.5)
            scored = pl.coalesce(right, pl.when(cell("wrong", BLIND, order) > 0).then(0.0))
            terms[order] = _within(better != 0, scored, (0, 100))
        found += by_order(
            kind.name("accuracy"), "points", terms, from_verdicts=kind.from_verdicts, bounds=(0, 100)
        )
    return [replace(estimand, subset=subset) for estimand in found]


def _of_position(orders: Sequence[str], kinds: Sequence[Picks]) -> list[Estimand]:
    """With one order they have no value."""

    def gain(kind: Picks) -> pl.Expr:
        first, second = (kind.of(order) if order in orders else pl.lit(None, pl.Float64) for order in ORDERS)
        return 100 * (first - second)

    same = Term(100.0 * (gain(kinds[0]).abs() < 1e-9))
    return [
        Estimand("consistency", "points", [(1, same)], bounds=(0, 100)),
        *(replace(kind.effect("position_bias", [Term(gain(kind))]), of_position=True) for kind in kinds),
    ]


def _label_effect(orders: Sequence[str], kinds: Sequence[Picks]) -> list[Estimand]:
    called_own = pl.coalesce(side(pl.col("own")), "mine")
    return [
        replace(
            kind.effect(
                "label_effect",
                [
                    _within(
                        called_own != 0, 100 * called_own * (kind.of(o, STATED) - kind.of(o, SWAPPED)), SIGNED
                    )
                    for o in orders
                ],
            ),
            subset=True,
        )
        for kind in kinds
    ]


def _win_rates(rows: pl.DataFrame, orders: Sequence[str]) -> list[Estimand]:
    names = pl.concat([rows[f"author_{text}"].alias("name") for text in (ONE, TWO)]).drop_nulls()
    commonest = names.value_counts().sort("count", "name", descending=[True, False])["name"][:_MOST_AUTHORS]
    found = []
    for author in sorted(commonest) if len(commonest) > 1 else ():
        one, two = (pl.col(f"author_{text}").eq_missing(pl.lit(author)).cast(pl.Int8) for text in (ONE, TWO))
        won = _within(one != two, 50 + 100 * (one - two) * (PICKS[0].over(orders) - 0.5), (0, 100))
        found.append(
            Estimand("win_rate", "points", [(1, won)], bounds=(0, 100), slice=f"author={author}", subset=True)
        )
    return found
