"""What the shell offers when Tab is pressed."""

import click
from click.shell_completion import CompletionItem

FOLDER = click.Path(readable=False)
"""Text, since it may be a URL, that completes as a path."""


def complete_study(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """The built-in studies and probes, or else files."""
    from rolebias.studies import PROBES

    names = [*dict.fromkeys(probe.study for probe in PROBES), *map(str, PROBES)]
    # Until the study is settled, its probes would only crowd the list.
    found = [
        name for name in names if name.startswith(typed) and (":" not in name or name.split(":")[0] in typed)
    ]
    return [CompletionItem(name) for name in found] or [CompletionItem(typed, type="file")]
