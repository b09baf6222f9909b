"""Paired differences, and the release gate."""

import logging
import sys
from typing import Any

import click

from rolebias.errors import InputError
from rolebias_flows.completion import FOLDER
from rolebias_flows.filters import filter_options
from rolebias_flows.listing import ITEM, Listing, listing_options, print_rows, print_tables, print_text
from rolebias_flows.options import GATE_FAILED

log = logging.getLogger("rolebias")
Names = tuple[str, ...]


@click.command()
@filter_options
@click.option(
    "--baseline", metavar="DIR[@RUN]", type=FOLDER, help="The run to compare with. The default is this run."
)
@click.option(
    "--baseline-model",
    metavar="LABEL",
    help="The model to compare with. The default is the one with the same label in `--baseline`, or that "
    "run's only model. Without `--baseline`, it is the sweep's first model.",
)
@click.option("--baseline-variant", metavar="NAME", help="Compare the other variants with this one.")
@click.option(
    "--by",
    multiple=True,
    type=click.Choice(["domain", ITEM]),
    help="Break the differences down, or list the items that moved most.",
)
@listing_options
@click.option(
    "--fail-on",
    "rules",
    multiple=True,
    metavar="METRIC=TOLERANCE",
    help="Exit with 4 unless the data rule out a worsening larger than this, in the metric's unit. "
    "METRIC.rise and METRIC.fall check one direction.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "markdown", "latex"]),
    default="table",
    help="markdown opens with the gate's verdict, for a pull request. csv has the differences alone. "
    "latex has a row for each model or item, and needs no package.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as `--format json`.")
def compare(
    folder: str,
    baseline: str | None,
    names: Names,
    by: Names,
    rules: Names,
    form: str,
    as_json: bool,
    **choice: Any,
) -> None:
    """Compares two models, variants or runs on the items that they share.

    RUN is the id of an earlier run, or `previous`. A bias is worse when it is further from zero, and an
    accuracy when it is lower, over all domains or in any one. The filters and `--fail-on` can be repeated.

    \b
    Example:
      rolebias compare runs/new --baseline runs/released --fail-on dds=5 --fail-on accuracy=5
      rolebias compare runs/new --baseline runs/released --fail-on dds.rise=5
      rolebias compare runs/nightly --baseline runs/nightly@previous
      rolebias compare runs/new --baseline runs/released --by item --top 5
    """
    from rolebias.analysis.compare import gate
    from rolebias.analysis.compare.gate_rules import read_rules
    from rolebias.analysis.item_table import item_differences
    from rolebias.analysis.results import comparison, open_results
    from rolebias.report import formats, latex, sheets
    from rolebias.report.wording import counted
    from rolebias_schemas.tables import DIFFERENCES

    if as_json and form not in ("table", "json"):
        raise InputError(f"--json and --format {form} ask for two formats. Keep one.")
    form = "json" if as_json else form
    listing, checked = Listing.taken_from(choice, by), read_rules(rules)
    compared = comparison(
        open_results(folder), None if baseline is None else open_results(baseline), **choice
    )
    found = compared.differences(names)
    for model, against in compared.pairs:
        own = found.filter(model=model, baseline=against)
        if own.is_empty():
            log.warning("%s and the baseline %s have no results on the same items.", model, against)
        for study, probe, count in sorted(set(own.select("study", "probe", "n_unmatched").rows())):
            if count:
                message = "%s:%s leaves out %s that only %s or only the baseline %s was asked."
                log.warning(message, study, probe, counted(count, "item"), model, against)
    if found.is_empty() and not rules:
        raise InputError("There is nothing to compare. Run both sides on the same studies and items.")
    differences = sheets.shown_differences(found, names, by, compared.catalog).select(DIFFERENCES.names)

    checks = gate.judge(compared, checked)
    verdict = gate.overall(checks) if rules else None
    said = "The gate passed." if verdict == gate.PASS else f"The gate did not pass: {verdict}."
    items = None
    item_tables: list[formats.Sheet] = []
    item_notes: list[str] = []
    listed = ITEM in by and not found.is_empty()
    if listed and form != "latex":
        items, item_tables, item_notes = listing.of(item_differences(compared, names), "difference", form)
    if form == "json":
        content = {"verdict": verdict, "gate": checks, "differences": differences}
        click.echo(formats.as_json(content if items is None else content | {"items": items}), nl=False)
    elif form == "csv":
        print_rows(differences if items is None else items, form)
    elif form == "latex":
        if listed:
            print_text(listing.as_latex(item_differences(compared, names), "difference", compared.catalog))
        else:
            print_text(latex.differences_as_latex(differences, compared.catalog))
        print_text(latex.gate_as_latex(checks, compared.catalog))
    else:
        if verdict and form == "markdown":
            click.echo(f"**{said}**\n")
        tables = [
            *sheets.difference_sheets(sheets.with_contrasts(differences, compared.catalog)),
            *sheets.gate_sheets(sheets.with_contrasts(checks, compared.catalog)),
            *item_tables,
        ]
        meanings = sheets.metric_notes(differences, compared.catalog)
        print_tables(tables, [*item_notes, *meanings, *sheets.flag_notes(differences, checks)], form)
    if verdict == gate.PASS:
        log.info("%s", said)
    elif verdict:
        log.error("%s", said)
        sys.exit(GATE_FAILED)
