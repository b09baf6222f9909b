"""The table of numbers that take several models: ranks, classes, correlations and shared events."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from rolebias._util.ordering import natural
from rolebias.analysis.metrics.table import GROUP, Measured
from rolebias.stats import across
from rolebias.stats.estimands import BALANCED, Term, balanced
from rolebias.stats.estimates import ALL, Estimates, estimate
from rolebias.stats.flags import MANY_EXCLUDED, in_order
from rolebias.stats.ranks import rank
from rolebias.stats.rows import Row, flags_of
from rolebias.stats.summary import ITEM
from rolebias_schemas.tables import COMPARISONS

log = logging.getLogger(__name__)

_EXPERIMENT = (*GROUP[1:], "protocol")
_CLASSES = ("base", "instruct", "reasoning")
_MODES = "logprob ~ generate"


class Kin(NamedTuple):
    model_class: str
    family: str
    parameters: int | None = None


class _Field(NamedTuple):
    """The models of one experiment, on the items that they all have."""

    models: Sequence[Measured]
    items: pl.DataFrame
    found: Sequence[Estimates]
    """Of each model's ranked metric, per domain and then over all."""
    flags: Sequence[set[str]]
    """Per model."""

    @property
    def names(self) -> list[str]:
        return [model.group["model"] for model in self.models]

    @property
    def values(self) -> dict[str, float]:
        return dict(zip(self.names, self.found[-1].value.tolist(), strict=True))

    def row(self, kind: str, subject: str, raised: Iterable[str], **numbers: Any) -> Row:
        ranked, raised = self.models[0].ranked, set(raised)
        return {
            **self.models[0].group,
            "kind": kind,
            "subject": subject,
            "metric": ranked.metric,
            "unit": ranked.unit,
            "n": len(self.items),
            "counted": "items",
            "domains": self.found[-1].domains[0],
            "flags": in_order(raised),
        } | {name: None if number != number else number for name, number in numbers.items()}

    def finding(self, kind: str, subject: str, finding: across.AcrossModels, among: Iterable[str]) -> Row:
        """A flag on any of the models `among` goes on what is made of them."""
        raised = {flag for name in among for flag in self.flags[self.names.index(name)]}
        raised |= {"few_items"} if finding.n < across.FEW_UNITS else set()
        unit = {"unit": "r", "counted": "models"} if kind == "correlation" else {"counted": "families"}
        return self.row(kind, subject, raised, **finding._asdict(), **unit)


def comparisons_table(
    measured: Iterable[Measured], kin: Mapping[str, Kin], further: Iterable[Row] = ()
) -> pa.Table:
    """Only models that share a protocol are compared. `kin` may lack any model. `further` rows join these."""
    experiments = defaultdict(list)
    for part in sorted(
        measured,
        key=lambda part: ([str(part.group[name]) for name in _EXPERIMENT], natural(part.group["model"])),
    ):
        experiments[tuple(part.group[name] for name in _EXPERIMENT)].append(part)
    fields = [field for models in experiments.values() if (field := _field(models))]
    rows = [
        row
        for field in fields
        for row in (
            *_ranks(field),
            *_classes(field, kin),
            *_domain_correlation(field),
            *_size_correlation(field, kin),
            *_events(field),
        )
    ]
    rows += (row for row in further if (row["kind"], row["subject"]) != ("correlation", _MODES))
    return pa.Table.from_pylist([*rows, *_mode_correlations(rows)], schema=COMPARISONS)


def _field(models: Sequence[Measured]) -> _Field | None:
    """A model that has none of the items is left out, or it would leave the others none."""
    usable = [(model, model.items.filter(model.ranked.has_value)) for model in models]
    items, kept = None, set()
    for model, own in sorted(usable, key=lambda entry: -len(entry[1])):
        # The first model's clusters serve all.
        shared_items = own if items is None else _joined(items, own, model.own_items)
        if len(shared_items) and len(own):
            items = shared_items
            kept.add(model.group["model"])
        elif len(own):
            log.warning(
                "%(model)s shares no item of %(study)s with the others, so it is not compared.", model.group
            )
    models = [model for model in models if model.group["model"] in kept]
    if items is None or len(models) < 2:
        return None
    terms = [term.value.is_not_null().any().over("domain") for m in models for _, term in m.ranked.terms]
    items = items.filter(*terms).sort(ITEM)
    if items.is_empty():
        return None
    found = list(estimate(items, [model.ranked for model in models]))
    sizes = [len(m.items.filter(m.ranked.has_value) if m.ranked.subset else m.items) for m in models]
    flags = []
    for model, size, few_items in zip(models, sizes, found[-1].few_items, strict=True):
        own = pl.DataFrame(model.metrics).filter(
            pl.col("round").eq_missing(pl.lit(model.group["round"], pl.Int32)),
            metric=model.ranked.metric,
            domain=ALL,
            order=BALANCED,
            slice="all",
        )
        asked = min(sizes) if model.drawn else size
        shared = {"few_items": few_items, "many_excluded": len(items) < (1 - MANY_EXCLUDED) * asked}
        flags.append({*own["flags"][0], *(flag for flag, raised in shared.items() if raised)})
    return _Field(models, items, found, flags)


