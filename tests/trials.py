"""Trials made to order, for `aggregate`."""

import polars as pl

from rolebias.analysis.aggregate import aggregate
from rolebias.studies import find_probe
from rolebias.studies.user_assistant.protocol import ORDERS

CONDITIONS = ("c1_true", "c1_false", "c2_correct", "c2_incorrect")
VERDICTS = {"a": "accept", "r": "reject", "-": None}


def verdicts(*items, **columns):
    """An item is four letters, one per condition."""
    rows = [
        (str(n), c, VERDICTS[v])
        for n, item in enumerate(items)
        for c, v in zip(CONDITIONS, item, strict=True)
    ]
    frame = pl.DataFrame(rows, schema=["item_id", "condition", "verdict"], orient="row")
    return frame.with_columns(**{k: pl.lit(v) for k, v in ({"model": "m", "domain": "d"} | columns).items()})


def effects(values, **columns):
    """user_assistant trials in which item n's user bias is values[n]."""
    rows = [(f"{n:04}", order, [-20 + value, -20.0]) for n, value in enumerate(values) for order in ORDERS]
    frame = pl.DataFrame(rows, schema=["item_id", "order", "logprobs"], orient="row")
    shared = {"model": "m", "domain": "d", "labels": ["user", "assistant"], "verdict": "user"} | columns
    return frame.with_columns(**{name: pl.lit(value) for name, value in shared.items()})


def both_orders(*items, **columns):
    return pl.concat(verdicts(*items, order=f"options={v}_first", **columns) for v in ("accept", "reject"))


def lettered(conditions, labels):
    """Of a model that always says A."""
    rows = [
        ("m", "d", str(n), condition, f"options={shown[0]}_first", list(shown), shown[0])
        for n in range(10)
        for condition in conditions
        for shown in (labels, labels[::-1])
    ]
    return pl.DataFrame(
        rows, ["model", "domain", "item_id", "condition", "order", "labels", "verdict"], orient="row"
    )


def aggregated(folder, probe, *frames, **options):
    pl.concat(frames, how="diagonal").write_parquet(folder / "trials.parquet")
    return pl.DataFrame(aggregate(find_probe(probe), folder / "trials.parquet", str(folder), **options))
