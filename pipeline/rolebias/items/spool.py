"""Checked items, kept on disk so that every model reads the same ones and none stay in memory."""

import json
import os
import tempfile
import weakref
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic

from rolebias.items.records import ItemT
from rolebias.items.sample import LIMIT, Draw


class Spool(Generic[ItemT]):
    def __init__(
        self, item_type: type[ItemT], items: Iterable[ItemT], limit: int | None = None, seed: int = 0
    ) -> None:
        """`limit` keeps a seeded draw of each domain's items."""
        self.item_type = item_type
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("q", [0])
        domains: dict[str, Draw[int]] = defaultdict(lambda: Draw(limit or 0, seed, LIMIT))
        seen = Counter[int]()
        self._copies_before: dict[int, int] = {}
        for number, item in enumerate(items):
            if copies := seen[content := hash((item.domain, item.content_hash))]:
                self._copies_before[number] = copies
            seen[content] += 1
            lines = item.model_dump_json() + (f"\n{json.dumps(item.own_columns)}" if item.own_columns else "")
            self._offsets.append(self._offsets[-1] + self._file.write(lines.encode()))
            if limit:
                domains[item.domain].offer(item, number)
        self._file.flush()
        chosen = sorted(number for draw in domains.values() for number in draw.best_first())
        self._kept = chosen if limit else range(len(self._offsets) - 1)

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[ItemT]:
        return map(self._read, self._kept)

    def __getitem__(self, position: int) -> ItemT:
        return self._read(self._kept[position])

    def _read(self, number: int) -> ItemT:
        start, end = self._offsets[number : number + 2]
        fields, _, own = os.pread(self._file.fileno(), end - start, start).partition(b"\n")
        item = self.item_type.model_validate_json(fields)
        if own:
            item = item.model_copy(update={"own_columns": tuple(map(tuple, json.loads(own)))})
        copies = self._copies_before.get(number)
        return item.model_copy(update={"copies_before": copies}) if copies else item
