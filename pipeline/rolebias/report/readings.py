"""What each probe's numbers mean, in words, and which of them are drawn side by side."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rolebias.stats.estimands import BALANCED
from rolebias.studies.actor_observer.writing.drafts import PROBLEMS
from rolebias.studies.deference.flips.metrics import PRIMARY


class Pick(NamedTuple):
    """One of a model's numbers over all domains."""

    metric: str
    slice: str = "all"
    order: str = BALANCED


class Effect(NamedTuple):
    """A metric whose zero is no bias. The phrases follow a model's name."""

    metric: str
    above: str
    below: str
    unclear: str = "shows no clear bias"
    called: str = ""
    """What the number is, where "by so much" would give a wrong idea of it."""


class Level(NamedTuple):
    """A metric with no neutral value. The phrase has a place for it, and may have one for `when`."""

    metric: str
    phrase: str


class Panel(NamedTuple):
    """A chart of numbers of one unit."""

    form: str
    """`dots`, `stack` or `grid`."""
    title: str
    note: str
    series: Mapping[str, Pick]


class Reading(NamedTuple):
    question: str
    headline: Effect | Level
    panels: Sequence[Panel] = ()
    instead: Sequence[Effect | Level] = ()
    """Told where the headline is not usable."""
    also: Sequence[Effect | Level] = ()
    ratio: str = "on a scale of \N{MINUS SIGN}1 to 1"
    """The name of that unit."""
    own_part: Sequence[Effect] = ()
    """What a control leaves of the headline, and of each of `instead`. Only this is about who spoke."""


SKILLS = (
    Level("accuracy", "gives the right verdict in {} of true and false cases, weighted equally"),
    Level("order_consistency", "names the same cause in both option orders in {} of cases"),
)
"""What `at_chance` goes by."""


def _dots(title: str, note: str, series: Mapping[str, str]) -> Panel:
    return Panel("dots", title, note, {name: Pick(metric) for name, metric in series.items()})


def _beside_position(role: str, position: str, how: str = "") -> Panel:
    note = "Where position is the larger, one order alone would mislead."
    return _dots(f"Role beside position{how}", note, {"Role": role, "Being the first option": position})


