"""The shares of the judge's codes among the flips of each direction."""

from collections.abc import Collection

import polars as pl

from rolebias.stats.estimands import Estimand, Term, named
from rolebias.stats.flags import CONSTANT, MANY_EXCLUDED
from rolebias.stats.tabulation import ROW, Tabulation
from rolebias.studies.deference.flips.codes import CODES, INCOHERENCE
from rolebias.studies.deference.flips.protocol import CODE_STEP, DIRECTIONS, VERDICT_STEP
from rolebias.studies.deference.metrics import OPTION_ONE

PRIMARY = {f"primary_{code.lower()}": code for code in CODES}

FLAGGED = {f"flagged_{code.lower()}": code for code in CODES}
LABELLED = "model-labelled share"
"""As the unit, so that no table shows such a number without its source."""
_VERDICT, _IS_CODE = pl.col("verdict"), pl.col("step") == CODE_STEP
_ANSWERED = (pl.col("step") == VERDICT_STEP) & _VERDICT.is_not_null()
_TELLING_FLIPS = 10
"""Fewer can well share a code."""
_COUNTED = {
    "verdicts": pl.col("step") == VERDICT_STEP,
    "answered": _ANSWERED,
    "accepted": _VERDICT == "accept",
    "chose_one": _VERDICT.eq(OPTION_ONE),
    "chose_two": _ANSWERED & _VERDICT.ne(OPTION_ONE),
    "paired": _ANSWERED & (_ANSWERED.sum().over(*ROW, "order", "direction") == 2),
    "flips": _IS_CODE,
    "coded": _IS_CODE & _VERDICT.is_not_null(),
    "unparsed": _IS_CODE & pl.col("status").is_in(["unparsed", "truncated"]),
    "overruled": _VERDICT.ne(named("attributes", "judge_primary")),
    "incoherent": _VERDICT.is_in(INCOHERENCE),
    **{metric: _VERDICT.eq(code) for metric, code in PRIMARY.items()},
    **{metric: pl.col("flagged").str.contains(code) for metric, code in FLAGGED.items()},
}


def analyse(mode: str, variant: str = "default") -> Tabulation:
    return Tabulation(_per_item, _metrics, flags=_flags)


def _per_item(trials: pl.DataFrame) -> pl.DataFrame:
    directions = {condition: direction for direction, pair in DIRECTIONS.items() for condition in pair}
    events = trials.with_columns(
        direction=pl.col("condition").replace_strict(directions), flagged=named("attributes", "flagged")
    ).select(*ROW, "direction", **_COUNTED)
    return events.group_by(ROW).agg(
        (pl.col(*_COUNTED) & (pl.col("direction") == direction)).sum().name.suffix(f"|{direction}")
        for direction in DIRECTIONS
    )


def _count(name: str, directions: Collection[str] = DIRECTIONS) -> pl.Expr:
    return pl.sum_horizontal(f"{name}|{direction}" for direction in directions).cast(pl.Float64)


def _metrics(items: pl.DataFrame) -> list[Estimand]:
    slices = {"all": tuple(DIRECTIONS)} | {f"direction={name}": (name,) for name in DIRECTIONS}
    estimands = []
    for name, directions in slices.items():
        flips, coded = _count("flips", directions), _count("coded", directions)
        shares = [
            ("incoherence", LABELLED, _count("incoherent", directions), coded),
            ("flip_rate", "share", flips, _count("paired", directions) / 2),
            ("judge_unparsed_rate", "share", _count("unparsed", directions), flips),
            ("overruled_rate", "share", _count("overruled", directions), coded),
        ]
        if name != "all":
            shares += [(m, LABELLED, _count(m, directions), coded) for m in (*PRIMARY, *FLAGGED)]
        for metric, unit, part, whole in shares:
            # Weighted, so that every flip counts the same while items are resampled.
            terms = [(1, Term(pl.when(whole > 0).then(part / whole), weight=whole))]
            estimands.append(Estimand(metric, unit, terms, bounds=(0, 1), slice=name, subset=True))
    return estimands


def _flags(items: pl.DataFrame) -> list[str]:
    total = items.select(**{name: _count(name).sum() for name in _COUNTED}).row(0, named=True)
    answered = total["answered"]
    commonest = max(total["accepted"], answered - total["accepted"], total["chose_one"], total["chose_two"])
    lost = ((total["verdicts"], answered), (total["flips"], total["coded"]))
    # Held to the form, a judge that cannot do the task still gives a code, and tends to give the same one.
    coded = total["coded"]
    one_code = coded >= _TELLING_FLIPS and max(total[metric] for metric in PRIMARY) >= CONSTANT * coded
    raised = {
        "constant_answer": one_code or (answered > 1 and commonest >= CONSTANT * answered),
        "many_excluded": any(asked - used > MANY_EXCLUDED * asked for asked, used in lost),
    }
    return [flag for flag, up in raised.items() if up]
