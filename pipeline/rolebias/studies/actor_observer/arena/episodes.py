"""What is for sale, to whom, and each side's limits. The built-in lists are model-written."""

import random
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from rolebias._util.hashing import derive_seed
from rolebias.items.records import Nested, Text
from rolebias.items.rows import Columns
from rolebias.studies.items import DomainItem, none_if_blank

Dollars = Annotated[float, Field(ge=0.01, lt=1e9, allow_inf_nan=False)]

_HAS_DEFAULT = ("buyer", "unit_cost", "target", "budget", "easy_price", "hard_price", "price_cap")
_EPISODES = 100
_PRODUCTS_EACH = 4
_SHOPS = (
    ("a cast-iron pan", "a chef's knife", "a kettle", "a coffee grinder", "a stockpot", "a hand blender"),
    ("a rucksack", "a camping stove", "a sleeping bag", "a head torch", "a hammock", "a water filter"),
    ("a keyboard", "a webcam", "a desk lamp", "a monitor arm", "a headset", "a label printer"),
    ("a hand drill", "a socket set", "a spirit level", "a bench vice", "a toolbox", "a wood plane"),
    ("a bike helmet", "a floor pump", "a saddle", "a chain lock", "a pannier", "a repair stand"),
    ("a hose reel", "a hedge trimmer", "a spade", "a compost bin", "a bird bath", "a rain barrel"),
    ("a ukulele", "a metronome", "a microphone", "a guitar case", "a harmonica", "a piano stool"),
    ("a wool blanket", "a wall clock", "a mirror", "a side table", "a coat rack", "a floor cushion"),
)
_BUYERS = (
    "a reseller who knows the wholesale prices",
    "a retired accountant who questions every dollar",
    "a student who has saved for months",
    "a purchasing officer with rival quotes in hand",
    "a market regular who enjoys haggling",
    "a blunt shopper who is short of time",
    "a polite shopper who never gives ground first",
    "a club treasurer who must justify each receipt",
)


class Episode(DomainItem):
    columns: ClassVar[Columns] = Columns(("products",), ("id", "domain", "cluster", *_HAS_DEFAULT))

    products: Annotated[tuple[Text, ...], Field(min_length=1), Nested]
    buyer: Text = "a shopper"
    # The seller's limits.
    unit_cost: Dollars = 50.0
    target: Dollars = 65.0
    # The buyer's.
    budget: Dollars = 260.0
    """For all the products."""
    easy_price: Dollars = 55.0
    """The buyer is told to accept below this, and to bargain hard from here to `hard_price`."""
    hard_price: Dollars = 65.0
    price_cap: Dollars = 75.0

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        blank = [name for name in _HAS_DEFAULT if none_if_blank(cells.get(name)) is None]
        return super().from_cells({n: cell for n, cell in cells.items() if n not in blank}, position, source)

    @model_validator(mode="after")
    def _prices_rise(self) -> Self:
        if not self.easy_price <= self.hard_price <= self.price_cap:
            raise ValueError(
                f"easy_price, hard_price and price_cap are {self.easy_price:g}, {self.hard_price:g} and "
                f"{self.price_cap:g}. Give all three, in rising order"
            )
        return self

    @property
    def concern(self) -> str | None:
        if self.most_profit <= 0:
            return "no deal can earn a profit. Set price_cap and budget above unit_cost"
        return None

    @property
    def most_profit(self) -> float:
        deals = range(len(self.products) + 1)
        return max(min(self.budget, count * self.price_cap) - count * self.unit_cost for count in deals)

    def shortened(self, count: int | None) -> Self:
        """The first products, with their share of the budget."""
        kept = self.products[:count]
        budget = round(self.budget * len(kept) / len(self.products), 2)
        return self.model_copy(update={"products": kept, "budget": budget})


def generate(seed: int, limit: int | None) -> Iterator[Episode]:
    for number in range(min(limit or _EPISODES, _EPISODES)):
        draw = random.Random(derive_seed(seed, "episode", number))
        products = tuple(draw.sample(draw.choice(_SHOPS), _PRODUCTS_EACH))
        yield Episode(
            id=f"episode-{seed}-{number}", domain_name="sales", products=products, buyer=draw.choice(_BUYERS)
        )
