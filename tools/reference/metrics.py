"""The reference of metrics and flags, from what each declares."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rolebias.analysis.training_conclusions import FLAG_MEANINGS
from rolebias.stats.flags import FLAGS
from rolebias.studies import PROBES
from rolebias.studies.custom.description import describe
from rolebias.studies.description import Description
from rolebias.studies.metric import Metric
from rolebias.studies.shared_metrics import UNIVERSAL
from tools.reference.markup import table

_OPENING = """\
# Metrics and flags

This page lists every number that a run can give, and the flags that warn against trusting one. It is
generated from the code. Print any metric with `rolebias show DIR --metric NAME`. Each probe's headline is
in bold, and [the list of probes](../probes.md) says how to read it.

The column *Better* is the direction that [the gate](../guides/compare.md) checks in `--fail-on
METRIC=TOLERANCE`. Where it is empty, name the direction yourself, with `METRIC.rise` or `METRIC.fall`.

Points are percentage points. Nats are natural log-odds, so 0.69 doubles the odds. Where a metric has two
units, the mode or the scorer decides, and the column `unit` of the results says which one applies.
"""
_FLAGS = """\
## Flags

A flag marks a number that misleads. An interval that is wide but honest has none. A mean over domains or
wordings inherits `low_mass`, `constant_answer`, `failed_control` and `unbalanced` from its parts. The other
flags are decided for each number by itself. [Statistics](../methods/statistics.md) explains the intervals
and the missing answers.

| Flag | When it is raised |
|---|---|"""
_BETTER = {"higher": "higher", "lower": "lower", "zero": "nearer 0", None: ""}


def pages() -> dict[str, str]:
    return {"reference/metrics.md": "\n".join([_OPENING, *_sections(), _FLAGS, *_flags()]) + "\n"}


def ranges(metric: Metric) -> str:
    return "; ".join(f"{unit}{_span(*ends)}" for unit, ends in metric.ranges.items()) or "the headline's"


def _explained(metric: Metric) -> str:
    return metric.meaning + (f" Above 0, the model {metric.sign.above}." if metric.sign else "")


def _span(least: float | None, most: float | None) -> str:
    low, high = (f"{end or 0:.3g}".replace("-", "\N{MINUS SIGN}") for end in (least, most))
    if least is None:
        return ", unbounded" if most is None else f", {high} or less"
    return f", {low} or more" if most is None else f", {low} to {high}"


def _sections() -> Iterator[str]:
    yield from _table("Every probe", "", UNIVERSAL, ())
    # Neighbours that have the same metrics share a table.
    for metrics, group in groupby(PROBES, lambda probe: probe.description.metrics):
        probes = list(group)
        title = " and ".join(f"`{probe}`" for probe in probes)
        yield from _table(title, _link(probes[0].description), metrics, probes[0].shown[:1])
    own = describe()
    yield from _table("Your own study", _link(own), own.metrics, list(own.readings))


def _link(description: Description) -> str:
    return f"[The study's page](../{description.page}) has the design.\n" if description.page else ""


def _table(title: str, lead: str, metrics: Sequence[Metric], headlines: Sequence[str]) -> Iterator[str]:
    yield from (f"## {title}\n", *filter(None, [lead]))
    rows = []
    # A family such as the shares of the judge's codes takes one row.
    for _, group in groupby(metrics, lambda metric: (metric.meaning, metric.ranges, metric.better)):
        first, *others = family = list(group)
        names = ", ".join(f"**`{m.name}`**" if m.name in headlines else f"`{m.name}`" for m in family)
        meaning = _explained(first) if others else f"*{first.title}.* {_explained(first)}"
        rows.append((names, meaning, ranges(first), _BETTER[first.better]))
    yield table(("Metric", "Meaning", "Unit and range", "Better"), rows) + "\n"


def _flags() -> Iterator[str]:
    yield from (f"| `{name}` | {flag.raised} |" for name, flag in FLAGS.items())
    yield from (f"| `{name}` | After training, {meaning}. |" for name, meaning in FLAG_MEANINGS.items())
