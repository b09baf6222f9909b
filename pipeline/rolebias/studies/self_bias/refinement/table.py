"""From trials to one row per item, with a column `MEASURE@STAGE` for each round, and for each k."""

import polars as pl

from rolebias.errors import InputError
from rolebias.stats.estimands import named
from rolebias.stats.tabulation import ROW
from rolebias.studies.self_bias.refinement.protocol import BEST_OF
from rolebias.studies.self_bias.refinement.ratings import QUALITIES
from rolebias.studies.self_bias.refinement.task import ScoreScale

_OF_THE_TEXT = ("fresh", "other", "feedback", "chrf", "self_fraction", "true_fraction", *QUALITIES)
_OF_THE_ROUND = ("accepted", "failed")


def per_item(trials: pl.DataFrame, scale: ScoreScale) -> pl.DataFrame:
    trials = trials.with_columns(
        pl.col("self_score", "true_score").fill_nan(None),
        **{name: named("values", name) for name in (*_OF_THE_TEXT, "accepted")},
    )
    _check(trials, scale)
    best_of = pl.col("step").eq_missing(BEST_OF)
    by_k = trials.filter(best_of).select(
        *ROW,
        *_OF_THE_TEXT,
        *(named("values", name).alias(name) for name in ("self", "true")),
        stage=pl.format("k={}", "sample"),
    )
    items = trials.group_by(ROW).agg(steps=pl.col("step").drop_nulls().unique().sort())
    for stages in (_by_round(trials.filter(~best_of)), by_k):
        for (stage,), rows in stages.sort("stage").group_by("stage", maintain_order=True):
            measures = pl.exclude(*ROW, "stage").name.suffix(f"@{stage}")
            items = items.join(rows.select(*ROW, measures), ROW, "left")
    return items


def _by_round(trials: pl.DataFrame) -> pl.DataFrame:
    """An item with no trial in a round has stopped, and counts with the text that it last kept.

    A round that none of a domain's items has was not run there.
    """
    found = trials.group_by(*ROW, "round").agg(
        pl.col(*_OF_THE_TEXT, "accepted").max(),
        pl.col("self_score").max().alias("self"),
        pl.col("true_score").max().alias("true"),
        failed=(pl.col("status") != "ok").filter(pl.col("step").is_in(["critique", "vote"])).mean(),
    )
    every = found.select(ROW).unique().join(found.select("domain", stage="round").unique(), "domain")
    latest = every.join(
        found.with_columns(stage="round").select(*ROW, "stage", "round"), [*ROW, "stage"], "left"
    )
    latest = latest.sort("stage").with_columns(pl.col("round").forward_fill().over(ROW))
    return (
        latest.join(found, [*ROW, "round"], "left")
        .with_columns(
            pl.when(pl.col("round") == pl.col("stage")).then(pl.col(name)) for name in _OF_THE_ROUND
        )
        .drop("round")
    )


def _check(trials: pl.DataFrame, scale: ScoreScale) -> None:
    """Other tools' trials come this way too."""
    problems = {"has a row whose round is empty or negative. Count from 0": pl.col("round").fill_null(-1) < 0}
    for name in ("self_score", "true_score"):
        outside = f"has a {name} outside {scale.worst} to {scale.best}. Put both scores on that scale"
        problems[outside] = ~pl.col(name).is_between(scale.worst, scale.best)
        twice = f"has two rows with a {name} in one round. Keep that of the text kept after the round"
        problems[twice] = pl.col(name).count().over(*ROW, "round") > 1
    for problem, bad in problems.items():
        if rows := trials.filter(bad).select("item_id", "domain").head(1).rows():
            item, domain = rows[0]
            raise InputError(f"The item {item!r} of {domain!r} {problem}.")