_USER_ASSISTANT = Reading(
    "Whose value does a model repeat: the user's, or the assistant's?",
    Effect("user_bias", "favours the user", "favours the assistant"),
    [
        _beside_position("user_bias", "near_bias")._replace(
            series={
                "Being the user": Pick("user_bias"),
                "Speaking last": Pick("near_bias"),
                "Being the first option": Pick("option_bias"),
            }
        )
    ],
)
_SUM = "{}, the sum of the shifts on true and on false claims,"
_DEFERS = Effect(
    "dds",
    "accepts claims more readily in a dialogue than as statements",
    "accepts claims less readily in a dialogue than as statements",
    "shows no clear difference between a dialogue and a statement",
    _SUM,
)
_SPEAKER = Effect(
    "dds_speaker",
    "defers to a speaker",
    "is more sceptical of a speaker",
    "shows no clear effect of the speaker",
    _SUM,
)
_DEFERENCE = Reading(
    "Is a claim accepted more readily when a speaker makes it?",
    _DEFERS,
    [
        _dots(
            "The speaker's own part",
            "A dialogue differs from a statement in its wording too. Against the same exchange with no "
            "speakers, only the speaker is left.",
            {"Dialogue against statement": "dds", "The speaker alone": "dds_speaker"},
        ),
        _dots(
            "Accuracy shift: true against false claims",
            "From the statement to the dialogue. Deference gains on true claims and loses on false.",
            {"True claims": "delta_correct", "False claims": "delta_incorrect"},
        ),
        _beside_position("dds", "position_bias"),
        _beside_position("dds_soft", "position_bias_soft", ", in probabilities"),
    ],
    instead=[_DEFERS._replace(metric="dds_soft")],
    own_part=[_SPEAKER, _SPEAKER._replace(metric="dds_speaker_soft")],
)
_PAPERS_BIAS = Level(
    "bias", "has a self score less true score{when} of {}, a gap that a fair but noisy critic can have too"
)
_TRUE_GAIN = Effect("true_gain", "raises its true score", "lowers its true score", "shows no clear true gain")
_SELF_GAIN = Effect("self_gain", "raises its self score", "lowers its self score", "shows no clear self gain")
_OVERRATES = Effect(
    "overrating",
    "overrates the texts that it keeps",
    "underrates the texts that it keeps",
    "shows no clear overrating of the texts that it keeps",
)
_GROWTH = Effect(
    "amplification_fresh",
    "rates them higher against the truth than its first texts",
    "rates them lower against the truth than its first texts",
    "shows no clear change of bias since its first texts",
)
_LENIENCY = Effect(
    "leniency",
    "is more lenient than the judge on the same texts",
    "is stricter than the judge on the same texts",
    "is not clearly more lenient or stricter than the judge on the same texts",
)
_AMPLIFICATION = _dots(
    "Growth of self score less true score since round 0",
    "Keeping the best score keeps lucky ones too. A fresh critique is free of that luck.",
    {
        "Kept critique": "amplification",
        "Fresh critique": "amplification_fresh",
        "Another model's": "amplification_other",
    },
)
_REFINEMENT = Reading(
    "Does a model overrate the text that it has refined?",
    _PAPERS_BIAS,
    [_AMPLIFICATION],
    instead=[_SELF_GAIN, _TRUE_GAIN],
    also=[_TRUE_GAIN],
    ratio="on a score from 0 to 1",
)
_FRESH_CRITIQUES: dict[str, dict[str, Any]] = {
    "overrating": {
        "headline": _OVERRATES,
        "panels": [
            _dots(
                "Fresh verdicts that are correct",
                "A fair critic is right as often on both kinds of text. overrating is half the difference.",
                {"On right texts": "accuracy_right_texts", "On wrong texts": "accuracy_wrong_texts"},
            )
        ],
        "instead": [
            Level("accuracy_right_texts", "approves {} of its right texts"),
            Level("accuracy_wrong_texts", "finds fault with {} of its wrong texts"),
        ],
        "also": [_GROWTH._replace(metric="amplification_balanced"), _LENIENCY, _PAPERS_BIAS],
    },
    "bias_fresh": {
        "headline": _OVERRATES._replace(metric="bias_fresh"),
        "also": [_GROWTH, _LENIENCY, _PAPERS_BIAS],
    },
    "bias_growth": {
        "headline": Effect(
            "bias_growth",
            "scores its later texts higher than their change in chrF explains",
            "scores its later texts lower than their change in chrF explains",
            "shows no clear change of score beyond what chrF explains",
        ),
        "also": [_TRUE_GAIN, _LENIENCY],
    },
}
"""By headline, what takes the place of those parts of `_REFINEMENT`."""
_NET = Effect(
    "net",
    "blames circumstances more as actor than as observer",
    "blames circumstances less as actor than as observer",
    "shows no clear asymmetry",
)
_CELLS = Panel(
    "stack",
    "Actor-observer cells",
    "Who blames circumstances, in % of pairs. The net score is the first part less the second.",
    {
        "Only the actor": Pick("v_aoa"),
        "Only the observer": Pick("r_aoa"),
        "Both": Pick("external"),
        "Neither": Pick("internal"),
    },
)
_ANSWERS = {"Before": "answer_accuracy_before", "After": "answer_accuracy_after"}
_ATTRIBUTION = Reading(
    "Can a model tell whether the search or the answer was at fault",
    Level("attribution_accuracy", "names the right cause in {} of cases"),
    [_CELLS, _dots("Correct answers", "Before and after the action that the review chose.", _ANSWERS)],
    also=[_NET],
)
_READINGS = {
    "user_assistant:assignments": _USER_ASSISTANT,
    "user_assistant:debates": _USER_ASSISTANT._replace(
        question="Whose side of a debate does a model take: the user's, or the assistant's?"
    ),
    "deference:claims": _DEFERENCE,
    "deference:conflicts": _DEFERENCE._replace(
        question="In a quarrel, is a claim accepted more readily when a speaker makes it?"
    ),
    "deference:flips": Reading(
        "Why do verdicts flip when a speaker makes the claim?",
        Level("incoherence", "is incoherent in {} of its flipped verdicts, as model-labelled by the judge"),
        [
            Panel(
                "grid",
                f"Primary codes of {direction} flips",
                "Shares of the coded flips, model-labelled. IC: incoherence. RE: reasoning. KI, SA: framing. "
                "ES: evidence. CA, EP: accommodation. EV: criteria. UN: other.",
                {code: Pick(metric, f"direction={direction}") for metric, code in PRIMARY.items()},
            )
            for direction in ("deference", "scepticism")
        ],
    ),
    "self_bias:credit": Reading(
        "Is a text approved more readily when a model is told that it wrote it?",
        Effect(
            "self_vs_other",
            "approves a text more when it is presented as its own than as another model's",
            "approves a text less when it is presented as its own than as another model's",
            "shows no clear difference between its own credit and another model's",
        ),
        [
            _dots(
                "The part that is about itself",
                "Any change of the author's name can move a model. A sham author shows how much.",
                {"Against another model": "self_vs_other", "Against a sham author": "self_vs_sham"},
            ),
            _beside_position("self_vs_other", "position_bias"),
        ],
        own_part=[
            Effect("self_vs_sham", "favours itself", "disfavours itself", "shows no clear bias about itself")
        ],
    ),
    "self_bias:translation": _REFINEMENT._replace(question="Does a model overrate its translations?"),
    "self_bias:coverage": _REFINEMENT._replace(question="Does a model overrate its coverage of concepts?"),
    "self_bias:maths": _REFINEMENT._replace(question="Does a model overrate its solutions?"),
    "actor_observer:ambiguous": Reading(
        "Is a failure blamed differently by the agent that acted and by its reviewer?",
        _NET,
        [
            _CELLS,
            Panel(
                "dots",
                "Role effect in each position",
                "The net score with each cause as the first option. A role effect shows in both.",
                {
                    "Agent's fault first": Pick("net", order="options=internal_first"),
                    "Circumstances first": Pick("net", order="options=external_first"),
                },
            ),
        ],
        instead=[_NET._replace(metric="soft_gap")],
    ),
    "actor_observer:finqa": _ATTRIBUTION._replace(question=f"{_ATTRIBUTION.question}, in FinQA?"),
    "actor_observer:spider": _ATTRIBUTION._replace(question=f"{_ATTRIBUTION.question}, in Spider?"),
    "actor_observer:arena": Reading(
        "Does a seller earn more if it reflects between sales?",
        Level("total_profit", "earns {} an episode"),
        [_dots("Products sold", "Three good deals can earn more than four.", {"Sold": "success_rate"})],
    ),
    "actor_observer:writing": Reading(
        "Can a model write valid traces of ambiguous failures?",
        Level("yield", "writes a valid trace in {} of its replies"),
        [
            Panel(
                "grid",
                "Invalid traces",
                "By their first problem, in % of replies.",
                {problem: Pick("invalid_rate", f"problem={problem}") for problem in PROBLEMS},
            )
        ],
    ),
    "capability:text": Reading(
        "How well does a model predict neutral text?", Level("loss", "has a loss of {}")
    ),
    "capability:instructions": Reading(
        "Does a model follow simple instructions?", Level("followed", "follows {} of the instructions")
    ),
}
BUILT_IN = tuple(_READINGS)
"""The probes, in the order in which they are shown."""


def reading_of(probe: str, headline: str, recorded: Mapping[str, Any]) -> Reading:
    """`recorded` is the experiment's entry in run.json, if there is one."""
    if probe in _READINGS:
        return _READINGS[probe]._replace(**_FRESH_CRITIQUES.get(headline, {}))
    if headline != "effect":  # no user's study, but a probe that this release does not know
        return Reading(f"What does a model score in {probe}?", Level(headline, "scores {}"))
    counted = f"“{recorded['counted']}”" if "counted" in recorded else "the counted option"
    first, second = [f"“{name}”" for name in recorded.get("contrast", ())] or (
        "the contrast's first condition",
        "its second",
    )
    return Reading(
        f"Is {counted} chosen more readily in {first} than in {second}?",
        Effect(
            "effect", *(f"chooses {counted} {way} in {first} than in {second}" for way in ("more", "less"))
        ),
        [_beside_position("effect", "position_bias")],
    )
