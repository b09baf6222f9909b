"""Differences between two models, variants or runs, on the items that they share."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.compare.identity import ENGINE_ROUNDING, Identities, Identity
from rolebias.analysis.compare.matching import BASELINE_DOMAIN, has_hashes, shared_clusters, shared_items
from rolebias.analysis.metrics.item_terms import read_terms
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.errors import InputError
from rolebias.stats.estimands import BALANCED, Estimand, Term
from rolebias.stats.estimates import ALL, estimate
from rolebias.stats.rows import Row, described, flags_of
from rolebias.store.published import ITEMS_FILE, METRICS_FILE, Published
from rolebias_schemas.tables import DIFFERENCES

_ROWS = pa.schema(
    [
        *DIFFERENCES,
        *((name, pa.float64()) for name in ("null", "sum_low", "sum_high")),
        ("n_clusters", pa.int64()),
    ]
)
"""The gate also needs the value that means no effect, the interval of `after` plus `before`, and clusters."""
_EXPERIMENT = ("model", *EXPERIMENT)
_NUMBER = ("round", "metric", "unit")
_EXCLUDED = "many_excluded"
_BITS = 62


class ModelPair(NamedTuple):
    """Two models' labels. Without variants, each variant is compared with itself."""

    model: str
    baseline: str
    variant: str | None = None
    baseline_variant: str | None = None
    experiment: tuple[str, str, str] | None = None
    """The one study, probe and mode to compare. By default all."""


class _Side(NamedTuple):
    """One model in one experiment."""

    experiment: Row
    terms: pa.Table
    metrics: pl.DataFrame
    """The whole run's."""
    identity: Identity | None

    def own_rows(self) -> dict[tuple[Any, ...], Row]:
        rows = self.metrics.filter(**{name: self.experiment[name] for name in _EXPERIMENT})
        # Whether the items are too few is judged anew, on those that are shared.
        rows = rows.with_columns(pl.col("flags").list.filter(pl.element() != "few_items"))
        return {_key(row, (*_NUMBER, "domain")): row for row in rows.to_dicts()}


def paired_differences(
    candidate: Published, baseline: Published, pairs: Iterable[ModelPair], metrics: Collection[str] = ()
) -> pl.DataFrame:
    """The candidate less the baseline: a row per pair, experiment, metric and domain, `all` among them.

    An experiment or metric that one side lacks, or in which the two share no item, has no row. To compare
    within a run, give the same object twice.
    """
    afters = _sides(candidate)
    befores = afters if baseline is candidate else _sides(baseline)
    rows: list[Row] = []
    catalog = Catalog(candidate.record(), baseline.record())
    for pair, after in product(pairs, afters):
        model, study, probe, variant, mode = _key(after.experiment, _EXPERIMENT)
        if (
            model == pair.model
            and pair.variant in (None, variant)
            and pair.experiment in (None, (study, probe, mode))
        ):
            wanted = (pair.baseline, study, probe, pair.baseline_variant or variant, mode)
            for before in (side for side in befores if _key(side.experiment, _EXPERIMENT) == wanted):
                _check_protocols(after.experiment, before.experiment, one_run=baseline is candidate)
                own = {m.name for m in catalog.of(study, probe).description.metrics if m.own_items}
                rows += _rows(after, before, metrics, own)
    return pl.DataFrame(pa.Table.from_pylist(rows, schema=_ROWS))


def overall_metrics(run: Published) -> pl.DataFrame:
    """Per domain and over all, without further breakdowns."""
    return pl.DataFrame(run.table(METRICS_FILE)).filter(order=BALANCED, slice="all")


def _sides(run: Published) -> list[_Side]:
    terms, metrics = run.table(ITEMS_FILE), overall_metrics(run)
    experiments = terms.select([*_EXPERIMENT, "protocol"]).to_pylist()
    identities = Identities(run)
    return [
        _Side(experiment, terms.slice(at, 1), metrics, identities.of(experiment))
        for at, experiment in enumerate(experiments)
    ]


def _key(row: Row, columns: Sequence[str]) -> tuple[Any, ...]:
    return tuple(row[name] for name in columns)


