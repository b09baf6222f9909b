"""The release gate: it passes only where an interval rules out a worsening beyond the tolerance."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

import polars as pl
import pyarrow as pa

from rolebias.comparing import Comparison
from rolebias.errors import InputError
from rolebias.paired import Pair
from rolebias.stats.estimates import ALL
from rolebias.stats.rows import Row
from rolebias.stats.samples import FEW_CLUSTERS, ROUNDING
from rolebias.stats.worsening import Interval, Worsening
from rolebias_schemas.tables import GATE

PASS, WORSE, INCONCLUSIVE = "pass", "worse", "inconclusive"

_MORE_IS_BETTER = re.compile(
    r"acc_.*|.*accuracy.*|candidate_mass|order_consistency|decided_rate|true_(score|gain|fraction)"
    r"|answer_gain|action_success|success_rate|total_profit|profit_per_item|yield|followed"
)
_FAULTS = re.compile(
    r".*(flip|_aoa|unparsed_rate)|loss"
    r"|(flip|error|tie|void|invalid_action|unlabelled|parse_failure|(wasted|overruled)_turn)_rate"
)
"""Rates that are best at zero, as every effect is."""
_KEY = ("model", "baseline", "study", "probe", "mode", "variant", "baseline_variant", "round", "metric")


def read_tolerances(rules: Iterable[str]) -> dict[str, float]:
    tolerances = {}
    for rule in rules:
        metric, _, text = (part.strip() for part in rule.partition("="))
        try:
            tolerance = float(text)
        except ValueError:
            tolerance = math.nan
        if not (metric and 0 <= tolerance < math.inf):
            raise InputError(
                f"--fail-on {rule}: write METRIC=TOLERANCE, with a number of 0 or more in the metric's unit, "
                "such as --fail-on dds=2."
            )
        if metric in tolerances:
            raise InputError(f"--fail-on names {metric} twice. Keep one.")
        tolerances[metric] = tolerance
    return tolerances


def judge(comparison: Comparison, tolerances: Mapping[str, float]) -> pl.DataFrame:
    """A row for each model and rule, in every experiment in which either side has the metric."""
    if (
        tolerances
        and comparison.other is comparison.after
        and not (comparison.baseline_model or comparison.baseline_variant)
    ):
        raise InputError("--baseline names the run itself. Name another, or DIR@previous for the one before.")
    differences = comparison.differences(list(tolerances)).filter(domain=ALL).to_dicts() if tolerances else []
    found = {tuple(row[name] for name in _KEY): row for row in differences}
    rows = []
    for (model, baseline), pairs in comparison.pairs.items():
        failed = model in comparison.after.failed or baseline in comparison.before.failed
        for metric, tolerance in tolerances.items():
            keys = [key for pair in pairs for key in _expected(comparison, pair, metric)]
            for key in keys or [(model, baseline, *[None] * 6, metric)]:
                row: Row = found.get(key) or dict(zip(_KEY, key, strict=True)) | {"flags": []}
                judged = _undecided("failed_model") if failed else outcome(row, tolerance)
                rows.append(row | dict.fromkeys(("ci_low", "ci_high")) | {"tolerance": tolerance} | judged)
    return pl.DataFrame(pa.Table.from_pylist(rows, schema=GATE))


def overall(checks: pl.DataFrame) -> str:
    verdicts = set(checks["verdict"])
    return PASS if verdicts == {PASS} else WORSE if WORSE in verdicts else INCONCLUSIVE


def _expected(comparison: Comparison, pair: Pair, metric: str) -> Iterator[tuple[object, ...]]:
    assert pair.experiment
    where = dict(zip(("study", "probe", "mode"), pair.experiment, strict=True), metric=metric)
    ours = comparison.after.metrics.filter(model=pair.model, variant=pair.variant, **where)
    theirs = comparison.before.metrics.filter(model=pair.baseline, variant=pair.baseline_variant, **where)
    for number in pl.concat([ours, theirs])["round"].unique().sort():
        yield (
            pair.model,
            pair.baseline,
            *pair.experiment,
            pair.variant,
            pair.baseline_variant,
            number,
            metric,
        )


def outcome(row: Row, tolerance: float) -> Row:
    if row.get("difference") is None:
        return _undecided("missing")
    if row["ci_low"] is None:
        return _undecided("flagged")
    worsening, flags = _worsening(row), row["flags"]
    value, low, high = worsening.interval
    numbers = {"worsening": value, "ci_low": low, "ci_high": high}
    if low > tolerance + ROUNDING:
        return numbers | {"verdict": WORSE}
    if high <= tolerance + ROUNDING and not flags:
        return numbers | {"verdict": PASS}
    growth = worsening.growth_needed(tolerance)
    # More items mend no other flag.
    if growth is not None and set(flags) <= {"few_items"}:
        needed = max(math.ceil(growth * row["n_items"]), FEW_CLUSTERS)
        numbers["items_needed"] = max(needed, 2 * row["n_items"]) if flags else needed
    return numbers | _undecided("flagged" if flags else "wide_interval")


def _undecided(reason: str) -> Row:
    return {"verdict": INCONCLUSIVE, "reason": reason}


def _worsening(row: Row) -> Worsening:
    metric, difference = row["metric"], Interval(row["difference"], row["ci_low"], row["ci_high"])
    if _MORE_IS_BETTER.fullmatch(metric):
        return Worsening.of_rise(-difference)
    if _FAULTS.fullmatch(metric):
        return Worsening.of_rise(difference)
    if row["null"] is None or metric.endswith("_gain"):
        raise InputError(
            f"{metric} is neither an effect nor an accuracy, so no change in it is worse. "
            "Give --fail-on another metric."
        )
    return Worsening.of_size(
        difference, Interval(row["after"] + row["before"], row["sum_low"], row["sum_high"])
    )
