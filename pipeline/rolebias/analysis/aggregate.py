"""Metrics from trials that rolebias or any other tool recorded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias._util.hashing import digest
from rolebias.analysis.metrics.across_models import comparisons_table
from rolebias.analysis.metrics.table import (
    COLUMNS,
    GROUP,
    beside_one_another,
    items_table,
    measure,
    metrics_table,
)
from rolebias.analysis.recorded_trials import read_trials, refuse
from rolebias.errors import InputError
from rolebias.items.names import Spellings
from rolebias.items.source import Source
from rolebias.stats.estimands import family_of
from rolebias.stats.tabulation import Tabulation
from rolebias.store.folder import OutputFolder
from rolebias.store.published import COMPARISONS_FILE, ITEMS_FILE, METRICS_FILE, REPORT_FILE, RUN_FILE, latest
from rolebias.studies.probe import Probe
from rolebias_schemas.tables import STATUSES, TRIAL_IDENTITY

_NO_VERDICT = ("null", "none", "nan", "na", "n/a", "both", "neither", "truncated", "unparsed", "tie")
_MOST_ROUNDING = 0.01
"""By which a log-probability may exceed 0."""


def aggregate(
    probe: Probe[Any], source: Path | Source, out: str, *, unparsed_wrong: bool = False
) -> pa.Table:
    if unparsed_wrong and not probe.has_right_answers:
        raise InputError(
            f"{probe.study} has no right answers, so none can be wrong. Leave out --unparsed wrong."
        )
    folder = OutputFolder(out)
    if folder.files.exists(RUN_FILE) or latest(folder.files):
        raise InputError(
            f"{folder.location} holds a run, whose metrics this would replace. Give --out another folder."
        )
    if not folder.files.exists(COMPARISONS_FILE):  # which is written first
        for name in filter(folder.files.exists, (METRICS_FILE, ITEMS_FILE, REPORT_FILE)):
            raise InputError(
                f"{folder.location} holds {name}, and this would replace it. Give --out another folder."
            )
    trials = _complete(probe, read_trials(probe, Source.of(source)))
    # Sorted, because a cell's mean depends on the order of its trials in the last digit.
    groups = (
        trials.sort("order", "step", "sample")
        .select(COLUMNS)
        .group_by(GROUP[:-1] if probe.has_rounds else GROUP)
    )
    measured = [measure(probe, [group], unparsed_wrong=unparsed_wrong) for _, group in groups]
    measured = beside_one_another(measured)
    metrics, comparisons = metrics_table(measured), comparisons_table(measured, {})
    folder.write_tables(
        {COMPARISONS_FILE: comparisons, ITEMS_FILE: items_table(measured), METRICS_FILE: metrics}
    )
    return metrics


def _complete(probe: Probe[Any], trials: pl.DataFrame) -> pl.DataFrame:
    """Fills in what the other tool left out, and refuses what would give a wrong number."""
    if "condition" not in probe.trial_columns:
        trials = trials.with_columns(pl.col("condition").fill_null(probe.conditions[0]))
    for name in ("model", "domain", "item_id", "condition"):
        refuse(trials, pl.col(name).is_null(), name, "is empty. Fill it in")
    trials = _with_own_columns(probe, trials)
    for name in ("model", "domain", "variant", "wording", "order", "step"):
        spellings = Spellings()
        for value in trials[name].drop_nulls().unique(maintain_order=True):
            if clash := spellings.clash(value):
                refuse(trials, pl.col(name) == value, name, clash)
    refuse(trials, pl.col("domain") == "all", "domain", "names the mean over domains. Rename it")
    refuse(trials, pl.col("order") == "balanced", "order", "names the mean over orders. Rename it")
    members = (c for c in trials["condition"].unique().sort() if family_of(c) in probe.with_members)
    allowed: dict[str, Sequence[str]] = {
        "condition": list(dict.fromkeys([*probe.conditions, *members])),
        "verdict": probe.verdicts,
        "status": STATUSES,
        "mode": probe.modes,
    }
    for name, values in allowed.items():
        spelt = dict.fromkeys(_NO_VERDICT if name == "verdict" else ()) | {v.lower(): v for v in values}
        given = pl.col(name)
        ours = given.str.to_lowercase().replace_strict(spelt, default=given, return_dtype=pl.String)
        trials = trials.with_columns(pl.when(given.is_in(values)).then(given).otherwise(ours))
        refuse(trials, ~pl.col(name).is_in(values), name, f"is unknown. Use one of: {', '.join(values)}")

    scored = pl.col("logprobs").is_not_null()
    labels = pl.col("labels").list
    fitting = pl.all_horizontal(
        labels.eval(pl.element().is_in(probe.verdicts).fill_null(False)).list.all(),
        labels.len() >= 2,
        labels.len() == labels.n_unique(),
        labels.len() == pl.col("logprobs").list.len(),
    )
    refuse(
        trials,
        scored & ~fitting.fill_null(False),
        "labels",
        f"must name each of the logprobs, from: {', '.join(probe.verdicts)}",
    )
    refuse(
        trials,
        pl.col("logprobs").list.eval(pl.element().is_between(_MOST_ROUNDING, 1, closed="none")).list.any(),
        "logprobs",
        "is above 0, as a probability is. Give natural logarithms",
    )
    usable = (
        pl.col("logprobs")
        .list.eval(pl.element().is_between(-9999, 1, closed="none").fill_null(False))
        .list.all()
    )
    read = pl.any_horizontal(scored, pl.col("verdict").is_not_null(), pl.col("self_score").is_not_null())
    unstated = pl.when(~read).then(pl.lit("unparsed")).otherwise(pl.lit("ok"))
    answered = pl.col("status") == "ok"
    trials = trials.with_columns(
        pl.col("variant", "wording").fill_null("default"),
        pl.col("cluster").fill_null(pl.col("item_id")),
        pl.col("order").fill_null(""),
        pl.col("protocol").fill_null(
            digest(probe.study, probe.name, probe.rules, "prompts unknown").hex()[:16]
        ),
        pl.col("mode").fill_null(
            pl.when(scored.any().over("model")).then(pl.lit("logprob")).otherwise(pl.lit("generate"))
        ),
        study=pl.lit(probe.study),
        probe=pl.lit(probe.name),
        status=pl.when(scored & ~usable)
        .then(pl.lit("error"))
        .otherwise(pl.col("status").fill_null(unstated)),
    ).with_columns(
        pl.when(answered).then(pl.col("verdict", "logprobs")),
        candidate_mass=pl.when(answered).then(
            pl.col("candidate_mass").fill_null(pl.col("logprobs").list.eval(pl.element().exp()).list.sum())
        ),
    )

    repeated = ~pl.struct(TRIAL_IDENTITY).is_first_distinct()
    refuse(
        trials,
        repeated,
        "item_id",
        "repeats an earlier row. Remove one, or tell them apart by `order` or `sample`",
    )
    unscored = (pl.col("mode") == "logprob") & answered & ~scored
    if not probe.has_right_answers:
        refuse(
            trials, unscored, "logprobs", "is empty in logprob mode. Add it with labels, or use generate mode"
        )
    if probe.takes_threshold:
        refuse(
            trials, ~pl.col("true_score").is_in([0.0, 1.0]), "true_score", "is neither 0 nor 1. Make it one"
        )
    analysis = probe.analyse(probe.modes[0])
    if isinstance(analysis, Tabulation):
        return _agreeing(trials, GROUP[:-1])
    controls = pl.Series(analysis.controls, dtype=pl.String).implode()
    only_controls = pl.col("condition").is_in(controls).all().over(*GROUP, "wording", "domain")
    refuse(trials, only_controls, "domain", "has only controls. Add the other conditions")
    unordered = pl.col("order") == ""
    refuse(
        trials,
        unordered & ~unordered.all().over(GROUP),
        "order",
        "is empty, though other rows have one. Fill it in",
    )
    return _agreeing(trials, GROUP)


def _with_own_columns(probe: Probe[Any], trials: pl.DataFrame) -> pl.DataFrame:
    """Those that trials lack describe the item, and become attributes."""
    for name, read in probe.recorded.items():
        spelt = {}
        for text in trials[name].drop_nulls().unique(maintain_order=True):
            try:
                spelt[text] = read(text)
            except ValueError as error:
                refuse(trials, pl.col(name) == text, name, str(error))
        if spelt:
            trials = trials.with_columns(pl.col(name).replace_strict(spelt, return_dtype=pl.String))
        if name in COLUMNS:
            refuse(trials, pl.col(name).is_null(), name, "is empty. Fill it in")
            continue
        first = pl.col(name).drop_nulls().first().over("domain", "item_id")
        problem = "differs from that of an earlier row of its item. Make them agree"
        refuse(trials, pl.col(name) != first, name, problem)
        entry = pl.struct(name=pl.lit(name), value=first)
        attributes = pl.col("attributes").fill_null([])
        trials = trials.with_columns(
            attributes=pl.when(first.is_null()).then(attributes).otherwise(pl.concat_list(entry, attributes))
        )
    return trials


def _agreeing(trials: pl.DataFrame, group: Sequence[str]) -> pl.DataFrame:
    for name, scope in (("protocol", group), ("cluster", (*group, "domain", "item_id"))):
        differs = pl.col(name) != pl.col(name).first().over(scope)
        refuse(trials, differs, name, "differs from that of an earlier row it belongs with. Make them agree")
    return trials
