"""The command that registers a schedule."""

import logging
import shlex
from pathlib import Path

import click

from rolebias_flows.options import PATH, set_option

log = logging.getLogger("rolebias")


@click.command()
@click.argument("sweep_file", metavar="SWEEP.yaml", type=PATH)
@click.option(
    "--cron", required=True, metavar="EXPR", help="When to run, as minute, hour, day, month and weekday."
)
@click.option(
    "--timezone",
    default="UTC",
    metavar="ZONE",
    help="An IANA name, such as Europe/Paris. The default is UTC.",
)
@click.option(
    "--name", metavar="NAME", help="The deployment's name. The default is the file's, without .yaml."
)
@click.option(
    "--pool",
    default="rolebias",
    metavar="NAME",
    help="Prefect's work pool. The default is rolebias. A missing one is created, for process workers.",
)
@click.option(
    "--out", metavar="DIR", help="The output folder. The default is the file's, or else runs/default."
)
@set_option
def schedule(
    sweep_file: Path,
    cron: str,
    timezone: str,
    name: str | None,
    pool: str,
    out: str | None,
    assignments: tuple[str, ...],
) -> None:
    """Registers a sweep with the Prefect server at PREFECT_API_URL, to run on a schedule.

    A second call with the same name replaces the first. A Prefect worker does the runs, and `--out` and
    `--set` apply to each of them.

    \b
    Example:
      rolebias schedule nightly.yaml --cron '0 2 * * *' --timezone Europe/Paris
    """
    from rolebias_flows.server import quieten_prefect

    quieten_prefect()
    from rolebias_flows import deployment
    from rolebias_flows.flows import SWEEP_FLOW

    times, first = deployment.cron_schedule(cron, timezone)
    path, name = sweep_file.absolute(), name or sweep_file.stem
    sweep, settings = deployment.checked_sweep(path, out, assignments)
    deployment.register(name, pool, times, path, settings, sweep)
    click.echo(f"{SWEEP_FLOW}/{name}")
    log.info("The next run is at %s (%s), into %s.", f"{first:%Y-%m-%d %H:%M}", timezone, sweep.out)
    log.info("It needs a worker: prefect worker start --pool %s", shlex.quote(pool))
    if paths := deployment.local_paths(sweep):
        log.info("On another machine, the worker needs these paths: %s", ", ".join(paths))
