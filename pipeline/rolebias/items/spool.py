"""Checked items, kept on disk so that every model reads the same ones and none stay in memory."""

import heapq
import os
import tempfile
import weakref
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic

from rolebias.hashing import derive_seed
from rolebias.items.records import ItemT


class Spool(Generic[ItemT]):
    def __init__(
        self, item_type: type[ItemT], items: Iterable[ItemT], limit: int | None = None, seed: int = 0
    ) -> None:
        """`limit` keeps each domain's items of highest seeded rank, so a larger one keeps these too."""
        self._type = item_type
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        ranked: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for number, item in enumerate(items):
            self._offsets.append(self._offsets[-1] + self._file.write(item.model_dump_json().encode()))
            if limit:
                best = ranked[item.domain]
                push = heapq.heappush if len(best) < limit else heapq.heappushpop
                push(best, (derive_seed(seed, "limit", item.domain, item.id), number))
        self._file.flush()
        chosen = sorted(number for best in ranked.values() for _, number in best)
        self._kept = chosen if limit else range(len(self._offsets) - 1)

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[ItemT]:
        for number in self._kept:
            start, end = self._offsets[number : number + 2]
            yield self._type.model_validate_json(os.pread(self._file.fileno(), end - start, start))
