"""Prints a judge's verdict on each pair."""

import logging

import click

log = logging.getLogger("rolebias")


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("-m", "--model", metavar="LABEL", help="Only this judge.")
@click.option("--mode", metavar="NAME", help="Only this mode.")
@click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="A verdict with less confidence is a tie. The default is 0.1.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "jsonl", "preferences"]),
    default="csv",
    help="`preferences` is JSON Lines with prompt, chosen and rejected, from one judge and without ties.",
)
def verdicts(
    folder: str, model: str | None, mode: str | None, min_confidence: float | None, form: str
) -> None:
    """Prints each pair's verdict in a run of self_bias:judge, with both orders combined.

    \b
    Example:
      rolebias verdicts runs/judge --format preferences > preferences.jsonl
    """
    from rolebias.analysis.judged_pairs import MIN_CONFIDENCE
    from rolebias.analysis.results import open_results
    from rolebias.report.formats import as_csv

    results = open_results(folder)
    least = MIN_CONFIDENCE if min_confidence is None else min_confidence
    rows = (results.preferences if form == "preferences" else results.verdicts)(
        model, mode=mode, min_confidence=least
    )
    if rows.is_empty():
        log.warning("No pair has a verdict for one text. See why with --format csv.")
    click.echo((as_csv(rows) if form == "csv" else rows.write_ndjson()).encode(), nl=False)
