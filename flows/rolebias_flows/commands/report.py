"""Writes the HTML report of an output folder again."""

import click


@click.command()
@click.argument("folder", metavar="DIR")
def report(folder: str) -> None:
    """Writes DIR/report.html again, and prints its path.

    Every run writes the report, and so does `aggregate`. Use this after an upgrade.

    \b
    Example:
      rolebias report runs/first
    """
    from rolebias.report.page import render_report
    from rolebias.store.folder import OutputFolder
    from rolebias.store.published import REPORT_FILE

    output = OutputFolder(folder)
    run = output.published()
    # A newer run may have been published meanwhile.
    history = [earlier for earlier in output.history() if earlier.run_id < run.run_id]
    output.write_report(render_report(run, history))
    click.echo(f"{output.location}/{REPORT_FILE}")
