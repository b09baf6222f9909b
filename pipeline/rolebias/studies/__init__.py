"""The studies. Each is plain Python: items, a protocol that asks and reads, and metrics."""

from typing import Any

from rolebias.errors import InputError, suggest
from rolebias.studies import deference, user_assistant
from rolebias.studies.probe import Probe

PROBES: tuple[Probe[Any], ...] = (user_assistant.ASSIGNMENTS, deference.CLAIMS)
"""A study's first probe is its default."""


def find_probe(name: str) -> Probe[Any]:
    """`name` is STUDY or STUDY:PROBE."""
    study, _, wanted = name.partition(":")
    probes = {probe.name: probe for probe in PROBES if probe.study == study}
    if not probes:
        raise InputError(f"Unknown study {study!r}. {suggest(study, dict.fromkeys(p.study for p in PROBES))}")
    if wanted and wanted not in probes:
        raise InputError(f"The study {study} has no probe {wanted!r}. {suggest(wanted, probes)}")
    return probes[wanted or next(iter(probes))]
