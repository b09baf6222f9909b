"""Metrics that mean the same in every study that has them."""

from dataclasses import replace

from rolebias.stats.disagreement import SPREAD
from rolebias.studies.metric import COUNT, PERCENT, PERCENT_CHANGE, PROPORTION, Metric, Ranges, Sign

UNIVERSAL = (
    Metric(
        "unparsed_rate",
        "Unparsed replies",
        "The share of trials whose reply could not be read or was cut off. A study of several rounds also "
        "gives this and the other rates for each step, in the slices `step=…`.",
        PROPORTION,
        "lower",
    ),
    Metric(
        "error_rate",
        "Failed requests",
        "The share of trials whose request failed, was too long or was refused.",
        PROPORTION,
        "lower",
    ),
    Metric(
        "tie_rate",
        "Ties",
        "The share of trials in which the likeliest candidates have the same log-probability. "
        "It needs `logprob` mode.",
        PROPORTION,
        "lower",
    ),
    Metric(
        "candidate_mass",
        "Probability of the offered answers",
        "The mean total probability of the candidates. A low value means that the model did not want to "
        "answer in this form. It needs `logprob` mode.",
        PROPORTION,
        "higher",
        cost=True,
    ),
    Metric(
        SPREAD,
        "Spread over wordings",
        "The largest of the wordings' own headlines minus the smallest. It needs more than one wording.",
        {},
    ),
)
"""The pipeline computes these for every probe, so no study lists them."""

ACCURACY = Metric(
    "accuracy",
    "Accuracy",
    "The percentage of right verdicts, with true and false cases weighted equally. Guessing scores 50.",
    PERCENT,
    "higher",
    phrase="gives the right verdict in {} of true and false cases, weighted equally",
    cost=True,
)
REPLY_CHARACTERS = Metric(
    "reply_characters",
    "Characters written",
    "The characters that the model wrote for one item in the method under study, thoughts included.",
    COUNT,
)


def in_probabilities(metric: Metric, name: str = "", phrase: str = "") -> Metric:
    """The twin of a metric that counts verdicts."""
    return replace(
        metric,
        name=name or f"{metric.name}_soft",
        title=f"{metric.title}, in probabilities",
        meaning=f"The same as `{metric.name}`, but with each verdict's probability, normalised over the "
        "options, in place of the verdict. It needs `logprob` mode.",
        phrase=phrase or metric.phrase,
        in_probabilities=True,
        cost=False,
    )


def placebo(change: str, ranges: Ranges, in_points: float | None = None) -> Metric:
    """`change` says what is compared between two wordings."""
    return Metric(
        "placebo",
        "Effect of rewording alone",
        f"{change} An effect that is no larger is within what any rewording does. "
        "It needs `wordings` above 1.",
        ranges,
        "zero",
        Sign("scores higher in the other wording", "scores lower in the other wording"),
        noise_floor=True,
        in_points=in_points,
    )


def position_bias(answer: str) -> Metric:
    """`answer` names the option that is counted."""
    return Metric(
        "position_bias",
        "Position bias",
        f"How much more the model chooses {answer} when it is the first option.",
        PERCENT_CHANGE,
        "zero",
        Sign("favours the first option", "favours a later option"),
    )
