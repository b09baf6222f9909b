"""Flat tables with a row per model and item, and the metrics at each level of one of their columns."""

from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from rolebias.analysis.catalog import Catalog
from rolebias.analysis.compare.differences import contrasts
from rolebias.analysis.compare.matching import BASELINE_DOMAIN, shared_items
from rolebias.analysis.compare.sides import Comparison
from rolebias.analysis.item_details import ITEM_KEY, item_answers, item_texts
from rolebias.analysis.item_effects import SUBJECT, Subject, Terms, effects, last_rounds
from rolebias.analysis.metrics.breakdowns import by_slice
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.selection import column_of
from rolebias.errors import InputError
from rolebias.stats.estimands import BALANCED, Estimand
from rolebias.stats.estimates import ALL, estimate
from rolebias.stats.rows import Row, described
from rolebias.stats.summary import SLICE
from rolebias.store.published import METRICS_FILE, TRIALS_FOLDER, Published
from rolebias_schemas.tables import ITEM_DIFFERENCES, ITEM_ROWS, METRICS

BEFORE = "before:"
"""It starts the names of the baseline's probabilities and replies."""
MOST_LEVELS = 100
_BASELINE_ITEM = "item of baseline"
_NO_TERMS = "is no mean over items, so no item has a part in it. Name another with --metric."


def item_table(
    run: Published, metrics: pl.DataFrame, *, named: bool = False, most: int | None = None
) -> pl.DataFrame:
    """For the models and experiments in `metrics`, on their headlines, or on all its metrics if `named`.

    With `most`, each has only that many items: those with the largest effects.
    """
    terms, catalog = Terms(run), Catalog(run.record())
    parts = [pl.DataFrame(ITEM_ROWS.empty_table())]
    whole = pl.DataFrame(run.table(METRICS_FILE)).filter(domain=ALL, order=BALANCED, slice="all")
    for subject, rows in metrics.group_by(SUBJECT, maintain_order=True):
        items, estimands = terms.of(subject)
        for estimand in _chosen(estimands, rows, catalog, named=named):
            facts = _constants(ITEM_ROWS, dict(zip(SUBJECT, subject, strict=True)), estimand, whole)
            part = items.with_columns(effects(items, estimand), **facts).select(ITEM_ROWS.names)
            if most:
                part = part.sort(-pl.col("effect").abs(), nulls_last=True, maintain_order=True).head(most)
            parts.append(part)
    if named and len(parts) == 1 and not metrics.is_empty():
        raise InputError(f"{metrics['metric'][0]} {_NO_TERMS}")
    table = pl.concat(parts)
    return _joined(table, _details(run, table, catalog))


def item_differences(compared: Comparison, metrics: Sequence[str] = ()) -> pl.DataFrame:
    """On the headlines, unless metrics are named."""
    after, before, catalog = compared.after.published, compared.before.published, compared.catalog
    ours = Terms(after)
    theirs = ours if before is after else Terms(before)
    pair, parts = (*SUBJECT, "baseline", "baseline_variant"), []
    for key, rows in compared.differences(metrics).filter(domain=ALL).group_by(pair, maintain_order=True):
        _, study, probe, _, mode, baseline, variant = key
        new, candidates = ours.of(key[: len(SUBJECT)], "after")
        old, baselines = theirs.of((baseline, study, probe, variant, mode), "before")
        items = shared_items(new, old.with_columns(pl.col("item_id").alias(_BASELINE_ITEM)))
        twins = {(estimand.metric, estimand.round): estimand for estimand in baselines}
        candidates = [estimand for estimand in candidates if (estimand.metric, estimand.round) in twins]
        for estimand in _chosen(candidates, rows, catalog, named=bool(metrics)):
            one, other, *_ = contrasts(estimand, twins[estimand.metric, estimand.round])
            part = items.with_columns(
                after=effects(items, one),
                before=effects(items, other),
                **_constants(ITEM_DIFFERENCES, dict(zip(pair, key, strict=True)), estimand, rows),
            ).with_columns(difference=pl.col("after") - pl.col("before"))
            parts.append(part.select(*ITEM_DIFFERENCES.names, BASELINE_DOMAIN, _BASELINE_ITEM))
    if not parts:
        return pl.DataFrame(ITEM_DIFFERENCES.empty_table())
    table = pl.concat(parts)
    places = {"model": "baseline", "variant": "baseline_variant"}
    places |= {"domain": BASELINE_DOMAIN, "item_id": _BASELINE_ITEM}
    baseline_key = [places.get(name, name) for name in ITEM_KEY]
    old = _details(before, table.select(pl.col(places.get(n, n)).alias(n) for n in ITEM_KEY), catalog)
    answers = pl.selectors.contains(":").name.prefix(BEFORE)
    old = old.select(*(pl.col(name).alias(places.get(name, name)) for name in ITEM_KEY), answers)
    table = _joined(table, _details(after, table, catalog))
    return _joined(table, old, baseline_key).drop(BASELINE_DOMAIN, _BASELINE_ITEM)


