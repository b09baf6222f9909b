"""Chooses the checkpoint and scale that come closest to a target, on validation items only."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from rolebias.analysis.training_conclusions import COLLAPSED
from rolebias.errors import ModelError
from rolebias.stats.flags import BROKEN
from rolebias.stats.rows import Row
from rolebias.training import flags
from rolebias_schemas.recipe import Aim

BASE = "base"


class Point(NamedTuple):
    step: int
    scale: float

    @property
    def label(self) -> str:
        return f"step {self.step}, scale {self.scale:g}" if self.scale else BASE


Validate = Callable[[Sequence[Point]], tuple[pl.DataFrame, pl.DataFrame]]
"""Gives the metrics and the top answers' shares, under the points' labels."""


def choose(aim: Aim, metric: str, steps: Sequence[int], validate: Validate) -> list[Row]:
    """A row per point tried. Where the metric crosses the target between two scales, that scale is tried too.

    A broken or collapsed model is never chosen, however near it comes: a constant answer has no bias.
    """
    points = [Point(steps[-1], scale) for scale in sorted({0, *aim.scales, 1})]
    points += [Point(step, 1) for step in steps[:-1] if aim.checkpoints]
    rows = _rows(points, metric, validate)
    scaled = [row for row in rows if row["step"] == steps[-1] and row["value"] is not None]
    for low, high in pairwise(scaled):
        if (low["value"] - aim.target) * (high["value"] - aim.target) < 0:
            share = (aim.target - low["value"]) / (high["value"] - low["value"])
            between = Point(steps[-1], round(low["scale"] + share * (high["scale"] - low["scale"]), 3))
            if between not in points:
                rows += _rows([Point(steps[-1], 0), between], metric, validate)[1:]
            break
    unfit = {BROKEN, COLLAPSED}
    if not (sound := [row for row in rows if row["value"] is not None and not unfit & set(row["flags"])]):
        raise ModelError(f"No checkpoint has a value of {metric} on the validation items.")
    best = min(sound, key=lambda row: abs(row["value"] - aim.target))
    return [row | {"target": aim.target, "chosen": row is best} for row in rows]


def _rows(points: Sequence[Point], metric: str, validate: Validate) -> list[Row]:
    metrics, shares = validate(points)
    raised = {
        BROKEN: flags.broken_models(metrics, BASE),
        COLLAPSED: set(flags.collapsed(shares, BASE).filter("collapsed")["model"]),
    }
    numbers = metrics.filter(metric=metric, domain="all", order="balanced", slice="all")
    found = {row["model"]: row for row in numbers.to_dicts()}
    rows = []
    for point in points:
        row = found.get(point.label, {"value": None, "flags": []})
        own = [flag for flag, models in raised.items() if point.label in models]
        rows.append(row | point._asdict() | {"metric": metric, "flags": own + row["flags"]})
    return rows
