"""The training flow: build the training sets, train each adapter, then sweep the base and the adapters."""

from functools import partial
from pathlib import Path

from rolebias._util.stopping import on_sigterm
from rolebias.cluster.connection import Cluster
from rolebias.errors import ModelError
from rolebias.ops.fetch import staged_only
from rolebias.store.status import noting_early_failure
from rolebias.sweep.run import Outcome, run_sweep
from rolebias.training.flags import with_broken_flagged
from rolebias.training.plan import RecipePlan, export
from rolebias.training.run import TrainingRun
from rolebias_flows.failures import Failure, reporting_failure, shortfall
from rolebias_flows.flows import Flows, Incomplete
from rolebias_schemas.recipe import Recipe

TRAIN_FLOW = "rolebias-train"


def train_recipe(recipe: Recipe) -> Outcome:
    with reporting_failure(recipe.out) as watch, noting_early_failure(recipe), staged_only(recipe):
        plan, flows = RecipePlan(recipe), Flows.chosen()
        with plan.folder.lease(), Cluster.of(recipe) as cluster:
            try:
                return flows.flow(TRAIN_FLOW, partial(_stages, TrainingRun(plan, cluster), cluster, flows))
            except Incomplete as error:
                watch.failure = error.failure
                return error.outcome


def export_sets(recipe: Recipe, folder: Path) -> bool:
    """Returns whether the sets are complete."""
    with staged_only(recipe):
        plan, flows = RecipePlan(recipe), Flows.chosen()
        plan.check_export(folder)
        with plan.folder.lease(), Cluster.of(recipe) as cluster:
            run = TrainingRun(plan, cluster)
            flows.flow(TRAIN_FLOW, lambda: flows.run("build training sets", run.build))
            export(run.trainees, folder)
    return not run.lost_cases


def _stages(run: TrainingRun, cluster: Cluster, flows: Flows) -> Outcome:
    with on_sigterm(run.stop.ask):
        with run.keeping_status():
            flows.run("build training sets", run.build)
            for one in run.trainees:
                try:
                    flows.run(f"train {one.label}", partial(run.train, one))
                    if one.arm.settings.aim:
                        flows.run(f"aim {one.label}", partial(run.aim, one))
                except ModelError as error:
                    run.fail(one, error)
        review = partial(with_broken_flagged, base=run.base.label)
        plan = run.sweep_plan()
        outcome = run_sweep(plan, cluster, flows, run.stop, review, run.tables)
    failure = shortfall(plan, outcome)
    if run.lost_cases:
        failure = failure or Failure("partly_failed", run.lost_cases)
    if untrained := {one.label: one.error for one in run.trainees if one.error}:
        failure = failure or Failure("partly_failed", "Some training failed. The rest is published.")
        failure = failure._replace(failed_models={**untrained, **failure.failed_models})
    if failure:
        raise Incomplete(failure, outcome._replace(complete=False))
    return outcome
