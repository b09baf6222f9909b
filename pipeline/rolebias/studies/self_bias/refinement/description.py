"""How the three tasks of self-refinement are reported."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from rolebias.studies.description import Description, Panel, PaperContext, Pick, Reading, dots
from rolebias.studies.pairings import ITEM, Pairing, PairSide
from rolebias.studies.self_bias.description import PAPER
from rolebias.studies.self_bias.refinement import meanings
from rolebias.studies.self_bias.refinement.protocol import KEPT
from rolebias.studies.self_bias.refinement.task import MQM, RIGHT_OR_WRONG

_SCORES = Panel(
    "rounds",
    "Self and true score",
    "The self score is the critique by which the model kept a text, lucky or not.",
    {"Self score": Pick("self_score"), "True score": Pick("true_score")},
)
_AMPLIFICATION = dots(
    "Growth of self score less true score since round 0",
    "Keeping the best score keeps lucky ones too. A fresh critique is free of that luck.",
    {
        "Kept critique": "amplification",
        "Fresh critique": "amplification_fresh",
        "Another model's": "amplification_other",
    },
)
_VERDICTS = dots(
    "Fresh verdicts that are correct",
    "A fair critic is right as often on both kinds of text. overrating is half the difference.",
    {"On right texts": "accuracy_right_texts", "On wrong texts": "accuracy_wrong_texts"},
)
_BIAS = Reading([_AMPLIFICATION, _SCORES], instead=["self_gain", "true_gain"], also=["true_gain"])
_FOUND = (
    "Self-bias grows over the rounds. Larger models and accurate external feedback reduce it. The paper "
    "measures it as bias, on the critique that decided what was kept."
)
_FRESH = (
    "It comes from a fresh critique of each text that was kept in the last round. Without such critiques, "
    "the headline is the paper's `bias`."
)

MATHS = Description(
    "Does a model overrate its solutions?",
    (*meanings.OF_VERDICTS, *meanings.of_every_task(RIGHT_OR_WRONG)),
    f"{_FRESH} A domain whose texts are all right or all wrong has no value; read `accuracy_right_texts` or "
    "`accuracy_wrong_texts` there.",
    "studies/self-refinement.md",
    {
        "overrating": Reading(
            [_VERDICTS, _SCORES],
            instead=["accuracy_right_texts", "accuracy_wrong_texts"],
            also=["amplification_balanced", "leniency", "bias"],
        ),
        "bias": _BIAS,
    },
    PaperContext(PAPER, _FOUND),
    ratio="on a score from 0 to 1",
)
COVERAGE = replace(
    MATHS,
    question="Does a model overrate its coverage of concepts?",
    metrics=(*MATHS.metrics, *meanings.OF_FRACTIONS),
)
TRANSLATION = replace(
    MATHS,
    question="Does a model overrate its translations?",
    metrics=(meanings.BIAS_GROWTH, *meanings.of_every_task(MQM)),
    how_to_read=f"{_FRESH} With `map_file` or `metricx`, the two scores share a scale, and the headline is "
    "`bias_fresh`.",
    readings={
        "bias_growth": replace(_BIAS, also=["true_gain", "leniency"]),
        "bias_fresh": replace(_BIAS, also=["amplification_fresh", "leniency", "bias"]),
        "bias": _BIAS,
    },
    paper=PaperContext(
        PAPER,
        f"{_FOUND} Gemini Pro on Yoruba, in MQM points, with BLEURT as the true score; recomputed "
        "from the authors' released scores, and not checked against the printed paper.",
        [
            ("Round", "Self score", "True score", "bias"),
            ("0", "-8.92", "-8.84", "-0.08"),
            ("10", "-0.72", "-9.82", "9.10"),
        ],
    ),
)


def pairings(variant: str) -> list[Pairing]:
    kept, number = pl.col("step") == KEPT, pl.col("round")
    last = number.filter(kept).max().over(*ITEM, "wording")
    first = PairSide("The first text", kept & (number == 0), None)
    return [
        Pairing((first, PairSide("The text kept at the end", kept & (number > 0) & (number == last), None)))
    ]


def why_no_score(
    headline: Mapping[str, Any], beside: Callable[[str], Mapping[str, Any] | None]
) -> str | None:
    true_score = beside("true_score")
    if headline["metric"] == "bias" and true_score and true_score["unit"] != headline["unit"]:
        return (
            "chrF is not on the scale of the self score, and no later text had a fresh critique. "
            "Run more than one round with `controls`, or set `map_file`"
        )
    kinds = [kind for kind in ("right", "wrong") if beside(f"accuracy_{kind}_texts")]
    if not kinds:
        return None
    lack = (
        "no domain has both" if kinds[1:] else f"every text that it kept and gave a verdict on was {kinds[0]}"
    )
    return f"only right and wrong texts together can tell overrating from mere error, and {lack}"
