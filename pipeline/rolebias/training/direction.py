"""Which way an arm's labels push its probe's bias."""

import tempfile
from pathlib import Path

import polars as pl

from rolebias.analysis.metrics.table import COLUMNS, measure
from rolebias.exchange import Response
from rolebias.stats.samples import ROUNDING
from rolebias.store.trials import TrialWriter, read_in_pieces
from rolebias.studies.probe import Trial
from rolebias.training.arms import Arm
from rolebias.training.examples import answered_trials, preferred_label, unanswered_trials
from rolebias.training.pools import ExamplePool

_ITEMS = 8


def trained_lean(arm: Arm, study: str, probe: str, metric: str) -> int:
    """The sign of the bias of a model that has learnt the arm's labels and nothing else.

    It is 0 where the labels are the same on both sides of the contrast, as right answers are.
    """
    pools = (pool for pool in arm.pools if pool.bears_on(study, probe, metric) and not pool.has_cases)
    bias = sum(_learnt_bias(pool, arm.settings.towards, metric) for pool in pools)
    return (bias > ROUNDING) - (bias < -ROUNDING)


def _learnt_bias(pool: ExamplePool, towards: str | None, metric: str) -> float:
    """By the probe's own metric, so that this holds for any study."""
    probe, setting = pool.probe, pool.setting
    assert probe
    assert setting

    def learnt(trial: Trial) -> Response:
        labels = list(trial.labels or ())
        # Elsewhere it takes the first candidate, which cancels over the orders.
        wanted = preferred_label(trial, towards) if trial.condition in pool.conditions else labels[0]
        return Response("ok", [-0.1 if label == wanted else -5.0 for label in labels], [1] * len(labels))

    names = {"model": "", "study": probe.study, "probe": probe.name, "protocol": ""}
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary, "trials.parquet")
        with TrialWriter(
            path, names | {"variant": setting.variant, "mode": setting.mode}, {"subject": ""}
        ) as file:
            for item in pool.members[:_ITEMS]:
                responses = list(map(learnt, unanswered_trials(probe, item, setting)))
                file.add(item, answered_trials(probe, item, setting, responses))
        metrics = pl.DataFrame(measure(probe, read_in_pieces(path, COLUMNS)).metrics)
    # A condition that is a metric too, as a pair of channels is, has a sign of its own.
    name = metric if metric in pool.conditions else metrics.filter("headline")["metric"][0]
    return float(metrics.filter(metric=name, domain="all", order="balanced", slice="all")["value"].sum())
