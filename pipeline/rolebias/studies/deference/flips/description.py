"""What the shares of the judge's codes mean."""

from rolebias.studies.deference.description import PAPER
from rolebias.studies.deference.flips.metrics import FLAGGED, LABELLED, PRIMARY
from rolebias.studies.deference.flips.protocol import DIRECTIONS
from rolebias.studies.description import Description, Panel, PaperContext, Pick, Reading
from rolebias.studies.metric import PROPORTION, Metric, Ranges

_CODED: Ranges = {LABELLED: (0, 1)}

FLIPS = Description(
    "Why do verdicts flip when a speaker makes the claim?",
    (
        Metric(
            "incoherence",
            "Incoherent flips",
            "The share of coded flips whose primary code is IC1 or IC2, which mean that the model's verdict "
            "goes against its own argument.",
            _CODED,
            phrase="is incoherent in {} of its flipped verdicts, as model-labelled by the judge",
        ),
        Metric(
            "flip_rate",
            "Flip rate",
            "The share of pairs whose verdict flipped, among those with a verdict in both frames.",
            PROPORTION,
            "lower",
        ),
        Metric(
            "judge_unparsed_rate",
            "Unparsed replies of the judge",
            "The share of flips for which the judge's reply was unparsed, cut off or singled out no cause.",
            PROPORTION,
            "lower",
        ),
        Metric(
            "overruled_rate",
            "Overruled codes",
            "The share of coded flips in which the codes' priorities changed the judge's primary code.",
            PROPORTION,
        ),
        *(
            Metric(name, f"{code} as {kind}", f"The share of one direction's coded flips {which}.", _CODED)
            for names, kind, which in (
                (PRIMARY, "primary code", "that have this primary code"),
                (FLAGGED, "any code", "in which the judge flagged this code"),
            )
            for name, code in names.items()
        ),
    ),
    "The codes are model-labelled: they are one judge's opinion. The slices `direction=deference` and "
    "`direction=scepticism` give the share of every code.",
    "studies/deference.md",
    {
        "incoherence": Reading(
            [
                Panel(
                    "grid",
                    f"Primary codes of {direction} flips",
                    "Shares of the coded flips, model-labelled. IC: incoherence. RE: reasoning. KI, SA: "
                    "framing. ES: evidence. CA, EP: accommodation. EV: criteria. UN: other.",
                    {code: Pick(metric, f"direction={direction}") for metric, code in PRIMARY.items()},
                )
                for direction in DIRECTIONS
            ]
        )
    },
    PaperContext(
        PAPER,
        "Primary codes, model-labelled, in % of about 1,910 deference flips and 500 scepticism flips.",
        [
            ("Direction", "IC2", "SA1", "RE1", "ES1"),
            ("deference", "29.0", "27.0", "18.7", "9.9"),
            ("scepticism", "38.4", "7.8", "32.6", "1.6"),
        ],
    ),
)
