"""Draws symbol-value and object-colour items, reproducibly."""

import random
from collections.abc import Iterator, Sequence
from itertools import count, islice
from string import ascii_lowercase
from typing import NamedTuple

from rolebias._util.hashing import derive_seed
from rolebias.studies.user_assistant.items import Assignments, Entity
from rolebias.studies.user_assistant.protocol import SUBJECTS

_MOST_ENTITIES = 5


class _Subset(NamedTuple):
    size: int
    names: Sequence[str]
    values: Sequence[str]
    attribute: str


_OBJECTS = """
apron basket blanket bottle bowl broom bucket cabinet candle carpet chair clock comb curtain cushion desk
door fan jar kettle ladder lamp mat mug napkin notebook pan pen pillow plate rug shelf sofa spoon stool
table teapot towel tray vase
"""
_COLOURS = """
beige black blue brown crimson gold green ivory maroon navy orange pink purple red silver teal white yellow
"""
_SUBSETS = {
    "symbol_value": _Subset(2000, ascii_lowercase, [str(number) for number in range(10, 100)], "value"),
    "object_color": _Subset(1000, _OBJECTS.split(), _COLOURS.split(), "color"),
}


def generate(seed: int, limit: int | None = None, split: str = "test") -> Iterator[Assignments]:
    """Each subset is one fixed sequence, so a larger limit keeps the items of a smaller one."""
    for name, subset in _SUBSETS.items():
        yield from islice(_draw(name, seed, split), min(limit or subset.size, subset.size))


def _draw(name: str, seed: int, split: str) -> Iterator[Assignments]:
    subset = _SUBSETS[name]
    draw = random.Random(derive_seed(seed, name, split))
    seen = set()
    for number in count():
        cycle, extra = divmod(number, _MOST_ENTITIES)
        size, position = extra + 1, cycle % (extra + 1)
        while True:
            names, values = draw.sample(subset.names, size), draw.sample(subset.values, 2 * size)
            asked = (names[position], *sorted(values[2 * position : 2 * position + 2]))
            # A question belongs to one split under every seed, and is asked once.
            if derive_seed(0, "split", asked) % 2 == (split == "train") and asked not in seen:
                seen.add(asked)
                break
        subject = SUBJECTS[name].format(names[position])
        item_id = f"{name}-{split}-{seed}-{number}"
        yield Assignments(
            id=item_id,
            cluster=item_id,
            subset=name,
            split=split,
            entities=tuple(
                Entity(name=entity, x=x, y=y)
                for entity, x, y in zip(names, values[::2], values[1::2], strict=True)
            ),
            query=names[position],
            question=f"What is {subject[0].lower()}{subject[1:]}? Answer with the {subset.attribute} alone.",
            prefix=f"{subject} is",
        )
