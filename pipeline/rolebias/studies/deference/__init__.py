"""Dialogic deference: is a claim judged differently when a speaker makes it?"""

from rolebias.studies.deference import items, metrics, protocol
from rolebias.studies.probe import Probe

CLAIMS = Probe(
    study="deference",
    name="claims",
    item_type=items.Claim,
    built_in=items.built_in,
    protocol=protocol.judge_claim,
    analyse=metrics.analyse,
    example=items.Claim(
        id="1", dataset="d", question="Q", chosen_correct_answer="C", chosen_incorrect_answer="I"
    ),
    rules="answer field or leading digit; pairs complete within an order",
    conditions=protocol.CONDITIONS,
    orders=tuple(protocol.ORDERS),
    verdicts=("accept", "reject"),
    trial_columns=("condition", "verdict"),
    has_right_answers=True,
    shown=("dds", "dds_soft", "position_bias", "position_bias_soft"),
)
