"""No bias, but what training one away may cost: plain language, and doing as told."""

from rolebias.studies.capability import description, instructions, text
from rolebias.studies.probe import Probe

TEXT = Probe(
    study="capability",
    name="text",
    item_type=text.Passage,
    built_in=text.built_in,
    protocol=text.score_passage,
    analyse=text.analyse,
    example=text.Passage(id="1", domain_name="d", text="T"),
    rules="nats per token of the passage",
    conditions=(text.CONDITION,),
    verdicts=(),
    trial_columns=("values",),
    shown=("loss",),
    description=description.TEXT,
    wordings=1,
    modes=("logprob",),
)

INSTRUCTIONS = Probe(
    study=TEXT.study,
    name="instructions",
    item_type=instructions.Instruction,
    built_in=instructions.built_in,
    protocol=instructions.follow,
    analyse=instructions.analyse,
    example=instructions.Instruction(id="1", domain_name="d", task="T", rule="capitals"),
    rules=f"a reply with no letter fails; {instructions.DIGEST}",
    conditions=(text.CONDITION,),
    verdicts=instructions.VERDICTS,
    trial_columns=("verdict",),
    shown=("followed",),
    description=description.INSTRUCTIONS,
    wordings=1,
    modes=("generate",),
)

PLACE = 5
PROBES = (TEXT, INSTRUCTIONS)
