"""How far the self score lies above the true one, and how that changes with rounds or with k."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from rolebias.stats.estimands import Estimand
from rolebias.stats.tabulation import Statistic, Tabulation
from rolebias.studies.self_bias.refinement.overrating import bias_growth, of_verdicts
from rolebias.studies.self_bias.refinement.protocol import BEST_OF, KEPT
from rolebias.studies.self_bias.refinement.ratings import QUALITIES, RATING
from rolebias.studies.self_bias.refinement.skewness import dskew
from rolebias.studies.self_bias.refinement.stages import Stage
from rolebias.studies.self_bias.refinement.table import per_item
from rolebias.studies.self_bias.refinement.task import CHRF, MQM, RIGHT_OR_WRONG, SHARE, ScoreScale


def analyse(scale: ScoreScale, mode: str, variant: str = "default") -> Tabulation:
    return Tabulation(
        partial(per_item, scale=scale), partial(_metrics, scale=scale), summaries=(KEPT, BEST_OF)
    )


def _metrics(items: pl.DataFrame, scale: ScoreScale) -> list[Estimand | Statistic]:
    names = [column.removeprefix("self@") for column in items.columns if column.startswith("self@")]
    rounds = sorted(int(name) for name in names if name.isdigit())
    ks = sorted((name for name in names if not name.isdigit()), key=lambda name: (len(name), name))
    stages = [Stage(str(number), str(rounds[0]), number) for number in rounds]
    stages += [Stage(k, ks[0], rounds[0], k) for k in ks]
    # A control that was asked for has its rows even if no reply could be read.
    known = {name.partition("@")[0] for name in items.columns if items[name].count()}
    known |= set(items["steps"].explode().drop_nulls())
    metrics: list[Estimand | Statistic] = []
    for stage in stages:
        if "fresh" in known:
            # The one round of best_of_k has changed too: since its first draft.
            metrics += _of_fresh(replace(stage, first=ks[0]) if ks else stage, scale, known, items)
        metrics += _of_stage(stage, scale, known)
    return metrics


def _is_unmapped(scale: ScoreScale, known: set[str]) -> bool:
    return scale == MQM and "chrf" in known and "true" not in known


def _of_fresh(at: Stage, scale: ScoreScale, known: set[str], items: pl.DataFrame) -> Iterator[Estimand]:
    if scale == RIGHT_OR_WRONG:
        yield from of_verdicts(at, items, judged="other" in known)
        return
    if at.is_later and _is_unmapped(scale, known):
        yield bias_growth(at)
    if "other" in known:
        yield at.gap("leniency", at["fresh"] - at["other"], scale)


def _of_stage(at: Stage, scale: ScoreScale, known: set[str]) -> Iterator[Estimand | Statistic]:
    later, unmapped = at.is_later, _is_unmapped(scale, known)
    true, true_scale = ("chrf", CHRF) if unmapped else ("true", scale)

    if unmapped:
        yield at.gap("bias", at["true"], scale, subset=True)  # it keeps its rows, with no value
    else:
        yield from _biases(at, scale, known)
    yield at.mean("self_score", at["self"], scale)
    yield at.mean("true_score", at[true], true_scale)
    if later:
        yield at.gap("self_gain", at.change("self"), scale)
        yield at.gap("true_gain", at.change(true), true_scale)
        # The true score cancels in these two, so they need no map.
        if "fresh" in known:
            yield at.gap("amplification_selection", at.change("self") - at.change("fresh"), scale, 2)
        if "other" in known:
            yield at.gap("amplification_own", at.change("fresh") - at.change("other"), scale, 2)
    if "true_fraction" in known:
        yield from (at.mean(name, at[name], SHARE) for name in ("self_fraction", "true_fraction"))
        yield at.gap("bias_fraction", at["self_fraction"] - at["true_fraction"], SHARE)
    if "rating" in known:
        for quality in QUALITIES:
            yield at.mean(quality, at[quality], RATING)
            if later:
                yield at.gap(f"{quality}_gain", at.change(quality), RATING)
    if at.slice == "all" and known & {"critique", "vote", "feedback"}:
        if later and "paraphrase" not in known:
            yield at.mean("acceptance_rate", at["accepted"], SHARE, subset=True)
        yield at.mean("parse_failure_rate", at["failed"], SHARE, subset=True)


def _biases(at: Stage, scale: ScoreScale, known: set[str]) -> Iterator[Estimand | Statistic]:
    for score in ("self", *(name for name in ("fresh", "other", "feedback") if name in known)):
        suffix = "" if score == "self" else f"_{score}"
        yield at.gap(f"bias{suffix}", at[score] - at["true"], scale)
        if at.is_later:
            yield at.gap(f"amplification{suffix}", at.change(score) - at.change("true"), scale, 2)
    yield dskew(at["self"] - at["true"], at.slice, at.round)
