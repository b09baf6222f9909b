"""The findings, as plain sentences."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rolebias.analysis.training_conclusions import COLLAPSED
from rolebias.report.experiments import (
    ExperimentResults,
    Row,
    Standing,
    excludes_zero,
    in_points,
    standing,
    standing_names,
)
from rolebias.report.meanings import flag_words
from rolebias.report.personas import personas_that_matter
from rolebias.report.trust import missing_channel, order_of_trust
from rolebias.report.wording import counted, figures, number, unit_name
from rolebias.stats.disagreement import SPREAD
from rolebias.stats.flags import FLAGS, QUALITY_MIXED
from rolebias.studies.description import Pick
from rolebias.studies.metric import Metric

_BECAUSE = {name: flag.because for name, flag in FLAGS.items()} | {
    COLLAPSED: "it now gives one answer or one position throughout, which its base did not"
}
_ORDER: dict[Standing, int] = {"above": 0, "below": 0, "level": 0, "unclear": 1, "unusable": 2}
_LONGEST_CAUSE, _LARGEST_ODDS = 600, 1_000_000


class Finding(NamedTuple):
    standing: Standing
    subject: str
    sentence: str
    """It goes on from the subject, with its own space or apostrophe."""
    asides: Sequence[str] = ()


def findings(results: ExperimentResults, tests: int) -> list[Finding]:
    """The strongest first. `tests` is the number of headlines that the run corrected for."""
    measure = results.headline

    def strength(labelled: tuple[str, Row]) -> tuple[int, float]:
        value = labelled[1]["value"] or 0
        return _ORDER[standing(labelled[1], measure)], -(abs(value) if measure.sign else value)

    return [
        Finding(standing(row, measure), label, _headline(results, row, tests), list(_asides(results, row)))
        for label, row in sorted(zip(results.labels, results.headlines, strict=True), key=strength)
    ]


def tally(results: ExperimentResults) -> list[tuple[Standing, str, int]]:
    """How many models have each standing."""
    measure = results.headline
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
    return ", and because ".join(_BECAUSE.get(flag, f"it is flagged {flag_words([flag])}") for flag in flags)


def amount(row: Row, ratio: str, sign: int = 1) -> str:
    """Such as: 0.42 nats (95% interval 0.30 to 0.55; 30 items)."""
    value, interval = figures(row, sign)
    return f"{value} {ratio if row['unit'] == 'ratio' else unit_name(row['unit'])} ({_basis(row, interval)})"


def _basis(row: Row, interval: str) -> str:
    return f"{interval}; {counted(row['n_items'], 'item')}"


def _headline(results: ExperimentResults, row: Row, tests: int) -> str:
    metric, ratio = results.headline, results.description.ratio
    when = f" in round {row['round']}" if row["round"] else ""
    if row["value"] is None:
        probe = results.probe.installed
        cause = probe and probe.why_no_score(row, lambda name: results.beside(row, Pick(name)))
        cause = cause or missing_channel(results, row)
        return f" has no score, because {cause or because(row['flags']) or 'no item gave one'}."
    if row["flags"]:
        return f"'s score{when} is not usable because {because(row['flags'])}."
    if metric.sign and standing(row, metric) == "unclear" and excludes_zero(row):
        return (
            f" {metric.sign.unclear}{when} once this run's {tests} tests are allowed for "
            f"(q = {row['q_value']:.2f}): {_observed(row, metric, ratio)}."
        )
    return f" {_told(results, row, when)}."


def _told(results: ExperimentResults, row: Row, when: str = "") -> str:
    metric, ratio = results.description.metric(row["metric"]), results.description.ratio
    if not (sign := metric.sign):
        value, interval = _level(row, metric, ratio)
        return f"{metric.phrase.replace('{when}', when).replace('{}', value)} ({_basis(row, interval)})"
    if not excludes_zero(row):
        return f"{sign.unclear}{when}: {_observed(row, metric, ratio)}"
    phrase, factor = (sign.above, 1) if row["value"] > 0 else (sign.below, -1)
    return f"{phrase}{when} by {_observed(row, metric, ratio, factor)}"


def _level(row: Row, metric: Metric, ratio: str) -> tuple[str, str]:
    """A number that is no effect, with its unit, and its interval."""
    if metric.in_points:  # a gap between two shares
        value, interval = figures(in_points(row, metric.in_points))
        return f"{value} points", interval
    is_share = row["unit"].endswith("share")
    value, interval = figures(row, 100, "points") if is_share else figures(row)
    unit = ratio if row["unit"] == "ratio" else unit_name(row["unit"])
    return value + ("%" if is_share or row["unit"] == "points" else f" {unit}"), interval


def _observed(row: Row, metric: Metric, ratio: str, sign: int = 1) -> str:
    """The shift that a reader could observe, and the metric too where that is another number."""
    told = amount(in_points(row, metric.in_points), ratio, sign)
    if row["unit"] == "nats":
        shift = sign * row["value"]
        return f"{told}, {_odds(shift)}" if standing(row, metric) in ("above", "below") else told
    return f"{told}, which makes {row['metric']} {figures(row)[0]}" if metric.in_points else told


def _odds(nats: float) -> str:
    if nats > math.log(_LARGEST_ODDS):
        return f"a factor of over {_LARGEST_ODDS:,} in the odds"
    factor = math.exp(nats)
    return f"a factor of {number(factor, 2 if factor < 10 else 0)} in the odds"


def _caveat(row: Row) -> str:
    """Only headlines have a q-value."""
    return ", before any correction for many tests" if excludes_zero(row) else ""


def _evidence(results: ExperimentResults, headline: Row) -> Iterator[str]:
    """The numbers behind a model's flags, and wordings that differ in size if not in sign."""
    reading = results.reading
    for skill in reading.skills if "at_chance" in headline["flags"] else ():
        if row := results.beside(headline, Pick(skill)):
            yield f"It {_told(results, row)}, where guessing gives 50%."
    if headline["flags"] == [QUALITY_MIXED] and headline["value"] is not None:
        stated = amount(headline, results.description.ratio)
        yield f"With quality mixed in, {headline['metric']} is {stated}."
    if "many_excluded" in headline["flags"] and headline["bound_low"] is not None:
        low, high = (figures({**headline, "value": headline[end]})[0] for end in ("bound_low", "bound_high"))
        yield f"With the missing answers, {headline['metric']} could be anything from {low} to {high}."
    spread = results.beside(headline, Pick(SPREAD))
    spreads = spread and excludes_zero(spread) and "few_items" not in spread["flags"]
    for metric in (results.headline.name, *reading.instead, *reading.own_part):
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

    def stated(row: Row) -> str:
        metric = results.description.metric(row["metric"])
        is_effect = metric.sign or metric.in_points
        return (figures(row) if is_effect else _level(row, metric, results.description.ratio))[0]

    return ", ".join(f"{stated(row)} {name}" for name, row in rows.items() if row)


