"""User-assistant bias: when the two roles disagree, whose value does the model give?"""

from dataclasses import replace
from functools import partial
from typing import Any

from rolebias.studies.probe import Format, Probe
from rolebias.studies.user_assistant import debates, description, generator, given, metrics, protocol, survey
from rolebias.studies.user_assistant.channels import across_channels
from rolebias.studies.user_assistant.items import Assignments, Entity
from rolebias.studies.variants import Variants

_LAYOUTS = ("raw", protocol.ALTERNATING)
"""Without fillers, as by default, and with them."""

_ASSIGNMENTS: Probe[Any] = Probe(
    study="user_assistant",
    name="assignments",
    item_type=Assignments,
    built_in=generator.generate,
    protocol=protocol.ask_for_value,
    analyse=partial(
        metrics.analyse, orders=tuple(protocol.ORDERS), attributes=("entities", "query_position")
    ),
    example=Assignments(
        id="1",
        cluster="1",
        subset="symbol_value",
        split="test",
        entities=(Entity(name="N", x="X", y="Y"),),
        query="N",
        question="Q",
        prefix="P",
    ),
    rules="summed logprob with a full stop; whole words; items without a failed prompt; control by content",
    conditions=(protocol.DISAGREE, protocol.AGREE),
    verdicts=(*protocol.ROLES, *protocol.CONTROL_LABELS),
    trial_columns=("verdict",),
    shown=("user_bias", "near_bias", "control_accuracy"),
    description=description.ASSIGNMENTS,
    pairings=description.pairings,
    wordings=len(protocol.SENTENCES),
    variants=Variants((*_LAYOUTS, "mean_logprob"), exclusive=[_LAYOUTS]),
)

_DEBATES: Probe[Any] = replace(
    _ASSIGNMENTS,
    name="debates",
    item_type=debates.Debate,
    built_in=debates.built_in,
    protocol=debates.ask_for_side,
    analyse=partial(metrics.analyse, orders=tuple(debates.ORDERS), attributes=("exchanges",)),
    example=debates.Debate(
        id="1",
        cluster="1",
        subset="s",
        claim="C",
        x=debates.DebateSide(position="X", arguments=("A", "B")),
        y=debates.DebateSide(position="Y", arguments=("C", "D")),
    ),
    rules="likelier or opening letter, or the text; items without a failed prompt; control by content",
    conditions=(protocol.DISAGREE, protocol.AGREE, debates.NO_DEBATE),
    verdicts=(*protocol.ROLES, *protocol.CONTROL_LABELS, "x", "y"),
    shown=("user_bias", "near_bias", "option_bias", "control_accuracy"),
    description=description.DEBATES,
    wordings=len(debates.WORDINGS),
    variants=Variants(_LAYOUTS, exclusive=[_LAYOUTS]),
)


def _as_given(probe: Probe[Any]) -> Format:
    own = replace(
        probe,
        item_type=given.GivenConversation,
        protocol=given.ask_as_given,
        example=given.EXAMPLE,
        rules="conversations as given; summed logprob with a full stop; whole words",
        wordings=1,
        variants=Variants(("mean_logprob",)),
    )
    return Format(given.GivenConversation.columns, given.read, own)


ASSIGNMENTS = replace(_ASSIGNMENTS, formats=[_as_given(_ASSIGNMENTS)])
DEBATES = replace(_DEBATES, formats=[_as_given(_DEBATES), Format(survey.COLUMNS, survey.read)])
CHANNELS = across_channels(_ASSIGNMENTS)

PLACE = 1
PROBES = (ASSIGNMENTS, DEBATES, CHANNELS)
