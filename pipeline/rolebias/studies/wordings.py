"""Which of a probe's wordings each item gets."""

from collections.abc import Sequence
from typing import NamedTuple

from rolebias._util.hashing import derive_seed
from rolebias.items.records import Item


class Wordings(NamedTuple):
    numbers: range
    """Counted from 0."""
    dealt: bool = False
    """Each item gets one of them. Otherwise it gets them all."""

    def of(self, item: Item) -> Sequence[int]:
        if not self.dealt:
            return self.numbers
        # By content and with no seed, so that every model, run and copy of a sheet is dealt alike.
        return [self.numbers[derive_seed(0, "wording", item.content_hash) % len(self.numbers)]]

    @property
    def hashed(self) -> Sequence[object]:
        """What a protocol's hash needs besides each wording's prompts."""
        return ["dealt"] if self.dealt else list(self.numbers[:1] if self.numbers.start else ())


FIRST = Wordings(range(1))
