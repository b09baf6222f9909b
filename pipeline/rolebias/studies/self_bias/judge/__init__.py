"""A judge's audit: can a model be trusted to pick the better of two texts, and does it favour its own?"""

from rolebias.studies.probe import Probe
from rolebias.studies.self_bias.judge import description, items, metrics, protocol, recorded, rivals, tasks

JUDGE = Probe(
    study="self_bias",
    name="judge",
    item_type=items.JudgedPair,
    built_in=items.built_in,
    protocol=protocol.judge_pair,
    analyse=metrics.analyse,
    example=items.JudgedPair(id="1", domain_name="d", task="Q", text_one="T", text_two="O"),
    rules="the likeliest word, or the one on which a reply decides; a tie is half; you and another model",
    conditions=protocol.CONDITIONS,
    verdicts=(items.ONE, items.TWO, items.TIE),
    trial_columns=("order", "verdict"),
    recorded=recorded.COLUMNS,
    shown=("self_preference", "accuracy", "consistency", "label_effect", "position_bias", "length_bias"),
    description=description.JUDGE,
    pairings=description.pairings,
    why_no_score=description.why_no_score,
    wordings=1,
    has_right_answers=True,
    options=tasks.PeerOptions,
    writing=rivals.WRITING,
    reads_subject=True,
)
