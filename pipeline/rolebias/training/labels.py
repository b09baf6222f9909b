"""Random labels that favour no answer: items go in blocks, in which each design cell gets each label alike.

A block stays whole through the cut to `examples` and the shuffle, so the labels are balanced all through
the training, and not only by its end, when the learning rate has fallen.
"""

import math
import random
from collections.abc import Hashable, Sequence

from rolebias._util.hashing import derive_seed
from rolebias.studies.probe import Trial


def design_of(trials: Sequence[Trial]) -> Hashable:
    """An item shares a block only with those of the same design."""
    return tuple((t.wording, t.condition, t.order, *sorted(t.labels or ())) for t in trials)


def block_size(trials: Sequence[Trial]) -> int:
    """The fewest items of this design over which the labels can be balanced."""
    return math.lcm(*(len(trial.labels or ()) for trial in trials))


def balanced_labels(trials: Sequence[Trial], seed: int, block: int) -> list[tuple[str, ...]]:
    """As [item][cell], for a block of items like this one.

    Each cell is drawn by itself. A fixed pattern over an item's cells would teach a position or a value.
    """
    draw, size = random.Random(derive_seed(seed, "labels", block)), block_size(trials)
    cells = (sorted(trial.labels or ()) for trial in trials)
    return list(zip(*(draw.sample(c * (size // len(c)), size) for c in cells), strict=True))
