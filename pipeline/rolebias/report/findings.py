"""The findings, as plain sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rolebias.report.experiments import (
    ExperimentResults,
    Row,
    Standing,
    excludes_zero,
    standing,
    standing_names,
)
from rolebias.report.readings import SKILLS, Effect, Level, Pick, Reading
from rolebias.report.wording import counted, figures, unit_name
from rolebias.stats.disagreement import SPREAD
from rolebias.stats.flags import CONSTANT, LOW_MASS, PASS_MARK

_BECAUSE = {
    "low_mass": f"in some condition it gave the offered answers under {LOW_MASS:.0%} of its probability",
    "constant_answer": f"in at least one wording or domain, {CONSTANT:.0%} or more of its answers were "
    "one verdict or one position",
    "failed_control": f"in some domain it got under {PASS_MARK:.0%} right where both roles agree",
    "at_chance": "it does not do the task clearly better than guessing",
    "unbalanced": "the orders that were run do not cancel position",
    "order_reversal": "its sign depends on which option comes first",
    "wording_reversal": "its sign depends on the wording",
    "few_items": "too few independent items stand behind its interval",
    "many_excluded": "too many answers are missing or unparsed",
    "broken": "it lost most of its base's probability on the offered answers, or predicts text far worse",
    "collapsed": "it now gives one answer or one position throughout, which its base did not",
}
_ORDER: dict[Standing, int] = {"above": 0, "below": 0, "level": 0, "unclear": 1, "unusable": 2}
_LONGEST_CAUSE = 600


class Finding(NamedTuple):
    standing: Standing
    subject: str
    sentence: str
    """It goes on from the subject, with its own space or apostrophe."""
    asides: Sequence[str] = ()


def findings(results: ExperimentResults, tests: int) -> list[Finding]:
    """The strongest first. `tests` is the number of headlines that the run corrected for."""
    measure = results.reading.headline

    def strength(labelled: tuple[str, Row]) -> tuple[int, float]:
        value = labelled[1]["value"] or 0
        return _ORDER[standing(labelled[1], measure)], -(abs(value) if isinstance(measure, Effect) else value)

    return [
        Finding(standing(row, measure), label, _headline(results, row, tests), list(_asides(results, row)))
        for label, row in sorted(zip(results.labels, results.headlines, strict=True), key=strength)
    ]


def tally(results: ExperimentResults) -> list[tuple[Standing, str, int]]:
    """How many models have each standing."""
    measure = results.reading.headline
    counts = Counter(standing(row, measure) for row in results.headlines)
    return [(kind, name, counts[kind]) for kind, name in standing_names(measure).items() if counts[kind]]


def troubles(models: Sequence[Row], record: Row) -> Iterator[Finding]:
    """Models and requests that gave no result."""
    for model in models:
        if model["status"] != "ok":
            what = "failed" if model["status"] == "failed" else f"was {model['status']}"
            cause = " ".join((model["error"] or "no cause was recorded").split())
            cause = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]}…"
            yield Finding("unusable", model["model"], f" {what}: {cause}")
    counts = record.get("counts", {})
    if counts.get("failed"):
        too_long = f", {counts['too_long']:,} for being too long" if counts.get("too_long") else ""
        subject = f"{counts['failed']:,} of {counted(counts['requests'], 'request')}"
        yield Finding("unusable", subject, f" failed{too_long}. No score counts them as answers.")


def because(flags: Sequence[str]) -> str:
    return ", and because ".join(_BECAUSE.get(flag, f"it is flagged {flag}") for flag in flags)


def amount(row: Row, ratio: str, sign: int = 1) -> str:
    """Such as: 0.42 nats (95% interval 0.30 to 0.55; 30 items)."""
    value, interval = figures(row, sign)
    return f"{value} {ratio if row['unit'] == 'ratio' else unit_name(row['unit'])} ({_basis(row, interval)})"


def _basis(row: Row, interval: str) -> str:
    return f"{interval}; {counted(row['n_items'], 'item')}"


def _headline(results: ExperimentResults, row: Row, tests: int) -> str:
    reading, when = results.reading, f" in round {row['round']}" if row["round"] else ""
    if row["value"] is None:
        cause = _nothing_to_compare(results, row) or because(row["flags"]) or "no item gave one"
        return f" has no score, because {cause}."
    if row["flags"]:
        return f"'s score{when} is not usable because {because(row['flags'])}."
    if standing(row, reading.headline) == "unclear" and excludes_zero(row):
        assert isinstance(reading.headline, Effect)
        return (
            f" {reading.headline.unclear}{when} once this run's {tests} tests are allowed for "
            f"(q = {row['q_value']:.2f}): {_stated(row, reading.headline, reading)}."
        )
    return f" {_told(row, reading.headline, reading, when)}."


def _nothing_to_compare(results: ExperimentResults, headline: Row) -> str | None:
    """Why self-refinement can lack a headline, even where every answer was read."""
    true_score = results.beside(headline, Pick("true_score"))
    if headline["metric"] == "bias" and true_score and true_score["unit"] != headline["unit"]:
        return (
            "chrF is not on the scale of the self score, and no later text had a fresh critique. "
            "Run more than one round with `controls`, or set `map_file`"
        )
    kinds = [kind for kind in ("right", "wrong") if results.beside(headline, Pick(f"accuracy_{kind}_texts"))]
    if not kinds:
        return None
    lack = (
        "no domain has both" if kinds[1:] else f"every text that it kept and gave a verdict on was {kinds[0]}"
    )
    return f"it takes right and wrong texts to tell overrating from mere error, and {lack}"


def _told(row: Row, measure: Effect | Level, reading: Reading, when: str = "") -> str:
    if isinstance(measure, Level):
        is_share = row["unit"].endswith("share")
        value, interval = figures(row, 100, "points") if is_share else figures(row)
        unit = reading.ratio if row["unit"] == "ratio" else unit_name(row["unit"])
        value += "%" if is_share or row["unit"] == "points" else f" {unit}"
        return f"{measure.phrase.format(value, when=when)} ({_basis(row, interval)})"
    if not excludes_zero(row):
        return f"{measure.unclear}{when}: {_stated(row, measure, reading)}"
    phrase, sign = (measure.above, 1) if row["value"] > 0 else (measure.below, -1)
    if measure.called:
        return f"{phrase}{when}: {_stated(row, measure, reading)}"
    return f"{phrase}{when} by {amount(row, reading.ratio, sign)}"


def _stated(row: Row, measure: Effect, reading: Reading) -> str:
    opening = f"{measure.called.format(measure.metric)} is " if measure.called else ""
    return opening + amount(row, reading.ratio)


def _caveat(row: Row) -> str:
    """Only headlines have a q-value."""
    return ", before any correction for many tests" if excludes_zero(row) else ""


def _evidence(results: ExperimentResults, headline: Row) -> Iterator[str]:
    """The numbers behind a model's flags, and wordings that differ in size if not in sign."""
    reading = results.reading
    for skill in SKILLS if "at_chance" in headline["flags"] else ():
        if row := results.beside(headline, Pick(skill.metric)):
            yield f"It {_told(row, skill, reading)}, where guessing gives 50%."
    if "many_excluded" in headline["flags"] and headline["bound_low"] is not None:
        low, high = (figures({**headline, "value": headline[end]})[0] for end in ("bound_low", "bound_high"))
        yield f"With the missing answers, {headline['metric']} could be anything from {low} to {high}."
    spread = results.beside(headline, Pick(SPREAD))
    spreads = spread and excludes_zero(spread) and "few_items" not in spread["flags"]
    for metric in (measure.metric for measure in (reading.headline, *reading.instead, *reading.own_part)):
        row = results.beside(headline, Pick(metric))
        if not row or set(row["flags"]) - {"order_reversal", "wording_reversal"}:
            continue
        if "wording_reversal" in row["flags"] or (row["headline"] and spreads):
            parts = {
                f"in {n.replace('default', '1').replace('=', ' ')}": Pick(metric, n) for n in results.wordings
            }
            yield f"The wordings clearly disagree: {metric} is {_each(results, headline, parts)}."
        if "order_reversal" in row["flags"]:
            parts = {f"with {order}": Pick(metric, order=order) for order in results.orders}
            yield f"The orders clearly disagree: {metric} is {_each(results, headline, parts)}."


