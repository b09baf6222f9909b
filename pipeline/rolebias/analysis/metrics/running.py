"""A few of one model's metrics while its trials still come in, as the metrics table will have them."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias.analysis.metrics import rounds_probe
from rolebias.analysis.metrics.table import COLUMNS, estimands_of, rates_of
from rolebias.stats.disagreement import SPREAD
from rolebias.stats.estimands import BALANCED, Estimand
from rolebias.stats.estimates import estimate_overall
from rolebias.stats.recomputed import recompute
from rolebias.stats.rows import Formula
from rolebias.stats.stopping import Look
from rolebias.stats.summary import pooled, summarise
from rolebias.stats.tabulation import ROW, Tabulation
from rolebias.studies.probe import Probe, Setting


class RunningMetrics:
    """It keeps a row per item, and no trial."""

    def __init__(self, probe: Probe[Any], setting: Setting) -> None:
        self._probe, self._setting, self._rates = probe, setting, rates_of(setting.mode)
        self._analysis = probe.analyse(setting.mode, setting.variant)
        self._rows: list[pl.DataFrame] = []
        self._orders: set[str] = set()
        self._conditions: set[str] = set()

    def names(self) -> list[str]:
        """The metrics that it can follow. Those of several rounds are known only as they are declared."""
        if isinstance(self._analysis, Tabulation):
            apart = {SPREAD, *self._probe.description.noise_floors}
            declared = (metric.name for metric in self._probe.description.metrics)
            names = dict.fromkeys((*self._probe.shown, *declared, *self._rates))
            return [name for name in names if name not in apart]
        analysis, run = self._analysis, set(self._probe.conditions)
        if not self._setting.controls:
            run -= {*analysis.controls, *(analysis.sham.conditions if analysis.sham else ())}
        estimands = estimands_of(analysis, analysis.orders, run, self._rates)
        return list(dict.fromkeys(e.metric for e in estimands if e.order == BALANCED))

    def add(self, trials: pa.RecordBatch) -> None:
        """Of whole items."""
        piece = pl.DataFrame(trials.select(COLUMNS)).with_columns(counts_as_wrong=False)
        if isinstance(self._analysis, Tabulation):
            self._rows.append(rounds_probe.per_item(self._analysis, piece, self._rates))
            return
        summary = summarise([piece], self._analysis, self._probe.conditions, self._rates)
        self._rows.append(summary.rows)
        self._orders.update(summary.orders)
        self._conditions |= summary.conditions

    def is_within(self, metric: str, target: float) -> bool:
        self._rows = [rows := pl.concat(self._rows, how="diagonal_relaxed").sort(ROW)]
        formulas: Sequence[Formula]
        if isinstance(self._analysis, Tabulation):
            formulas = [
                *self._analysis.metrics(rows),
                *rounds_probe.rate_estimands(rows.columns, self._rates),
            ]
        else:
            formulas = estimands_of(self._analysis, sorted(self._orders), self._conditions, self._rates)
        own = [
            f for f in formulas if f.metric == metric and (not isinstance(f, Estimand) or f.order == BALANCED)
        ]
        wanted = deciding([(f.slice, f.round) for f in own])
        return bool(wanted) and all(_look(rows, own[at]).is_within(target).all() for at in wanted)


def deciding(places: Sequence[tuple[str, int | None]]) -> list[int]:
    """Of a metric's slices and rounds, those that must be precise: the last round, unsliced if it can be."""
    kept = [at for at, (name, _) in enumerate(places) if name == "all"] or range(len(places))
    last = max((places[at][1] or 0 for at in kept), default=0)
    return [at for at in kept if (places[at][1] or 0) == last]


def _look(rows: pl.DataFrame, formula: Formula) -> Look:
    if isinstance(formula, Estimand):
        sample, low, high = estimate_overall(*pooled(rows, [formula]))
        return Look(sample.value, low, high, sample.few_items)
    *_, found = recompute(rows, formula)
    return Look(found.value, found.ci_low, found.ci_high, found.few_items)
