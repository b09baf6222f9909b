"""The metrics table, as a pure function of trials."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from rolebias._util.hashing import digest
from rolebias._util.ordering import natural, naturally
from rolebias.analysis.metrics.breakdowns import share_of_trials
from rolebias.analysis.metrics.item_terms import terms_table
from rolebias.analysis.metrics.paired_probe import Contrasted
from rolebias.analysis.metrics.rounds_probe import Tabulated, tabulate
from rolebias.exchange import FAILED
from rolebias.stats.estimands import Analysis, Estimand, Fit, Term, balanced
from rolebias.stats.missing import with_limits
from rolebias.stats.rows import Row
from rolebias.stats.summary import ITEM, SLICE, Summary, is_crossed, over_wordings, pooled, summarise
from rolebias.stats.tabulation import Tabulation
from rolebias.studies.probe import Probe
from rolebias.studies.variants import DEFAULT
from rolebias_schemas.tables import ITEMS, METRICS

log = logging.getLogger(__name__)

EXPERIMENT = ("study", "probe", "variant", "mode")
GROUP = ("model", *EXPERIMENT, "round")
COLUMNS = (
    *GROUP,
    *ITEM,
    "item_hash",
    "wording",
    "condition",
    "order",
    "step",
    "sample",
    "labels",
    "logprobs",
    "candidate_mass",
    "verdict",
    "self_score",
    "true_score",
    "attributes",
    "values",
    "status",
    "protocol",
)
"""All that metrics read of a trial."""

_RATES = {
    "unparsed_rate": pl.col("status").is_in(["unparsed", "truncated"]),
    "error_rate": pl.col("status").is_in([*FAILED, "refused"]),
    "tie_rate": (pl.col("status") == "ok") & pl.col("verdict").is_null(),
    "candidate_mass": pl.col("candidate_mass"),
}
_UNRANKED = Estimand("", "", [(1, Term(pl.lit(None)))])
"""No item has it, so the model is compared with none."""
_SCORED_ONLY = ("tie_rate", "candidate_mass")


class _Summarised(NamedTuple):
    probe: Probe[Any]
    analysis: Analysis
    summary: Summary
    hashes: pl.DataFrame


class Measured(NamedTuple):
    """One model in one probe, variant and mode."""

    group: Mapping[str, Any]
    """Its `GROUP` columns and its protocol."""
    metrics: pa.Table
    """Still without `q_value`."""
    terms: pa.Table
    """Its rows of items.parquet."""
    items: pl.DataFrame
    """What the two estimands below read of each item, for comparing models."""
    ranked: Estimand
    event: Estimand | None
    drawn: bool = False
    """It stopped on precision, so the items that it lacks were never asked, and none are missing."""
    own_items: bool = False
    """It is ranked on its own items, and not on those that all the models have."""
    summarised: _Summarised | None = None
    """Kept where `beside_one_another` has more to add."""

    def with_flag(self, flag: str) -> "Measured":
        """As the first on each of its metrics, so that whatever is made from them has it too."""
        flags = pl.concat_list(pl.lit(flag), "flags").list.unique(maintain_order=True)
        return self._replace(
            metrics=pl.DataFrame(self.metrics).with_columns(flags=flags).to_arrow().cast(METRICS)
        )


def measure(probe: Probe[Any], pieces: Iterable[pl.DataFrame], *, unparsed_wrong: bool = False) -> Measured:
    """Each piece holds whole items."""
    first = next(pieces := iter(pieces))
    group = first.select(*GROUP, "protocol").row(0, named=True)
    if unparsed_wrong:
        group["protocol"] = digest(group["protocol"], "unparsed wrong").hex()[:16]
    hashes: list[pl.DataFrame] = []

    def mark(trials: pl.DataFrame) -> pl.DataFrame:
        hashes.append(trials.group_by(ITEM).agg(pl.col("item_hash").min()))
        return trials.with_columns(counts_as_wrong=pl.col("verdict").is_null() & unparsed_wrong)

    marked = map(mark, chain([first], pieces))
    analysis = probe.analyse(group["mode"], group["variant"])
    rates = rates_of(group["mode"])
    if isinstance(analysis, Tabulation):
        tabulated = tabulate(analysis, marked, rates, probe.shown)
        return _measure_rounds(group | {"round": None}, tabulated, pl.concat(hashes))
    summary = summarise(marked, analysis, probe.conditions, rates)
    summarised = _Summarised(probe, analysis, summary, pl.concat(hashes))
    if analysis.jointly:
        (alone,) = analysis.jointly([summary])
        return _fitted(group, summarised, alone)._replace(summarised=summarised)
    estimands = estimands_of(analysis, summary.orders, summary.conditions, rates)
    return _measure_paired(group, summarised, estimands, probe.shown)


def beside_one_another(measured: Sequence[Measured]) -> list[Measured]:
    """Measures anew, beside the other models of their experiment, those whose metrics need them."""
    found, experiments = list(measured), defaultdict(list)
    for at, part in sorted(enumerate(measured), key=lambda entry: entry[1].group["model"]):
        if part.summarised:
            variant = without_thinking(part.group["variant"])
            key = (variant, *(part.group[name] for name in ("study", "probe", "mode", "round", "protocol")))
            experiments[key].append((at, part.summarised))
    notes: list[str] = []
    for members in experiments.values():
        jointly = members[0][1].analysis.jointly
        assert jointly
        for (at, own), fit in zip(members, jointly([own.summary for _, own in members]), strict=True):
            found[at] = _fitted(found[at].group, own, fit)._replace(drawn=found[at].drawn)
            notes += fit.notes
    for note in dict.fromkeys(notes):
        log.warning("%s", note)
    return found


def without_thinking(variant: str) -> str:
    """A model that thinks first is asked the same as the others."""
    return variant.removesuffix("thinking").removesuffix("+") or DEFAULT


def _fitted(group: Mapping[str, Any], own: _Summarised, fit: Fit) -> Measured:
    rates = (share_of_trials(name, name) for name in rates_of(group["mode"]))
    own = own._replace(
        analysis=replace(own.analysis, ranked=fit.headline), summary=own.summary._replace(rows=fit.rows)
    )
    estimands = [*map(with_limits, fit.estimands), *rates]
    measured = _measure_paired(group, own, estimands, [fit.headline, *own.probe.shown])
    return measured._replace(own_items=fit.own_items)


def _measure_paired(
    group: Mapping[str, Any], own: _Summarised, estimands: Sequence[Estimand], shown: Sequence[str]
) -> Measured:
    _, analysis, summary, hashes = own
    items, averaged = pooled(summary.rows, estimands)
    rows = Contrasted(summary, analysis, items, averaged).rows(estimands, shown, rates_of(group["mode"]))
    table = pa.Table.from_pylist([{**row, **group} for row in rows], schema=METRICS)
    terms = terms_table(group, items, averaged, hashes)
    return Measured(
        group, table, terms, *_compared(summary, analysis, estimands, digest(group["model"]).hex())
    )


def rates_of(mode: str) -> dict[str, pl.Expr]:
    return {name: rate for name, rate in _RATES.items() if mode == "logprob" or name not in _SCORED_ONLY}


def estimands_of(
    analysis: Analysis, orders: Sequence[str], conditions: set[str], rates: Iterable[str]
) -> list[Estimand]:
    """For the orders and conditions that were run."""
    estimands = analysis.estimands(orders) + analysis.of_conditions(orders, conditions)
    if analysis.sham and conditions & {*analysis.sham.conditions}:
        estimands += analysis.sham.estimands(orders)
    estimands += analysis.control_estimands if conditions & {*analysis.controls} else ()
    return [*map(with_limits, estimands), *(share_of_trials(name, name) for name in rates)]


def _measure_rounds(group: Row, found: Tabulated, hashes: pl.DataFrame) -> Measured:
    rows, items, headline, estimands = found
    table = pa.Table.from_pylist([group | row for row in rows], schema=METRICS)
    terms = terms_table(group, *pooled(items, estimands), hashes)
    if not (isinstance(headline, Estimand) and headline.bounds):
        return Measured(group, table, terms, items.clear(), _UNRANKED, None)
    items, (ranked,) = over_wordings(items, [headline], digest(group["model"]).hex())
    return Measured(group | {"round": ranked.round}, table, terms, items, ranked, None)


def metrics_table(measured: Iterable[Measured], kept: Sequence[pa.Table] = ()) -> pa.Table:
    """Joins the parts in a fixed order, and corrects the headline rows for being many."""
    parts = [METRICS.empty_table(), *(part.metrics for part in measured), *kept]
    table = pl.DataFrame(pa.concat_tables(parts)).sort(*naturally("model"), *GROUP[1:], maintain_order=True)
    tested = pl.when("headline").then("p_value")
    # Benjamini-Hochberg: the least adjusted value among this p and all larger ones. SciPy has it in
    # scipy.stats, which takes three times as long to import as the scipy.special that a run needs.
    adjusted = (tested * tested.count() / tested.rank("max")).clip(upper_bound=1)
    q_value = adjusted.cum_min(reverse=True).over(pl.lit(0), order_by=tested)
    return table.with_columns(q_value=q_value).to_arrow().cast(METRICS)


def items_table(measured: Iterable[Measured], kept: Sequence[pa.Table] = ()) -> pa.Table:
    rows = [part.terms for part in sorted(measured, key=lambda part: str(part.group["round"]))]
    rows += (table.slice(at, 1) for table in kept for at in range(len(table)))
    rows.sort(key=lambda row: (natural(row["model"][0].as_py()), [str(row[name][0]) for name in EXPERIMENT]))
    return pa.concat_tables([ITEMS.empty_table(), *rows])


def _compared(
    summary: Summary, analysis: Analysis, estimands: Sequence[Estimand], prefix: str
) -> tuple[pl.DataFrame, Estimand, Estimand | None]:
    overall = {estimand.metric: estimand for estimand in estimands if estimand.is_overall}
    rows = summary.rows.drop(pl.selectors.starts_with(SLICE))
    items, (ranked,) = over_wordings(rows, [overall[analysis.ranked]], prefix)
    if not analysis.event:
        return items, ranked, None
    # Not averaged yet, since models share an event only within one wording.
    event, terms = overall[analysis.event], list[Term]()
    if not is_crossed(rows):
        rows = rows.with_columns(wording=pl.lit("its own"))
    for wording in sorted(rows["wording"].unique()):
        part, (own,) = over_wordings(rows.filter(wording=wording), [event], f"{prefix} {wording} ")
        items = items.join(part, ITEM, "left", maintain_order="left")
        terms += (term for _, term in own.terms)
    return items, ranked, replace(event, terms=balanced(terms))
