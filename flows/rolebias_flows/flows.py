"""The Prefect flows. They run on the driver, with a task per stage and model, never per prompt.

Without a server they are plain calls. Progress lives in our store, so Prefect
caches nothing and its database can be deleted at any time.
"""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from rolebias._util.redaction import redact
from rolebias.cluster.connection import Cluster
from rolebias.errors import ModelError, brief
from rolebias.items.source import Source
from rolebias.ops.fetch import staged_only
from rolebias.store.status import noting_early_failure
from rolebias.sweep.answering import Tracker
from rolebias.sweep.plan import Plan, PlannedModel
from rolebias.sweep.run import Outcome, Tasks, run_sweep
from rolebias.sweep.scoring import ScoringRun
from rolebias_flows.failures import Failure, reporting_failure, shortfall
from rolebias_flows.headline import publish_headline
from rolebias_flows.server import check_server, has_server, quieten_prefect
from rolebias_schemas.sweep import Sweep

SWEEP_FLOW = "rolebias-sweep"
T = TypeVar("T")


class Incomplete(Exception):
    """A run has published, but not everything. Its flow ends with this, and so shows as failed."""

    def __init__(self, failure: Failure, outcome: Outcome) -> None:
        super().__init__(str(failure))
        self.failure, self.outcome = failure, outcome


def sweep_flow(sweep: Sweep) -> tuple[Outcome, Failure | None]:
    """With what it left undone. The webhook hears of that, and of any error."""
    with reporting_failure(sweep.out) as watch, noting_early_failure(sweep), staged_only(sweep):
        plan = watch.plan = Plan(sweep)
        flows = Flows.chosen()

        def stages() -> Outcome:
            outcome = run_sweep(plan, cluster, flows)
            flows.show(outcome)
            if failure := shortfall(plan, outcome):
                raise Incomplete(failure, outcome)
            return outcome

        with plan.folder.lease(), Cluster.of(sweep) as cluster:
            try:
                return flows.flow(SWEEP_FLOW, stages), None
            except Incomplete as error:
                watch.failure = error.failure
                return error.outcome, error.failure


def summary(outcome: Outcome) -> str:
    counts = "{requests:,} requests: {reused:,} reused, {computed:,} computed, {failed:,} failed."
    return f"{counts.format(**outcome.counts)} Results are in {outcome.folder}."


def score_prompts(source: Source, sweep: Sweep, out: Path) -> int:
    """Returns how many prompts failed."""
    with Cluster.of(sweep) as cluster:
        run, flows = ScoringRun(source, sweep, out, cluster), Flows.chosen()
        return flows.flow("rolebias-score", lambda: flows.run("score", run.run))


class Flows(Tasks):
    """Without a server: plain calls."""

    @staticmethod
    def chosen() -> "Flows":
        return PrefectFlows() if has_server() else Flows()

    def flow(self, name: str, stages: Callable[[], T]) -> T:
        return without_keys(stages)

    def show(self, outcome: Outcome) -> None:
        """To whoever watches the flow."""


class PrefectFlows(Flows):
    def flow(self, name: str, stages: Callable[[], T]) -> T:
        quieten_prefect()
        from prefect import flow
        from prefect.context import FlowRunContext

        if (running := FlowRunContext.get()) and running.flow and running.flow.name == name:
            return stages()  # a deployment has started it
        check_server()
        return flow(name=name, persist_result=False)(lambda: without_keys(stages))()

    def run(self, name: str, stage: Callable[[], T]) -> T:
        from prefect import task
        from prefect.cache_policies import NO_CACHE

        # With no arguments, Prefect has nothing to walk through, hash or send.
        return task(name=name, cache_policy=NO_CACHE, persist_result=False)(lambda: without_keys(stage))()

    def per_model(self) -> AbstractContextManager[Tracker]:
        return _tasks_per_model(self)

    def show(self, outcome: Outcome) -> None:
        publish_headline(outcome.metrics, outcome.folder)


@contextmanager
def _tasks_per_model(tasks: Tasks) -> Iterator[Tracker]:
    """One loop runs all the models, so a model's task only waits for it, in a thread of its own."""
    threads: dict[threading.Thread, threading.Event] = {}

    def track(model: PlannedModel) -> Callable[[], None]:
        ended = threading.Event()

        def wait() -> None:
            ended.wait()
            if model.error or broken:
                raise ModelError(model.error or "The run ended first.")  # so that the task shows as failed

        def report() -> None:
            with suppress(ModelError):
                tasks.run(f"score {model.label}", wait)

        thread = threading.Thread(target=contextvars.copy_context().run, args=[report])
        threads[thread] = ended
        thread.start()
        return ended.set

    broken = False
    try:
        yield track
    except BaseException:
        broken = True
        raise
    finally:
        for thread, ended in threads.items():
            ended.set()
            thread.join()


def without_keys(stage: Callable[[], T]) -> T:
    """Prefect stores the message of an exception that ends a task or a flow."""
    try:
        return stage()
    except Exception as error:
        if redact(str(error)) == str(error):
            raise
        raise RuntimeError(brief(error)) from error
