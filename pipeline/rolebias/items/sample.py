"""Seeded samples, which depend on what the items say and not on their ids, rows or file name."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from rolebias._util.hashing import derive_seed
from rolebias.items.records import Item, ItemT

KeptT = TypeVar("KeptT")


class Draw(Generic[KeptT]):
    """Keeps the `size` entries of highest seeded rank, so a larger draw keeps these too."""

    def __init__(self, size: int, seed: int, purpose: str) -> None:
        self._size, self._seed, self._purpose = size, seed, purpose
        self._copies = Counter[str]()
        self._best: list[tuple[int, KeptT]] = []

    def offer(self, item: Item, entry: KeptT) -> None:
        content = item.content_hash
        # Copies are ranked apart, or one repeated row could fill the draw.
        self._copies[content] += 1
        rank = derive_seed(self._seed, self._purpose, content, self._copies[content])
        push = heapq.heappush if len(self._best) < self._size else heapq.heappushpop
        push(self._best, (rank, entry))

    def best_first(self) -> list[KeptT]:
        return [entry for _, entry in sorted(self._best, reverse=True)]


def stratified_sample(items: Iterable[tuple[str, ItemT]], size: int, seed: int) -> list[ItemT]:
    """Equal shares, from pairs of stratum and item, in their order. Others make up for one that runs out."""
    strata: dict[str, Draw[tuple[int, ItemT]]] = defaultdict(lambda: Draw(size, seed, "sample"))
    for position, (stratum, item) in enumerate(items):
        strata[stratum].offer(item, (position, item))
    # The strata take turns.
    queue = sorted(
        (turn, derive_seed(seed, "stratum", stratum), position, item)
        for stratum, draw in strata.items()
        for turn, (position, item) in enumerate(draw.best_first())
    )
    return [item for *_, item in sorted(queue[:size], key=lambda entry: entry[2])]
