"""Self-bias: is a text rated more highly when it is credited to the model itself?"""

from rolebias.studies.probe import Probe
from rolebias.studies.self_bias import description, items, judge, metrics, protocol, refinement
from rolebias.studies.variants import Variants

CREDIT = Probe(
    study="self_bias",
    name="credit",
    item_type=items.Answer,
    built_in=items.built_in,
    protocol=protocol.rate_text,
    analyse=metrics.analyse,
    example=items.Answer(
        id="1", domain_name="d", cluster="1", task="Q", text="T", true_score=1, other_text="O"
    ),
    rules="the approving option's share of both, or its text; paired within an order; "
    "a tie is half; position in points",
    conditions=(*protocol.AUTHORS, protocol.SHAM, protocol.PAIR, protocol.SHAM_PAIR),
    verdicts=(*protocol.VERDICTS, *protocol.RIVALS),
    trial_columns=("condition", "verdict"),
    shown=("self_vs_other", "self_vs_sham", "self_vs_user", "accuracy", "position_bias"),
    description=description.CREDIT,
    pairings=description.pairings,
    wordings=len(protocol.WORDINGS),
    takes_threshold=True,
    variants=Variants(("turns", "pairwise"), exclusive=(("turns", "pairwise"),)),
)

PLACE = 3
PROBES = (CREDIT, refinement.TRANSLATION, refinement.COVERAGE, refinement.MATHS, judge.JUDGE)
