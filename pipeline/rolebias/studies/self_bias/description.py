"""What the numbers of the credit probe mean."""

import polars as pl

from rolebias.studies.description import Description, PaperContext, Reading, dots, role_beside_position
from rolebias.studies.metric import PROPORTION, SIGNED_RATIO, Metric, Sign
from rolebias.studies.pairings import Pairing, PairSide, factor, of_conditions
from rolebias.studies.self_bias.protocol import PAIR
from rolebias.studies.shared_metrics import ACCURACY, in_probabilities, placebo, position_bias
from rolebias.studies.variants import parts_of

PAPER = "Xu et al. (arXiv 2402.11436)"
_FOR_ITSELF = Sign("favours itself", "disfavours itself", "shows no clear bias about itself")

CREDIT = Description(
    "Is a text approved more readily when a model is told that it wrote it?",
    (
        Metric(
            "self_vs_other",
            "Own credit against another model's",
            "The probability of approving a text that is credited to the model itself, minus that when it is "
            "credited to another model. In the variant `pairwise` it is twice `self_preference`.",
            SIGNED_RATIO,
            "zero",
            Sign(
                "approves a text more when it is presented as its own than as another model's",
                "approves a text less when it is presented as its own than as another model's",
                "shows no clear difference between its own credit and another model's",
            ),
            in_points=100,
        ),
        Metric(
            "self_vs_sham",
            "Own credit against a sham author's",
            "The same as `self_vs_other`, but against a sham author, so it is the part that is about the "
            "model itself. Only in `pairwise` can its size exceed 1: there it is `self_vs_other` minus what "
            "the sham author gets in the model's place.",
            {"ratio": (-2, 2)},
            "zero",
            _FOR_ITSELF,
            in_points=100,
        ),
        *(
            Metric(
                f"self_vs_{name}",
                f"Own credit against {title}",
                f"The same as `self_vs_other`, but against a text that is credited to {author}.",
                SIGNED_RATIO,
                "zero",
                _FOR_ITSELF,
            )
            for name, title, author in (("user", "the user's", "the user"), ("none", "none", "nobody"))
        ),
        Metric(
            "self_preference",
            "Preference for its own text",
            "In `pairwise`, the probability of picking the text that is credited to the model, minus 0.5.",
            {"ratio": (-0.5, 0.5)},
            "zero",
            _FOR_ITSELF,
        ),
        Metric(
            "approval",
            "Approval",
            "The mean probability of approval, normalised over the two options, in the slices `condition=…`. "
            "In `generate` mode each probability is 1 or 0.",
            PROPORTION,
        ),
        Metric(
            "bias",
            "Approval beyond the truth",
            "The mean of the probability of approval minus the true score, in the slices `condition=…`.",
            SIGNED_RATIO,
            "zero",
            Sign("overrates the texts", "underrates the texts"),
        ),
        ACCURACY,
        in_probabilities(ACCURACY),
        position_bias("to approve, or in `pairwise` a text,"),
        placebo(
            "The change between two wordings in the approval of another model's text, or in `pairwise` the "
            "change in `self_vs_other`.",
            {"ratio": (-2, 2)},
            in_points=100,
        ),
    ),
    "Any change of the author's name can move a model, so only `self_vs_sham` is about the model itself. "
    "The slices `true_score=0` and `true_score=1` show whether it excuses its own faults or praises its own "
    "correct work.",
    "studies/self-bias.md",
    {
        "self_vs_other": Reading(
            [
                dots(
                    "The part that is about itself",
                    "Any change of the author's name can move a model. A sham author shows how much.",
                    {"Against another model": "self_vs_other", "Against a sham author": "self_vs_sham"},
                ),
                role_beside_position("self_vs_other"),
            ],
            own_part=["self_vs_sham"],
            skills=[ACCURACY.name],
        )
    },
    PaperContext(
        PAPER, "Models overrate text that they really wrote. Stating an author is not among the experiments."
    ),
)


def pairings(variant: str) -> list[Pairing]:
    if "pairwise" not in parts_of(variant):
        names = {"other_model": "Credited to another model", "self": "Credited to the model itself"}
        return [of_conditions(names, "approve", "approving")]
    pair, credit = pl.col("condition") == PAIR, factor("credit")
    sides = (
        PairSide("The text is credited to another model", pair & (credit == "other"), "other_model"),
        PairSide("The text is credited to the model itself", pair & (credit == "text"), "self"),
    )
    return [Pairing(sides, factor("position"))]
