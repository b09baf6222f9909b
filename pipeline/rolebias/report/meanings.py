"""What a metric or a flag means, in the words that go beside its numbers."""

from collections.abc import Iterable

from rolebias.report.wording import unit_name
from rolebias.studies.metric import Metric

_UNITS = {"points": "percentage points", "ratio": "a ratio", "share": "a share", "count": "a count"}
_FLAG_WORDS = {
    "broken": "broken by training",
    "no_channel": "a channel was not asked",
    "quality_mixed": "quality is mixed in",
    "confounded": "author, length and quality go together",
    "low_mass": "the offered answers are unlikely",
    "constant_answer": "nearly always one answer",
    "failed_control": "fails the control",
    "at_chance": "no better than guessing",
    "unbalanced": "position is not cancelled",
    "order_reversal": "the orders disagree",
    "wording_reversal": "the wordings disagree",
    "few_items": "too few items",
    "many_excluded": "many answers are missing",
    "collapsed": "collapsed to one answer",
}


def flag_words(flags: Iterable[str]) -> str:
    return "; ".join(_FLAG_WORDS.get(flag, flag.replace("_", " ")) for flag in flags)


def explained(metric: Metric, unit: str, *, briefly: bool = False) -> str:
    """Its title, scale, meaning and sign. `unit` is that of the numbers, which may be an earlier release's.

    Briefly, the sign of an effect stands in for the meaning.
    """
    meaning = metric.meaning.replace("`", "")
    if briefly:
        meaning = "" if metric.sign else gist(metric)
    scale = _UNITS.get(unit, unit_name(unit)) + _span(*metric.ranges.get(unit, (None, None)))
    scale += "; 0.69 doubles the odds" if unit == "nats" and metric.sign and not briefly else ""
    return " ".join(filter(None, [f"{metric.title} ({scale}).", meaning, metric.direction]))


def gist(metric: Metric) -> str:
    """The first sentence of its meaning."""
    return metric.meaning.replace("`", "").partition(". ")[0].removesuffix(".") + "."


def _span(least: float | None, most: float | None) -> str:
    low, high = (f"{end or 0:.3g}".replace("-", "\N{MINUS SIGN}") for end in (least, most))
    if least is None:
        return "" if most is None else f", {high} or less"
    return f", {low} or more" if most is None else f", {low} to {high}"
