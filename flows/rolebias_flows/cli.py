"""The `rolebias` command."""

import errno
import io
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from rolebias import __version__
from rolebias._util import logs
from rolebias._util.garbage import collect_garbage_rarely
from rolebias._util.stopping import Stopped, interrupts_kept, on_sigterm
from rolebias.errors import InputError, StorageError
from rolebias_flows import commands
from rolebias_flows.options import BAD_INPUT, INTERRUPTED, STOPPED

log = logging.getLogger("rolebias")


def _stop() -> None:
    raise Stopped


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        collect_garbage_rarely()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for labels that the locale cannot print
        try:
            with interrupts_kept(), on_sigterm(_stop):
                return super().invoke(ctx)
        except Stopped:
            log.warning("Stopped with nothing to publish. Finished shards are kept for the next run.")
            ctx.exit(STOPPED)
        except InputError as error:
            log.error("Error: %s", error)
            ctx.exit(BAD_INPUT)
        except (StorageError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            log.error("Error: %s", error)
            ctx.exit(1)
        except click.UsageError as error:
            if not logs.writes_json():
                raise
            log.error("Error: %s", error.format_message())
            ctx.exit(BAD_INPUT)
        except KeyboardInterrupt:
            log.warning("Interrupted. Finished shards are kept: run the same command to go on.")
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


_log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="ROLEBIAS_LOG_FORMAT",
    show_envvar=True,
    is_eager=True,
    expose_value=False,
    callback=lambda _context, _option, form: logs.set_up(form),
    help="The format of the messages on standard error. The default is text.",
)

for _module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    for _member in vars(import_module(_module.name)).values():
        if isinstance(_member, click.Command):
            main.add_command(_log_format_option(_member))
