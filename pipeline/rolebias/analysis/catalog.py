"""What is known of the probes in a published run, whether or not their studies are installed."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from rolebias.errors import InputError
from rolebias.studies import probes_of
from rolebias.studies.custom import description as custom
from rolebias.studies.description import Description
from rolebias.studies.pairings import Pairing
from rolebias.studies.probe import Probe

log = logging.getLogger(__name__)


class KnownProbe(NamedTuple):
    description: Description
    shown: Sequence[str] = ()
    """Empty where nothing says which metrics to show."""
    installed: Probe[Any] | None = None
    recorded_pairings: Sequence[Pairing] = ()

    def pairings(self, variant: str) -> Sequence[Pairing]:
        return self.installed.pairings(variant) if self.installed else self.recorded_pairings


class Catalog:
    """The installed study speaks first, and then the copy of its description in these run.json records."""

    def __init__(self, *records: Mapping[str, Any]) -> None:
        entries = [entry for record in reversed(records) for entry in record.get("experiments", ())]
        self._recorded = {(entry["study"], entry["probe"]): entry for entry in entries}
        self._known: dict[tuple[str, str], KnownProbe] = {}

    def of(self, study: str, probe: str) -> KnownProbe:
        if (key := (study, probe)) not in self._known:
            self._known[key] = _installed(*key) or _from_record(probe, self._recorded.get(key, {}))
        return self._known[key]


def probe_record(probe: Probe[Any]) -> dict[str, Any]:
    """What a run keeps of a probe for `Catalog`."""
    if probe.contrasts:
        # A list, since the first is the headline and the record's keys may be sorted.
        contrasts = [[name, *pair] for name, pair in probe.contrasts.items()]
        return {"contrasts": contrasts, "conditions": list(probe.conditions), "counted": probe.verdicts[0]}
    description = _adapter().dump_python(probe.description, mode="json", exclude_defaults=True)
    return {"shown": list(probe.shown), "description": description}


def record_of(probes: Iterable[Probe[Any]]) -> dict[str, Any]:
    """As much of a run's record as `Catalog` needs for users' studies."""
    own = (probe for probe in probes if probe.contrasts)
    return {"experiments": [{"study": p.study, "probe": p.name, **probe_record(p)} for p in own]}


@cache
def _adapter() -> TypeAdapter[Description]:
    return TypeAdapter(Description)


def _installed(study: str, name: str) -> KnownProbe | None:
    try:
        probe = next((probe for probe in probes_of(study) if probe.name == name), None)
    except InputError as error:
        log.warning("%s Its results are read without it.", error)
        return None
    return KnownProbe(probe.description, probe.shown, probe) if probe else None


def _from_record(name: str, entry: Mapping[str, Any]) -> KnownProbe:
    if "description" in entry:
        with suppress(ValidationError):  # a later release may describe more than this one can read
            return KnownProbe(_adapter().validate_python(entry["description"]), entry.get("shown", ()))
    if "counted" in entry:
        # Format 1 has one `contrast`, and no list of conditions.
        listed = entry.get("contrasts") or [[custom.EFFECT, *entry["contrast"]]]
        contrasts, conditions = {name: pair for name, *pair in listed}, entry.get("conditions", ())
        description = custom.describe(contrasts, entry["counted"], conditions)
        pairings = custom.pairings(contrasts, entry["counted"])
        return KnownProbe(description, custom.shown(contrasts, conditions), None, pairings)
    return KnownProbe(custom.describe() if name == custom.PROBE else Description())
