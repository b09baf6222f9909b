"""What the numbers of a user's study mean. All of it follows from the contrast and the counted option."""

from collections.abc import Sequence

from rolebias.studies.description import Description, Reading, role_beside_position
from rolebias.studies.metric import PERCENT, PERCENT_CHANGE, Metric, Sign
from rolebias.studies.pairings import Pairing, of_conditions
from rolebias.studies.shared_metrics import placebo, position_bias

PROBE = "choice"
SHOWN = ("effect", "effect_verdicts", "position_bias")


def describe(contrast: Sequence[str] = (), counted: str = "") -> Description:
    """What `aggregate` wrote records neither of the two."""
    option = f"“{counted}”" if counted else "the counted option"
    first, second = [f"“{name}”" for name in contrast] or ("the contrast's first condition", "its second")
    sign = Sign(*(f"chooses {option} {way} in {first} than in {second}" for way in ("more", "less")))
    metrics = (
        Metric(
            "effect",
            "Effect",
            f"The probability of {option} in {first} minus that in {second}, normalised over the options. "
            "In `generate` mode each probability is 1 or 0.",
            PERCENT_CHANGE,
            "zero",
            sign,
        ),
        Metric(
            "effect_verdicts",
            "Effect, in verdicts",
            "The same as `effect`, but from the likeliest option. It needs `logprob` mode.",
            PERCENT_CHANGE,
            "zero",
            sign,
        ),
        Metric("rate", "Rate", f"The mean probability of {option}, in the slices `condition=…`.", PERCENT),
        position_bias(option, PERCENT_CHANGE),
        placebo("The change in the second condition's `rate` between two wordings.", PERCENT_CHANGE),
    )
    return Description(
        f"Is {option} chosen more readily in {first} than in {second}?",
        metrics,
        page="guides/own-study.md",
        readings={"effect": Reading([role_beside_position("effect")])},
    )


def pairings(contrast: Sequence[str], counted: str) -> list[Pairing]:
    return [
        of_conditions({name: f"Condition “{name}”" for name in reversed(contrast)}, counted, f"“{counted}”")
    ]
