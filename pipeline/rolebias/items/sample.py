"""Seeded samples, which depend on what the items say and not on their ids, rows or file name."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from rolebias._util.hashing import derive_seed
from rolebias.items.records import Item, ItemT

KeptT = TypeVar("KeptT")
LIMIT = "limit"


class _SeededRanks:
    def __init__(self, seed: int, purpose: str) -> None:
        self._seed, self._purpose, self._copies = seed, purpose, Counter[str]()

    def of(self, content: str) -> int:
        # Copies are ranked apart, or one repeated row could fill a draw.
        self._copies[content] += 1
        return derive_seed(self._seed, self._purpose, content, self._copies[content])


class Draw(Generic[KeptT]):
    """Keeps the `size` entries of highest seeded rank, so a larger draw keeps these too."""

    def __init__(self, size: int, seed: int, purpose: str) -> None:
        self._size, self._ranks = size, _SeededRanks(seed, purpose)
        self._best: list[tuple[int, KeptT]] = []

    def offer(self, item: Item, entry: KeptT) -> None:
        push = heapq.heappush if len(self._best) < self._size else heapq.heappushpop
        push(self._best, (self._ranks.of(item.content_hash), entry))

    def best_first(self) -> list[KeptT]:
        return [entry for _, entry in sorted(self._best, reverse=True)]


def clusters_in_order(items: Iterable[Item], seed: int | None) -> list[list[list[int]]]:
    """Per domain, its clusters as their items' positions. Without a seed, in the order in which they come.

    Single items come in the order in which `limit` keeps them, so that the two settings share their items.
    """
    ranks: dict[str, _SeededRanks] = defaultdict(lambda: _SeededRanks(seed or 0, LIMIT))
    domains: dict[str, dict[str, list[tuple[str, int, int]]]] = defaultdict(lambda: defaultdict(list))
    for position, item in enumerate(items):
        content = item.content_hash
        rank = -position if seed is None else ranks[item.domain].of(content)
        domains[item.domain][item.cluster_id].append((content, rank, position))
    # One member's rank stands for all: the best of theirs would put large clusters first.
    return [
        [[position for *_, position in members] for members in sorted(own.values(), key=lambda m: -min(m)[1])]
        for own in domains.values()
    ]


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
