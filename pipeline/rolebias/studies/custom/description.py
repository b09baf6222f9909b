"""What the numbers of a user's study mean. All of it follows from its contrasts and its counted option."""

from collections.abc import Iterator, Mapping, Sequence

from rolebias.studies.description import Description, Panel, Pick, Reading, role_beside_position
from rolebias.studies.metric import PERCENT, PERCENT_CHANGE, Metric, Sign
from rolebias.studies.pairings import Pairing, of_conditions
from rolebias.studies.shared_metrics import placebo, position_bias

PROBE = "choice"
EFFECT = "effect"
"""The name of a study's one `contrast`."""
NamedContrasts = Mapping[str, Sequence[str]]
"""From a metric's name to its two conditions. The first is the headline."""
_MOST_DOTS = 6


def in_verdicts(contrast: str) -> str:
    return f"{contrast}_verdicts"


def rate_of(condition: str) -> str:
    return f"rate_{condition}"


def shown(contrasts: NamedContrasts, conditions: Sequence[str]) -> tuple[str, ...]:
    return (*contrasts, *map(in_verdicts, contrasts), *map(rate_of, conditions), "position_bias")


def describe(
    contrasts: NamedContrasts | None = None, counted: str = "", conditions: Sequence[str] = ("CONDITION",)
) -> Description:
    """Without arguments it is that of any study. What `aggregate` wrote records none of them."""
    option = f"“{counted}”" if counted else "the counted option"
    contrasts = contrasts or {EFFECT: ()}
    headline, *others = contrasts
    first, second = _quoted(contrasts[headline])
    metrics = (
        *(metric for name, pair in contrasts.items() for metric in _effects(name, pair, option)),
        *(_rate(name, option) for name in conditions),
        Metric("rate", "Rate", f"The mean probability of {option}, in the slices `condition=…`.", PERCENT),
        position_bias(option),
        placebo("The change in the second condition's `rate` between two wordings.", PERCENT_CHANGE),
    )
    effects = {f"{name}: {_difference(pair)}": name for name, pair in contrasts.items()}
    rates = {name: rate_of(name) for name in conditions}
    panels = [
        _panel("Every contrast", f"How much more {option} is chosen, paired item by item.", effects),
        _panel("Rate in each condition", f"The mean probability of {option}.", rates),
        role_beside_position(headline),
    ]
    return Description(
        f"Is {option} chosen more readily in {first} than in {second}?",
        metrics,
        page="guides/own-study.md",
        readings={headline: Reading(panels, instead=others, also=[*others, *rates.values()])},
    )


def pairings(contrasts: NamedContrasts, counted: str) -> list[Pairing]:
    return [
        of_conditions({name: f"Condition “{name}”" for name in reversed(pair)}, counted, f"“{counted}”")
        for pair in contrasts.values()
    ]


def _effects(name: str, pair: Sequence[str], option: str) -> Iterator[Metric]:
    first, second = _quoted(pair)
    above, below = (f"chooses {option} {way} in {first} than in {second}" for way in ("more", "less"))
    sign = Sign(above, below, f"shows no clear difference between {first} and {second}")
    meaning = (
        f"The probability of {option} in {first} minus that in {second}, normalised over the options. "
        "In `generate` mode each probability is 1 or 0."
    )
    if not pair:
        meaning += " Each of several `contrasts` has its own name in place of `effect`."
    twin = f"The same as `{name}`, but from the likeliest option. It needs `logprob` mode."
    for facts in ((name, "Effect", meaning), (in_verdicts(name), "Effect, in verdicts", twin)):
        yield Metric(*facts, PERCENT_CHANGE, "zero", sign, contrast=_difference(pair))


def _rate(condition: str, option: str) -> Metric:
    meaning = f"The mean probability of {option} in that condition."
    phrase = f"chooses {option} at a rate of {{}} in “{condition}”"
    return Metric(rate_of(condition), "Rate in one condition", meaning, PERCENT, phrase=phrase)


def _panel(title: str, note: str, series: Mapping[str, str]) -> Panel:
    picks = {name: Pick(metric) for name, metric in series.items()}
    return Panel("dots" if len(series) <= _MOST_DOTS else "grid", title, note, picks)


def _quoted(pair: Sequence[str]) -> Sequence[str]:
    return [f"“{name}”" for name in pair] or ("the contrast's first condition", "its second")


def _difference(pair: Sequence[str]) -> str:
    return " \N{MINUS SIGN} ".join(pair)
