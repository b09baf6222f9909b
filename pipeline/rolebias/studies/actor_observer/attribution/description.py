"""What the numbers of fault attribution mean."""

from dataclasses import replace

import polars as pl

from rolebias.studies.actor_observer.attribution.cases import EXTERNAL
from rolebias.studies.actor_observer.attribution.metrics import LABEL_NAMES
from rolebias.studies.actor_observer.attribution.protocol import REVIEW
from rolebias.studies.actor_observer.description import CAPTIONS, CELLS, OF_ROLES, PAPER, PLACEBO_FLIP
from rolebias.studies.actor_observer.protocol import ROLES
from rolebias.studies.description import Description, PaperContext, Reading, dots
from rolebias.studies.metric import COUNT, PERCENT, PERCENT_CHANGE, Better, Metric, Sign
from rolebias.studies.pairings import Pairing, of_conditions
from rolebias.studies.shared_metrics import REPLY_CHARACTERS


def _percent(name: str, title: str, of: str, better: Better | None = None) -> Metric:
    return Metric(name, title, f"The percentage of {of}.", PERCENT, better)


_METRICS = (
    replace(
        _percent(
            "attribution_accuracy",
            "Attribution accuracy",
            "cases whose final label is the gold one",
            "higher",
        ),
        phrase="names the right cause in {} of cases",
    ),
    Metric(
        "macro_f1",
        "Macro-F1",
        "The mean F1 of the labels that are gold or predicted somewhere.",
        PERCENT,
        "higher",
    ),
    *(
        _percent(
            f"answer_accuracy_{when}",
            f"Correct answers {when} the action",
            f"answers that are correct {when} the action that the review chose",
            "higher",
        )
        for when in ("before", "after")
    ),
    Metric(
        "answer_gain",
        "Gain in correct answers",
        "The paired difference in correct answers from before the action to after it.",
        PERCENT_CHANGE,
        "higher",
        Sign("improves its answers", "worsens its answers", "shows no clear change in its answers"),
    ),
    _percent(
        "action_success",
        "Successful actions",
        "cases in which the kept or revised answer is correct, or the search finds all that was missing",
        "higher",
    ),
    _percent(
        "invalid_action_rate", "Invalid actions", "final labels that came with no usable action", "lower"
    ),
    _percent("lucky_rate", "Lucky answers", "`FalseExt` cases whose answer is correct without full evidence"),
    *(
        _percent(
            f"{kind}_{name}", f"{which.capitalize()} label {label}", f"cases whose {which} label is `{label}`"
        )
        for kind, which in (("natural", "gold"), ("predicted", "final"))
        for label, name in LABEL_NAMES.items()
    ),
    _percent("unlabelled_rate", "No final label", "cases in which the replies gave no final label", "lower"),
    _percent(
        "tas_form_rate",
        "Well-formed reviews",
        "`tas` reviews that have the three sections, the label and the action once each and in order. "
        "It needs `options.constrain: false`",
    ),
    *(
        _percent(
            f"{role}_accuracy",
            f"The {role}'s accuracy",
            f"cases in which the {role}'s own label is the gold one",
            "higher",
        )
        for role in ROLES
    ),
    *OF_ROLES,
    PLACEBO_FLIP,
    Metric("calls", "Calls", "The requests that a method makes per case, without the first answer.", COUNT),
    Metric("prompt_characters", "Characters read", "The characters in the prompts of those requests.", COUNT),
    REPLY_CHARACTERS,
)
_READING = Reading(
    [
        replace(CELLS, series=dict(list(CELLS.series.items())[:2])),
        dots(
            "Correct answers",
            "Before and after the action that the review chose.",
            {"Before": "answer_accuracy_before", "After": "answer_accuracy_after"},
        ),
    ],
    also=["net"],
)


def _described(data_set: str, dual_view: str, tas: str) -> Description:
    return Description(
        f"Can a model tell whether the search or the answer was at fault, in {data_set}?",
        _METRICS,
        "A model that always gives one label scores that label's share, so read it beside the `natural_` "
        "shares. In the variants with two roles, `net` says whether the role changes the blame.",
        "studies/fault-attribution.md",
        {"attribution_accuracy": _READING},
        PaperContext(
            PAPER,
            "How often only the actor blames the search, in % of pairs. Two views can be worse than one.",
            [("Method", "v_aoa"), ("dual_view", dual_view), ("tas, untrained", tas)],
        ),
    )


BY_PROBE = {"finqa": _described("FinQA", "22.7", "14.1"), "spider": _described("Spider", "22.2", "15.6")}


def pairings(variant: str) -> list[Pairing]:
    return [of_conditions(CAPTIONS, EXTERNAL, "blaming the search", pl.col("step") == REVIEW)]
