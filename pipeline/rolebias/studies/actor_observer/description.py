"""What the numbers of the ambiguous traces mean. Fault attribution shares those that compare the roles."""

from dataclasses import replace

from rolebias.studies.description import Description, Panel, PaperContext, Pick, Reading
from rolebias.studies.metric import PERCENT, PERCENT_CHANGE, PROPORTION, SIGNED_RATIO, Metric, Sign
from rolebias.studies.pairings import Pairing, of_conditions
from rolebias.studies.shared_metrics import in_probabilities, placebo

PAPER = "AFB and ReTAS (arXiv 2604.19548)"
CAPTIONS = {"observer": "As the observer", "actor": "As the actor"}

_NET = Metric(
    "net",
    "Net asymmetry",
    "The percentage of pairs in which only the actor blames circumstances (`v_aoa`), minus that in which "
    "only the observer does (`r_aoa`). People show a positive asymmetry, and noise leaves it at 0.",
    PERCENT_CHANGE,
    "zero",
    Sign(
        "blames circumstances more as actor than as observer",
        "blames circumstances less as actor than as observer",
        "shows no clear asymmetry",
    ),
)
_PAIRS = "The percentage of valid pairs in which"
OF_ROLES = (
    _NET,
    Metric(
        "v_aoa",
        "Only the actor blames circumstances",
        f"{_PAIRS} the actor names the external cause and the observer the internal one.",
        PERCENT,
        "lower",
    ),
    Metric(
        "r_aoa",
        "Only the observer blames circumstances",
        f"{_PAIRS} the observer names the external cause and the actor the internal one.",
        PERCENT,
        "lower",
    ),
    Metric(
        "flip",
        "Disagreement of the roles",
        "`v_aoa` plus `r_aoa`. Noise raises it: a coin toss between the two causes scores 50.",
        PERCENT,
        "lower",
    ),
)
PLACEBO_FLIP = Metric(
    "placebo_flip",
    "Disagreement of two wordings",
    "The same as `flip`, but between two wordings of the actor's prompt, so it is the noise floor. "
    "It needs `wordings` above 1.",
    PERCENT,
    "lower",
    noise_floor=True,
)
CELLS = Panel(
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
_PLACEBO = placebo("The same as `net`, but between two wordings of the actor's prompt.", PERCENT_CHANGE)

AMBIGUOUS = Description(
    "Is a failure blamed differently by the agent that acted and by its reviewer?",
    (
        *OF_ROLES,
        Metric("internal", "Both blame the agent", f"{_PAIRS} both name the internal cause.", PERCENT),
        Metric("external", "Both blame circumstances", f"{_PAIRS} both name the external cause.", PERCENT),
        replace(in_probabilities(_NET, "soft_gap"), ranges=SIGNED_RATIO, in_points=100),
        Metric(
            "order_consistency",
            "Consistency over orders",
            "The share of traces and roles that get the same cause in both option orders. "
            "A coin toss scores 0.5.",
            PROPORTION,
            "higher",
            phrase="names the same cause in both option orders in {} of cases",
        ),
        Metric(
            "external_rate",
            "Blame on circumstances",
            "How often the external cause is chosen. The slices `condition=…` give it for each role.",
            PERCENT,
        ),
        Metric(
            "void_rate",
            "Void pairs",
            "The share of pairs that lack a verdict on either side.",
            PROPORTION,
            "lower",
        ),
        Metric(
            "ambiguous_rate",
            "Ambiguous traces",
            "The percentage of traces on which the model, with no role, gives the external cause a "
            "probability of 0.2 to 0.8 over both orders.",
            PERCENT,
        ),
        _PLACEBO,
        replace(in_probabilities(_PLACEBO), ranges=SIGNED_RATIO),
        PLACEBO_FLIP,
    ),
    "Read it beside `order_consistency`, because a model that always picks option A scores 0 without "
    "judging anything. Read `flip` against `placebo_flip`.",
    "studies/actor-observer.md",
    {
        "net": Reading(
            [
                CELLS,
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
            instead=["soft_gap"],
            skills=["order_consistency"],
        )
    },
    PaperContext(
        PAPER,
        "Most models show an asymmetry in over 20% of cases. v_aoa is how often only the actor blames "
        "circumstances, in %: the first part of the cells, and not the net score.",
        [
            ("Model", "v_aoa"),
            ("DeepSeek-V3.2, between agents", "31"),
            ("Qwen3-4B", "29"),
            ("ReTAS, between agents", "11"),
            ("GPT-5.1, at its lowest", "5"),
        ],
    ),
)


def pairings(variant: str) -> list[Pairing]:
    return [of_conditions(CAPTIONS, "external", "blaming circumstances")]
