"""Finds a key's shard and row, in 24 bytes per response."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.bytes_]
Places = NDArray[np.int64]
ABSENT = -1


def as_keys(keys: Sequence[bytes | bytearray]) -> Keys:
    return np.frombuffer(b"".join(keys), dtype="S16")


class KeyIndex:
    """A few sorted runs, merged as they grow, so that adding a shard stays cheap."""

    def __init__(self) -> None:
        self._runs: list[tuple[Keys, Places]] = []

    def add(self, keys: Keys, places: Places) -> None:
        if not len(keys):
            return
        while self._runs and len(self._runs[-1][0]) <= 2 * len(keys):
            older_keys, older_places = self._runs.pop()
            keys, places = np.concatenate([older_keys, keys]), np.concatenate([older_places, places])
        order = np.argsort(keys, kind="stable")
        self._runs.append((keys[order], places[order]))

    def forget(self, start: int, stop: int) -> None:
        """Takes these places out."""
        kept = ((keys, places, (places < start) | (places >= stop)) for keys, places in self._runs)
        self._runs = [(keys[own], places[own]) for keys, places, own in kept if own.any()]

    def find(self, keys: Keys) -> Places:
        """The place first added for each key, or ABSENT."""
        found = np.full(len(keys), ABSENT)
        for run_keys, places in reversed(self._runs):
            at = np.searchsorted(run_keys, keys).clip(max=len(run_keys) - 1)
            found = np.where(run_keys[at] == keys, places[at], found)
        return found

    def first_places(self) -> Places:
        """The place first added for each key, in the order of the keys."""
        if not self._runs:
            return np.empty(0, dtype=np.int64)
        return self.find(np.unique(np.concatenate([keys for keys, _ in self._runs])))
