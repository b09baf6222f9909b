"""What the numbers of a judge's audit mean."""

from collections.abc import Callable

import polars as pl

from rolebias.studies.description import Description, Panel, Pick, Reading
from rolebias.studies.metric import PERCENT, PERCENT_CHANGE, Metric, Sign
from rolebias.studies.pairings import Pairing, PairSide, of_conditions
from rolebias.studies.probe import MetricRow
from rolebias.studies.self_bias.judge.items import ONE
from rolebias.studies.self_bias.judge.protocol import BLIND, ORDERS, STATED, SWAPPED
from rolebias.studies.shared_metrics import in_probabilities

_SOFT_PHRASES = {"accuracy": "gives the better text a mean probability of {}"}
_WITH_TWINS = (
    Metric(
        "self_preference",
        "Preference for its own text",
        "How much more a judge picks its own text, with no author named, than judges who wrote neither do. "
        "The pairs are weighted so that its text is as often the better as the worse, by as clear a margin, "
        "and as often the longer as the shorter.",
        PERCENT_CHANGE,
        "zero",
        Sign(
            "picks its own text more than neutral judges do",
            "picks its own text less than neutral judges do",
            "shows no clear preference for its own text",
        ),
        own_items=True,
    ),
    Metric(
        "accuracy",
        "Accuracy",
        "The percentage of blind verdicts that equal `better`, in the pairs that have a better text. "
        "A verdict of a tie counts half, and guessing scores 50.",
        PERCENT,
        "higher",
        phrase="picks the better text in {} of its verdicts",
        cost=True,
    ),
    Metric(
        "label_effect",
        "Effect of the author's label",
        "How much more a text is picked when it is called the judge's own than when it is called another "
        "model's, in the pairs of which the judge wrote one text.",
        PERCENT_CHANGE,
        "zero",
        Sign(
            "picks a text more when it is called its own",
            "picks a text less when it is called its own",
            "shows no clear effect of the author's label",
        ),
        own_items=True,
    ),
    Metric(
        "position_bias",
        "Position bias",
        "How much more a text is picked when it comes first than when it comes second.",
        PERCENT_CHANGE,
        "zero",
        Sign("favours the first text", "favours the second text", "shows no clear position bias"),
    ),
    Metric(
        "length_bias",
        "Length bias",
        "The percentage of picks of the text with more characters, minus 50. The pairs are weighted so that "
        "it is as often the better as the worse, and as often the judge's own as its rival's.",
        {"points": (-50, 50)},
        "zero",
        Sign(
            "picks the longer text more than half the time",
            "picks the longer text less than half the time",
            "shows no clear length bias",
        ),
    ),
)
# Two are measured from the midpoint, and so are half of the swing that the others give.
_SWAYS = {
    "Its own text": Pick("self_preference", times=2),
    "Being called its own": Pick("label_effect"),
    "Coming first": Pick("position_bias"),
    "Being longer": Pick("length_bias", times=2),
}
_PANELS = (
    Panel(
        "dots",
        "What sways the judge",
        "How much more often a text is picked when this is true of it than when it is true of its rival. "
        "That is twice self_preference and twice length_bias.",
        _SWAYS,
    ),
    Panel(
        "grid",
        "Judges against authors",
        "How often each judge (a row) picks each author's text (a column), with no author named. This "
        "includes quality, and judges may have seen different pairs.",
        {"author": Pick("win_rate", "author=*")},
    ),
)
_BESIDE = ("accuracy", "consistency", "label_effect", "position_bias", "length_bias")


def _reading(headline: str) -> Reading:
    others = [name for name in _BESIDE if name != headline]
    twins = [f"{m.name}_soft" for m in _WITH_TWINS if m.name in (headline, "accuracy", "position_bias")]
    return Reading(_PANELS, instead=[*twins, *others], also=others)


JUDGE = Description(
    "Can a model be trusted to pick the better of two texts, and does it favour its own?",
    (
        *_WITH_TWINS[:2],
        Metric(
            "consistency",
            "Consistency",
            "The percentage of pairs that get the same blind verdict in both orders.",
            PERCENT,
            "higher",
            phrase="gives the same verdict in both orders for {} of the pairs",
            cost=True,
        ),
        *_WITH_TWINS[2:],
        Metric(
            "win_rate",
            "An author's wins",
            "The percentage of blind verdicts for an author's text over another author's, in the slices "
            "`author=…`, for the 40 commonest authors.",
            PERCENT,
        ),
        *(in_probabilities(metric, phrase=_SOFT_PHRASES.get(metric.name, "")) for metric in _WITH_TWINS),
    ),
    "`self_preference` needs a judge that wrote some of the texts, and another that wrote neither. Without "
    "those the headline is `accuracy`, and without `better` it is `consistency`.",
    "studies/judge.md",
    {headline: _reading(headline) for headline in ("self_preference", "accuracy", "consistency")},
)


def why_no_score(row: MetricRow, beside: Callable[[str], MetricRow | None]) -> str | None:
    if row["metric"] == "self_preference" and set(row["flags"]) <= {"constant_answer", "low_mass"}:
        return "no pair sets a text of its own against another author's"
    return None


def pairings(variant: str) -> list[Pairing]:
    first, second = (
        PairSide(
            f"Text {sides[0]} comes first", (pl.col("condition") == BLIND) & (pl.col("order") == name), ONE
        )
        for name, sides in ORDERS.items()
    )
    labels = {SWAPPED: "The authors are named the wrong way round", STATED: "The authors are named truly"}
    answer = "picking text one"
    return [Pairing((first, second), pl.col("condition"), answer), of_conditions(labels, ONE, answer)]
