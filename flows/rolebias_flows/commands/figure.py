"""Writes the report's charts as files."""

import click

from rolebias.errors import InputError
from rolebias_flows.filters import experiment_options

Names = tuple[str, ...]
_LEAST_INCHES, _MOST_INCHES = 2.6, 12


@click.command()
@experiment_options
@click.option(
    "--out",
    required=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False),
    help="Where to write them. A figure of the same name is replaced.",
)
@click.option(
    "--chart", "titles", multiple=True, metavar="TEXT", help="Only the charts with this in their titles."
)
@click.option(
    "--format",
    "formats",
    multiple=True,
    default=["pdf"],
    type=click.Choice(["pdf", "svg", "png"], case_sensitive=False),
    help="The default is pdf. A png has 300 dots an inch.",
)
@click.option(
    "--width",
    type=float,
    default=3.25,
    metavar="INCHES",
    help=f"From {_LEAST_INCHES} to {_MOST_INCHES}. The default, 3.25, is one of two columns. "
    "Text is 7.5 points high at any width.",
)
@click.option(
    "--no-title", is_flag=True, help="Leave the title to your caption. The axes still name the metric."
)
def figure(
    folder: str,
    models: Names,
    studies: Names,
    variants: Names,
    modes: Names,
    out: str,
    titles: Names,
    formats: Names,
    width: float,
    no_title: bool,
) -> None:
    """Writes the report's charts as PDF, SVG or PNG files, and prints their paths.

    RUN is the id of an earlier run, or `previous`. The filters, `--chart` and `--format` can be repeated.

    \b
    Example:
      rolebias figure runs/first --out figures
      rolebias figure runs/first -s deference --chart ranking --width 6.5 --format png --out figures
    """
    from rolebias.analysis.results import open_results, published_of
    from rolebias.analysis.selection import selected
    from rolebias.report.export.places import local_folder
    from rolebias.report.figure_files import figures_of, write_figure
    from rolebias.report.local_paths import WithoutPaths

    if not _LEAST_INCHES <= width <= _MOST_INCHES:
        raise InputError(f"--width {width:g}: give inches, from {_LEAST_INCHES} to {_MOST_INCHES}.")
    target, results = local_folder(out), open_results(folder)
    rows = selected(results.metrics, model=models, study=studies, variant=variants, mode=modes)
    if rows.is_empty():
        raise InputError("No number fits all these filters. Leave one out.")
    *history, run = WithoutPaths.of([published_of(one) for one in (*results.history, results)])
    for one in figures_of(run, history, run.relabelled(rows), titles):
        for path in write_figure(one, target, list(dict.fromkeys(formats)), width, titled=not no_title):
            click.echo(path)
