"""How a probe says which two trials of an item differ in the role alone, and what to compare in them."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

ITEM = ("model", "study", "probe", "variant", "mode", "protocol", "domain", "item_id")
"""The columns that tell items apart in a run's trials."""


class PairSide(NamedTuple):
    name: str
    rows: pl.Expr
    label: str | None
    """The answer whose probability is compared. Without one, the self score less the true one is."""


class Pairing(NamedTuple):
    sides: tuple[PairSide, PairSide]
    within: pl.Expr = pl.col("order")
    """What the two have in common, besides their item and wording."""
    answer: str | None = None
    """What the label means, if its candidate's own text does not say."""


def of_conditions(names: Mapping[str, str], label: str, answer: str, where: pl.Expr | bool = True) -> Pairing:
    """`names` gives each of the two conditions a caption, the baseline first."""
    first, second = (
        PairSide(name, pl.col("condition").eq(condition) & where, label) for condition, name in names.items()
    )
    return Pairing((first, second), answer=answer)


def factor(name: str) -> pl.Expr:
    """A trial's level of one factor of its order."""
    return pl.col("order").str.extract(rf"{name}=([a-z]+)")
