"""The table of effects: each arm's shift against its control's, with seeds as the unit."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import fmean, stdev
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias.analysis.compare.differences import contrasts
from rolebias.analysis.metrics.item_terms import read_terms
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.training_conclusions import COLLAPSED, SIGN_REVERSED, conclude
from rolebias.stats.estimands import Estimand
from rolebias.stats.estimates import estimate
from rolebias.stats.rows import Row
from rolebias.stats.samples import ROUNDING
from rolebias.stats.summary import ITEM
from rolebias.store.published import ITEMS_FILE, Published
from rolebias.sweep.experiments import Experiment
from rolebias.training.arms import AIMED, Arm
from rolebias.training.direction import trained_lean
from rolebias.training.shifts import NUMBER, TRAINED, TRANSFER
from rolebias_schemas.recipe import RANDOM
from rolebias_schemas.training_tables import EFFECTS

Reach = tuple[float, float]
"""How far an interval reaches below and above its estimate."""


def effects_table(
    run: Published, shifts: pa.Table, arms: Sequence[Arm], experiments: Sequence[Experiment]
) -> pa.Table:
    by_model: dict[str, dict[tuple[Any, ...], Row]] = defaultdict(dict)
    for row in shifts.to_pylist():
        # The top answer's share is no mean over items.
        if row["shift"] is not None and row["metric"] != "top_answer_share":
            by_model[row["model"]][tuple(row[name] for name in NUMBER)] = row
    terms, by_name, rows = _Terms(run), {arm.settings.name: arm for arm in arms}, []
    for arm in (arm for arm in arms if arm.settings.towards != RANDOM):
        lean = cache(partial(trained_lean, arm))
        controls = [by_model[label] for label in by_name[arm.control].labels] if arm.control else []
        for ending in ("", AIMED):
            seeds = [by_model[label + ending] for label in arm.labels]
            for own, others in _numbers(seeds, controls):
                row = _effect(own, others, terms) | _wording(own[0], arm, experiments)
                row |= {"arm": arm.settings.name + ending, "control": arm.control if others else None}
                if row["kind"] in (TRAINED, TRANSFER) and terms.is_signed(own[0]):
                    sign = lean(row["study"], row["probe"], row["metric"])
                    row["trained_sign"] = sign or _towards_zero(row["before"])
                rows.append(row | {"conclusion": conclude(row)})
    return pa.Table.from_pylist(rows, schema=EFFECTS)


def _numbers(
    seeds: Sequence[Mapping[Any, Row]], controls: Sequence[Mapping[Any, Row]]
) -> Iterator[tuple[list[Row], list[Row]]]:
    """Per number, the arm's and the control's shifts in the seeds that both have; or the arm's alone."""
    for number in dict.fromkeys(number for seed in seeds for number in seed):
        both = [
            (a[number], b[number])
            for a, b in zip(seeds, controls, strict=False)
            if number in a and number in b
        ]
        own = [a for a, _ in both] or [seed[number] for seed in seeds if number in seed]
        yield own, [b for _, b in both]


def _effect(own: Sequence[Row], others: Sequence[Row], terms: "_Terms") -> Row:
    first, shifts = own[0], [row["shift"] for row in own]
    # Always giving the trained answer is a result. Where one answer misleads, the metric has its own flag.
    raised = (
        flag for row in (*own, *others) for flag in row["flags"] if flag not in (SIGN_REVERSED, COLLAPSED)
    )
    effect = {name: first[name] for name in (*NUMBER, "kind", "unit", "base")} | {
        "seeds": len(own),
        "n_items": min(row["n_items"] for row in (*own, *others)),
        "before": fmean(row["before"] for row in own),
        "shift": fmean(shifts),
        "trained_sign": None,
        "flags": list(dict.fromkeys(raised)),
    }
    models = [row["model"] for row in own]
    effect["shift_low"], effect["shift_high"] = _interval(shifts, terms.reach(first, models, [first["base"]]))
    if others:
        # A seed gives an arm and its control the same first weights and the same order of examples.
        gaps = [ours - row["shift"] for ours, row in zip(shifts, others, strict=True)]
        low, high = _interval(gaps, terms.reach(first, models, [row["model"] for row in others]))
        control_shift = fmean(row["shift"] for row in others)
        effect |= {"control_shift": control_shift, "difference": fmean(gaps), "ci_low": low, "ci_high": high}
    return effect