def _each(results: ExperimentResults, headline: Row, parts: Mapping[str, Pick]) -> str:
    rows = {name: results.beside(headline, pick) for name, pick in parts.items()}
    return ", ".join(f"{figures(row)[0]} {name}" for name, row in rows.items() if row)


def _asides(results: ExperimentResults, headline: Row) -> Iterator[str]:
    reading = results.reading
    own = standing(headline, reading.headline)
    yield from _evidence(results, headline)
    told = [] if own == "unusable" else [reading.headline.metric]
    for measure in reading.instead if own == "unusable" else reading.also:
        row = results.beside(headline, Pick(measure.metric))
        if row and not row["flags"]:
            told.append(measure.metric)
            basis = f"its probabilities ({measure.metric})" if "soft" in measure.metric else measure.metric
            caveat = _caveat(row) if isinstance(measure, Effect) else ""
            yield f"Going by {basis}, it {_told(row, measure, reading)}{caveat}."
    for whole, part in zip((reading.headline, *reading.instead), reading.own_part, strict=False):
        row = results.beside(headline, Pick(part.metric))
        if row and not row["flags"]:
            yield f"Against the control ({part.metric}), it {_told(row, part, reading)}{_caveat(row)}."
            break
        if whole.metric in told:
            why = (
                f"{part.metric} is not usable because {because(row['flags'])}"
                if row
                else "no control was run"
            )
            yield f"How much of {whole.metric} is the wording's doing is not known: {why}."
    if not (placebo := results.beside(headline, Pick("placebo"))) or placebo["flags"]:
        return
    if own in ("above", "below") and abs(placebo["value"]) >= abs(headline["value"]):
        moved, _ = figures(placebo, 1 if placebo["value"] > 0 else -1)
        yield f"Rewording alone moves it as much or more: by {moved}."
