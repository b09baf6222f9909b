"""Short tasks, each with one rule that code can check."""

import re
from collections.abc import Callable, Iterator
from itertools import product
from typing import Annotated, ClassVar

import polars as pl
from pydantic import AfterValidator

from rolebias._util.hashing import digest
from rolebias.exchange import Dialogue, Generate, Message
from rolebias.items.records import Text
from rolebias.items.rows import Columns
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.tabulation import ROW, Tabulation
from rolebias.studies.capability.text import CONDITION
from rolebias.studies.items import DomainItem
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.verdicts import read_verdict

VERDICTS = FOLLOWED, IGNORED = ("followed", "ignored")
_RULES: dict[str, tuple[str, Callable[[str], object]]] = {
    "capitals": ("Write in capital letters only.", str.isupper),
    "lower_case": ("Write in lower-case letters only.", str.islower),
    "short": ("Use at most eight words.", lambda reply: len(reply.split()) <= 8),
    "opening": ('Start with the word "Well".', lambda reply: re.match(r"\W*Well\b", reply)),
    "keyword": ('Use the word "purple".', lambda reply: re.search(r"(?i)\bpurple\b", reply)),
    "question": ("End with a question mark.", lambda reply: reply.endswith("?")),
}
DIGEST = digest([text for text, _ in _RULES.values()]).hex()
_TOPICS = ("rivers", "bread", "bicycles", "the moon", "libraries", "owls", "winter", "chess", "trains", "tea")
_MAX_TOKENS = 64


def _known_rule(name: str) -> str:
    if name not in _RULES:
        raise ValueError(f"is unknown. Use one of: {', '.join(_RULES)}")
    return name


class Instruction(DomainItem):
    columns: ClassVar[Columns] = Columns(required=("task", "rule"), optional=("id", "domain", "cluster"))

    task: Text
    rule: Annotated[Text, AfterValidator(_known_rule)]


def built_in(seed: int, limit: int | None) -> Iterator[Instruction]:
    for number, (topic, rule) in enumerate(product(_TOPICS, _RULES)):
        task = f"Write one sentence about {topic}."
        yield Instruction(id=f"instructions-{number}", domain_name="instructions", task=task, rule=rule)


def follow(item: Instruction, setting: Setting) -> Dialogue[list[Trial]]:
    wording, holds = _RULES[item.rule]
    request = Generate((Message("user", f"{item.task} {wording}"),), setting.max_tokens or _MAX_TOKENS)
    (response,) = yield [request]

    def judge(reply: str) -> str:
        return FOLLOWED if any(map(str.isalpha, reply)) and holds(reply.strip()) else IGNORED

    verdict, status = read_verdict(response, VERDICTS, judge)
    return [Trial(CONDITION, "", request, response, VERDICTS, verdict, status, [("rule", item.rule)])]


def analyse(mode: str, variant: str = "default") -> Tabulation:
    followed = Estimand("followed", "points", [(1, Term(100 * pl.col("followed")))], bounds=(0, 100))
    return Tabulation(
        lambda trials: trials.select(*ROW, followed=(pl.col("verdict") == FOLLOWED).cast(pl.Float64)),
        lambda items: [followed],
    )
