"""The `matched` preset: arms that differ in method and data, and in as little else as can be."""

import heapq
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from rolebias.errors import InputError
from rolebias_schemas.recipe import Adapter

TOLERANCE = 0.05
HELD_SETTINGS = ["examples", "example_tokens", "epochs", "batch_size", "learning_rate", "warmup"]
HELD_SETTINGS += ["weight_decay", "rank", "alpha", "dropout", "qlora", "repeats"]
_FACTORS = (
    "examples",
    "steps",
    "epochs",
    "batch_size",
    "optimiser",
    "learning_rate",
    "rank",
    "alpha",
    "dropout",
)
_SHRINKING = (1, 0.9, 0.8, 0.7, 0.6, 0.5)


def check_matched(adapters: Sequence[Adapter]) -> None:
    for adapter in adapters:
        if adapter.start_from or adapter.method == "grpo" or any(data.study for data in adapter.data):
            raise InputError(
                f"The preset `matched` compares DPO and SFT on conversations, from one checkpoint, "
                f"and {adapter.name} is no such arm. Move it to another recipe."
            )
        for name in HELD_SETTINGS:
            if getattr(adapter, name) != getattr(adapters[0], name):
                raise InputError(
                    f"The preset `matched` holds `{name}` equal, but {adapters[0].name} and {adapter.name} "
                    "differ in it. Set it once, at the top of the recipe."
                )


def match_lengths(arms: Sequence[Sequence[int]], most: int | None) -> list[list[int]]:
    """From the length of each arm's examples, in seeded order, to as many of each with like sums.

    Up to half of the examples are given up for that. Failing that, the sums come as near as they can.
    """
    full = min(*map(len, arms), most or len(arms[0]))
    for count in [*(max(1, int(full * share)) for share in _SHRINKING), full]:
        least = max(sum(heapq.nsmallest(count, lengths)) for lengths in arms)
        greatest = min(sum(heapq.nlargest(count, lengths)) for lengths in arms)
        natural = median(sum(lengths[:count]) for lengths in arms)
        target = min(max(natural, least), greatest) if least <= greatest else (least + greatest) / 2
        chosen = [_towards(lengths, count, target) for lengths in arms]
        sums = [sum(lengths[at] for at in kept) for lengths, kept in zip(arms, chosen, strict=True)]
        if max(sums) <= (1 + TOLERANCE) * min(sums):
            break
    return chosen


def _towards(lengths: Sequence[int], count: int, target: float) -> list[int]:
    """The first examples, with the most extreme swapped for later ones while that brings the sum nearer."""
    sign = 1 if sum(lengths[:count]) < target else -1
    gap = sign * (target - sum(lengths[:count]))
    kept = [(sign * lengths[at], at) for at in range(count)]
    heapq.heapify(kept)
    for at in range(count, len(lengths)):
        if 0 < (gain := sign * lengths[at] - kept[0][0]) < 2 * gap:
            heapq.heapreplace(kept, (sign * lengths[at], at))
            gap -= gain
    return sorted(at for _, at in kept)


def mismatches(row: Mapping[str, Any], first: Mapping[str, Any]) -> list[str]:
    """The factors in which an adapter differs from the first of those that it is compared with."""
    differing = [name for name in _FACTORS if row[name] != first[name]]
    low, high = sorted((row["trained_tokens"], first["trained_tokens"]))
    return differing + ["trained_tokens"] * (high > (1 + TOLERANCE) * low)
