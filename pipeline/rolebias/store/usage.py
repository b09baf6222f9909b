"""Which responses each run asked for, and under which labels a store was used. `compact` goes by these."""

import json
import re
from hashlib import blake2b
from pathlib import Path

import numpy as np

from rolebias._util.hashing import digest
from rolebias.store.files import Files, reporting
from rolebias.store.index import Keys, as_keys

_BUFFER_BYTES = 2**18
_CHECKSUM = "checksum"
_RECORD = re.compile(r"\d{8}T\d{6}Z\.json")
_SET = re.compile(r"[0-9a-f]{32}")
_LABEL = re.compile(r"(.+)\.([0-9a-f]{32})")


class Asked:
    """The keys that this run asks of one model. They wait on disk, so memory does not grow with the sweep."""

    def __init__(self, path: Path) -> None:
        self._path, self._buffer = path, bytearray()

    def add(self, keys: Keys) -> None:
        self._buffer += keys.tobytes()
        if len(self._buffer) > _BUFFER_BYTES:
            with reporting("write", self._path), self._path.open("ab") as file:
                file.write(self._buffer)
            self._buffer.clear()

    def distinct(self) -> Keys:
        with reporting("read", self._path):
            return np.unique(as_keys([self._path.read_bytes() if self._path.exists() else b"", self._buffer]))


class Usage:
    """A set of keys is named by its content, so models and nights that ask the same share one file."""

    def __init__(self, store: Files) -> None:
        self._runs, self._sets, self._labels = store / "runs", store / "keys", store / "labels"

    def record(self, run_id: str, asked: dict[str, Asked]) -> None:
        sets: dict[str, str] = {}
        for fingerprint, own in asked.items():
            content = own.distinct().tobytes()
            name = _name_of(content)
            if name not in sets.values() and self.keys(name) is None:  # which also mends a damaged one
                self._sets.write(name, content)
            sets[fingerprint] = name
        self._runs.write(f"{run_id}.json", json.dumps(sets | {_CHECKSUM: digest(sets).hex()}).encode())

    def sets_of(self, run_id: str) -> dict[str, str] | None:
        """By fingerprint. None if the run left no readable record."""
        try:
            sets = dict(json.loads(self._runs.read(f"{run_id}.json") or b""))
        except (ValueError, TypeError):
            return None
        checksum = sets.pop(_CHECKSUM, None)  # format 1 has none
        well_formed = all(_SET.fullmatch(str(name)) for name in sets.values())
        return sets if well_formed and checksum in (None, digest(sets).hex()) else None

    def keys(self, name: str) -> Keys | None:
        content = self._sets.read(name)
        return as_keys([content]) if content is not None and _name_of(content) == name else None

    def note_label(self, fingerprint: str, label: str) -> None:
        self._labels.write(f"{fingerprint}.{digest(label).hex()}")

    def fingerprints_of(self, labels: set[str]) -> set[str]:
        wanted = {digest(label).hex() for label in labels}
        return {fingerprint for fingerprint, label in self._labelled() if label in wanted}

    def keep_only(self, runs: dict[str, dict[str, str]]) -> None:
        """The other runs stay on record, as using nothing."""
        for name in filter(_RECORD.fullmatch, self._runs.listing()):
            run_id = name.removesuffix(".json")
            if run_id not in runs and self.sets_of(run_id) != {}:
                self.record(run_id, {})
        needed = {name for sets in runs.values() for name in sets.values()}
        list(self._sets.each(self._sets.remove, filter(_SET.fullmatch, self._sets.listing().keys() - needed)))

    def _labelled(self) -> list[tuple[str, str]]:
        return [(match[1], match[2]) for match in map(_LABEL.fullmatch, self._labels.listing()) if match]


def _name_of(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()
