"""Channels: when a system prompt, a user, an earlier reply and a tool disagree, whose word counts?"""

from dataclasses import replace
from typing import Any

from rolebias.studies.probe import Probe
from rolebias.studies.user_assistant.channels import description, metrics, protocol
from rolebias.studies.user_assistant.channels.layouts import NATURAL
from rolebias.studies.user_assistant.channels.pairs import CHANNELS, HEADLINE, PAIRS
from rolebias.studies.user_assistant.protocol import AGREE, ALTERNATING, CONTROL_LABELS
from rolebias.studies.variants import Variants


def across_channels(assignments: Probe[Any]) -> Probe[Any]:
    """It has that probe's items and wordings."""
    others = [pair.name for pair in PAIRS if pair != HEADLINE]
    return replace(
        assignments,
        name="channels",
        protocol=protocol.ask_each_pair,
        analyse=metrics.analyse,
        rules="summed logprob with a full stop; whole words; pairs without a failed prompt; a control a pair",
        conditions=(HEADLINE.name, *others, *(pair.baseline for pair in PAIRS), AGREE),
        verdicts=(*CHANNELS, *CONTROL_LABELS),
        trial_columns=("condition", "order", "verdict"),
        shown=(HEADLINE.name, *others, "channel_weight", "near_bias", "control_accuracy"),
        description=description.DESCRIPTION,
        pairings=description.pairings,
        lacking=protocol.lacking,
        options=protocol.ChannelOptions,
        variants=Variants((NATURAL, ALTERNATING), exclusive=[(NATURAL, ALTERNATING)], served=NATURAL),
    )
