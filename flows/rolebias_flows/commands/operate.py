"""The commands of whoever looks after unattended runs."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from rolebias_flows.options import BAD_INPUT, PARTLY_FAILED, PATH, set_option

log = logging.getLogger("rolebias")


@click.command()
@click.argument("sweep_file", metavar="[SWEEP.yaml]", type=PATH, required=False)
@click.option("-m", "--model", "models", multiple=True, metavar="MODEL", help="As for `run`.")
@click.option("-s", "--study", "studies", multiple=True, metavar="STUDY[:PROBE]", help="As for `run`.")
@set_option
def fetch(sweep_file: Path | None, assignments: tuple[str, ...], **options: Any) -> None:
    """Downloads all that a sweep needs, for `run --offline`.

    Files go to the hub's cache, and their commits to SWEEP.lock.json.

    \b
    Example:
      HF_HOME=/shared/hf rolebias fetch nightly.yaml
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    from rolebias.report.terminal import print_table
    from rolebias.sweep import fetch as staging
    from rolebias.sweep.settings import load_sweep

    sweep = load_sweep(sweep_file, options, assignments)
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
