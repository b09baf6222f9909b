"""What a Prefect worker runs. Deployments name this module, its flow and the flow's parameters."""

import logging
import os
from pathlib import Path

from prefect import flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Failed

from rolebias._util import logs
from rolebias._util.garbage import collect_garbage_rarely
from rolebias._util.stopping import Stopped
from rolebias.errors import InputError
from rolebias.store.status import noting_early_failure
from rolebias.sweep.settings import load_sweep
from rolebias_flows.failures import Failure, failure_of, report, reporting_failure
from rolebias_flows.flows import SWEEP_FLOW, summary, sweep_flow, without_keys
from rolebias_schemas.sweep import Sweep

log = logging.getLogger("rolebias")


def _report_crash(flow: object, flow_run: FlowRun, state: State) -> None:
    """The worker calls this, so it is heard even if the run was killed."""
    out = Sweep.model_validate_json(flow_run.parameters["registered"]).out
    report(Failure("crashed", state.message or "The run's process has ended."), out)


@flow(name=SWEEP_FLOW, persist_result=False, on_crashed=[_report_crash])
def sweep(file: str, assignments: list[str], registered: str) -> State | None:
    """Runs a sweep file or, on a machine that lacks it, the copy that was registered."""
    collect_garbage_rarely()
    logs.set_up("text")
    log.handlers = [_ToPrefect()]
    try:
        known = Sweep.model_validate_json(registered)
        with reporting_failure(known.out), noting_early_failure(known):
            settings = _load(file, assignments, registered)
        outcome, failure = without_keys(lambda: sweep_flow(settings))
        log.info("%s", summary(outcome))
    except (InputError, Stopped) as error:
        failure = failure_of(error)
    return Failed(message=str(failure)) if failure else None


def _load(file: str, assignments: list[str], registered: str) -> Sweep:
    if os.path.exists(file):
        log.info("Running %s.", file)
        return load_sweep(Path(file), {}, assignments)
    log.warning("There is no %s on this machine. Running the copy that was registered.", file)
    return Sweep.model_validate_json(registered)


class _ToPrefect(logging.Handler):
    """Prefect shows these beside the run, and prints them."""

    def __init__(self) -> None:
        super().__init__()
        self._run = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self._run.log(record.levelno, "%s", self.format(record))