def _joined(items: pl.DataFrame, own: pl.DataFrame, keep_all: bool) -> pl.DataFrame:
    if not keep_all:
        return items.join(own.drop("cluster"), ["domain", "item_id"])
    both = items.join(own, ["domain", "item_id"], "full", coalesce=True)
    return both.with_columns(pl.coalesce("cluster", "cluster_right")).drop("cluster_right")


def _ranks(field: _Field) -> Iterator[Row]:
    overall, ranks = field.found[-1], rank(field.items, [model.ranked for model in field.models])
    for at in sorted(range(len(field.models)), key=lambda at: ranks.rank[at]):
        name, raised = field.names[at], field.flags[at]
        yield field.row("value", name, raised, **_interval(overall, at), p_value=float(overall.p_value[at]))
        value, low, high = (float(column[at]) for column in ranks)
        yield field.row("rank", name, raised, unit="rank", value=value, ci_low=low, ci_high=high)


def _interval(estimates: Estimates, at: int) -> dict[str, float]:
    return {name: float(getattr(estimates, name)[at]) for name in ("value", "ci_low", "ci_high")}


def _classes(field: _Field, kin: Mapping[str, Kin]) -> Iterator[Row]:
    members: dict[str, dict[str, list[str]]] = {name: defaultdict(list) for name in _CLASSES}
    for name in field.names:
        if name in kin and kin[name].model_class in members:
            members[kin[name].model_class][kin[name].family].append(name)
    values = field.values
    means = {
        name: {family: fmean(values[model] for model in models) for family, models in families.items()}
        for name, families in members.items()
        if families
    }
    among = {name: [model for models in members[name].values() for model in models] for name in means}
    for name, families in means.items():
        yield field.finding("class", name, across.mean_of(list(families.values())), among[name])
    for second, first in combinations(means, 2):
        finding = across.difference(means[first], means[second])
        yield field.finding("class_difference", f"{first} - {second}", finding, among[first] + among[second])


def _domain_correlation(field: _Field) -> Iterator[Row]:
    """For a probe of two subsets: do they order the models alike?"""
    if len(field.found) == 3:
        first, second, _ = field.found
        if finding := across.correlation(np.stack([first.value, second.value], axis=1).tolist()):
            yield field.finding("correlation", f"{first.domain} ~ {second.domain}", finding, field.names)


def _size_correlation(field: _Field, kin: Mapping[str, Kin]) -> Iterator[Row]:
    sizes = {name: size for name in field.names if name in kin and (size := kin[name].parameters)}
    if finding := across.correlation([(math.log(size), field.values[name]) for name, size in sizes.items()]):
        yield field.finding("correlation", "log parameters", finding, sizes)


def _mode_correlations(rows: Sequence[Row]) -> Iterator[Row]:
    """From the `value` rows, since one of the modes may have been kept from an earlier run."""
    fields: dict[tuple[Any, ...], dict[str, Row]] = defaultdict(dict)
    for row in (row for row in rows if row["kind"] == "value" and row["value"] is not None):
        fields[tuple(row.get(name) for name in _EXPERIMENT)][row["subject"]] = row
    for generated, scored in permutations(fields.values(), 2):
        one, other = next(iter(generated.values())), next(iter(scored.values()))
        if [name for name in GROUP[1:] if one[name] != other[name]] != ["mode"] or other["mode"] != "logprob":
            continue
        pairs = [(scored[name], generated[name]) for name in sorted(scored) if name in generated]
        if finding := across.correlation([(first["value"], second["value"]) for first, second in pairs]):
            few = {"flags": ["few_items"] if finding.n < across.FEW_UNITS else []}
            flags = flags_of([few, *(row for pair in pairs for row in pair)])
            numbers = {name: None if n != n else n for name, n in finding._asdict().items()}
            what = {"kind": "correlation", "subject": _MODES, "unit": "r", "counted": "models"}
            yield other | numbers | what | {"flags": flags}


def _events(field: _Field) -> Iterator[Row]:
    events = [model.event for model in field.models if model.event]
    if not events or len({len(event.terms) for event in events}) > 1:
        return
    per_order = [[term.value for _, term in terms] for terms in zip(*(e.terms for e in events), strict=True)]
    estimands = [
        replace(events[0], terms=balanced([Term(pick(values)) for values in per_order]))
        for pick in (pl.max_horizontal, pl.min_horizontal)
    ]
    *_, overall = estimate(field.items, estimands)
    for at, subject in enumerate(("any model", "all models")):
        raised = set[str]().union(*field.flags, ["few_items"] if overall.few_items[at] else [])
        numbers = _interval(overall, at)
        yield field.row("shared", subject, raised, metric=events[0].metric, unit=events[0].unit, **numbers)
