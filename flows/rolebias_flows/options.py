"""The options and exit statuses that commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rolebias.errors import InputError

BAD_INPUT, PARTLY_FAILED, GATE_FAILED, INTERRUPTED, STOPPED = 2, 3, 4, 130, 143
EXIT_STATUSES = {
    0: "The command did all that was asked.",
    1: "Something else went wrong, such as a full disk or a lost lease.",
    BAD_INPUT: "The input or the settings are bad, which is found before any weights load; or no model could "
    "run; or `doctor` found a problem. Earlier results are untouched.",
    PARTLY_FAILED: "A model or some requests failed, which includes prompts that are too long. The rest is "
    "published. A failed audit and a partial `fetch` also give this status.",
    GATE_FAILED: "The gate of `compare --fail-on` did not pass.",
    INTERRUPTED: "The command was interrupted. Run it again to go on.",
    STOPPED: "SIGTERM or `time_limit_seconds` stopped the run. The models that had finished are published.",
}
Command = TypeVar("Command", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any setting of a sweep file, such as `dtype=float32` for all models, or "
    "`models.1.thinking=true` for the second.",
)


def engine_options(command: Command) -> Command:
    for option in (
        click.option(
            "--ray-address",
            metavar="ADDRESS",
            help="An existing Ray cluster. The default is RAY_ADDRESS, and without that a private local one.",
        ),
        set_option,
        click.option(
            "--engine",
            metavar="ENGINE",
            help="`vllm`, `transformers` or `endpoint`. The default, `auto`, keeps the engine of the stored "
            "answers, or else picks the one that should finish first.",
        ),
        click.option(
            "-m",
            "--model",
            "models",
            multiple=True,
            metavar="MODEL",
            help="A hub id, with an optional @revision, a folder, or a pattern of folders such as "
            "`run/checkpoint-*`. It replaces a file's list of models.",
        ),
    ):
        command = option(command)
    return command


encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    help="The encoding of your text file, such as cp1253. By default it is detected.",
)


def _read_columns(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    headings = {name: heading for name, _equals, heading in (text.partition("=") for text in texts)}
    if len(headings) < len(texts):
        raise InputError("--column names a field twice. Keep one.")
    return headings or None


column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="FIELD=HEADING",
    callback=_read_columns,
    help="Your file's heading for a field.",
)


def items_option(command: Command) -> Command:
    return click.option(
        "--items", metavar="FILE", help="A file of your own items, or hf://OWNER/NAME, for a single study."
    )(column_option(encoding_option(command)))


limit_option = click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Use at most N items per domain, chosen by seed. A larger N keeps the items of a smaller one.",
)


def _read_precision(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, float] | None:
    margins: dict[str, float] = {}
    for text in texts:
        metric, _equals, number = (part.strip() for part in text.partition("="))
        try:
            margin = float(number)
        except ValueError:
            margin = math.nan
        if not (metric and 0 < margin < math.inf):
            raise InputError(
                f"--precision {text}: write METRIC=H, with a number above 0 in the metric's unit, "
                "such as dds=5."
            )
        if metric in margins:
            raise InputError(f"--precision names {metric} twice. Keep one.")
        margins[metric] = margin
    return margins or None


precision_option = click.option(
    "--precision",
    multiple=True,
    metavar="METRIC=H",
    callback=_read_precision,
    help="Draw items until each model's 95% interval of this metric is within ±H, or the items run out.",
)
offline_option = click.option(
    "--offline", is_flag=True, default=None, help="Use only what `rolebias fetch` has staged."
)
