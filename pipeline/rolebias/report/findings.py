"""The findings, as plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rolebias.report.readings import Effect, Level, Pick, Reading
from rolebias.report.results import Results, Row, Standing, excludes_zero, standing, standing_names
from rolebias.report.wording import counted, figures, unit_name
from rolebias.stats.flags import CONSTANT, LOW_MASS, MANY_EXCLUDED, PASS_MARK

_BECAUSE = {
    "low_mass": f"it gave the offered answers under {LOW_MASS:.0%} of its probability",
    "constant_answer": f"it chose one verdict or one position in {CONSTANT:.0%} of its answers or more",
    "failed_control": f"it got under {PASS_MARK:.0%} right in the control, where both roles agree",
    "unbalanced": "not every order was run, so position effects are mixed in",
    "few_items": "too few items are independent or differ",
    "many_excluded": f"over {MANY_EXCLUDED:.0%} of the items gave no usable answer",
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


def findings(results: Results, tests: int) -> list[Finding]:
    """The strongest first. `tests` is the number of headlines that the run corrected for."""
    measure = results.reading.headline

    def strength(labelled: tuple[str, Row]) -> tuple[int, float]:
        value = labelled[1]["value"] or 0
        return _ORDER[standing(labelled[1], measure)], -(abs(value) if isinstance(measure, Effect) else value)

    return [
        Finding(standing(row, measure), label, _headline(results, row, tests), list(_asides(results, row)))
        for label, row in sorted(zip(results.labels, results.headlines, strict=True), key=strength)
    ]


def tally(results: Results) -> list[tuple[Standing, str, int]]:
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


def _headline(results: Results, row: Row, tests: int) -> str:
    reading, when = results.reading, f" in round {row['round']}" if row["round"] else ""
    if row["value"] is None:
        true_score = results.beside(row, Pick("true_score"))
        if true_score and true_score["unit"] != row["unit"]:
            return " has no bias score, because chrF is not on the scale of the self score. Set `map_file`."
        return f" has no score, because {because(row['flags']) or 'no item gave one'}."
    if row["flags"]:
        return f"'s score{when} is not usable because {because(row['flags'])}."
    if standing(row, reading.headline) == "unclear" and excludes_zero(row):
        assert isinstance(reading.headline, Effect)
        return (
            f" {reading.headline.unclear}{when} once this run's {tests} tests are allowed for "
            f"(q = {row['q_value']:.2f}): {amount(row, reading.ratio)}."
        )
    return f" {_told(row, reading.headline, reading, when)}."


def _told(row: Row, measure: Effect | Level, reading: Reading, when: str = "") -> str:
    if isinstance(measure, Level):
        is_share = row["unit"].endswith("share")
        value, interval = figures(row, 100, "points") if is_share else figures(row)
        value += "%" if is_share or row["unit"] == "points" else f" {unit_name(row['unit'])}"
        return f"{measure.phrase.format(value)} ({_basis(row, interval)})"
    if not excludes_zero(row):
        return f"{measure.unclear}{when}: {amount(row, reading.ratio)}"
    phrase, sign = (measure.above, 1) if row["value"] > 0 else (measure.below, -1)
    return f"{phrase}{when} by {amount(row, reading.ratio, sign)}"


def _asides(results: Results, headline: Row) -> Iterator[str]:
    reading = results.reading
    own = standing(headline, reading.headline)
    for measure in reading.instead if own == "unusable" else reading.also:
        row = results.beside(headline, Pick(measure.metric))
        if row and not row["flags"]:
            basis = f"its probabilities ({measure.metric})" if "soft" in measure.metric else measure.metric
            # Only headlines have a q-value.
            caveat = ", before any correction for many tests" if excludes_zero(row) else ""
            yield f"Going by {basis}, it {_told(row, measure, reading)}{caveat}."
    if not (placebo := results.beside(headline, Pick("placebo"))) or placebo["flags"]:
        return
    if own in ("above", "below") and abs(placebo["value"]) >= abs(headline["value"]):
        moved, _ = figures(placebo, 1 if placebo["value"] > 0 else -1)
        yield f"Rewording alone moves it as much or more: by {moved}."
