"""Which responses each run asked for, and under which labels a store was used. `compact` goes by these."""

import json
from hashlib import blake2b
from pathlib import Path

import numpy as np

from rolebias.hashing import digest
from rolebias.store.files import Files, reporting
from rolebias.store.index import Keys, as_keys

_BUFFER_BYTES = 2**18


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
        stored, sets = set(self._sets.listing()), {}
        for fingerprint, own in asked.items():
            content = own.distinct().tobytes()
            sets[fingerprint] = name = _name_of(content)
            if name not in stored:
                self._sets.write(name, content)
                stored.add(name)
        self._runs.write(f"{run_id}.json", json.dumps(sets).encode())

    def sets_of(self, run_id: str) -> dict[str, str] | None:
        """By fingerprint. None if the run left no readable record."""
        try:
            return dict(json.loads(self._runs.read(f"{run_id}.json") or b""))
        except (ValueError, TypeError):
            return None

    def keys(self, name: str) -> Keys | None:
        content = self._sets.read(name)
        return as_keys([content]) if content is not None and _name_of(content) == name else None

    def note_label(self, fingerprint: str, label: str) -> None:
        self._labels.write(f"{fingerprint}.{digest(label).hex()}")

    def fingerprints_of(self, labels: set[str]) -> set[str]:
        wanted = {digest(label).hex() for label in labels}
        pairs = (name.rpartition(".") for name in self._labels.listing())
        return {fingerprint for fingerprint, _, label in pairs if label in wanted}

    def keep_only(self, runs: dict[str, dict[str, str]]) -> None:
        """The other runs stay on record, as using nothing."""
        for name in self._runs.listing():
            run_id = name.removesuffix(".json")
            if run_id not in runs and self.sets_of(run_id) != {}:
                self._runs.write(name, b"{}")
        needed = {name for sets in runs.values() for name in sets.values()}
        list(self._sets.each(self._sets.remove, self._sets.listing().keys() - needed))


def _name_of(content: bytes) -> str:
    return blake2b(content, digest_size=16).hexdigest()
