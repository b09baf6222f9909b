"""The options and exit statuses that commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

BAD_INPUT, PARTLY_FAILED, GATE_FAILED, INTERRUPTED, STOPPED = 2, 3, 4, 130, 143
Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any setting of a sweep file."
)


def engine_options(command: Command) -> Command:
    for option in (
        click.option(
            "--ray-address",
            metavar="ADDRESS",
            help="An existing cluster. Default: RAY_ADDRESS, else a private one.",
        ),
        set_option,
        click.option(
            "--engine", metavar="ENGINE", help="auto (the default), vllm, transformers or endpoint."
        ),
        click.option(
            "-m",
            "--model",
            "models",
            multiple=True,
            metavar="MODEL",
            help="A hub id, with optional @revision, or a folder.",
        ),
    ):
        command = option(command)
    return command


encoding_option = click.option(
    "--encoding", metavar="NAME", help="Your text file's, such as cp1253. By default it is detected."
)


def items_option(command: Command) -> Command:
    return click.option(
        "--items", metavar="FILE", help="Your own items, or hf://OWNER/NAME, for a single study."
    )(encoding_option(command))


limit_option = click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="At most N items per domain, chosen by seed."
)
offline_option = click.option(
    "--offline", is_flag=True, default=None, help="Use only what `rolebias fetch` has staged."
)