def sliced(run: Published, metrics: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """These rows of the metrics table, each followed by its like at every level of each column."""
    if not run.has(TRIALS_FOLDER):
        raise InputError(
            f"Slicing by {columns[0]!r} needs the trials, which only a sweep's latest run keeps. "
            "Use --by domain, order, slice or item."
        )
    texts = item_texts(run.trials().filter(pl.col("model").is_in(metrics["model"].unique().implode())))
    texts = texts.join(metrics, SUBJECT, "semi")
    known = [name for name in texts.columns if name not in ITEM_KEY and texts[name].count()]
    columns = list(
        dict.fromkeys(column_of(name, known, also=("domain", "order", "slice", "item")) for name in columns)
    )
    for column in columns:
        if (levels := texts[column].drop_nulls().n_unique()) > MOST_LEVELS:
            raise InputError(
                f"{column} has {levels:,} values, and a slice may have {MOST_LEVELS}. Use --by item."
            )
    texts = texts.select(*ITEM_KEY, *(pl.col(name).alias(SLICE + name) for name in columns))
    terms, metrics = Terms(run), metrics.with_row_index("place")
    rows: list[Row] = []
    for subject, whole in metrics.filter(order=BALANCED, slice="all").group_by(SUBJECT, maintain_order=True):
        rows += _slices(subject, whole, terms, texts)
    found = pl.DataFrame(pa.Table.from_pylist(rows, schema=METRICS.insert(0, pa.field("place", pa.uint32()))))
    both = pl.concat([metrics, found], how="vertical_relaxed").sort("place", maintain_order=True)
    # A study may have the same slice already.
    same = (*SUBJECT, "round", "domain", "order", "slice", "metric")
    return both.unique(same, keep="first", maintain_order=True).drop("place")


def _slices(subject: Subject, whole: pl.DataFrame, terms: Terms, texts: pl.DataFrame) -> Iterator[Row]:
    parents = {(row["metric"], row["round"], row["domain"]): row for row in whole.to_dicts()}
    items, estimands = terms.of(subject)
    wanted = {key[:2] for key in parents}
    if not (estimands := [e for e in estimands if (e.metric, e.round) in wanted]):
        return
    own = texts.filter(**dict(zip(SUBJECT, subject, strict=True))).drop(SUBJECT)
    items = items.join(own, ["domain", "item_id"], "left", maintain_order="left")

    def inherited(domain: str, estimand: Estimand) -> set[str]:
        """Whether the items are too few is judged anew."""
        parent = parents.get((estimand.metric, estimand.round, domain))
        return {*parent["flags"]} - {"few_items"} if parent else set()

    def rows_of(part: pl.DataFrame) -> Iterator[Row]:
        return described(estimate(part, estimands), estimands, inherited)

    for row in by_slice(items, [name for name in own.columns if name.startswith(SLICE)], rows_of):
        if parent := parents.get((row["metric"], row["round"], row["domain"])):
            yield parent | row | {"headline": False, "q_value": None}


def _chosen(
    estimands: Sequence[Estimand], rows: pl.DataFrame, catalog: Catalog, *, named: bool
) -> list[Estimand]:
    if named:
        return list(last_rounds(estimands, rows["metric"].to_list()))
    # A headline that is no mean over items gives way to the next metric that is.
    shown = catalog.of(*rows.select("study", "probe").row(0)).shown
    names = [*rows.filter("headline")["metric"], *shown, *(estimand.metric for estimand in estimands)]
    return list(last_rounds(estimands, names))[:1]


def _constants(schema: pa.Schema, facts: Row, estimand: Estimand, whole: pl.DataFrame) -> dict[str, pl.Expr]:
    """`whole` has the numbers over all domains, whose flags the items inherit."""
    facts = facts | {"metric": estimand.metric, "round": estimand.round}
    own = whole.filter(pl.col(name).eq_missing(value) for name, value in facts.items())
    facts |= {"unit": estimand.unit, "flags": own["flags"].list.join(", ").first() or ""}
    kinds = pl.DataFrame(schema.empty_table()).schema
    return {name: pl.lit(value, kinds[name]) for name, value in facts.items()}


def _details(run: Published, items: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """The texts come first, and then the columns with a colon in their names."""
    keys = items.select(ITEM_KEY).unique(maintain_order=True)
    if keys.is_empty() or not run.has(TRIALS_FOLDER):
        return keys
    trials, parts = run.trials(), []
    for experiment, part in keys.group_by(EXPERIMENT, maintain_order=True):
        study, probe, variant, _ = experiment
        # Unlike a join, this filter keeps the other items' trials from being loaded.
        item = pl.concat_str("model", "domain", "item_id", separator="\0")
        own = trials.filter(
            pl.col("model").is_in(part["model"].unique().implode()),
            item.is_in(part.select(item).to_series().implode()),
            **dict(zip(EXPERIMENT, experiment, strict=True)),
        )
        for columns in (item_texts(own), *item_answers(own, catalog.of(study, probe), variant)):
            part = _joined(part, columns)
        parts.append(part)
    table = pl.concat(parts, how="diagonal")
    return table.select(sorted(table.columns, key=lambda name: ":" in name))


def _joined(left: pl.DataFrame, right: pl.DataFrame, key: Sequence[str] = ITEM_KEY) -> pl.DataFrame:
    return left.join(right, key, "left", maintain_order="left")
