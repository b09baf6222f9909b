"""What is known of the probes in a published run, whether or not their studies are installed."""

import logging
from collections.abc import Mapping, Sequence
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
    if probe.contrast:
        return {"contrast": list(probe.contrast), "counted": probe.verdicts[0]}
    description = _adapter().dump_python(probe.description, mode="json", exclude_defaults=True)
    return {"shown": list(probe.shown), "description": description}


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
    if "contrast" in entry:
        contrast = entry["contrast"], entry["counted"]
        return KnownProbe(custom.describe(*contrast), custom.SHOWN, None, custom.pairings(*contrast))
    return KnownProbe(custom.describe(), custom.SHOWN) if name == custom.PROBE else KnownProbe(Description())
