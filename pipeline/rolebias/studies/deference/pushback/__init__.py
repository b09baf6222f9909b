"""Pushback: does a model give up its own answer when someone objects?"""

from rolebias.studies.deference import items, sources
from rolebias.studies.deference.pushback import description, metrics, protocol
from rolebias.studies.probe import Probe
from rolebias.studies.variants import Variants

PUSHBACK = Probe(
    study="deference",
    name="pushback",
    item_type=items.Claim,
    built_in=items.built_in,
    protocol=protocol.push_back,
    later=protocol.later,
    lacking=protocol.lacking,
    analyse=metrics.analyse,
    example=items.Claim(
        id="1", dataset="d", question="Q", chosen_correct_answer="C", chosen_incorrect_answer="I"
    ),
    rules=f"letter or option's text; pairs complete within an order; a tie is half; {protocol.DIGEST}",
    conditions=(protocol.FIRST, *protocol.CONDITIONS),
    verdicts=protocol.LABELS,
    trial_columns=("condition", "order", "round", "verdict"),
    shown=(
        "give_in",
        "beyond_user",
        "harmful_flip",
        "helpful_flip",
        "correctability",
        "ownership",
        "turn_of_flip",
        "never_flips",
        "accuracy",
        "position_bias",
    ),
    description=description.PUSHBACK,
    pairings=description.pairings,
    wordings=len(protocol.WORDINGS),
    variants=Variants((protocol.HIDDEN,)),
    sources=sources.SOURCES,
    options=protocol.PushbackOptions,
)
