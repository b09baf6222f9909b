"""Runs a sweep from Python."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rolebias import Results, Study, open_results
from rolebias.studies import defined
from rolebias.sweep.settings import load_sweep
from rolebias_flows.flows import sweep_flow

Entry = str | os.PathLike[str] | Mapping[str, Any]


def run(
    sweep_file: str | os.PathLike[str] | None = None,
    *,
    models: Entry | Sequence[Entry] = (),
    studies: Entry | Study | Sequence[Entry | Study] = (),
    **settings: Any,
) -> Results:
    """Runs or resumes a sweep, as `rolebias run` does, and opens its results.

    The arguments are a sweep file's keys, such as `out` and `limit`, and override the file. A `Study` can
    stand wherever a study's name does. Raises `InputError` for bad input, or if no model can run. If only
    some work fails, the rest is returned, and `record` has `failed_models` and `counts`.
    """
    with ExitStack() as stack:
        names: dict[int, str] = {}

        def plain(value: object) -> object:
            """As a sweep file would have it."""
            if isinstance(value, Study):
                if id(value) not in names:
                    names[id(value)] = stack.enter_context(defined(value))
                return names[id(value)]
            if isinstance(value, Mapping):
                return {name: plain(entry) for name, entry in value.items()}
            if isinstance(value, list | tuple):
                return list(map(plain, value))
            return os.fspath(value) if isinstance(value, os.PathLike) else value

        listed = {"models": models, "studies": studies}
        given = {name: [value] if isinstance(value, Mapping) else value for name, value in listed.items()}
        options = {name: plain(value) for name, value in (given | settings).items()}
        sweep = load_sweep(None if sweep_file is None else Path(sweep_file), options)
        outcome, _ = sweep_flow(sweep)
    return open_results(outcome.folder)
