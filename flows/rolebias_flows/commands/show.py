"""Prints the numbers of a finished run."""

import logging

import click

from rolebias.errors import InputError

log = logging.getLogger("rolebias")


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--metric", "names", multiple=True, metavar="NAME", help="Default: the headline metrics.")
@click.option(
    "--by", multiple=True, type=click.Choice(["domain", "order", "slice"]), help="Break the numbers down."
)
@click.option("--across-models", is_flag=True, help="Print ranks, classes and correlations instead.")
def show(folder: str, names: tuple[str, ...], by: tuple[str, ...], across_models: bool) -> None:
    """Prints the metrics of an output folder.

    \b
    Example:
      rolebias show runs/first --metric dds_soft --by domain
    """
    from rolebias.report.terminal import print_comparisons, print_metrics
    from rolebias.store.folder import OutputFolder
    from rolebias.store.published import COMPARISONS_FILE, METRICS_FILE, MODELS_FILE

    run = OutputFolder(folder).published()
    if not across_models:
        print_metrics(run.table(METRICS_FILE), names, by)
    elif names or by:
        raise InputError("--across-models has one metric, and no breakdowns. Leave out --metric and --by.")
    else:
        print_comparisons(run.table(COMPARISONS_FILE))
    if run.has(MODELS_FILE):
        for model in run.table(MODELS_FILE).to_pylist():
            if model["error"]:
                log.warning("%s failed: %s", model["model"], model["error"])
