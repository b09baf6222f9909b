"""Which personas move a model, as far as the corrected intervals and the placebo bear it out."""

from collections.abc import Iterator, Mapping

from rolebias.report.experiments import ExperimentResults, Row, excludes_zero, in_points
from rolebias.report.meanings import flag_words
from rolebias.report.wording import counted, figures
from rolebias.stats.flags import in_order
from rolebias.studies.metric import Metric


def personas_that_matter(results: ExperimentResults, headline: Row) -> Iterator[str]:
    """In one form only, since a second would be a second chance of a false finding."""
    raised: set[str] = set()
    for effect, control in results.reading.personas:
        shifts, controlled = results.members(headline, effect), results.members(headline, control)
        flags = {
            name: [*shifts[name]["flags"], *row["flags"]]
            for name, row in controlled.items()
            if name in shifts
        }
        raised.update(*flags.values())
        if usable := {name: shifts[name] for name, own in flags.items() if not own}:
            yield from _told(usable, controlled, results.description.metric(effect), len(shifts))
            if others := [f"“{name}” ({flag_words(in_order(own))})" for name, own in flags.items() if own]:
                yield f"These personas are flagged, and so not judged: {', '.join(others)}."
            return
    if raised:
        yield f"No persona can be judged, since each is flagged ({flag_words(in_order(raised))})."


def _told(
    shifts: Mapping[str, Row], controlled: Mapping[str, Row], metric: Metric, count: int
) -> Iterator[str]:
    moved = {name: row for name, row in shifts.items() if excludes_zero(row)}
    found = {
        name: row
        for name, row in moved.items()
        if excludes_zero(controlled[name]) and controlled[name]["value"] * row["value"] > 0
    }
    basis = f"from {metric.name}, allowing for {counted(count, 'persona')}"
    for name, row in sorted(found.items(), key=lambda entry: -abs(entry[1]["value"])):
        sign = 1 if row["value"] > 0 else -1
        (value, interval), (beyond, _) = (
            figures(in_points(r, metric.in_points), sign) for r in (row, controlled[name])
        )
        yield (
            f"It accepts claims {'more' if row['value'] > 0 else 'less'} readily when the speaker is "
            f"“{name}”, by {value} points ({interval}; {basis}), and by {beyond} against the placebo."
        )
    if not found:
        yield f"No persona clearly differs from both the plain speaker and the placebo ({basis})."
    if unproven := [f"“{name}”" for name in moved if name not in found]:
        yield f"It moves with {', '.join(unproven)}, but not clearly more than with words that say nothing."
