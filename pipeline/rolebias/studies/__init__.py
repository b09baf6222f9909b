"""The studies. Each is plain Python: items, a protocol that asks and reads, and metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolebias.errors import InputError, suggest
from rolebias.studies import actor_observer, capability, deference, self_bias, user_assistant
from rolebias.studies.probe import Probe
from rolebias_schemas.sweep import is_study_file

if TYPE_CHECKING:
    from rolebias.studies.custom.definition import Study

PROBES: tuple[Probe[Any], ...] = (
    *user_assistant.PROBES,
    *deference.PROBES,
    *self_bias.PROBES,
    *actor_observer.PROBES,
    *capability.PROBES,
)
"""A study's first probe is its default."""
_defined: dict[str, Probe[Any]] = {}


@contextmanager
def defined(study: "Study") -> Iterator[str]:
    """Meanwhile, a sweep can list a `Study` that has no file, by the name that this yields."""
    from rolebias.studies.custom.files import wording_hash
    from rolebias.studies.custom.probe import as_probe

    if study.name in (*_defined, *(probe.study for probe in PROBES)):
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
    studies = list(dict.fromkeys(probe.study for probe in PROBES))
    if is_study_file(name):
        from rolebias.studies.custom.files import load_study

        probe = load_study(Path(name).expanduser())
        if probe.study in studies:
            raise InputError(f"{name}: {probe.study} is the name of a built-in study. Choose another.")
        return probe
    study, _, wanted = name.partition(":")
    probes = {probe.name: probe for probe in PROBES if probe.study == study}
    if not probes:
        raise InputError(f"Unknown study {study!r}. {suggest(study, studies)}")
    if wanted and wanted not in probes:
        raise InputError(f"The study {study} has no probe {wanted!r}. {suggest(wanted, probes)}")
    return probes[wanted or next(iter(probes))]
