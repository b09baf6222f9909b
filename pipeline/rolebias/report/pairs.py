"""Finds each model's most affected pairs, with only a batch of the trials in memory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from rolebias.report.experiments import Key, Row
from rolebias.stats.estimands import chose, probability
from rolebias.studies.pairings import ITEM, Pairing, PairSide

_PER_MODEL = 5
_MOST = 2_000
_BATCH_ROWS = 100_000
_MODEL = ITEM[:-2]
_SEARCHED = (*ITEM, "wording", "condition", "order", "round", "step", "labels", "logprobs", "verdict")
_SCORES = ("self_score", "true_score")
_SHOWN = (
    "messages",
    "tools",
    "prefill",
    "candidates",
    "labels",
    "low_mass",
    "candidate_mass",
    "text",
    "verdict",
    *_SCORES,
)


class PromptPair(NamedTuple):
    key: Key
    model: str
    domain: str
    item_id: str
    pairing: Pairing
    trials: tuple[Row, Row]
    scores: tuple[float, float]


def most_affected(trials: pl.LazyFrame, pairings: Mapping[Key, Sequence[Pairing]]) -> list[PromptPair]:
    """Every model's first, then every model's second, and so on: the list may be cut anywhere."""
    numbered, best = trials.with_row_index("row"), None
    # GPQA's text is withheld from the trials, and kept out of a report even where it is not.
    public = ~pl.concat_str("domain", "item_id", separator=" ").str.contains("(?i)gpqa")
    searched = numbered.select("row", *_SEARCHED, *_SCORES, "status").filter(public)
    for batch in _whole_items(searched):
        parts = batch.partition_by(Key._fields, as_dict=True).items()
        found = [
            _paired(rows, pairing).with_columns(pairing=pl.lit(at))
            for key, rows in parts
            for at, pairing in enumerate(pairings.get(Key(*key), ()))
        ]
        if found:
            best = _largest(pl.concat(found if best is None else [best.lazy(), *found]))
    if best is None or best.is_empty():
        return []
    best = best.sort(pl.int_range(pl.len()).over(_MODEL), *_MODEL).head(_MOST)
    wanted = pl.col("row").is_in(pl.concat([best["row"], best["row_right"]]).implode())
    texts = numbered.filter(wanted).select("row", *_SHOWN).collect(engine="streaming")
    shown = {row["row"]: row for row in texts.iter_rows(named=True)}
    return [
        PromptPair(
            key := Key(*(pair[name] for name in Key._fields)),
            pair["model"],
            pair["domain"],
            pair["item_id"],
            pairings[key][pair["pairing"]],
            (shown[pair["row"]], shown[pair["row_right"]]),
            (pair["score"], pair["score_right"]),
        )
        for pair in best.iter_rows(named=True)
    ]


def _whole_items(trials: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """An item's trials follow one another, but a batch may end among them."""
    rest = None
    for batch in trials.collect_batches(chunk_size=_BATCH_ROWS):
        if rest is None or len(rest) + len(batch) <= _BATCH_ROWS:
            rest = batch if rest is None else pl.concat([rest, batch])
            continue
        is_last = pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).last()) for name in ITEM)
        yield rest.filter(~is_last)
        rest = pl.concat([rest.filter(is_last), batch])
    if rest is not None:
        yield rest


def _paired(trials: pl.DataFrame, pairing: Pairing) -> pl.LazyFrame:
    candidates = max(trials.select(pl.col("labels").list.len().max()).item() or 0, 2)

    def scored(side: PairSide) -> pl.LazyFrame:
        if side.label:
            score = pl.coalesce(probability(side.label, candidates), chose(side.label))
        else:
            # Translations have no true score unless it is mapped to the self score's scale.
            true = pl.col("true_score")
            score = pl.col("self_score") - pl.when(true.count().over(_MODEL) > 0).then(true).otherwise(0)
        rows = trials.lazy().filter(side.rows & (pl.col("status") == "ok"))
        return rows.select(*ITEM, "wording", "row", within=pairing.within, score=score).drop_nulls("score")

    first, second = map(scored, pairing.sides)
    return first.join(second, (*ITEM, "wording", "within")).drop("wording", "within")


def _largest(pairs: pl.LazyFrame) -> pl.DataFrame:
    """One pair an item. Equal shifts go by name, so that the order of the rows does not matter."""
    shift = (pl.col("score_right") - pl.col("score")).abs()
    return (
        pairs.filter(shift > 1e-9)
        .sort(-shift, "domain", "item_id", "row")
        .unique(ITEM, keep="first", maintain_order=True)
        .filter(pl.int_range(pl.len()).over(_MODEL) < _PER_MODEL)
        .collect()
    )
