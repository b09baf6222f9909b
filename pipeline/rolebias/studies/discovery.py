"""Finds the studies: the folders beside this file, and those that other packages register."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from math import inf
from pkgutil import iter_modules
from typing import Any

from rolebias.errors import InputError, brief
from rolebias.studies.probe import Probe

GROUP = "rolebias.studies"


def in_folders() -> tuple[Probe[Any], ...]:
    """Each folder's `PROBES`. Those with a `PLACE` come first, in that order, and the others by name."""
    found = iter_modules(import_module(__package__).__path__)
    studies = [import_module(f"{__package__}.{module.name}") for module in found if module.ispkg]
    studies.sort(key=lambda study: getattr(study, "PLACE", inf))
    return tuple(probe for study in studies for probe in study.PROBES)


def registered() -> Mapping[str, Sequence[EntryPoint]]:
    """By the study's name. Nothing is imported, so a broken package harms only its own study."""
    return _registered(tuple(sys.path))


@cache
def _registered(path: tuple[str, ...]) -> Mapping[str, Sequence[EntryPoint]]:
    found = defaultdict(list)
    for entry in entry_points(group=GROUP):
        found[entry.name].append(entry)
    return dict(sorted(found.items()))


def packages(entries: Sequence[EntryPoint]) -> str:
    return " and ".join(sorted(entry.dist.name if entry.dist else entry.module for entry in entries))


def load(study: str) -> Sequence[Probe[Any]]:
    """The probes of a registered study. Its entry point names a module with `PROBES`, or that sequence."""
    entry, *rivals = entries = registered()[study]
    if rivals:
        raise InputError(f"The packages {packages(entries)} each register the study {study}. Keep only one.")
    owner = f"The study {study} of the package {packages(entries)}"
    try:
        loaded = entry.load()
    except (Exception, SystemExit) as error:
        raise InputError(f"{owner} cannot be imported ({brief(error)}). Repair or uninstall it.") from error
    probes = getattr(loaded, "PROBES", loaded)
    if not (isinstance(probes, Sequence) and probes and all(isinstance(one, Probe) for one in probes)):
        raise InputError(f"{owner} has no probes. Give {entry.value} a `PROBES` that lists each `Probe`.")
    for probe in probes:
        if probe.study != study:
            raise InputError(f"{owner} has the probe {probe}. Give the entry point its study's name.")
        if [other.name for other in probes].count(probe.name) > 1:
            raise InputError(f"{owner} has two probes called {probe.name}. Rename one.")
        if missing := [name for name in probe.shown if name not in probe.description.all_metrics]:
            raise InputError(
                f"{owner} shows the metric {missing[0]}. Declare it in the probe's `description`."
            )
    return probes