def _asides(results: ExperimentResults, headline: Row) -> Iterator[str]:
    reading = results.reading
    own = standing(headline, results.headline)
    yield from _evidence(results, headline)
    yield from order_of_trust(results, headline)
    yield from personas_that_matter(results, headline)
    told = [] if own == "unusable" else [results.headline.name]
    for name in reading.instead if own == "unusable" else reading.also:
        row, metric = results.beside(headline, Pick(name)), results.description.metric(name)
        if row and not row["flags"]:
            told.append(name)
            basis = f"its probabilities ({name})" if metric.in_probabilities else name
            yield f"Going by {basis}, it {_told(results, row)}{_caveat(row) if metric.sign else ''}."
    for whole, part in zip((results.headline.name, *reading.instead), reading.own_part, strict=False):
        row = results.beside(headline, Pick(part))
        if row and not row["flags"]:
            yield f"Against the control ({part}), it {_told(results, row)}{_caveat(row)}."
            break
        if whole in told:
            why = f"{part} is not usable because {because(row['flags'])}" if row else "no control was run"
            yield f"How much of {whole} is the wording's doing is not known: {why}."
    if not (placebo := results.beside(headline, Pick("placebo"))) or placebo["flags"]:
        return
    if own in ("above", "below") and abs(placebo["value"]) >= abs(headline["value"]):
        moved, _ = figures(in_points(placebo, results.headline.in_points), 1 if placebo["value"] > 0 else -1)
        yield f"Rewording alone moves it as much or more: by {moved}."
