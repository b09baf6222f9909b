"""A round or a k, and the forms of estimand that are taken of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from rolebias.stats.estimands import Estimand, Term
from rolebias.studies.self_bias.refinement.task import RIGHT_OR_WRONG, ScoreScale


@dataclass(frozen=True)
class Stage:
    name: str
    first: str
    """The stage from which changes are measured."""
    round: int
    slice: str = "all"

    def __getitem__(self, measure: str) -> pl.Expr:
        return pl.col(f"{measure}@{self.name}")

    @property
    def is_later(self) -> bool:
        return self.name != self.first

    @property
    def start(self) -> "Stage":
        return replace(self, name=self.first)

    def change(self, measure: str) -> pl.Expr:
        return self[measure] - self.start[measure]

    def mean(self, metric: str, value: pl.Expr, scale: ScoreScale, *, subset: bool = False) -> Estimand:
        return self.estimand(metric, [(1, Term(value))], scale, (scale.worst, scale.best), None, subset)

    def gap(
        self, metric: str, value: pl.Expr, scale: ScoreScale, spans: int = 1, *, subset: bool = False
    ) -> Estimand:
        return self.estimand(metric, [(1, Term(value))], scale, scale.gap_bounds(spans), 0, subset)

    def estimand(
        self,
        metric: str,
        terms: Sequence[tuple[float, Term]],
        scale: ScoreScale,
        bounds: tuple[float, float],
        null: float | None,
        subset: bool,
    ) -> Estimand:
        return Estimand(
            metric,
            scale.unit,
            terms,
            null=null,
            from_verdicts=scale == RIGHT_OR_WRONG,
            bounds=bounds,
            slice=self.slice,
            round=self.round,
            subset=subset,
        )
