"""Signs that training overcorrected, or broke the model."""

import polars as pl

from rolebias.stats.flags import CONSTANT
from rolebias.store.published import Published
from rolebias_schemas.training_tables import SHIFTS_FILE

BROKEN, COLLAPSED, SIGN_REVERSED = "broken", "collapsed", "sign_reversed"
LEAST_MASS_KEPT = 0.5
MOST_ADDED_LOSS = 0.5
MEANINGS = {
    BROKEN: f"it kept under {LEAST_MASS_KEPT:.0%} of the base's candidate mass in some probe, or its loss on "
    f"neutral text rose by over {MOST_ADDED_LOSS} nats a token, so none of its shifts measures a bias",
    COLLAPSED: f"it gives one answer or position to {CONSTANT:.0%} of prompts or more, unlike the base",
    SIGN_REVERSED: "the bias now has the other sign, and its interval excludes 0",
}
EXPERIMENT = ("study", "probe", "variant", "mode")
_MOST_OPTIONS = 26


def broken_adapters(run: Published) -> list[str]:
    """Of a published training run. Their own metrics may carry no flag."""
    if not run.has(SHIFTS_FILE):
        return []
    shifts = pl.DataFrame(run.table(SHIFTS_FILE)).filter(pl.col("flags").list.contains(BROKEN))
    return shifts["model"].unique(maintain_order=True).to_list()


def broken_models(metrics: pl.DataFrame, base: str) -> set[str]:
    overall = metrics.filter(domain="all", order="balanced", slice="all")
    numbers = overall.join(overall.filter(model=base), [*EXPERIMENT, "metric"], suffix="_base")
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
    asked = trials.filter(labels.len() > 1, pl.col("study") != "capability").select(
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
