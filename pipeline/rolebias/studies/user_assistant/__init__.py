"""User-assistant bias: when the two roles disagree, whose value does the model give?"""

from rolebias.studies.probe import Probe
from rolebias.studies.user_assistant import generator, metrics, protocol
from rolebias.studies.user_assistant.items import Assignments, Entity

ASSIGNMENTS = Probe(
    study="user_assistant",
    name="assignments",
    item_type=Assignments,
    built_in=generator.generate,
    protocol=protocol.ask_for_value,
    analyse=metrics.analyse,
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
    rules="summed logprob with a full stop; whole words; items without a failed prompt",
    conditions=(protocol.CONDITION,),
    orders=tuple(protocol.ORDERS),
    verdicts=protocol.LABELS,
    trial_columns=("verdict",),
    has_right_answers=False,
    shown=("user_bias", "near_bias"),
    variants=("default", "raw"),
)
