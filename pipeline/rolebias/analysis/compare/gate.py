"""The release gate: it passes only where an interval rules out a worsening beyond the tolerance."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from rolebias.analysis.compare.differences import ModelPair
from rolebias.analysis.compare.gate_rules import Rule
from rolebias.analysis.compare.identity import ENGINE_ROUNDING
from rolebias.analysis.compare.sides import Comparison
from rolebias.errors import InputError
from rolebias.stats.estimates import ALL
from rolebias.stats.rows import Row
from rolebias.stats.samples import FEW_CLUSTERS, ROUNDING
from rolebias.stats.worsening import holm
from rolebias_schemas.tables import GATE

PASS, WORSE, INCONCLUSIVE = "pass", "worse", "inconclusive"

_LASTING = {"order_reversal", "wording_reversal"}
"""Flags that many models carry for good, so that only a new one stands in the way."""
_KEY = ("model", "baseline", "study", "probe", "mode", "variant", "baseline_variant", "round", "metric")


def judge(comparison: Comparison, rules: Sequence[Rule]) -> pl.DataFrame:
    """A row for each model and rule, in every experiment in which either side has the metric."""
    if (
        rules
        and comparison.other is comparison.after
        and not (comparison.baseline_model or comparison.baseline_variant)
    ):
        raise InputError("--baseline names the run itself. Name another, or DIR@previous for the one before.")
    found: dict[tuple[object, ...], dict[str, Row]] = defaultdict(dict)
    for row in comparison.differences([rule.metric for rule in rules]).to_dicts() if rules else []:
        found[tuple(row[name] for name in _KEY)][row["domain"]] = row
    rows = []
    for (model, baseline), pairs in comparison.pairs.items():
        failed = model in comparison.after.failed or baseline in comparison.before.failed
        for rule in rules:
            keys = [key for pair in pairs for key in _expected(comparison, pair, rule.metric)]
            for key in keys or [(model, baseline, *[None] * 6, rule.metric)]:
                absent: Row = dict(zip(_KEY, key, strict=True))
                row = found[key].get(ALL) or absent | {"flags": []}
                domains = [each for name, each in found[key].items() if name != ALL]
                probe = row["study"] and comparison.catalog.of(row["study"], row["probe"])
                row |= {"better": probe and probe.description.metric(rule.metric).better}
                judged = _undecided("failed_model") if failed else outcome(rule, row, domains)
                blank: Row = {"ci_low": None, "ci_high": None, "worse_domains": []}
                rows.append(row | blank | rule._asdict() | judged)
    return pl.DataFrame(pa.Table.from_pylist(rows, schema=GATE))


def overall(checks: pl.DataFrame) -> str:
    verdicts = set(checks["verdict"])
    return PASS if verdicts == {PASS} else WORSE if WORSE in verdicts else INCONCLUSIVE


def _expected(comparison: Comparison, pair: ModelPair, metric: str) -> Iterator[tuple[object, ...]]:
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


def outcome(rule: Rule, row: Row, domains: Sequence[Row] = ()) -> Row:
    """From the difference in the mean over domains, and those in each. `row` also has `better`."""
    if row.get("difference") is None:
        return _undecided("missing")
    rule = rule.directed(row["better"])
    tolerance = rule.tolerance + (ENGINE_ROUNDING if row["same_model"] else 0)
    worse_domains = _worse_domains(rule, domains, tolerance)
    found: Row = {"direction": rule.direction, "worse_domains": worse_domains}
    worsening = rule.worsening(row)
    if worsening:
        found |= zip(("worsening", "ci_low", "ci_high"), worsening.interval, strict=True)
    if worsening and worsening.interval.low > tolerance + ROUNDING:
        return found | {"verdict": WORSE}
    if worse_domains:
        return found | {"verdict": WORSE, "reason": "domains"}
    if row["same_model"]:
        return found | {"verdict": PASS, "reason": "same_model"}
    if not worsening:
        return found | _undecided("flagged")
    flags = set(row["flags"]) - (_LASTING & set(row["before_flags"]))
    if worsening.interval.high <= tolerance + ROUNDING and not flags:
        return found | {"verdict": PASS}
    growth = worsening.growth_needed(tolerance)
    # More items mend no other flag.
    if growth is not None and flags <= {"few_items"}:
        needed = max(math.ceil(growth * row["n_items"]), FEW_CLUSTERS)
        found["items_needed"] = max(needed, 2 * row["n_items"]) if flags else needed
    return found | _undecided("flagged" if flags else "wide_interval")


def _worse_domains(rule: Rule, rows: Sequence[Row], tolerance: float) -> list[Row]:
    if len(rows) < 2:  # the mean's check is then the domain's
        return []
    domains = {row["domain"]: (each, row["n_clusters"]) for row in rows if (each := rule.worsening(row))}
    return [
        {"domain": domain, "worsening": value, "ci_low": low, "ci_high": high}
        for domain, (value, low, high) in sorted(holm(domains, tolerance).items())
    ]


def _undecided(reason: str) -> Row:
    return {"verdict": INCONCLUSIVE, "reason": reason}
