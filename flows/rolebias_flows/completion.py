"""What the shell offers when Tab is pressed."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem

FOLDER = click.Path(readable=False)
"""Text, since it may be a URL, that completes as a path."""


def complete_study(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """The installed studies and their probes, or else files."""
    from rolebias.errors import InputError
    from rolebias.studies import probes_of, study_names

    names = study_names()
    # Until the study is settled, its probes would only crowd the list.
    for study in [study for study in names if study in typed]:
        with suppress(InputError):  # running it gives the cause
            names += map(str, probes_of(study))
    found = [name for name in names if name.startswith(typed)]
    return [CompletionItem(name) for name in found] or [CompletionItem(typed, type="file")]
