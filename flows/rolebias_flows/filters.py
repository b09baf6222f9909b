"""The options by which commands pick rows."""

import click

from rolebias_flows.completion import FOLDER, complete_study
from rolebias_flows.options import Command


def filter_options(command: Command, usual_metrics: str = "the headline and those beside it") -> Command:
    metric_option = click.option(
        "--metric",
        "names",
        multiple=True,
        metavar="NAME",
        help=f"Only this metric. The default is {usual_metrics}.",
    )
    return experiment_options(metric_option(command))


def experiment_options(command: Command) -> Command:
    for option in (
        click.option(
            "--mode",
            "modes",
            multiple=True,
            type=click.Choice(["logprob", "generate"]),
            help="Only this mode.",
        ),
        click.option("--variant", "variants", multiple=True, metavar="NAME", help="Only this variant."),
        click.option(
            "-s",
            "--study",
            "studies",
            multiple=True,
            metavar="STUDY[:PROBE]",
            shell_complete=complete_study,
            help="Only this study.",
        ),
        click.option(
            "-m",
            "--model",
            "models",
            multiple=True,
            metavar="LABEL",
            help="Only this model. The last parts of a path or a hub id will do.",
        ),
        click.argument("folder", metavar="DIR[@RUN]", type=FOLDER),
    ):
        command = option(command)
    return command