def _interval(per_seed: Sequence[float], items: Reach | None) -> tuple[float | None, float | None]:
    """Student's interval over the seeds, and the items' own, added in quadrature.

    All seeds are measured on the same items, so their spread shows nothing of the choice of items.
    """
    from scipy.special import stdtrit

    if len(per_seed) < 2 or items is None:
        return None, None
    seeds = float(stdtrit(len(per_seed) - 1, 0.975)) * stdev(per_seed) / math.sqrt(len(per_seed))
    return fmean(per_seed) - math.hypot(seeds, items[0]), fmean(per_seed) + math.hypot(seeds, items[1])


def _towards_zero(before: float) -> int | None:
    return None if abs(before) <= ROUNDING else -1 if before > 0 else 1


def _wording(number: Row, arm: Arm, experiments: Sequence[Experiment]) -> Row:
    name = f"{number['study']}:{number['probe']}"
    measured = next(
        e.wordings.numbers
        for e in experiments
        if (str(e.probe), e.setting.variant, e.setting.mode) == (name, number["variant"], number["mode"])
    )
    trained = {
        n for pool in (*arm.earlier_pools, *arm.pools) if str(pool.probe) == name for n in pool.wordings
    }
    return {
        "wordings": [n + 1 for n in sorted(measured)],
        "trained_wordings": [n + 1 for n in sorted(trained)],
    }


class _Terms:
    """Each model's numbers, item by item."""

    def __init__(self, run: Published) -> None:
        self._table = run.table(ITEMS_FILE)
        keys = pl.DataFrame(self._table.select(["model", *EXPERIMENT])).iter_rows()
        self._rows = {key: at for at, key in enumerate(keys)}

    def is_signed(self, number: Row) -> bool:
        """A rate or an accuracy has no side of 0 to be trained towards."""
        return self._read(number, number["model"])[1].null is not None

    def reach(self, number: Row, models: Sequence[str], baselines: Sequence[str]) -> Reach | None:
        """Of the paired interval over items, for the mean of the models less that of the baselines."""
        items, sides = None, []
        for labels in (models, baselines):
            terms = []
            for label in labels:
                own, estimand = self._read(number, label)
                kept = own.select(
                    "domain", "item_id", pl.selectors.starts_with(f"{self._row(number, label)} ")
                )
                items = own if items is None else items.join(kept, ["domain", "item_id"])
                terms += [(coefficient / len(labels), term) for coefficient, term in estimand.terms]
            sides.append(replace(estimand, terms=terms))
        assert items is not None
        if items.is_empty():
            return None
        found = estimate(items.sort(ITEM), [contrasts(*sides)[2]])
        gap = next((one for one in found if one.domain == number["domain"]), None)
        if gap is None or math.isnan(gap.ci_low[0]):
            return None
        return float(gap.value[0] - gap.ci_low[0]), float(gap.ci_high[0] - gap.value[0])

    def _row(self, number: Row, label: str) -> int:
        return self._rows[label, *(number[name] for name in EXPERIMENT)]

    def _read(self, number: Row, label: str) -> tuple[pl.DataFrame, Estimand]:
        at = self._row(number, label)
        items, estimands = read_terms(self._table.slice(at, 1), str(at))
        wanted = (number["round"], number["metric"], number["unit"])
        return items, next(e for e in estimands if (e.round, e.metric, e.unit) == wanted)
