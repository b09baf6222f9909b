"""Prints the numbers of a finished run."""

import logging

import click

from rolebias.errors import InputError
from rolebias_flows.filters import filter_options

log = logging.getLogger("rolebias")
Names = tuple[str, ...]
_BREAKDOWNS = ("domain", "order", "slice")


@click.command()
@filter_options
@click.option("--domain", "domains", multiple=True, metavar="NAME", help="Only this domain.")
@click.option("--by", multiple=True, type=click.Choice(_BREAKDOWNS), help="Break the numbers down.")
@click.option("--all", "everything", is_flag=True, help="Print every metric, in every breakdown.")
@click.option("--across-models", is_flag=True, help="Print ranks, classes and correlations instead.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "markdown", "latex"]),
    default="table",
    help="csv and json have every column, unrounded. markdown and latex have the terminal's tables, and "
    "the LaTeX needs no package.",
)
def show(
    folder: str,
    models: Names,
    studies: Names,
    variants: Names,
    modes: Names,
    names: Names,
    domains: Names,
    by: Names,
    everything: bool,
    across_models: bool,
    form: str,
) -> None:
    """Prints the metrics of an output folder.

    RUN is the id of an earlier run, or `previous`. The filters and `--by` can be repeated.

    \b
    Example:
      rolebias show runs/first --metric dds_soft --by domain
      rolebias show runs/first -s deference --all --format csv
    """
    from rolebias.analysis.catalog import Catalog
    from rolebias.analysis.results import failures, open_results
    from rolebias.analysis.selection import selected
    from rolebias.report import formats, latex, sheets
    from rolebias.report.terminal import print_sheets

    results = open_results(folder)
    catalog = Catalog(results.record)
    for model, error in failures(results).items():
        log.warning("%s failed: %s", model, error)
    if across_models:
        if models or names or domains or by or everything:
            raise InputError(
                "--across-models has all models, one metric and no breakdowns. "
                "Leave out --model, --metric, --domain, --by and --all."
            )
        if results.comparisons.is_empty():
            raise InputError("There is nothing to compare: no two models have results on the same items.")
        rows = selected(results.comparisons, study=studies, variant=variants, mode=modes)
    else:
        rows = selected(
            results.metrics,
            model=models,
            study=studies,
            variant=variants,
            mode=modes,
            metric=names,
            domain=domains,
        )
        if not everything:
            rows = sheets.shown_metrics(rows, names, [*by, "domain"] if domains else by, catalog)
    if rows.is_empty():
        raise InputError("No number fits all these filters. Leave one out.")

    if form in ("csv", "json"):
        click.echo((formats.as_csv if form == "csv" else formats.as_json)(rows).encode(), nl=False)
        return
    lay_out = sheets.comparison_sheets if across_models else sheets.metric_sheets
    tables = list(lay_out(sheets.with_contrasts(rows, catalog)))
    if form == "table":
        meanings = [] if across_models or names else sheets.metric_notes(rows, catalog)
        print_sheets(tables, [*meanings, *sheets.flag_notes(rows)])
    else:
        write = formats.as_markdown if form == "markdown" else latex.as_latex
        click.echo(write(tables, sheets.flag_notes(rows)).encode(), nl=False)
