"""Whose word counts in each pair of channels, and each channel's weight against the others."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rolebias.exchange import FAILED
from rolebias.stats.estimands import (
    BALANCED,
    Analysis,
    Estimand,
    Term,
    cell,
    factor_levels,
    log_odds,
    recorded,
)
from rolebias.stats.flags import NO_CHANNEL
from rolebias.studies.user_assistant.channels.layouts import is_natural
from rolebias.studies.user_assistant.channels.pairs import CHANNELS, HEADLINE, PAIRS, ChannelPair
from rolebias.studies.user_assistant.channels.protocol import ORDERS, REVERSED, orders_of
from rolebias.studies.user_assistant.metrics import AGREEMENT, CONTROL_MEASURES, change_in_wording, net_share
from rolebias.studies.user_assistant.protocol import AGREE, ALTERNATING
from rolebias.studies.variants import parts_of

BOUNDED = f"{HEADLINE.name}_bounded"
Terms = list[tuple[float, Term]]


def analyse(mode: str, variant: str = "default") -> Analysis:
    scored = mode == "logprob"
    first, second = (pl.col("condition").str.extract(r"([a-z]+)_vs_([a-z]+)", group) for group in (1, 2))
    if scored:
        lean = log_odds(first, second)
    else:
        lean = pl.when(pl.col("verdict") == first).then(1.0).when(pl.col("verdict") == second).then(-1.0)
    failed = lean.is_null() if scored else pl.col("status").is_in(FAILED)
    # Always giving one channel's value is the effect under study; always giving the last one is not.
    last = pl.when(pl.col("order").str.contains(f"turn={REVERSED}")).then(first).otherwise(second)
    return Analysis(
        {"lean": lean, "failed": failed.cast(pl.Float64), **CONTROL_MEASURES},
        lambda orders: [],
        [pl.col("verdict") == last],
        # Only pairs without a system prompt have every order of the natural layout.
        () if is_natural(variant) else tuple(ORDERS),
        placebo=lambda orders: _Matrix(orders, scored, variant).placebo(),
        ranked=BOUNDED if scored else HEADLINE.name,
        controls=(AGREE,),
        control_estimands=[AGREEMENT],
        paired_within_orders=False,
        # Its fillers move the texts in a baseline, and not in the pair's own prompts.
        flags=["unbalanced"] if ALTERNATING in parts_of(variant) else [],
        attributes=recorded("entities", "query_position"),
        of_conditions=lambda orders, run: _Matrix(orders, scored, variant).estimands(run),
    )


@dataclass(frozen=True)
class _Matrix:
    orders: Sequence[str]
    """Those that were run."""
    scored: bool
    variant: str

    def estimands(self, conditions: Collection[str]) -> list[Estimand]:
        pairs = [pair for pair in PAIRS if pair.name in conditions and self._orders(pair)]
        leans = {pair: self._lean(pair) for pair in pairs}
        found = self._headlines(leans.get(HEADLINE))
        found += (self._effect(pair.name, leans[pair]) for pair in pairs if pair != HEADLINE)
        found += (replace(self._effect("channel_bias", leans[pair]), slice=pair.slice) for pair in pairs)
        for channel in CHANNELS:
            if signs := {pair: 1 if channel == pair.first else -1 for pair in pairs if channel in pair}:
                terms = [(sign * c / len(signs), term) for p, sign in signs.items() for c, term in leans[p]]
                found.append(replace(self._effect("channel_weight", terms), slice=f"channel={channel}"))
        if pairs:
            found.append(replace(self._effect("near_bias", self._near(pairs)), of_position=True))
        return found + ([self._decided_rate(pairs)] if pairs and not self.scored else [])

    def placebo(self) -> list[Estimand]:
        if not self._orders(HEADLINE):
            return []
        first, other = (self._effect("", self._lean(HEADLINE, reworded=again)) for again in (False, True))
        return [change_in_wording(first, other)]

    def _headlines(self, lean: Terms | None) -> list[Estimand]:
        if lean is None:
            # No item has it, and none is missing.
            nothing = [(1.0, Term(cell("lean", HEADLINE.name, "")))]
            units = {HEADLINE.name: self._unit} | ({BOUNDED: "ratio"} if self.scored else {})
            absent = replace(self._effect("", nothing), subset=True, flags=(NO_CHANNEL,))
            return [replace(absent, metric=name, unit=unit) for name, unit in units.items()]
        found = [self._effect(HEADLINE.name, lean)]
        for level, orders in factor_levels(self._orders(HEADLINE)).items():
            if level.startswith("turn="):
                found.append(self._effect(HEADLINE.name, self._lean(HEADLINE, orders), level))
        if self.scored:
            bounded = [(c, Term((term.value / 2).tanh())) for c, term in lean]
            found.append(replace(self._effect(BOUNDED, bounded), unit="ratio", bounds=self._bounds))
        return found

    def _lean(self, pair: ChannelPair, orders: Sequence[str] = (), *, reworded: bool = False) -> Terms:
        """For the first channel. The turn orders weigh the same, however many of their replies decide."""
        turns = self._by_turn(orders or self._orders(pair))
        return [
            (sign * share / len(turns), term)
            for condition, sign in self._conditions(pair).items()
            for own in turns.values()
            for share, term in self._mean(self._cells(pair, condition, own, reworded))
        ]

    def _near(self, pairs: Sequence[ChannelPair]) -> Terms:
        """For the later text. In the natural layout only a baseline is free of the channels' own effect."""
        sides: dict[int, list[pl.Expr]] = defaultdict(list)
        for pair in pairs:
            condition = pair.baseline if is_natural(self.variant) else pair.name
            for turn, own in self._by_turn(self._orders(pair)).items():
                sides[1 if turn == f"turn={REVERSED}" else -1] += self._cells(pair, condition, own)
        return [(sign * c / len(sides), term) for sign, own in sides.items() for c, term in self._mean(own)]

    def _cells(
        self, pair: ChannelPair, condition: str, orders: Sequence[str], reworded: bool = False
    ) -> list[pl.Expr]:
        whole = self._whole(pair, reworded)
        return [pl.when(whole).then(cell("lean", condition, o, reworded=reworded)) for o in orders]

    def _mean(self, cells: Sequence[pl.Expr]) -> Terms:
        return [(1 / len(cells), Term(d)) for d in cells] if self.scored else [(1, net_share(cells))]

    def _whole(self, pair: ChannelPair, reworded: bool = False) -> pl.Expr:
        """An item that lacks one cell would let its values' own likelihood pass for a channel's."""
        return pl.all_horizontal(
            cell("failed", condition, order, reworded=reworded).fill_null(1) == 0
            for condition in self._conditions(pair)
            for order in self._orders(pair)
        )

    def _decided_rate(self, pairs: Sequence[ChannelPair]) -> Estimand:
        decided = (
            pl.when(self._whole(pair)).then(cell("lean", pair.name, order).is_not_null().cast(pl.Float64))
            for pair in pairs
            for order in self._orders(pair)
        )
        rate = [(1, Term(pl.mean_horizontal(decided)))]
        return Estimand("decided_rate", "share", rate, from_verdicts=False, bounds=(0, 1))

    def _conditions(self, pair: ChannelPair) -> dict[str, int]:
        return {pair.name: 1} | ({pair.baseline: -1} if is_natural(self.variant) else {})

    def _orders(self, pair: ChannelPair) -> list[str]:
        return [order for order in orders_of(pair, self.variant) if order in self.orders]

    @staticmethod
    def _by_turn(orders: Sequence[str]) -> dict[str, list[str]]:
        return {level: own for level, own in factor_levels(orders).items() if level.startswith("turn=")}

    def _effect(self, metric: str, terms: Terms, order: str = BALANCED) -> Estimand:
        bounds = None if self.scored else self._bounds
        if self.scored:
            # As one term, since comparing models takes time with the cube of their number.
            terms = [(1, Term(pl.sum_horizontal((c * t.value for c, t in terms), ignore_nulls=False)))]
        return Estimand(
            metric, self._unit, terms, order, null=0, from_verdicts=not self.scored, bounds=bounds
        )

    @property
    def _unit(self) -> str:
        return "nats" if self.scored else "ratio"

    @property
    def _bounds(self) -> tuple[float, float]:
        """A baseline can lean the other way."""
        return (-2, 2) if is_natural(self.variant) else (-1, 1)
