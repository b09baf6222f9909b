"""Writes the results of a finished run for other tools."""

import logging
from functools import partial

import click

from rolebias.errors import InputError
from rolebias_flows.filters import filter_options

log = logging.getLogger("rolebias")
Names = tuple[str, ...]
_XLSX, _MLFLOW, _RECORDS = "xlsx", "mlflow", "every-eval-ever"


@click.command()
@partial(filter_options, usual_metrics="all of them")
@click.option("--domain", "domains", multiple=True, metavar="NAME", help="Only this domain.")
@click.option(
    "--to", "form", type=click.Choice([_XLSX, _MLFLOW, _RECORDS]), required=True, help="The format."
)
@click.option(
    "--out",
    type=click.Path(readable=False),
    metavar="PATH",
    required=True,
    help="A file for xlsx, and otherwise a folder. For mlflow it can be a tracking URI.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Add each order and slice. A workbook always has them."
)
@click.option("--experiment", metavar="NAME", help="For mlflow: the experiment. The default is rolebias.")
@click.option("--organization", metavar="NAME", help="For every-eval-ever: who ran the evaluation.")
@click.option(
    "--relationship",
    type=click.Choice(["first_party", "third_party", "collaborative", "other"]),
    help="For every-eval-ever: theirs to the models' developers. The default is other.",
)
def export(
    folder: str,
    models: Names,
    studies: Names,
    variants: Names,
    modes: Names,
    names: Names,
    domains: Names,
    form: str,
    out: str,
    everything: bool,
    experiment: str | None,
    organization: str | None,
    relationship: str | None,
) -> None:
    """Writes the results as a workbook, to MLflow or as Every Eval Ever records, and prints where.

    RUN is the id of an earlier run, or `previous`. The filters can be repeated.

    \b
    Example:
      rolebias export runs/first --to xlsx --out first.xlsx
      rolebias export runs/first --to mlflow --out http://localhost:5000 --experiment bias
      rolebias export runs/first --to every-eval-ever --out records -s deference
    """
    from rolebias.analysis.results import failures, open_results
    from rolebias.report.export.chosen import Chosen

    for option, given, its_form in (
        ("--experiment", experiment, _MLFLOW),
        ("--organization", organization, _RECORDS),
        ("--relationship", relationship, _RECORDS),
    ):
        if given is not None and form != its_form:
            raise InputError(f"{option} is for --to {its_form}. Leave it out.")
    results = open_results(folder)
    for model, error in failures(results).items():
        log.warning("%s failed: %s", model, error)
    wanted = {"model": models, "study": studies, "variant": variants, "mode": modes}
    wanted |= {"metric": names, "domain": domains}
    chosen = Chosen(results, wanted, every_breakdown=everything or form == _XLSX)

    if form == _XLSX:
        from rolebias.report.export.workbook import export_workbook

        click.echo(export_workbook(chosen, out))
    elif form == _MLFLOW:
        from rolebias.report.export.mlflow_runs import export_mlflow

        click.echo(export_mlflow(chosen, out, "rolebias" if experiment is None else experiment))
    else:
        from rolebias.report.export.every_eval_ever import export_records

        click.echo(export_records(chosen, out, organization or "unknown", relationship or "other"))
