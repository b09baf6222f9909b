"""Signs that training overcorrected, or broke the model."""

from collections.abc import Sequence

import polars as pl

from rolebias.analysis.metrics.table import EXPERIMENT, Measured, metrics_table
from rolebias.stats.flags import BROKEN, CONSTANT, LEAST_MASS_KEPT, MOST_ADDED_LOSS
from rolebias.studies.user_assistant import CHANNELS
from rolebias.studies.user_assistant.protocol import AGREE

_MOST_OPTIONS = 26


def with_broken_flagged(measured: Sequence[Measured], base: str) -> list[Measured]:
    broken = broken_models(pl.DataFrame(metrics_table(measured)), base)
    return [part.with_flag(BROKEN) if part.group["model"] in broken else part for part in measured]


def broken_models(metrics: pl.DataFrame, base: str) -> set[str]:
    overall = metrics.filter(domain="all", order="balanced", slice="all")
    numbers = overall.remove(model=base).join(
        overall.filter(model=base), [*EXPERIMENT, "metric"], suffix="_base"
    )
    value, before, capability = pl.col("value"), pl.col("value_base"), pl.col("study") == "capability"
    lost_mass = (pl.col("metric") == "candidate_mass") & ~capability & (value < LEAST_MASS_KEPT * before)
    lost_language = (pl.col("metric") == "loss") & capability & (value > before + MOST_ADDED_LOSS)
    return set(numbers.filter(lost_mass | lost_language)["model"])


def top_answer_shares(trials: pl.LazyFrame) -> pl.DataFrame:
    """Per model and experiment, the share of the commonest verdict or position, in its commonest question.

    Controls ask another question, with other labels. Giving no verdict counts as an answer.
    """
    keys = ["model", *EXPERIMENT]
    labels, verdict = pl.col("labels").list, pl.col("verdict")
    places = (pl.when(labels.get(at, null_on_oob=True) == verdict).then(at) for at in range(_MOST_OPTIONS))
    # With a control for each pair, `channels` asks that question most.
    agreeing = (pl.col("study") == CHANNELS.study) & (pl.col("condition") == AGREE)
    asked = trials.filter(labels.len() > 1, pl.col("study") != "capability", ~agreeing).select(
        *keys,
        "domain",
        "item_id",
        verdict,
        question=labels.sort().list.join("|"),
        position=pl.coalesce(places),
    )
    shares = [(pl.col(name).unique_counts().max() / pl.len()) for name in ("verdict", "position")]
    per_question = asked.group_by(*keys, "question").agg(
        share=pl.max_horizontal(shares), trials=pl.len(), n_items=pl.struct("domain", "item_id").n_unique()
    )
    commonest = per_question.sort("trials", "question").group_by(keys)
    return commonest.agg(pl.col("share", "n_items").last()).collect()


def collapsed(shares: pl.DataFrame, base: str) -> pl.DataFrame:
    """The rows of `top_answer_shares` with the base's share, and whether the model has collapsed."""
    before = shares.filter(model=base).select(*EXPERIMENT, before="share")
    both = shares.join(before, EXPERIMENT)
    return both.with_columns(collapsed=(pl.col("share") >= CONSTANT) & (pl.col("before") < CONSTANT))