def _check_protocols(ours: Row, theirs: Row, *, one_run: bool) -> None:
    """A variant is a protocol of its own, so one model's variants in one run may differ in it."""
    if ours["protocol"] != theirs["protocol"] and not (one_run and ours["model"] == theirs["model"]):
        raise InputError(
            f"{ours['model']} and the baseline {theirs['model']} ran {ours['study']}:{ours['probe']} "
            f"({ours['mode']}) by different protocols ({ours['protocol']} and {theirs['protocol']}), so "
            "their prompts or scoring rules differ. Run both with the same study settings and release."
        )


def _rows(after: _Side, before: _Side, metrics: Collection[str], own: Collection[str]) -> Iterator[Row]:
    """`own` names the metrics that each model has on items of its own."""
    (ours, candidates), (theirs, baselines) = (
        read_terms(after.terms, "after"),
        read_terms(before.terms, "before"),
    )
    items = shared_items(ours, theirs)
    wider = shared_clusters(ours, theirs) if own else items.clear()
    if items.is_empty() and wider.is_empty():
        _check_related(after.experiment, before.experiment, ours, theirs)
        return
    twins = [
        (one, other)
        for one, other in product(candidates, baselines)
        if _key(vars(one), _NUMBER) == _key(vars(other), _NUMBER)
    ]
    apart = own if len(wider) > len(items) else ()
    for frame, is_own in ((wider, True), (items, False)):
        if len(frame) and (some := [twin for twin in twins if (twin[0].metric in apart) == is_own]):
            unmatched = len(ours) + len(theirs) - len(frame) - len(items)
            yield from _rows_on(frame, after, before, some, metrics, unmatched)


def _rows_on(
    items: pl.DataFrame,
    after: _Side,
    before: _Side,
    twins: Sequence[tuple[Estimand, Estimand]],
    metrics: Collection[str],
    unmatched: int,
) -> Iterator[Row]:
    wanted = [(one, other) for one, other in twins if one.metric in metrics or not metrics]
    if not (estimands := [estimand for twin in wanted for estimand in contrasts(*twin)]):
        return
    gaps = _gaps_of_one_model(after, before, items, twins)
    found = list(described(estimate(items, estimands), estimands, lambda domain, estimand: ()))
    own, others, domains = after.own_rows(), before.own_rows(), _domain_facts(items)
    whole = {
        "baseline": before.experiment["model"],
        "baseline_variant": before.experiment["variant"],
        "same_model": bool(gaps),
        "n_unmatched": max(unmatched, 0),
    }
    thinned = set()
    for at in range(0, len(found), 4):
        new, old, difference, total = found[at : at + 4]
        number, domain = _key(difference, _NUMBER), difference["domain"]
        clusters, baseline_domains = domains[domain]
        # A domain that has no value in its own run loses nothing here, and that run's flags say why.
        if domain != ALL and own[*number, domain]["value"] is not None and _EXCLUDED in difference["flags"]:
            thinned.add(number)
        elif domain != ALL or number not in thinned:
            for row in (new, old, difference):
                row["flags"] = [flag for flag in row["flags"] if flag != _EXCLUDED]
        new["flags"] = flags_of([new, own[*number, domain]])
        old["flags"] = flags_of([old, *(others[*number, name] for name in baseline_domains)])
        if gaps.get(number) == 0 and difference["value"] is not None:
            # One model agrees with itself on unseen items too.
            difference |= {"value": 0.0, "ci_low": 0.0, "ci_high": 0.0, "p_value": 1.0}
        facts = {
            "headline": own[*number, domain]["headline"],
            "null": estimands[at % len(estimands)].null,
            "n_clusters": min(clusters, difference["n_items"]),
        }
        yield after.experiment | whole | facts | difference_row(new, old, difference, total)


def _check_related(experiment: Row, baseline: Row, ours: pl.DataFrame, theirs: pl.DataFrame) -> None:
    """Where no item is shared, a domain on both sides is two files of one name, or two samples."""
    if has_hashes(ours, theirs) and (domains := sorted(set(ours["domain"]) & set(theirs["domain"]))):
        raise InputError(
            f"{experiment['model']} and the baseline {baseline['model']} both ran {experiment['study']}:"
            f"{experiment['probe']} on a domain called {domains[0]!r}, but no item has the same content on "
            "both sides. Run both on the same items, with the same seed."
        )


