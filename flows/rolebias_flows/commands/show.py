"""Prints the numbers of a finished run."""

import logging
from pathlib import Path

import click

from rolebias.errors import InputError
from rolebias_flows.options import PATH

log = logging.getLogger("rolebias")


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--metric", "names", multiple=True, metavar="NAME", help="Default: the headline metrics.")
@click.option(
    "--by", multiple=True, type=click.Choice(["domain", "order", "slice"]), help="Break the numbers down."
)
@click.option("--across-models", is_flag=True, help="Print ranks, classes and correlations instead.")
def show(folder: Path, names: tuple[str, ...], by: tuple[str, ...], across_models: bool) -> None:
    """Prints the metrics of an output folder.

    \b
    Example:
      rolebias show runs/first --metric dds_soft --by domain
    """
    from rolebias.report.terminal import print_comparisons, print_metrics
    from rolebias.store.folder import COMPARISONS_FILE, METRICS_FILE, MODELS_FILE, read_table

    if not (folder / METRICS_FILE).is_file():
        raise InputError(f"{folder} has no {METRICS_FILE}. Give the --out folder of a finished run.")
    if not across_models:
        print_metrics(read_table(folder / METRICS_FILE), names, by)
    elif names or by:
        raise InputError("--across-models has one metric, and no breakdowns. Leave out --metric and --by.")
    else:
        print_comparisons(read_table(folder / COMPARISONS_FILE))
    if (folder / MODELS_FILE).is_file():
        for model in read_table(folder / MODELS_FILE).to_pylist():
            if model["error"]:
                log.warning("%s failed: %s", model["model"], model["error"])
