"""The items that the report's page lets a reader search and sort."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import polars as pl

from rolebias.analysis.item_table import item_table
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.analysis.selection import ranked
from rolebias.errors import InputError
from rolebias.report.experiments import ExperimentResults, Key
from rolebias.report.item_sheets import main_text
from rolebias.report.local_paths import WithoutPaths, last_part
from rolebias.report.meanings import flag_words
from rolebias.report.wording import counted, decimals_of, unit_name
from rolebias.store.published import ITEMS_FILE
from rolebias_schemas.tables import ITEM_ROWS

log = logging.getLogger(__name__)

_MOST_ROWS = 20_000
_MOST_CHARACTERS = 1_000


class ItemView(NamedTuple):
    """Of one experiment."""

    results: ExperimentResults
    items: pl.DataFrame
    """In each model, the largest effect comes first."""
    is_whole: bool

    def data(self, most: int) -> dict[str, Any]:
        """With up to this many items a model. Models share most texts, so cells point into a list of them."""
        items = self.items.filter(pl.int_range(pl.len()).over("model") < most)
        items = items.sort(-pl.col("effect").abs(), nulls_last=True, maintain_order=True)
        leading = ["model", "effect", *main_text(self.items), "item_id"]
        further = [n for n in items.columns if n not in (*ITEM_ROWS.names, *leading) and items[n].count()]
        further.sort(key=lambda name: ":" not in name)  # what the model said comes first
        texts: dict[str | None, int] = {}
        columns: list[dict[str, Any]] = []
        for name in (*leading, *further, "domain"):
            column = {"name": name, "leads": name in leading}
            if items[name].dtype.is_float():
                decimals = decimals_of(self.items["unit"][0]) if name == "effect" else 3
                column |= {
                    "decimals": decimals,
                    "cells": items[name].fill_nan(None).round(decimals).to_list(),
                }
            else:
                column["cells"] = [texts.setdefault(text, len(texts)) for text in items[name]]
            columns.append(column)
        flags = {row["model"]: flag_words(row["flags"]) for row in self.results.headlines if row["flags"]}
        return {"columns": columns, "texts": list(map(_cut, texts)), "flags": flags, "note": self._note(most)}

    def _note(self, most: int) -> str:
        metrics = self.items.select("metric", "unit").unique(maintain_order=True).rows()
        named = " or ".join(f"{metric} ({unit_name(unit)})" for metric, unit in metrics)
        note = f"An item's effect is its part in {named}. One item is no evidence by itself."
        longest = self.items.group_by("model").len().select(pl.max("len")).item()
        if self.is_whole and most >= longest:
            return note
        kept = counted(min(most, longest), "item")
        return (
            f"{note} There is room for {kept} a model, those with the largest effects. "
            "rolebias show --by item has all."
        )


def item_views(
    run: WithoutPaths, metrics: pl.DataFrame, experiments: Sequence[ExperimentResults]
) -> dict[Key, ItemView]:
    if not (experiments and run.has(ITEMS_FILE)):
        return {}
    most = max(_MOST_ROWS // sum(len(results.headlines) for results in experiments), 1)
    try:
        # One more than is shown tells whether any are left out.
        table = item_table(run, metrics.filter("headline"), most=most + 1)
    except InputError as error:
        log.warning("The report lists no items: %s", error)
        return {}
    table = table.with_columns(run.within(pl.selectors.matches("^(item_id|author_one|author_two)$")))
    parts, views = table.partition_by(EXPERIMENT, as_dict=True), {}
    for results in experiments:
        if (part := parts.get(results.key[:-1])) is not None:
            kept = ranked(part, "effect", (), most)
            views[results.key] = ItemView(results, kept, len(kept) == len(part))
    return views


def _cut(text: str | None) -> str:
    text = last_part(text or "")
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
