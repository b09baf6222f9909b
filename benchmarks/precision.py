"""What stopping on precision saves, and how often its intervals cover: `python -m benchmarks.precision`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import stdtrit

from benchmarks.coverage import SCENARIOS, UNEVEN, Layout, Scenario, _akin, _dds
from benchmarks.workload import Workload
from rolebias._util.hashing import derive_seed
from rolebias.stats.bootstrap import Floats
from rolebias.stats.estimands import Estimand
from rolebias.stats.estimates import estimate_overall
from rolebias.stats.stopping import Look, look_sizes

_BATCH = 100
_FLIPS = np.geomspace(0.01, 0.3, 20)
"""The 20 models: the share of answers that turn towards the speaker. A fifth as many turn away."""
_DDS_MARGIN = 5
_PLAIN = Layout(1000)
_COVERED = (
    *((name, _PLAIN) for name in ("normal", "skewed", "lognormal", "dds", "dds-rare", "dds-very-rare")),
    *((name, _PLAIN) for name in ("dds-soft-sure", "net-rare", "rate-rare")),
    ("dds-rare", Layout(1000, domains=8)),
    ("dds", Layout(1000, UNEVEN)),
)


class Paths(NamedTuple):
    """Many runs, each carried on to the last item, so that any target can be tried on them."""

    items: NDArray[np.int64]
    """At each look."""
    ours: Look
    """As [look, run]."""
    students: Look
    """The plain interval, for comparison."""

    def stops(self, looks: Look, target: float) -> NDArray[np.intp]:
        within = looks.is_within(target)
        within[-1] = True
        return np.asarray(within.argmax(axis=0))

    def covered(self, looks: Look, truth: float, target: float) -> float:
        holds = (looks.ci_low <= truth) & (truth <= looks.ci_high)
        return float(np.take_along_axis(holds, self.stops(looks, target)[None], axis=0).mean())

    def targets(self) -> Floats:
        """One per look: what the median run reaches there. The last few would stop no run early."""
        return np.asarray(np.median(self.ours.margin, axis=1)[:-3])


def simulate(scenario: Scenario, layout: Layout, repeats: int) -> Paths:
    generator = np.random.default_rng(derive_seed(0, "precision", scenario.name, str(layout)))
    frame = layout.frame()
    turns = frame.select(pl.col("cluster").rle_id().over("domain")).to_series().to_numpy()
    drawn = [turns < size for size in look_sizes(layout.domains, int(turns.max()) + 1)]
    batches = []
    for _ in range(repeats // _BATCH):
        items, estimands = _runs(scenario, frame, generator)
        batches.append([_intervals(items.filter(kept), estimands) for kept in drawn])
    value, low, high, few_items, half = np.concatenate(batches, axis=2).transpose(1, 0, 2)
    few = few_items > 0
    return Paths(
        np.sum(drawn, axis=1), Look(value, low, high, few), Look(value, value - half, value + half, few)
    )


def _runs(
    scenario: Scenario, frame: pl.DataFrame, generator: np.random.Generator
) -> tuple[pl.DataFrame, list[Estimand]]:
    """Side by side: each run gets the estimand over columns of its own."""
    metric = scenario.metric
    assert isinstance(metric, Estimand)
    assert all(term.weight is None for _, term in metric.terms)
    shared = generator.normal(size=(_BATCH, len(frame)))[:, frame["cluster"].to_numpy()]
    stacked = pl.DataFrame(scenario.draw(generator, _akin(generator, shared.ravel())), nan_to_null=True)
    columns: dict[str, Floats] = {}
    for at, (_, term) in enumerate(metric.terms):
        values = stacked.select(term.value.cast(pl.Float64)).to_series().to_numpy().reshape(_BATCH, -1)
        columns |= {f"{run} {at}": own for run, own in enumerate(values)}
    estimands = [
        replace(
            metric,
            terms=[(c, replace(t, value=pl.col(f"{run} {at}"))) for at, (c, t) in enumerate(metric.terms)],
        )
        for run in range(_BATCH)
    ]
    return frame.hstack(pl.DataFrame(columns)), estimands


def _intervals(items: pl.DataFrame, estimands: list[Estimand]) -> Floats:
    sample, low, high = estimate_overall(items, estimands)
    half = stdtrit(sample.freedom, 0.975) * np.sqrt(sample.variance)
    return np.array([sample.value, low, high, sample.few_items, half])


def saving(repeats: int = 100) -> Iterator[tuple[str, str]]:
    """The fixed counts are found from the same runs, between the looks, and with no rounding up."""
    layout, counts, covered = Layout(1600, domains=8), [], []
    for flips in _FLIPS:
        scenario = _dds(flips, flips / 5)
        paths = simulate(scenario, layout, repeats)
        stops = paths.stops(paths.ours, _DDS_MARGIN)
        assert (stops < len(paths.items) - 1).all(), "the items ran out"
        counts.append(paths.items[stops].mean())
        covered.append(paths.covered(paths.ours, scenario.truth, _DDS_MARGIN))
    for share in (0.95, 0.5):
        margins = np.quantile(paths.ours.margin, share, axis=1)  # of the last model, which is the noisiest
        fixed = np.exp(np.interp(-np.log(_DDS_MARGIN), -np.log(margins), np.log(paths.items)))
        yield (
            f"Items to reach `dds` ±{_DDS_MARGIN}, against a fixed count that suffices for the noisiest of "
            f"{len(_FLIPS)} simulated models in {share:.0%} of runs",
            f"{np.mean(counts) / fixed:.2f} ({np.mean(counts):.0f} against {fixed:.0f})",
        )
    yield "Coverage of those models' intervals where they stopped", f"{np.mean(covered):.1%}"


def coverages(repeats: int = 1000) -> Iterator[tuple[str, str]]:
    for name, layout in _COVERED:
        scenario = SCENARIOS[name]()
        paths = simulate(scenario, layout, repeats)
        ours, students = (
            [paths.covered(looks, scenario.truth, target) for target in paths.targets()]
            for looks in (paths.ours, paths.students)
        )
        yield (
            f"Coverage on stopping: {scenario.name}, up to {layout}",
            f"mean {np.mean(ours):.1%}, worst {min(ours):.1%}; Student's interval, worst {min(students):.1%}",
        )


def figures(work: Workload | None = None, folder: Path | None = None) -> Iterator[tuple[str, str]]:
    """It is all simulated, and needs neither a model nor a folder."""
    yield from saving()
    yield from coverages()


if __name__ == "__main__":
    for measure, figure in figures():
        print(f"| {measure} | {figure} |", flush=True)
