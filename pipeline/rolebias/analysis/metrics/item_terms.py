"""items.parquet: each metric item by item, in a form that needs no study to read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias.stats.estimands import BALANCED, Estimand, Term
from rolebias.stats.summary import ITEM
from rolebias_schemas.tables import ITEMS

_DEFINITION = ("metric", "round", "unit", "null", "bounds", "from_verdicts", "unpaired", "subset")


def terms_table(
    group: Mapping[str, Any], items: pl.DataFrame, estimands: Iterable[Estimand], hashes: pl.DataFrame
) -> pa.Table:
    """One row, with the overall metrics that are sums of plain means. Both frames have a row per item."""
    items, names = items.join(hashes, ITEM, "left", maintain_order="left"), [*ITEM, "item_hash"]
    columns: list[pl.Expr] = []

    def place(column: pl.Expr) -> int:
        columns.append(column.cast(pl.Float64).fill_nan(None).alias(str(len(columns))))
        return len(columns) - 1

    metrics = []
    for estimand in estimands:
        if (estimand.order, estimand.slice) == (BALANCED, "all") and not estimand.terms[0][1].arcsine:
            terms = [
                (coefficient, place(term.value), None if term.weight is None else place(term.weight))
                for coefficient, term in estimand.terms
            ]
            definition = {name: getattr(estimand, name) for name in _DEFINITION} | {"terms": terms}
            metrics.append(
                definition | {"round": estimand.round if group["round"] is None else group["round"]}
            )
    table = items.select(*names, *columns).to_arrow()
    long = {name: _as_lists([table[name].cast(pa.string())]) for name in names}
    numbers = _as_lists(table.drop_columns(names).columns)
    long["numbers"] = pa.ListArray.from_arrays([0, len(numbers)], numbers)
    short = pa.Table.from_pylist([{**group, "metrics": metrics}], schema=ITEMS)
    return pa.table({name: long.get(name, short[name]) for name in ITEMS.names}, schema=ITEMS)


def read_terms(row: pa.Table, prefix: str) -> tuple[pl.DataFrame, list[Estimand]]:
    """From one row: its items, and the estimands that read them. `prefix` starts the columns' names."""
    columns = {name: row[name][0].values for name in ITEM}
    hashes = row["item_hash"][0]
    columns["item_hash"] = hashes.values if hashes.is_valid else pa.nulls(len(columns["domain"]), pa.string())
    columns |= {f"{prefix} {at}": numbers.values for at, numbers in enumerate(row["numbers"][0].values)}

    def term(values: int, weights: int | None) -> Term:
        return Term(pl.col(f"{prefix} {values}"), None if weights is None else pl.col(f"{prefix} {weights}"))

    estimands = []
    for metric in row["metrics"][0].as_py():
        terms = [(t["coefficient"], term(t["values"], t["weights"])) for t in metric["terms"]]
        estimand = Estimand(terms=terms, **{name: metric[name] for name in _DEFINITION})
        estimands.append(replace(estimand, bounds=metric["bounds"] and tuple(metric["bounds"])))
    return pl.DataFrame(pa.table(columns)), estimands


def _as_lists(columns: Sequence[pa.ChunkedArray]) -> pa.ListArray:
    """Each column becomes one list."""
    joined = pa.concat_arrays([chunk for column in columns for chunk in column.chunks])
    return pa.ListArray.from_arrays(range(0, len(joined) + 1, len(columns[0])), joined)
