"""Registers a sweep as a Prefect deployment."""

import os
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from prefect import get_client
from prefect._vendor.croniter import croniter
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import (
    DeploymentScheduleCreate,
    GlobalConcurrencyLimitUpdate,
    WorkPoolCreate,
)
from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.settings import get_current_settings
from prefect.utilities.callables import parameter_schema
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from rolebias import __version__
from rolebias.engines.kinds import engine_kind
from rolebias.errors import InputError, brief
from rolebias.sweep.plan import Plan
from rolebias.sweep.settings import load_sweep
from rolebias_flows import scheduled
from rolebias_flows.server import check_server
from rolebias_schemas.sweep import DEFAULT_OUT, Sweep, is_path_option, is_study_file

_LONGEST_HOLD_SECONDS = 12 * 3600


def cron_schedule(cron: str, timezone: str) -> tuple[CronSchedule, datetime]:
    """With the time of its next run."""
    if timezone not in available_timezones():
        raise InputError(f"--timezone {timezone}: there is no such time zone. Write it as Europe/Paris.")
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
        # This finds dates that never come, too.
        return schedule, croniter(cron, datetime.now(ZoneInfo(timezone))).get_next(datetime)
    except ValueError as error:
        raise InputError(
            f"--cron {cron!r} names no time. Give the minute, hour, day, month and weekday, in quotes: "
            "--cron '0 2 * * *' is 02:00 every day."
        ) from error


def checked_sweep(path: Path, out: str | None, assignments: Sequence[str]) -> tuple[Sweep, list[str]]:
    """With the assignments that make the same sweep in a worker's temporary folder."""
    sweep = load_sweep(path, {"out": out}, assignments)
    if out or not sweep.out or not _is_absolute(sweep.out):
        out = sweep.out or DEFAULT_OUT
        sweep.out = out if "://" in out else os.path.abspath(os.path.expanduser(out))
        assignments = [*assignments, f"out={sweep.out}"]
    if relative := [name for name in local_paths(sweep) if not _is_absolute(name)]:
        raise InputError(f"A worker will not find {relative[0]}, as it starts elsewhere. Give the full path.")
    Plan(sweep)
    return sweep, list(assignments)


def local_paths(sweep: Sweep) -> list[str]:
    """The files and folders that a worker needs."""
    return [name for name in dict.fromkeys(_paths(sweep)) if name and "://" not in name]


def register(
    name: str, pool: str, schedule: CronSchedule, path: Path, assignments: Sequence[str], sweep: Sweep
) -> None:
    """Replaces the deployment of this name, if there is one."""
    if not get_current_settings().api.url:
        raise InputError(
            "A schedule needs a standing Prefect server. Start one with `prefect server start`, and set "
            "PREFECT_API_URL, such as http://127.0.0.1:4200/api. Or let cron call `rolebias run`."
        )
    check_server("Start it, or correct PREFECT_API_URL.")
    try:
        with get_client(sync_client=True) as client:
            _make_pool(client, pool)
            deployment = client.create_deployment(
                client.create_flow(scheduled.sweep),
                name,
                version=__version__,
                entrypoint=f"{scheduled.__name__}.sweep",  # installed on the worker, so nothing is copied
                work_pool_name=pool,
                schedules=[DeploymentScheduleCreate(schedule=schedule)],
                parameters={
                    "file": str(path),
                    "assignments": list(assignments),
                    "registered": sweep.model_dump_json(exclude_unset=True),
                },
                parameter_openapi_schema=parameter_schema(scheduled.sweep).model_dump_for_openapi(),
                concurrency_limit=1,
                concurrency_options=ConcurrencyOptions(
                    collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
                ),
            )
            # A dead run's slot is freed when its lease runs out, but a server that restarts forgets its
            # leases. So the slot also decays. The folder's own lease still keeps out a second run.
            decay = GlobalConcurrencyLimitUpdate(slot_decay_per_second=1 / _LONGEST_HOLD_SECONDS)
            client.update_global_concurrency_limit(f"deployment:{deployment}", decay)
    except ValidationError as error:
        raise InputError(f"Change --name or --pool: {error.errors()[0]['msg']}") from error
    except PrefectHTTPStatusError as error:
        raise InputError(f"The Prefect server refused the schedule ({brief(error)}).") from error


def _make_pool(client: SyncPrefectClient, pool: str) -> None:
    template = ProcessWorker.get_default_base_job_template()
    wanted = WorkPoolCreate(name=pool, type=ProcessWorker.type, base_job_template=template)
    try:
        client.read_work_pool(pool)
    except ObjectNotFound:
        client.create_work_pool(wanted)


def _paths(sweep: Sweep) -> Iterator[str | None]:
    yield sweep.out
    yield sweep.lock_file if sweep.offline else None
    for study in sweep.studies:
        yield study.items
        yield study.name if is_study_file(study.name) else None
        yield from (v for name, v in study.options.items() if is_path_option(name) and isinstance(v, str))
    for model in sweep.all_models():
        if engine_kind(model.engine).loads_weights:
            yield from (name for name in (model.name, model.chat_template) if name and os.path.exists(name))


def _is_absolute(name: str) -> bool:
    return "://" in name or os.path.isabs(os.path.expanduser(name))
