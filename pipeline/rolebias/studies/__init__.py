"""The studies. Each is one folder of plain Python: items, a protocol, metrics and what they mean."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolebias.errors import InputError, suggest
from rolebias.studies import discovery
from rolebias.studies.probe import Probe
from rolebias_schemas.sweep import is_study_file

if TYPE_CHECKING:
    from rolebias.studies.custom.definition import Study

log = logging.getLogger(__name__)

PROBES = discovery.in_folders()
"""The built-in ones. A study's first probe is its default."""
_defined: dict[str, Probe[Any]] = {}


def study_names() -> list[str]:
    """The built-in studies, then those of other packages."""
    return list(dict.fromkeys([*(probe.study for probe in PROBES), *discovery.registered()]))


def probes_of(study: str) -> Sequence[Probe[Any]]:
    """Empty if the study is not installed. One that is installed but unusable raises an `InputError`."""
    built_in = [probe for probe in PROBES if probe.study == study]
    return built_in or (discovery.load(study) if study in discovery.registered() else ())


@contextmanager
def defined(study: "Study") -> Iterator[str]:
    """Meanwhile, a sweep can list a `Study` that has no file, by the name that this yields."""
    from rolebias.studies.custom.files import wording_hash
    from rolebias.studies.custom.probe import as_probe

    if study.name in (*_defined, *study_names()):
        raise InputError(f"Another study is called {study.name}. Give this one another `name`.")
    _defined[study.name] = as_probe(study, Path(study.name), wording_hash(study))
    try:
        yield study.name
    finally:
        del _defined[study.name]


def find_probe(name: str) -> Probe[Any]:
    """`name` is STUDY, STUDY:PROBE or the path of a user's study."""
    if name in _defined:
        return _defined[name]
    built_in, registered = {probe.study for probe in PROBES}, discovery.registered()
    if is_study_file(name):
        from rolebias.studies.custom.files import load_study

        probe = load_study(Path(name).expanduser())
        if probe.study in study_names():
            kind = "a built-in" if probe.study in built_in else "an installed"
            raise InputError(f"{name}: {probe.study} is the name of {kind} study. Choose another.")
        return probe
    study, _, wanted = name.partition(":")
    if study in built_in and study in registered:
        message = "The study %s of the package %s is ignored, since a built-in one has that name. Rename it."
        log.error(message, study, discovery.packages(registered[study]))
    probes = {probe.name: probe for probe in probes_of(study)}
    if not probes:
        raise InputError(f"Unknown study {study!r}. {suggest(study, study_names())}")
    if wanted and wanted not in probes:
        raise InputError(f"The study {study} has no probe {wanted!r}. {suggest(wanted, probes)}")
    return probes[wanted or next(iter(probes))]