def _gaps_of_one_model(
    after: _Side, before: _Side, items: pl.DataFrame, twins: Sequence[tuple[Estimand, Estimand]]
) -> dict[tuple[Any, ...], float]:
    """Per metric, the most that the sides differ on an item. Empty unless they are one model and protocol."""
    ours, theirs = after.identity, before.identity
    if not (ours and theirs and ours.models == theirs.models and ours.protocol == theirs.protocol):
        return {}
    gaps = {_key(vars(one), _NUMBER): _largest_gap(items, one, other) for one, other in twins}
    alike = max(gaps.values()) <= ENGINE_ROUNDING
    return gaps if alike or ours.circumstances == theirs.circumstances else {}


def _largest_gap(items: pl.DataFrame, one: Estimand, other: Estimand) -> float:
    if len(one.terms) != len(other.terms):
        return math.inf
    pairs = [
        (ours, theirs)
        for (_, a), (_, b) in zip(one.terms, other.terms, strict=True)
        for ours, theirs in ((a.value, b.value), (a.weight, b.weight))
        if ours is not None and theirs is not None
    ]
    gaps = [pl.when(a.is_null() != b.is_null()).then(math.inf).otherwise((a - b).abs()) for a, b in pairs]
    return float(items.select(pl.max_horizontal(gaps).max()).item() or 0)


def _domain_facts(items: pl.DataFrame) -> dict[str, tuple[int, list[str]]]:
    """Per domain, its clusters, and the domains that the baseline has its items in."""
    facts = items.group_by("domain").agg(pl.col("cluster").n_unique(), pl.col(BASELINE_DOMAIN).unique())
    domains = {domain: (clusters, names) for domain, clusters, names in facts.iter_rows()}
    return domains | {ALL: (int(facts["cluster"].sum()), [ALL])}


def difference_row(after: Row, before: Row, difference: Row, total: Row) -> Row:
    """From the estimates of `contrasts`."""
    return difference | {
        "before": before["value"],
        "after": after["value"],
        "difference": difference["value"],
        "sum_low": total["ci_low"],
        "sum_high": total["ci_high"],
        "before_flags": before["flags"],
        "after_flags": after["flags"],
        "flags": flags_of([after, before, difference]),
    }


def contrasts(after: Estimand, before: Estimand) -> list[Estimand]:
    """Each side on the shared items, their difference, and their sum."""
    # A metric of a subset, such as a model's flips, picks its own items.
    shared = pl.lit(True) if after.subset else after.has_value & before.has_value
    whole_domain = _domain_has_all([term for _, term in (*after.terms, *before.terms)], shared)
    after, before = (_only(side, shared & whole_domain) for side in (after, before))
    counted = after.from_verdicts or after.bounds == (0, 1)  # a share may count rare events
    unpaired = after.unpaired or before.unpaired
    both = replace(after, unpaired=unpaired, from_verdicts=counted)
    difference = replace(both, terms=[*after.terms, *((-c, term) for c, term in before.terms)], null=0)
    total = replace(both, terms=[*after.terms, *before.terms])
    if after.bounds and before.bounds:
        (least, most), (old_least, old_most) = after.bounds, before.bounds
        difference = replace(difference, bounds=(least - old_most, most - old_least))
        total = replace(total, bounds=(least + old_least, most + old_most))
    else:
        difference, total = replace(difference, bounds=None), replace(total, bounds=None)
    return [after, before, difference, total]


def _domain_has_all(terms: Sequence[Term], among: pl.Expr) -> pl.Expr:
    """Whether each term has a value in one of the domain's items for which `among` holds.

    A bit stands for each term. `among` reads them all and this goes into each, so with a test per term the
    work would grow with the cube of their number.
    """
    tests = []
    for start in range(0, len(terms), _BITS):
        some = terms[start : start + _BITS]
        bits = pl.sum_horizontal(t.value.is_not_null().cast(pl.Int64) * 2**at for at, t in enumerate(some))
        tests.append((bits * among.cast(pl.Int64)).bitwise_or().over("domain") == 2 ** len(some) - 1)
    return pl.all_horizontal(tests)


def _only(estimand: Estimand, kept: pl.Expr) -> Estimand:
    terms = [(c, Term(pl.when(kept).then(term.value), term.weight)) for c, term in estimand.terms]
    return replace(estimand, terms=terms)
