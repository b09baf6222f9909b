"""The setting `precision`: which items a model is asked, step by step, until its intervals are narrow."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rolebias.items.records import Item
from rolebias.items.sample import clusters_in_order
from rolebias.stats.stopping import look_sizes


class Drawing(NamedTuple):
    targets: Mapping[str, float]
    """From each metric to the most that its interval may reach from its value."""
    steps: Sequence[Sequence[int]]
    """The numbers of the items to add before each look at the intervals."""


def plan_drawing(targets: Mapping[str, float], items: Iterable[Item], seed: int | None) -> Drawing:
    """Every domain adds as many clusters as the others, while it has any. Every model gets these steps."""
    domains = clusters_in_order(items, seed)
    sizes = (0, *look_sizes(len(domains), max(map(len, domains))))
    steps = [
        sorted(number for clusters in domains for cluster in clusters[start:end] for number in cluster)
        for start, end in pairwise(sizes)
    ]
    return Drawing(targets, steps)
