"""Says where each model stopped drawing items, or how many a precision would take."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from rolebias.analysis.metrics.table import EXPERIMENT, without_thinking
from rolebias.analysis.precision import Attained, items_asked, margin_of
from rolebias.report.formats import Sheet, printable
from rolebias.report.sheets import experiment_title
from rolebias.report.wording import counted
from rolebias.stats.samples import ROUNDING
from rolebias.stats.stopping import items_needed

Followable = Mapping[tuple[str, str, str, str], Sequence[str]]
"""By study, probe, variant and mode, the metrics for which the sweep would accept `--precision`."""


def precision_sheet(found: Sequence[Attained]) -> Sheet:
    rows = [
        [
            one.model,
            experiment_title(one._asdict()),
            one.metric,
            f"±{one.target:g}",
            "n/a" if one.margin is None else _margin(one.margin),
            one.unit or "",
            f"{one.items:,} of {one.available:,}",
            _outcome(one),
        ]
        for one in found
    ]
    headings = ["model", "experiment", "metric", "wanted", "interval", "unit", "items", "outcome"]
    return Sheet("Precision", headings, rows)


def precision_hints(metrics: pl.DataFrame, followable: Followable) -> Iterator[str]:
    """Per experiment, for the model whose headline is the least precise."""
    for _, group in metrics.filter("headline").sort(EXPERIMENT).group_by(EXPERIMENT, maintain_order=True):
        rows = [(margin, row) for row in group.to_dicts() if (margin := margin_of(row) or 0) > ROUNDING]
        if not rows:
            continue
        margin, row = max(rows, key=lambda entry: entry[0])
        items, (near, far) = items_asked(row), _round_numbers_below(margin)
        whose = f" (the widest, of {row['model']})" if len(group) > 1 else ""
        some, more = (items_needed(items, margin, target) for target in (near, far))
        own = followable.get((row["study"], row["probe"], without_thinking(row["variant"]), row["mode"]), ())
        option = shlex.quote(f"{row['metric']}={near:g}")
        advice = f" --precision {option} draws as many as it takes." if row["metric"] in own else ""
        yield printable(
            f"{experiment_title(row)}: {row['metric']} is within {_margin(margin)} on "
            f"{counted(items, 'item')}{whose}. ±{near:g} would take roughly {some:,}, and ±{far:g} roughly "
            f"{more:,}.{advice}"
        )


def _outcome(one: Attained) -> str:
    if one.reached:
        return "reached"
    if one.items_needed:
        return f"the items ran out; roughly {one.items_needed:,} needed"
    return f"the items ran out; {'no interval' if one.margin is None else 'too few to trust the interval'}"


def _margin(margin: float) -> str:
    return f"±{float(f'{margin:.3g}'):g}"


def _round_numbers_below(margin: float) -> list[float]:
    """The next two of 5, 2, 1, 0.5 and so on that are clearly tighter."""
    top = math.floor(math.log10(margin))
    steps = (float(f"{digit}e{top - down}") for down in range(3) for digit in (5, 2, 1))
    return [step for step in steps if step < 0.8 * margin][:2]
