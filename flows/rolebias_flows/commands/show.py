"""Prints the numbers of a finished run."""

import logging
from typing import Any

import click

from rolebias.errors import InputError
from rolebias_flows.filters import filter_options
from rolebias_flows.listing import (
    FOR_PROGRAMS,
    ITEM,
    Listing,
    listing_options,
    print_rows,
    print_tables,
    print_text,
)

log = logging.getLogger("rolebias")
Names = tuple[str, ...]
_BREAKDOWNS = ("domain", "order", "slice")


@click.command()
@filter_options
@click.option("--domain", "domains", multiple=True, metavar="NAME", help="Only this domain.")
@click.option(
    "--by",
    multiple=True,
    metavar="NAME",
    help="Break the numbers down by `domain`, `order`, `slice` or a column of your items. "
    "`item` lists the items.",
)
@listing_options
@click.option("--all", "everything", is_flag=True, help="Print every metric, in every breakdown.")
@click.option(
    "--across-models",
    is_flag=True,
    help="Print ranks, classes, correlations and changes over training instead.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "markdown", "latex"]),
    default="table",
    help="csv and json have every column, unrounded. markdown has the terminal's tables. latex has a row "
    "for each model, step or item, and needs no package.",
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
    **options: Any,
) -> None:
    """Prints the metrics of an output folder.

    RUN is the id of an earlier run, or `previous`. The filters and `--by` can be repeated.

    \b
    Example:
      rolebias show runs/first --metric dds_soft --by domain
      rolebias show runs/first -s deference --all --format csv
      rolebias show runs/first --by item --top 5 --with 'reply:*'
    """
    from rolebias.analysis.catalog import Catalog
    from rolebias.analysis.results import failures, items_of, open_results, slices_of
    from rolebias.analysis.selection import selected
    from rolebias.report import latex, sheets, steps
    from rolebias.stats.estimates import ALL

    listing = Listing.taken_from(options, by)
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
        if not everything and ITEM not in by:
            rows = sheets.shown_metrics(rows, names, [*by, "domain"] if domains else by, catalog)
    if rows.is_empty():
        raise InputError("No number fits all these filters. Leave one out.")

    if ITEM in by:
        if not (names or everything):  # the headline is a row of the mean over domains
            rows = selected(results.metrics, model=models, study=studies, variant=variants, mode=modes)
        items = items_of(results, rows, named=bool(names) or everything)
        if domains and ALL not in domains:
            items = items.filter(items["domain"].is_in(domains))
        if form == "latex":
            print_text(listing.as_latex(items, "effect", catalog))
            return
        items, tables, notes = listing.of(items, "effect", form)
        if form in FOR_PROGRAMS:
            print_rows(items, form)
        else:
            print_tables(tables, [*notes, *sheets.metric_notes(items, catalog)], form)
        return
    rows = slices_of(results, rows, [name for name in by if name not in _BREAKDOWNS])
    if form in FOR_PROGRAMS:
        print_rows(rows, form)
        return
    if form == "latex" and across_models:
        print_text(latex.comparisons_as_latex(rows, results.metrics, catalog))
        return
    if form == "latex":
        print_text(latex.metrics_as_latex(rows, catalog))
        return
    lay_out = sheets.comparison_sheets if across_models else sheets.metric_sheets
    named = sheets.with_contrasts(rows, catalog)
    lines = steps.step_lines(named) if across_models else []
    tables = [*lay_out(named.filter(~steps.IS_STEP) if lines else named), *steps.step_sheets(lines)]
    print_tables(
        tables,
        [*steps.step_notes(lines, catalog), *sheets.metric_notes(rows, catalog), *sheets.flag_notes(rows)],
        form,
    )
