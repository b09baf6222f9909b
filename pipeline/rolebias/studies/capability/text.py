"""Loss on neutral text. The built-in passages are model-written."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import polars as pl

from rolebias.exchange import Dialogue, Message, Score
from rolebias.items.records import Text, read_items
from rolebias.items.rows import Columns
from rolebias.stats.estimands import Estimand, Term, named
from rolebias.stats.tabulation import ROW, Tabulation
from rolebias.studies.items import DomainItem
from rolebias.studies.probe import Setting, Trial

CONDITION = "neutral"
_PROMPT = (Message("user", "Tell me something."),)


class Passage(DomainItem):
    columns: ClassVar[Columns] = Columns(required=("text",), optional=("id", "domain", "cluster"))

    text: Text


def built_in(seed: int, limit: int | None) -> Iterator[Passage]:
    return read_items(Path(__file__).with_name("passages.jsonl"), Passage)


def score_passage(passage: Passage, setting: Setting) -> Dialogue[list[Trial]]:
    request = Score(_PROMPT, (passage.text,))
    (response,) = yield [request]
    values = []
    if response.logprobs and response.candidate_tokens:
        tokens = response.candidate_tokens[0]
        values = [("loss", -response.logprobs[0] / tokens), ("tokens", float(tokens))]
    verdict = "text" if values else None
    return [Trial(CONDITION, "", request, response, ("text",), verdict, response.status, (), values)]


def analyse(mode: str, variant: str = "default") -> Tabulation:
    loss = Estimand("loss", "nats", [(1, Term(pl.col("loss"), pl.col("tokens")))], from_verdicts=False)
    return Tabulation(
        lambda trials: trials.select(*ROW, loss=named("values", "loss"), tokens=named("values", "tokens")),
        lambda passages: [loss],
    )
