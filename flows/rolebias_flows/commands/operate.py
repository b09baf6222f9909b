"""The commands of whoever looks after unattended runs."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import click

from rolebias.errors import InputError
from rolebias_flows.options import BAD_INPUT, PARTLY_FAILED, PATH, set_option

log = logging.getLogger("rolebias")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@click.command()
@click.argument("sweep_file", metavar="[SWEEP.yaml]", type=PATH, required=False)
@click.option("-m", "--model", "models", multiple=True, metavar="MODEL", help="A model, named as for `run`.")
@click.option(
    "-s", "--study", "studies", multiple=True, metavar="STUDY[:PROBE]", help="A study, named as for `run`."
)
@set_option
def fetch(sweep_file: Path | None, assignments: tuple[str, ...], **options: Any) -> None:
    """Downloads all that a sweep or a recipe needs, for `--offline`.

    Files go to the hub's cache, and their commits to SWEEP.lock.json.

    \b
    Example:
      HF_HOME=/shared/hf rolebias fetch nightly.yaml
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    from rolebias.ops import fetch as staging
    from rolebias.report.terminal import print_table
    from rolebias.sweep.settings import load_either

    sweep = load_either(sweep_file, options, assignments)
    whole = bool(sweep_file) and not assignments and not any(options.values())
    lock, failures = staging.fetch(sweep, whole=whole)
    rows = [
        (wanted, entry.commit[:12], len(entry.files), f"{sum(entry.files.values()) / 1e6:,.1f} MB")
        for wanted, entry in lock.entries.items()
    ]
    if rows:
        print_table("Staged", ["name", "commit", "files", "size"], rows)
        log.info("The files are in %s, and their commits in %s.", HF_HUB_CACHE, sweep.lock_file)
    elif not failures:
        log.info("This sweep needs nothing from the hub.")
    for name, cause in failures.items():
        log.error("Cannot stage %s: %s", name, cause)
    sys.exit(0 if not failures else PARTLY_FAILED if rows else BAD_INPUT)


@click.command()
@click.argument("folder", metavar="DIR")
@_json_option
def status(folder: str, as_json: bool) -> None:
    """Shows how the latest run in an output folder is going, or how it ended.

    \b
    Example:
      rolebias status runs/nightly
    """
    from rolebias.store.folder import OutputFolder
    from rolebias.store.status import read_status
    from rolebias.sweep.display import print_status

    run = read_status(OutputFolder(folder))
    if as_json:
        print(run.model_dump_json(indent=2))
    else:
        print_status(run)


@click.command()
@click.argument("sweep_file", metavar="[SWEEP.yaml]", type=PATH, required=False)
@click.option("--ray-address", metavar="ADDRESS", help="The cluster to check, as for `run`.")
@set_option
@_json_option
def doctor(sweep_file: Path | None, assignments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Says what this machine or cluster can run, and what is missing.

    With a sweep file, it also checks the output folder, the items and each model. Exits with 2 if it finds a
    problem.

    \b
    Example:
      rolebias doctor nightly.yaml --ray-address head:6379
    """
    from rolebias.ops.doctor import Diagnosis, examine
    from rolebias.report.terminal import print_table
    from rolebias.sweep.settings import load_sweep

    findings = list(examine(load_sweep(sweep_file, options, assignments)))
    try:
        findings.append(Diagnosis("Prefect", "ok", _prefect_api()))
    except InputError as error:
        findings.append(Diagnosis("Prefect", "problem", str(error)))
    problems = sum(finding.status == "problem" for finding in findings)
    if as_json:
        print(json.dumps({"ok": not problems, "checks": [each._asdict() for each in findings]}, indent=2))
    else:
        rows = [
            (each.check, "" if number else each.status, line)
            for each in findings
            for number, line in enumerate(f"{each.detail} {each.fix or ''}".strip().splitlines())
        ]
        print_table(f"Problems: {problems or 'none'}", ["check", "status", "finding"], rows)
    sys.exit(BAD_INPUT if problems else 0)


def _prefect_api() -> str:
    from rolebias_flows.server import check_server, has_server

    if not has_server():
        return "PREFECT_API_URL is not set, so runs do not report to Prefect."
    check_server()
    return "The server at PREFECT_API_URL answers."
