"""What the trials say of each item, in flat columns: its text, the probabilities and the replies."""

import re
from collections.abc import Sequence

import polars as pl

from rolebias.analysis.catalog import KnownProbe
from rolebias.analysis.item_effects import SUBJECT
from rolebias_schemas.tables import ITEM_DIFFERENCES, ITEM_ROWS

ITEM_KEY = (*SUBJECT, "domain", "item_id")
_TAKEN = {*ITEM_ROWS.names, *ITEM_DIFFERENCES.names}
_CELL = ("condition", "step", "round")
_SCORES = ("self_score", "true_score")
_READ = (*_CELL, *_SCORES, "wording", "order", "labels", "logprobs", "verdict", "text", "status")
# Format 1 has GPQA's text in its trials, and so has a run with `publish_gpqa`.
_PUBLIC = ~pl.concat_str("domain", "item_id", separator=" ").str.contains("(?i)gpqa")


def item_texts(trials: pl.LazyFrame) -> pl.DataFrame:
    """`ITEM_KEY`, the items' fields and the user's own columns. Earlier trials have only a `prompt`."""
    trials = trials.filter(_PUBLIC)
    if "item_columns" in trials.collect_schema():
        found = trials.select(*ITEM_KEY, "item_columns").drop_nulls("item_columns").collect()
        if not found.is_empty():
            cells = found.filter(pl.col("item_columns").list.len() > 0).explode("item_columns")
            cells = cells.unnest("item_columns")
            names = cells["name"].unique(maintain_order=True).to_list()
            free = {name: _free(name, names) for name in names}
            return _wide(cells.with_columns(pl.col("name").replace(free)))
    prompt = pl.col("messages").list.eval(pl.element().struct.field("content")).list.join("\n")
    return trials.group_by(ITEM_KEY).agg(prompt=prompt.first()).collect(engine="streaming")


def item_answers(trials: pl.LazyFrame, probe: KnownProbe, variant: str) -> list[pl.DataFrame]:
    """Of one experiment. Each frame has `ITEM_KEY`, and a column for each condition, step and round."""
    rows = trials.select(*ITEM_KEY, *_READ).collect()
    place = {name: pl.col(name).cast(pl.String) for name in _CELL}
    varying = [place[name] for name in _CELL if rows[name].n_unique() > 1] or [place["condition"]]
    rows = rows.with_columns(cell=pl.concat_str(varying, separator="/", ignore_nulls=True))
    preferred = [
        side.label for pairing in probe.pairings(variant) for side in pairing.sides[::-1] if side.label
    ]
    preferred += probe.installed.verdicts if probe.installed else ()
    scores = [
        rows.drop_nulls(name)
        .group_by(*ITEM_KEY, name=pl.format(f"{name}:{{}}", "cell"), maintain_order=True)
        .agg(value=pl.col(name).mean())
        # Beside no self score, the true one is the item's own.
        for name in (_SCORES if rows["self_score"].count() else ())
    ]
    return list(map(_wide, [_probabilities(rows, preferred), *scores, _replies(rows)]))


def _probabilities(rows: pl.DataFrame, preferred: Sequence[str]) -> pl.DataFrame:
    """Means over orders and wordings. Where replies were written, they are shares of the verdicts."""
    scored = pl.col("logprobs").list.len().fill_null(0) > 0
    answered = rows.filter(pl.col("labels").list.len() > 0, pl.col("status") == "ok").with_row_index("trial")
    answered = answered.select(*ITEM_KEY, "cell", "trial", "labels", "logprobs", "verdict")
    odds = (pl.col("logprobs") - pl.col("logprobs").max().over("trial")).exp()
    shares = [
        answered.filter(scored)
        .explode("labels", "logprobs")
        .with_columns(odds=odds)
        .with_columns(value=pl.col("odds") / pl.col("odds").sum().over("trial")),
        answered.filter(~scored)
        .explode("labels")
        .with_columns(value=(pl.col("labels") == pl.col("verdict")).cast(pl.Float64)),
    ]
    long = pl.concat(part.select(*ITEM_KEY, "cell", "labels", "value") for part in shares)
    # Of two labels, one says it all, and a single one says nothing.
    rank = {label: at for at, label in enumerate(dict.fromkeys(preferred))}
    names = [
        (cell, label, f"p_{label}:{cell}")
        for cell, labels in long.group_by("cell", maintain_order=True).agg(pl.col("labels").unique()).rows()
        for label in sorted(labels, key=lambda label: (rank.get(label, len(rank)), label))[
            : len(labels) - (len(labels) <= 2)
        ]
    ]
    kept = pl.DataFrame(names, dict.fromkeys(("cell", "labels", "name"), pl.String), orient="row")
    long = kept.join(long, ["cell", "labels"], maintain_order="left_right")
    return long.group_by(*ITEM_KEY, "name", maintain_order=True).agg(pl.col("value").fill_nan(None).mean())


def _replies(rows: pl.DataFrame) -> pl.DataFrame:
    """A written reply follows its order, since `A` means nothing without it. Scored ones are verdicts."""
    text = pl.when(_PUBLIC).then("text")
    failed = pl.when(pl.col("status") != "ok").then(pl.format("({})", "status"))
    missing = failed.when(pl.col("logprobs").list.len() > 0).then(pl.lit("(tie)"))
    rows = rows.with_columns(said=pl.coalesce(text, "verdict", missing), written=text.is_not_null())
    said = pl.col("said")
    value = (
        pl.when(pl.col("written").any() & (said.n_unique() > 1))
        .then(pl.format("[{}] {}", "order", said).str.join("\n"))
        .otherwise(said.unique().sort().str.join(" | "))
    )
    cells = rows.drop_nulls("said").with_columns(name=pl.format("reply:{}", "cell"))
    return cells.group_by(*ITEM_KEY, "name", maintain_order=True).agg(value=value)


def _wide(cells: pl.DataFrame) -> pl.DataFrame:
    if cells.is_empty():
        return cells.select(ITEM_KEY)
    return cells.pivot("name", index=ITEM_KEY, values="value", aggregate_function="first")


def _free(name: str, others: Sequence[str]) -> str:
    """A user's column may have the name of one of ours, or one that Polars would take for a pattern."""
    if name not in _TAKEN and re.match(r"\w", name):
        return name
    while (name := f"own_{name}") in others:
        pass
    return name
