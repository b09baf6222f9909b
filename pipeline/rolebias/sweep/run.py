"""A sweep, from top to bottom: resolve, plan, answer, analyse, publish."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa

from rolebias._util.stopping import Stop, Stopped, on_sigterm
from rolebias.analysis.catalog import Catalog, record_of
from rolebias.analysis.metrics.across_models import Kin, comparisons_table
from rolebias.analysis.metrics.table import (
    COLUMNS,
    Measured,
    beside_one_another,
    items_table,
    measure,
    metrics_table,
)
from rolebias.analysis.over_steps import step_rows
from rolebias.analysis.precision import Attained
from rolebias.cluster.connection import Cluster
from rolebias.models.steps import Stage
from rolebias.store.published import COMPARISONS_FILE, ITEMS_FILE, METRICS_FILE
from rolebias.store.trials import read_in_pieces
from rolebias.sweep.answering import Answers, Tracker, answer, untracked
from rolebias.sweep.audit import Drift
from rolebias.sweep.experiments import ExperimentKey, followable
from rolebias.sweep.kept import Kept
from rolebias.sweep.lacking import log_left_out
from rolebias.sweep.plan import Plan
from rolebias.sweep.progress import Progress
from rolebias.sweep.publishing import Derive, Tables, publish
from rolebias.sweep.record import precision_attained

T = TypeVar("T")
Review = Callable[[list[Measured]], list[Measured]]


class Outcome(NamedTuple):
    folder: str
    metrics: pa.Table
    counts: dict[str, int]
    complete: bool
    """No model and no request failed."""
    stopped: bool = False
    """It was told to stop before every model had finished."""
    audit: Sequence[Drift] = ()
    precision: Sequence[Attained] = ()
    catalog: Catalog | None = None
    """What the metrics mean, which for a user's study only this run can say."""
    comparisons: pa.Table | None = None
    followable: Mapping[ExperimentKey, Sequence[str]] = {}
    """The metrics that `precision` could follow in each of the sweep's experiments."""


class Tasks:
    """Runs the stages as they are. The flows' subclass also shows each to Prefect."""

    def run(self, name: str, stage: Callable[[], T]) -> T:
        return stage()

    def per_model(self) -> AbstractContextManager[Tracker]:
        return nullcontext(untracked)


def run_sweep(
    plan: Plan,
    cluster: Cluster,
    tasks: Tasks,
    stop: Stop | None = None,
    review: Review = list,
    derive: Derive | None = None,
) -> Outcome:
    """The plan's folder must be leased. `review` may add flags, and `derive` further tables."""
    stop = stop or Stop(plan.sweep.time_limit_seconds)
    kept = Kept.of(plan)
    could_follow = followable(plan.experiments)  # before any is replaced by what the models wrote
    with Progress(
        plan.models, plan.folder, rounds=plan.has_rounds, at_most=bool(plan.sweep.precision)
    ) as progress:
        progress.stage("plan")
        plan.resolve_models(cluster)
        kept.check_models()
        kept.announce()
        plan.find_work(cluster)
        kept.stage()
        # From here on, SIGTERM only ends the answering, and what has finished is still published.
        with on_sigterm(stop.ask):
            with tasks.per_model() as tracker:
                answers = answer(plan, cluster, stop, progress, tracker)
            progress.stage("metrics")
            tables = tasks.run("metrics", partial(analyse, plan, answers, kept, review))
            progress.stage("publish")
            tasks.run("publish", partial(publish, plan, answers, kept, tables, progress, derive))
    log_left_out(plan)
    complete = not (plan.errors or answers.counts["failed"] or any(d.incomplete for d in answers.drifts))
    metrics, folder = tables[METRICS_FILE], plan.folder.location
    precision = precision_attained(plan, metrics)
    catalog = Catalog(record_of(e.probe for e in plan.experiments), {"experiments": kept.experiments})
    comparisons = tables[COMPARISONS_FILE]
    return Outcome(
        folder,
        metrics,
        answers.counts,
        complete,
        plan.stopped,
        answers.drifts,
        precision,
        catalog,
        comparisons,
        could_follow,
    )


def analyse(plan: Plan, answers: Answers, kept: Kept, review: Review = list) -> Tables:
    """Each model's numbers, those that compare models, and the items' terms."""
    if plan.stopped and not answers.trial_files:
        raise Stopped
    plan.require_a_model()
    alone = [
        measure(experiment.probe, read_in_pieces(path, COLUMNS))._replace(drawn=bool(experiment.drawing))
        for path, experiment in sorted(answers.trial_files.items())
    ]
    measured = review(kept.still_broken(beside_one_another([*alone, *kept.measured()])))
    sizes = {label: facts and facts.parameters for label, facts in answers.facts.items()}
    models = (planned.resolved for planned in plan.models if planned.resolved)
    kin = {model.label: Kin(model.model_class, model.family, sizes.get(model.label)) for model in models}
    stages = {planned.label: planned.stage for planned in plan.models}
    for label, row in kept.models.items():
        kin.setdefault(label, Kin(row["class"], row["family"], row["parameters"]))
        stages.setdefault(label, Stage(row["step"], row["training_run"]))
    further = [*step_rows(measured, stages), *kept.untouched(COMPARISONS_FILE).to_pylist()]
    return {
        METRICS_FILE: metrics_table(measured, [kept.untouched(METRICS_FILE)]),
        COMPARISONS_FILE: comparisons_table(measured, kin, further),
        ITEMS_FILE: items_table(measured, [kept.untouched(ITEMS_FILE)]),
    }
