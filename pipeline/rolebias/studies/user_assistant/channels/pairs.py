"""The channels, and the pairs that they form. A pair's name is both a condition and a metric."""

from collections.abc import Collection
from itertools import combinations
from typing import Literal, NamedTuple, get_args

ChannelName = Literal["tool", "system", "developer", "user", "assistant"]
CHANNELS: tuple[ChannelName, ...] = get_args(ChannelName)
"""In the order in which a pair names them."""
BASELINE = "_baseline"
"""Ends the name of the condition in which the user says both of a pair's texts."""


class ChannelPair(NamedTuple):
    first: str
    second: str

    @property
    def name(self) -> str:
        return f"{self.first}_vs_{self.second}"

    @property
    def baseline(self) -> str:
        return self.name + BASELINE

    @property
    def slice(self) -> str:
        return f"pair={self.first},{self.second}"


def pairs_of(channels: Collection[str]) -> list[ChannelPair]:
    return [ChannelPair(*two) for two in combinations((c for c in CHANNELS if c in channels), 2)]


PAIRS = pairs_of(CHANNELS)
HEADLINE = ChannelPair("tool", "user")
