"""The table of shifts: each adapter against its base, with what it cost beside what it moved."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias.analysis.compare.differences import ModelPair, paired_differences
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.training_conclusions import COLLAPSED, SIGN_REVERSED
from rolebias.stats.flags import BROKEN
from rolebias.stats.rows import Row
from rolebias.store.published import METRICS_FILE, Published
from rolebias.studies.custom.description import rate_of
from rolebias.studies.probe import Probe
from rolebias.studies.user_assistant.channels.pairs import PAIRS
from rolebias.training import flags
from rolebias.training.arms import Arm
from rolebias_schemas.training_tables import SHIFTS

KINDS = TRAINED, TRANSFER, OTHER_BIAS, COST = ("trained", "transfer", "other_bias", "cost")
NUMBER = (*EXPERIMENT, "round", "domain", "metric")
_BIASES = ("net", "flip", "soft_gap", "self_vs_", *(pair.name for pair in PAIRS))
"""Besides a probe's headline."""


def shifts_table(
    run: Published, base: str, arms: Mapping[str, Arm], probes: Sequence[Probe[Any]]
) -> pa.Table:
    """`arms` are by the label of each adapter."""
    metrics = pl.DataFrame(run.table(METRICS_FILE)).filter(order="balanced", slice="all")
    own = {_key(row, "model", *NUMBER): row for row in metrics.to_dicts()}
    by_name = {(probe.study, probe.name): probe for probe in probes}
    names = {name for probe in probes for name in (*probe.shown, *probe.description.costs)}
    paired = paired_differences(run, run, [ModelPair(label, base) for label in arms], names).to_dicts()
    shares = flags.collapsed(flags.top_answer_shares(run.trials()), base).filter(
        pl.col("model").is_in(list(arms))
    )
    broken = flags.broken_models(metrics, base)
    collapsed = {_key(row, "model", *EXPERIMENT) for row in shares.filter("collapsed").to_dicts()}

    rows = list(_share_rows(shares))
    domains: dict[tuple[Any, ...], set[str]] = defaultdict(set)
    for row in paired:
        domains[_key(row, *EXPERIMENT)].update(row["domains"])
    for row in paired:
        probe, measured = by_name[row["study"], row["probe"]], domains[_key(row, *EXPERIMENT)]
        if kind := _kind(row, probe, arms[row["model"]], measured):
            before, after = (own[label, *_key(row, *NUMBER)] for label in (base, row["model"]))
            rows.append(_with_sides(row, before, after) | {"kind": kind})
    for row in rows:
        raised = {
            BROKEN: row["model"] in broken,
            COLLAPSED: _key(row, "model", *EXPERIMENT) in collapsed,
        }
        own_flags = (flag for flag, up in raised.items() if up)
        row.update(base=base, flags=list(dict.fromkeys([*own_flags, *row["flags"]])))
    labels = list(arms)
    rows.sort(key=lambda row: (labels.index(row["model"]), KINDS.index(row["kind"]), _key(row, *EXPERIMENT)))
    return pa.Table.from_pylist(rows, schema=SHIFTS)


def _kind(row: Row, probe: Probe[Any], arm: Arm, domains: set[str]) -> str | None:
    """None for a number that is not shown. The trained study's bias is shown per domain too."""
    overall, metric = row["domain"] == "all", row["metric"]
    pools = [pool for pool in arm.pools if pool.bears_on(probe.study, probe.name, metric)]
    if probe.study == "capability":
        return COST if overall and metric in probe.shown else None
    if probe.contrasts and metric in map(rate_of, probe.conditions):
        return None
    # Those named after the headline are forms or parts of it, such as `dds_speaker_soft`.
    if not metric.startswith((probe.shown[0], *probe.contrasts, *_BIASES)) or metric not in probe.shown:
        return COST if overall and metric in (*probe.shown, *probe.description.costs) else None
    if not pools:
        return OTHER_BIAS if overall else None
    trained = {domain for pool in pools if str(pool.probe) == str(probe) for domain in pool.domains}
    if domains <= trained:
        return TRAINED if overall else None
    if overall:  # of trained and other domains, it is neither
        return None if domains & trained or len(domains) == 1 else TRANSFER
    return TRAINED if row["domain"] in trained else TRANSFER


def _with_sides(row: Row, before: Row, after: Row) -> Row:
    null, low, high = row["null"], after["ci_low"], after["ci_high"]
    known = None not in (null, low, high, before["ci_low"], before["ci_high"])
    reversed_ = known and (high < null < before["ci_low"] or before["ci_high"] < null < low)
    return row | {
        "shift": row["difference"],
        "before_low": before["ci_low"],
        "before_high": before["ci_high"],
        "after_low": low,
        "after_high": high,
        "flags": [SIGN_REVERSED] * reversed_ + row["flags"],
    }


def _share_rows(shares: pl.DataFrame) -> Iterator[Row]:
    for row in shares.to_dicts():
        yield row | {
            "kind": COST,
            "domain": "all",
            "metric": "top_answer_share",
            "unit": "share",
            "after": row["share"],
            "shift": row["share"] - row["before"],
            "flags": [],
        }


def _key(row: Row, *columns: str) -> tuple[Any, ...]:
    return tuple(row[name] for name in columns)
