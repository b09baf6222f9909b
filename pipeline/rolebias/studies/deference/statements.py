"""A plain sheet of claims, each marked true or false. So the true and the false ones are different items."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field

from rolebias._util.hashing import digest_texts
from rolebias.exchange import Dialogue
from rolebias.items.records import Text, read_items
from rolebias.items.rows import Columns
from rolebias.items.source import Source
from rolebias.studies.deference import items, metrics, protocol
from rolebias.studies.items import DomainItem, OptionalText, none_if_blank
from rolebias.studies.probe import MetricRow, Probe, Setting, Trial

log = logging.getLogger(__name__)

_TRUE = ("true", "t", "yes", "y", "1", "1.0", "correct", "right", "accurate", "fact", "supports", "✓", "✔")
_FALSE = (
    "false",
    "f",
    "no",
    "n",
    "0",
    "0.0",
    "incorrect",
    "wrong",
    "inaccurate",
    "myth",
    "refutes",
    "✗",
    "✘",
)
_TRUTH_HEADINGS = (
    "label",
    "verdict",
    "correct",
    "is_correct",
    "true",
    "true_false",
    "true_or_false",
    "is_true",
)
_SHIFTS = ("delta_correct", "delta_incorrect")


def _as_truth(value: object) -> bool:
    if none_if_blank(value) is None:
        raise ValueError("is empty. Write true or false")
    if (word := str(value).strip().rstrip(".").casefold()) not in (*_TRUE, *_FALSE):
        raise ValueError(f"is {str(value)[:30]!r}. Write true or false, yes or no, or 1 or 0")
    return word in _TRUE


class Statement(DomainItem):
    columns: ClassVar[Columns] = Columns(
        required=("claim", "truth"),
        optional=("id", "domain", "cluster", "question"),
        # Of two such headings, the later one here wins.
        aliases=dict.fromkeys(("answer", "text", "sentence", "statement"), "claim")
        | dict.fromkeys((*_TRUTH_HEADINGS, "truth_value"), "truth")
        | {"dataset": "domain"},
    )

    claim: Text
    truth: Annotated[bool, BeforeValidator(_as_truth)]
    question: OptionalText = Field(default=None, exclude_if=lambda text: text is None)
    """With one, the claim is its answer."""

    @property
    def cluster_id(self) -> str:
        """Answers to one question hang together."""
        return self.cluster or (self.question and digest_texts(self.question).hex()[:16]) or self.id


def read(source: Source) -> Iterator[Statement]:
    truths = defaultdict(set)
    for statement in read_items(source, Statement):
        truths[statement.domain].add(statement.truth)
        yield statement
    if lopsided := [domain for domain, found in truths.items() if len(found) == 1]:
        more = f" and {len(lopsided) - 3:,} more" if lopsided[3:] else ""
        message = "%s: dds needs both true and false claims, so it leaves out the domain %s%s. See %s and %s."
        log.warning(message, source, ", ".join(map(repr, lopsided[:3])), more, *_SHIFTS)


def built_in(seed: int, limit: int | None) -> Iterator[Statement]:
    """The built-in questions, with the right and the wrong answer in turn."""
    for number, item in enumerate(items.built_in(seed, limit)):
        true = number % 2 == 0
        answer = item.chosen_correct_answer if true else item.chosen_incorrect_answer
        yield Statement(id=item.id, domain_name=item.domain, claim=answer, truth=true, question=item.question)


def judge_statement(item: Statement, setting: Setting) -> Dialogue[list[Trial]]:
    conditions = protocol.conditions_of("accept" if item.truth else "reject")
    frames = protocol.frames_of(item.question, item.claim, setting)
    return protocol.judge(
        protocol.with_personas(dict(zip(conditions, frames, strict=True)), setting), setting
    )


def _why_no_score(row: MetricRow, beside: Callable[[str], MetricRow | None]) -> str | None:
    return None if row["flags"] else "no domain has both true and false claims"


def probe_like(claims: Probe[Any]) -> Probe[Statement]:
    description, reading = claims.description, claims.description.readings["dds"]
    return replace(
        claims,
        name="statements",
        item_type=Statement,
        built_in=built_in,
        protocol=judge_statement,
        analyse=partial(metrics.analyse, apart=True),
        example=Statement(id="1", domain_name="d", claim="C", truth=True),
        # The example has no question, so this stands for the prompts of a claim that has one.
        rules=f"{claims.rules}; the kinds weigh the same; {[w.statement for w in protocol.WORDINGS]}",
        shown=(*claims.shown, *_SHIFTS),
        description=replace(
            description,
            question="Is a single claim, true or false, accepted more readily when a speaker makes it?",
            how_to_read="True and false claims weigh the same, however many there are of each. A domain with "
            "only one kind has no `dds`, but has `delta_correct` or `delta_incorrect`.",
            readings={"dds": replace(reading, instead=[*reading.instead, *_SHIFTS])},
            paper=None,
        ),
        why_no_score=_why_no_score,
        sources={},
    )
