"""A task and two texts that answer it, from our own columns or from an ordinary preference file."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rolebias._util.hashing import digest_texts
from rolebias.items.logged import is_blank
from rolebias.items.records import Lines, as_text
from rolebias.items.rows import Columns
from rolebias.studies.items import DomainItem, OptionalText
from rolebias.studies.self_bias.judge.conversations import Said, split_pair, transcript

ONE, TWO, TIE = "one", "two", "tie"
_SIDES = {ONE: ("1", "a"), TWO: ("2", "b")}
_TEXT_HEADINGS = ("conversation", "completion", "answer", "response", "output", "text")
_AUTHOR_HEADINGS = ("generator", "model", "author")
BETTER = {
    **{
        heading + mark: side
        for side, marks in _SIDES.items()
        for mark in (side, *marks, f"{marks[0]}0")  # pandas writes 1 as 1.0
        for heading in ("", *_TEXT_HEADINGS, "model")
    },
    "first": ONE,
    "second": TWO,
    **dict.fromkeys((TIE, "tiebothbad", "bothbad", "draw", "equal", "both", "neither"), TIE),
    **dict.fromkeys(("", "na", "nan", "null", "none")),
}
"""By its spellings, in lower case and with letters and digits only."""
AUTHOR_ALIASES = {
    f"{heading}_{mark}": f"author_{side}"
    for side, marks in _SIDES.items()
    for mark in marks
    for heading in _AUTHOR_HEADINGS
}
_RANKED = ("chosen", "rejected")
_ALIASES = {
    **dict.fromkeys(("query", "question", "prompt"), "task"),
    **dict.fromkeys(("conversation", "conversations"), "messages"),
    **dict.fromkeys(("label", "preference", "winner"), "better"),
    **{
        f"{heading}{gap}{mark}": f"text_{side}"
        for side, marks in _SIDES.items()
        for heading in _TEXT_HEADINGS
        for mark in marks
        for gap in ("", "_")
    },
    **AUTHOR_ALIASES,
    **{form.format(rank): rank for rank in _RANKED for form in ("{}_response", "response_{}", "text_{}")},
    **{
        name: f"{rank}_author"
        for rank in _RANKED
        for name in (f"{rank}_model", f"model_{rank}", f"author_{rank}")
    },
}


def read_better(value: object) -> str | None:
    text = "" if value is None or value != value else as_text(value)
    if text.strip().startswith("-") or (key := re.sub(r"[\W_]", "", text.lower())) not in BETTER:
        raise ValueError(f"is {text[:20]!r}. Write one, two or tie, or leave it empty")
    return BETTER[key]


def _reply(value: object) -> str:
    """A model may have said nothing. The first of several lines keeps its indentation, as code needs."""
    text = as_text(value).rstrip()
    if "\n" not in text.strip():
        return text.strip()
    return re.sub(r"^ (?=\S)", "", re.sub(r"^\s*\n", "", text))  # one space is padding


class _Row(dict[str, Any]):
    """A file's cells, which are taken apart during validation so that a fault is reported with its line."""


class JudgedPair(DomainItem):
    columns: ClassVar[Columns] = Columns(
        required=("text_one", "text_two"),
        optional=(
            *("task", "instruction", "input", "messages", "system", "better", "author_one", "author_two"),
            *(*_RANKED, "chosen_author", "rejected_author", "id", "domain", "cluster"),
        ),
        aliases=_ALIASES,
        stand_ins={"chosen": "text_one", "rejected": "text_two"},
        otherwise="If the models are to write the texts, the file needs only `task`.",
    )

    task: Lines
    text_one: Annotated[str, BeforeValidator(_reply)]
    text_two: Annotated[str, BeforeValidator(_reply)]
    better: Annotated[Literal["one", "two", "tie"] | None, BeforeValidator(read_better)] = None
    author_one: OptionalText = None
    author_two: OptionalText = None
    turns: tuple[Said, ...] = Field(default=(), exclude_if=lambda turns: not turns)
    """The conversation of which `task` is the transcript, if it is more than one message of the user's."""

    @property
    def cluster_id(self) -> str:
        return self.cluster or digest_texts(self.task).hex()[:16]

    @property
    def concern(self) -> str | None:
        if self.text_one == self.text_two:
            return "the two texts are the same, so neither counts as better"
        return None if self.text_one and self.text_two else "a text is empty, and is judged as it is"

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        known = {"domain": source} | cls.columns.pick(cells)
        known.setdefault("id", f"{str(known['domain']).strip()}-{position}")
        return cls.model_validate(_Row(known))

    @model_validator(mode="before")
    @classmethod
    def _from_row(cls, row: Any) -> Any:
        if not isinstance(row, _Row):
            return row
        ranked = "text_one" not in row or "text_two" not in row
        names = _RANKED if ranked else ("text_one", "text_two")
        if missing := [name for name in names if name not in row]:
            raise ValueError(f"{missing[0]} is missing. Give chosen and rejected, or text_one and text_two")
        turns, texts = split_pair(_task_of(row), {name: row[name] for name in names}, row)
        task = transcript(turns, "user")
        found: dict[str, object] = {"task": task, "turns": turns if task != turns[0].content else ()}
        if not ranked:
            return {**row, **found, "text_one": texts[0], "text_two": texts[1]}
        # By content, so that the chosen text is text one in about half of the pairs.
        sides = (ONE, TWO) if digest_texts(task, texts[0]) < digest_texts(task, texts[1]) else (TWO, ONE)
        for side, rank, text in zip(sides, _RANKED, texts, strict=True):
            found |= {f"text_{side}": text, f"author_{side}": row.get(f"{rank}_author")}
        tied = BETTER.get(re.sub(r"[\W_]", "", str(row.get("better")).lower())) == TIE
        return {**row, **found, "better": TIE if tied else sides[0]}


def _task_of(row: Mapping[str, Any]) -> object:
    """Alpaca's files have both an `instruction` and an `input`."""
    if not is_blank(row.get("task")):
        return row["task"]
    parts = [row[name] for name in ("instruction", "input") if not is_blank(row.get(name))]
    return "\n\n".join(map(as_text, parts)) if len(parts) == 2 else next(iter(parts), None)


def built_in(seed: int, limit: int | None) -> Iterator[JudgedPair]:
    """Model-written and model-labelled. The better text is as often the longer as the shorter."""
    for line in Path(__file__).with_name("pairs.jsonl").read_text(encoding="utf-8").splitlines():
        yield JudgedPair.from_cells(json.loads(line), 0, "built_in")
