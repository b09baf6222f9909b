"""The `rolebias` command."""

import io
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from rolebias import __version__
from rolebias.errors import InputError
from rolebias.memory import collect_garbage_rarely
from rolebias_flows import commands
from rolebias_flows.options import BAD_INPUT, INTERRUPTED

log = logging.getLogger("rolebias")


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        collect_garbage_rarely()
        log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
        log.setLevel(logging.INFO)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the locale cannot print
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Finished shards are kept: run the same command to go on.", err=True)
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="rolebias")
def main() -> None:
    """Measures how a language model's judgment changes with who said something.

    \b
    Example:
      rolebias run -m HuggingFaceTB/SmolLM2-135M-Instruct -s deference --limit 5 --out runs/first
    """


for _module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    for _member in vars(import_module(_module.name)).values():
        if isinstance(_member, click.Command):
            main.add_command(_member)
