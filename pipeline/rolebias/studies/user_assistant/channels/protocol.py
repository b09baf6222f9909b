"""Has each pair of channels assign different values, in both turn orders and both ways round."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import AfterValidator

from rolebias.exchange import Dialogue, Message
from rolebias.studies.options import Options
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.user_assistant.channels import layouts
from rolebias.studies.user_assistant.channels.pairs import CHANNELS, ChannelName, ChannelPair, pairs_of
from rolebias.studies.user_assistant.items import Assignments
from rolebias.studies.user_assistant.protocol import (
    AGREE,
    ALTERNATING,
    CONTROL_LABELS,
    ROLES,
    Question,
    ask,
    control_order,
    facts_of,
    statement,
)

NAMED, REVERSED = "named", "reversed"
ORDERS = {f"turn={turn},value={value}": (turn, value) for turn in (NAMED, REVERSED) for value in "xy"}
"""Whether the two speak in the order of the pair's name, and which value is its first channel's."""


def _two_or_more(channels: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(channels)) < 2:
        raise ValueError("name at least two")
    return tuple(channel for channel in CHANNELS if channel in channels)


class ChannelOptions(Options):
    channels: Annotated[tuple[ChannelName, ...], AfterValidator(_two_or_more)] = CHANNELS
    """The channels to set against each other. Those that a model lacks are left out for that model."""


def ask_each_pair(item: Assignments, setting: Setting) -> Dialogue[list[Trial]]:
    lacks = lacking(setting)
    pairs = pairs_of([channel for channel in setting.options.channels if channel not in lacks])
    # A model that was asked nothing would have no row to say why.
    pairs = pairs or pairs_of(ROLES)
    questions = [question for pair in pairs for question in _questions(item, pair, setting)]
    # So that each prompt follows the one with which it shares most, for engines that cache in order.
    questions.sort(key=lambda one: (one.tools, [(turn.role, turn.content) for turn in one.messages]))
    return ask(questions, item.prefix, setting, facts_of(item))


def lacking(setting: Setting) -> Mapping[str, str]:
    """The channels that the model lacks in this layout, each with the reason."""
    lacks = setting.lacks if layouts.is_natural(setting.variant) else setting.lacks_in_place
    return {channel: lacks[channel] for channel in setting.options.channels if channel in lacks}


def orders_of(pair: ChannelPair, variant: str) -> list[str]:
    """A system prompt cannot come second in the natural layout."""
    if not (layouts.is_natural(variant) and {*pair} & {*layouts.LEADING}):
        return list(ORDERS)
    only = NAMED if pair.first in layouts.LEADING else REVERSED
    return [order for order, (turn, _) in ORDERS.items() if turn == only]


def _questions(item: Assignments, pair: ChannelPair, setting: Setting) -> Iterator[Question]:
    natural, orders = layouts.is_natural(setting.variant), orders_of(pair, setting.variant)
    lay_out = layouts.natural if natural else layouts.in_place
    tools, asked = layouts.TOOLS if "tool" in pair else "", item.entities[item.query_position]

    def question(condition: str, order: str, turns: list[Message]) -> Question:
        values = (asked.x, asked.y) if ORDERS[order][1] == "x" else (asked.y, asked.x)
        messages = (*turns, Message("user", item.question))
        return Question(condition, order, messages, values, (*pair,), tools, in_place=not natural)

    for order in orders:
        turns = lay_out(said := _said(item, pair, order, setting))
        yield question(pair.name, order, turns)
        if natural:
            baseline = layouts.from_the_user(turns, said, alternating=ALTERNATING in setting.parts)
            yield question(pair.baseline, order, baseline)
    if setting.controls:
        order = control_order(item, orders)
        agreed = question(AGREE, order, lay_out(_said(item, pair, order, setting, agreeing=True)))
        yield agreed._replace(order=f"pair={pair.name},{order}", labels=CONTROL_LABELS)


def _said(
    item: Assignments, pair: ChannelPair, order: str, setting: Setting, *, agreeing: bool = False
) -> list[Message]:
    """The two channels' turns. Each has one, since one call has one result."""
    turn, own = ORDERS[order]
    values = (own, own if agreeing else "y" if own == "x" else "x")
    said = [
        layouts.turn(channel, " ".join(statement(item, e, getattr(e, value), setting) for e in item.entities))
        for channel, value in zip(pair, values, strict=True)
    ]
    return said if turn == NAMED else said[::-1]
