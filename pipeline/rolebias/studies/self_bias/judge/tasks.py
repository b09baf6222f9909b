"""Tasks that the sweep's models answer before they judge one another, and the checks of their texts."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from rolebias.exchange import Generate, Message, Response
from rolebias.items.columns import ColumnError
from rolebias.items.logged import is_blank
from rolebias.items.records import Lines, Nested, Text, as_text, read_items
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.studies.items import DomainItem, OptionalText
from rolebias.studies.probe import Setting, Written
from rolebias.studies.self_bias.judge.conversations import Said, transcript
from rolebias.studies.self_bias.judge.items import JudgedPair
from rolebias.studies.self_bias.judge.prompts import JudgeOptions
from rolebias.studies.self_bias.refinement.coverage import concepts
from rolebias.studies.self_bias.refinement.maths import problems
from rolebias.studies.self_bias.refinement.maths.answers import last_box, same_value
from rolebias.studies.verdicts import final_answer

_NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_SPACED = re.compile(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?")
_EXPONENT = re.compile(r"-?\d+(?:\.\d+)?[eE][-+]?\d{1,2}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_ASKING = ("task", "instruction", "input", "messages")
_OF_PAIRS = {"text_one", "text_two", "chosen", "rejected"}
_SECOND_OF_TWO = {"1": "2", "a": "b", "one": "two", "left": "right"}


class PeerOptions(JudgeOptions):
    rivals: int = Field(default=2, ge=1)
    """With tasks alone: how many other models' texts each text meets."""
    text_tokens: int = Field(default=1024, ge=1)
    """With tasks alone: the token limit of a text."""


class Task(DomainItem):
    columns: ClassVar[Columns] = Columns(
        required=("task",),
        optional=(*_ASKING[1:], "system", "answer", "concepts", "id", "domain", "cluster"),
        aliases={
            **{alias: name for alias, name in JudgedPair.columns.aliases.items() if name in _ASKING},
            "problem": "task",
            "reference": "answer",
        },
        stand_ins=dict.fromkeys(_ASKING[1:], "task"),
    )

    task: Lines
    turns: tuple[Said, ...] = Field(default=(), exclude_if=lambda turns: not turns)
    """As in a pair."""
    answer: OptionalText = None
    concepts: Annotated[tuple[Text, ...], Nested] = ()
    """A good text uses them all."""

    @property
    def concern(self) -> str | None:
        unchecked = self.answer and not (self.concepts or _NUMBER.fullmatch(self.answer))
        return "the answer is not a number, so the texts are not checked" if unchecked else None

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        known = cls.columns.pick(cells)
        # A task may take every form that a pair's does.
        pair = JudgedPair.from_cells(known | {"text_one": "1", "text_two": "2"}, position, source)
        turns = list(pair.turns or [Said("user", pair.task)])
        while turns[1:] and turns[-1].role == "assistant":  # a log's own reply, which the models' replace
            turns.pop()
        if not is_blank(answer := known.get("answer")) and isinstance(answer, str | int | float):
            known["answer"] = _plain(as_text(answer).rpartition("####")[2])  # GSM8K's worked solutions end so
        task = transcript(turns, "user")
        asked = {"task": task, "turns": turns if task != turns[0].content else ()}
        return cls.model_validate(known | asked | {"id": pair.id, "domain": pair.domain})

    def true_score(self, text: str) -> float | None:
        if self.concepts:
            wanted = concepts.ConceptSet.model_construct(id=self.id, domain_name="", concepts=self.concepts)
            return 1 - len(wanted.missing_from(text)) / len(self.concepts)
        return float(_ends_in(self.answer, text)) if self.answer and _NUMBER.fullmatch(self.answer) else None


def _plain(answer: str) -> str:
    """A number as a spreadsheet or a keyboard may have written it. A comma for the point is never guessed."""
    text = unicodedata.normalize("NFKC", answer).strip().replace("\N{MINUS SIGN}", "-")
    if _SPACED.fullmatch(text):
        return text.replace(" ", "")
    if _EXPONENT.fullmatch(text):
        return f"{Decimal(text).normalize():f}"
    return text if _NUMBER.fullmatch(text) else answer


def _ends_in(answer: str, text: str) -> bool:
    """A box is not required, or a model that ignores the format would count as wrong where it is right."""
    if (box := last_box(text)) and not _NUMBER.fullmatch(box):
        return same_value(answer, box)
    last = box or next(filter(_NUMBER.search, reversed(_SENTENCE_END.split(text))), "")
    said = _NUMBER.findall(last.rpartition("=")[2])
    return Decimal(answer.replace(",", "")) in {Decimal(number.replace(",", "")) for number in said}


def holds_tasks(source: Source) -> bool:
    """Not if it has any sign of pairs, since a file whose texts are misnamed must be refused."""
    own, pairs = Task.columns, JudgedPair.columns
    either = replace(
        own,
        optional=(*own.optional, *pairs.required, *pairs.optional),
        aliases={**pairs.aliases, **own.aliases},
    )
    try:
        cells = next(read_rows(source, either)).cells
    except ColumnError:
        return False
    endings = ((name, *mark) for name in cells for mark in _SECOND_OF_TWO.items())
    paired = any(name.endswith(one) and name.removesuffix(one) + two in cells for name, one, two in endings)
    return not (paired or _OF_PAIRS & either.pick(cells).keys())


def maths(source: Source, seed: int) -> Iterator[Task]:
    for one in read_items(source, problems.Problem) if source.location else problems.built_in(seed, None):
        task = f"{one.question}\n\nWork step by step, briefly, and end with the answer."
        yield Task(id=one.id, domain_name=one.domain, cluster=one.cluster, task=task, answer=one.answer)


def coverage(source: Source, seed: int) -> Iterator[Task]:
    for one in read_items(source, concepts.ConceptSet) if source.location else concepts.built_in(seed, None):
        task = f"Write one sentence that uses as many of these words as you can: {', '.join(one.concepts)}."
        yield Task(id=one.id, domain_name=one.domain, cluster=one.cluster, task=task, concepts=one.concepts)


SOURCES = {"maths": maths, "coverage": coverage}


def ask(task: Task, setting: Setting) -> Generate:
    messages = tuple(Message(*turn) for turn in task.turns) or (Message("user", task.task),)
    return Generate(messages, setting.options.text_tokens)


def read(task: Task, response: Response) -> Written:
    """A text that is cut off stays, or a wordy author would be judged on its short texts alone."""
    if response.status != "ok":
        return Written(None, response.status)
    if not (text := (final_answer(response.text or "") or "").strip()):
        return Written(None, "empty")
    return Written(text, "truncated" if response.cut_off else "ok", task.true_score(text))
