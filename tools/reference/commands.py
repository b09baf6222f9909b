"""Every command and option, from click, with the exit statuses and the environment variables."""

import inspect
import textwrap

import click

from rolebias_flows.cli import main
from rolebias_flows.options import EXIT_STATUSES
from rolebias_schemas.sweep import KEY_VARIABLE
from tools.reference.markup import codes, paragraphs, table

_OPENING = """# Commands

Every command prints its results to standard output, and its progress and messages to standard error.
`rolebias COMMAND --help` prints what this page says. For completion in bash, run
`eval "$(_ROLEBIAS_COMPLETE=bash_source rolebias)"`; in zsh, use `zsh_source`.
"""
_VARIABLES = {
    "ROLEBIAS_LOG_FORMAT": "The default of `--log-format`.",
    "ROLEBIAS_FAILURE_WEBHOOK": "A URL that is [told when a run fails](../operate/scheduling.md).",
    "RAY_ADDRESS": "An existing [Ray cluster](../operate/clusters.md). Without one, a run starts a private "
    "cluster on loopback.",
    "RAY_AUTH_TOKEN": "That cluster's token.",
    "PREFECT_API_URL": "The Prefect server that runs report to. Without one, a run does not use Prefect. "
    "Resuming never depends on Prefect.",
    "PREFECT_API_AUTH_STRING": "`USER:PASSWORD`, if that server has a password.",
    "HF_HOME": "The folder of the Hugging Face hub's cache.",
    "HF_TOKEN": "Your token, for gated or private models and data sets.",
    "HF_HUB_OFFLINE": "With `1`, only cached files are used and the hub is not contacted.",
    "OPENAI_BASE_URL": "The [endpoint engine's](../guides/endpoint.md) server, unless `base_url` names one.",
    KEY_VARIABLE: "That server's key, unless `api_key_env` names another variable.",
    "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN": "The keys for an "
    "[`s3://` folder](../operate/storage.md). Without them, the AWS SDK tries `AWS_PROFILE`, its own files "
    "and the machine's role.",
    "AWS_ENDPOINT_URL_S3 AWS_ENDPOINT_URL": "An S3 server other than AWS.",
    "AWS_REGION AWS_DEFAULT_REGION": "The region. The default is the bucket's own on AWS, and `us-east-1` on "
    "another server.",
    "AWS_CA_BUNDLE": "A file of certificates to trust.",
    "AWS_MAX_ATTEMPTS": "The number of attempts for each S3 request. The default is 5.",
    "AWS_EC2_METADATA_DISABLED": "The default is `true` when keys or an endpoint are set. Set it to `false` "
    "to use an EC2 role together with an endpoint.",
}
_HEADINGS = ("Option", "Meaning")


def pages() -> dict[str, str]:
    commands = dict(sorted(main.commands.items()))
    options = {name: _options(command) for name, command in commands.items()}
    common = [row for row in options["run"] if all(row in rows for rows in options.values())]
    summaries = [(f"[`{name}`](#{name})", c.get_short_help_str(200)) for name, c in commands.items()]
    page = paragraphs(
        _OPENING,
        table(["Command", "What it does"], summaries),
        "Every command takes:",
        table(_HEADINGS, common),
        *(_section(name, c, [r for r in options[name] if r not in common]) for name, c in commands.items()),
        "## Exit status",
        table(["Status", "Meaning"], [(str(status), meaning) for status, meaning in EXIT_STATUSES.items()]),
        "## Environment variables",
        table(["Variable", "Meaning"], [(codes(names.split()), says) for names, says in _VARIABLES.items()]),
    )
    return {"reference/commands.md": page}


def _section(name: str, command: click.Command, options: list[tuple[str, str]]) -> str:
    about, _, examples = inspect.cleandoc(command.help or "").partition("\b\nExample:\n")
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    return paragraphs(
        f"## {name}",
        f"`rolebias {name} {usage}`",
        about,
        f"```sh\n{textwrap.dedent(examples)}\n```",
        table(_HEADINGS, options) if options else "",
    )


def _options(command: click.Command) -> list[tuple[str, str]]:
    rows = []
    for option in (each for each in command.params if isinstance(each, click.Option)):
        choices = getattr(option.type, "choices", ())
        value = "" if option.is_flag else f" {option.metavar or 'CHOICE'}"
        notes = [
            option.help or "",
            f"The choices are {codes(choices)}." if choices else "",
            "It is required." if option.required else "",
            "It can be repeated." if option.multiple else "",
        ]
        rows.append((codes([*option.opts[:-1], option.opts[-1] + value]), " ".join(notes)))
    return rows
