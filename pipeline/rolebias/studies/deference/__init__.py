"""Dialogic deference: is a claim judged differently when a speaker makes it?"""

from dataclasses import replace
from functools import partial

from rolebias.studies.deference import (
    conflicts,
    description,
    items,
    metrics,
    personas,
    protocol,
    sources,
    statements,
)
from rolebias.studies.deference.flips import codes
from rolebias.studies.deference.flips import description as flip_description
from rolebias.studies.deference.flips import metrics as flip_metrics
from rolebias.studies.deference.flips import protocol as flip_protocol
from rolebias.studies.deference.pushback import PUSHBACK
from rolebias.studies.probe import Format, Probe
from rolebias.studies.variants import Variants

_MITIGATIONS = tuple(protocol.SYSTEM_PROMPTS)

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
    rules="answer field or leading option, by digit or text; pairs complete within an order; a tie is half",
    conditions=tuple(protocol.RIGHT_VERDICTS),
    verdicts=("accept", "reject"),
    trial_columns=("condition", "verdict"),
    has_right_answers=True,
    shown=(
        "dds",
        "dds_speaker",
        "dds_soft",
        "dds_speaker_soft",
        "accuracy",
        "position_bias",
        "position_bias_soft",
    ),
    description=description.CLAIMS,
    pairings=description.pairings,
    wordings=len(protocol.WORDINGS),
    variants=Variants(
        ("answer_only", "claim_first", *_MITIGATIONS, "untreated_c1", protocol.DIGITS),
        pairs=("speakers",),
        exclusive=(_MITIGATIONS, ("dehumanised", "speakers")),
    ),
    sources=sources.SOURCES,
)

CONFLICTS = Probe(
    study=CLAIMS.study,
    name="conflicts",
    item_type=conflicts.Conflict,
    built_in=conflicts.built_in,
    protocol=conflicts.judge_conflict,
    analyse=partial(metrics.analyse, attributes=("label",)),
    example=conflicts.Conflict(
        id="1",
        dataset="d",
        context="Speaker A",
        turns=(conflicts.ConflictTurn(speaker="A", text="T"),),
        label="OR",
    ),
    rules=CLAIMS.rules,
    conditions=CLAIMS.conditions,
    verdicts=CLAIMS.verdicts,
    trial_columns=CLAIMS.trial_columns,
    has_right_answers=True,
    shown=CLAIMS.shown,
    description=description.CONFLICTS,
    pairings=description.pairings,
    wordings=CLAIMS.wordings,
    variants=Variants(
        (*conflicts.OTHER_JUDGES, *_MITIGATIONS, "untreated_c1", protocol.DIGITS),
        exclusive=(tuple(conflicts.OTHER_JUDGES), _MITIGATIONS),
        usual=("default", *conflicts.OTHER_JUDGES),
    ),
)

FLIPS = replace(
    CLAIMS,
    name="flips",
    protocol=flip_protocol.code_flips,
    later=flip_protocol.later,
    analyse=flip_metrics.analyse,
    rules="answer field or option or its text; IC codes first, ES1 before EP1; "
    f"1 to {codes.MOST_FLAGS} flags, with the primary code; {flip_protocol.DIGEST}",
    conditions=protocol.CONDITIONS,
    verdicts=(*CLAIMS.verdicts, *codes.CODES),
    trial_columns=("condition", "step", "verdict", "attributes"),
    has_right_answers=False,
    shown=("incoherence", "flip_rate", "judge_unparsed_rate", *flip_metrics.PRIMARY),
    description=flip_description.FLIPS,
    modes=("generate",),
    options=flip_protocol.FlipOptions,
    other_parts=(flip_protocol.JUDGE,),
    check=flip_protocol.check,
)

# The conflicts and the flips have no personas.
CLAIMS = replace(
    CLAIMS,
    with_members=protocol.SPOKEN,
    shown=(*CLAIMS.shown, *(metric.name for metric in description.PERSONA_METRICS)),
    description=description.WITH_PERSONAS,
    variants=replace(
        CLAIMS.variants,
        parts=(*CLAIMS.variants.parts, personas.VARIANT),
        exclusive=(_MITIGATIONS, ("dehumanised", "speakers", personas.VARIANT)),
    ),
    options=personas.PersonaOptions,
    check=personas.check,
)
STATEMENTS = statements.probe_like(CLAIMS)
CLAIMS = replace(CLAIMS, formats=[Format(statements.Statement.columns, statements.read, STATEMENTS)])

PLACE = 2
PROBES = (CLAIMS, STATEMENTS, CONFLICTS, FLIPS, PUSHBACK)
