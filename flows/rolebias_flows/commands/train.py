"""The command that trains adapters."""

import logging
import sys
from pathlib import Path
from typing import Any

import click

from rolebias_flows.options import PARTLY_FAILED, PATH, STOPPED, engine_options, limit_option, offline_option

log = logging.getLogger("rolebias")


@click.command()
@click.argument("recipe_file", metavar="RECIPE.yaml", type=PATH)
@engine_options
@limit_option
@click.option("--out", metavar="DIR", help="The output folder. The default is runs/default.")
@offline_option
@click.option("--export", type=PATH, metavar="FOLDER", help="Only write the training sets, in TRL's formats.")
def train(recipe_file: Path, assignments: tuple[str, ...], export: Path | None, **options: Any) -> None:
    """Trains adapters, and measures how far each moves a bias and at what cost.

    Options override the file. `--limit` applies to the items that are measured. Run it again to resume.

    \b
    Example:
      rolebias train examples/train/user_assistant_cpu.yaml --out runs/trained
    """
    log.info("Reading the recipe, its data and the model.")
    from rolebias.sweep.settings import load_recipe
    from rolebias.training import require_extra
    from rolebias_flows.failures import reporting_failure

    with reporting_failure():
        recipe = load_recipe(recipe_file, options, assignments)
        if not export:
            require_extra()
    from rolebias.report.training_terminal import print_training
    from rolebias_flows.training import export_sets, train_recipe

    if export:
        complete = export_sets(recipe, export)
        log.info("The training sets are in %s.", export)
        sys.exit(0 if complete else PARTLY_FAILED)
    outcome = train_recipe(recipe)
    print_training(outcome.folder, matched=recipe.preset is not None)
    log.info("Results are in %s, and the adapters in its folder `adapters`.", outcome.folder)
    sys.exit(STOPPED if outcome.stopped else 0 if outcome.complete else PARTLY_FAILED)
