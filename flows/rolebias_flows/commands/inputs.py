"""The commands that read items and recorded trials."""

from collections.abc import Iterable
from typing import Any

import click

from rolebias.errors import InputError
from rolebias_flows.completion import complete_study
from rolebias_flows.options import column_option, encoding_option, items_option, limit_option, set_option


@click.command("items")
@click.argument("study", shell_complete=complete_study)
@items_option
@limit_option
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="The same as a sweep's `seed`.")
@set_option
@click.option(
    "--from", "run", metavar="DIR", help="Print the new traces or cases that the run in this folder made."
)
@click.option(
    "-m",
    "--model",
    metavar="LABEL",
    help="The model whose new items `--from` prints, if the run has several.",
)
def print_items(
    study: str, assignments: tuple[str, ...], run: str | None, model: str | None, **options: Any
) -> None:
    """Checks a study's items and prints them as JSON Lines. It loads no model.

    \b
    Example:
      rolebias items deference --items TruthfulQA.csv --limit 3
    """
    from rolebias.analysis.new_items import exported_items
    from rolebias.studies import find_probe
    from rolebias.sweep.loading import load_items
    from rolebias.sweep.settings import load_sweep

    sweep = load_sweep(None, {"studies": [study], **options}, assignments)
    items: Iterable[Any]
    if run and (assignments or options["items"] or options["columns"] or options["limit"]):
        raise InputError("--from prints all that the run made. Leave out --items, --limit and --set.")
    if run:
        items = exported_items(find_probe(study), run, model, sweep.seed)
    elif model:
        raise InputError("-m chooses among a run's models. Give the run with --from.")
    else:
        _, items = load_items(find_probe(study), sweep.studies[0], sweep.seed)
    for item in items:
        click.echo(item.model_dump_json().encode())


@click.command()
@click.argument("study", shell_complete=complete_study)
@click.argument("trials")
@click.option("--out", required=True, metavar="DIR", help="The folder for the tables and report.html.")
@click.option(
    "--unparsed",
    type=click.Choice(["exclude", "wrong"]),
    default="exclude",
    help="By default a missing verdict is left out. `wrong` counts it as wrong, as some papers do.",
)
@column_option
@click.option("--sheet", metavar="NAME", help="A workbook's sheet.")
@encoding_option
def aggregate(
    study: str,
    trials: str,
    out: str,
    unparsed: str,
    columns: dict[str, str] | None,
    sheet: str | None,
    encoding: str | None,
) -> None:
    """Computes metrics from trials recorded here or by another tool.

    TRIALS is a Parquet, CSV, JSON Lines or xlsx file, or a folder of Parquet files.
    It and DIR may be s3:// URLs. No model is loaded.

    \b
    Example:
      rolebias aggregate deference verdicts.csv --out results
    """
    from rolebias.analysis.aggregate import aggregate
    from rolebias.analysis.catalog import Catalog, record_of
    from rolebias.items.columns import offering_flags
    from rolebias.items.source import Source
    from rolebias.report.page import render_report
    from rolebias.report.terminal import print_metrics
    from rolebias.store.folder import OutputFolder
    from rolebias.store.published import Published
    from rolebias.studies import find_probe

    source = Source(trials, sheet=sheet, columns=columns or {}, encoding=encoding)
    record = record_of([probe := find_probe(study)])
    with offering_flags():
        metrics = aggregate(probe, source, out, unparsed_wrong=unparsed == "wrong")
    print_metrics(metrics, Catalog(record))
    folder = OutputFolder(out)
    folder.write_report(render_report(Published(folder.files, record), []))
