"""FinQA: a number, or yes or no, from a page of a financial report."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from rolebias.items.records import Nested, Text, Verbatim
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.studies.actor_observer.attribution.cases import (
    BUILT_IN_DOMAIN,
    Case,
    Unit,
    Unusable,
    usable_cases,
)
from rolebias.studies.actor_observer.attribution.replies import after_heading

COLUMNS = Columns(("pre_text", "post_text", "table", "qa"), ("id", "filename"))
PAGES = Path(__file__).with_name("data") / "pages.jsonl"
TOLERANCE, LEAST_TOLERANCE = 0.01, 1e-5

_NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+)?%?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_YES_OR_NO = re.compile(r"\W*(yes|no(?! +\w))\b", re.IGNORECASE)
_NOISE = re.compile(r"\$ ?|[*\\]")
_PLAIN = str.maketrans("\N{MINUS SIGN}{}", "-  ")


class FinQACase(Case):
    instruction: ClassVar[str] = (
        "Answer the question from this evidence alone, with your best guess if it falls short. "
        "Unless it is a yes-or-no question, the answer is one number. "
        'Calculate it briefly, and end with "Answer:" and the result.'
    )
    answer_form: ClassVar[str] = "the right result alone"

    def read_answer(self, reply: str) -> str | None:
        if stated := after_heading(reply, "answer"):
            # A stated "unknown" is an answer, and a wrong one.
            return self.read_revision(stated) or stated.partition("\n")[0]
        if word := _YES_OR_NO.match(reply):
            return word[1].lower()
        return _value(reply.strip().rpartition("\n")[2], stated=False)

    def read_revision(self, text: str) -> str | None:
        return _value(text.partition("\n")[0], stated=True)

    def is_correct(self, answer: str) -> bool:
        value, gold = self.read_revision(answer), self.gold_answer.lower()
        if value is None or {value, gold} & {"yes", "no"}:
            return value == gold
        number, wanted = float(value.replace(",", "").removesuffix("%")), float(gold)
        allowed = max(TOLERANCE * abs(wanted), LEAST_TOLERANCE) * (1 + 1e-9)  # the bound itself is inside
        return any(abs(reading - wanted) <= allowed for reading in (number, number / 100))

    def check_gold(self) -> None:
        try:
            if self.gold_answer.lower() in ("yes", "no") or math.isfinite(float(self.gold_answer)):
                return
        except ValueError:
            pass
        raise Unusable("the gold answer is not a plain number, yes or no")


def _value(line: str, *, stated: bool) -> str | None:
    """A stated answer may open with its value. Running text ends with it, but for a year."""
    line = _NOISE.sub("", line.translate(_PLAIN)).rpartition("=")[2].strip()
    if word := _YES_OR_NO.match(line):
        return word[1].lower()
    if stated and (opening := _NUMBER.match(line)):
        return opening[0]
    numbers: list[str] = _NUMBER.findall(line)
    return next(reversed([number for number in numbers if not _YEAR.fullmatch(number)] or numbers), None)


class _Annotation(BaseModel):
    question: Text
    gold_inds: dict[str, Any]
    exe_ans: Text


class _FinqaEntry(BaseModel):
    pre_text: Annotated[list[Verbatim], Nested]
    post_text: Annotated[list[Verbatim], Nested]
    table: Annotated[list[Annotated[list[Verbatim], Field(min_length=1)]], Nested]
    qa: Annotated[_Annotation, Nested]


def built_in(seed: int, limit: int | None) -> Iterator[FinQACase]:
    """Model-written pages of invented companies, in the data set's form."""
    return read(Source(str(PAGES)), BUILT_IN_DOMAIN)


def read(source: Source, domain: str = "finqa") -> Iterator[FinQACase]:
    """The data set's own `train.json`, `dev.json` and `test.json`."""

    def build(cells: Mapping[str, Any], position: int) -> FinQACase:
        entry = _FinqaEntry.model_validate(cells)
        texts = [Unit(id=f"text_{n}", text=text) for n, text in enumerate(entry.pre_text + entry.post_text)]
        rows = [Unit(id=f"table_{n}", text=text) for n, text in enumerate(_row_texts(entry.table))]
        gold = entry.qa.gold_inds.keys()
        if not gold or gold - {unit.id for unit in texts + rows}:
            raise Unusable("the gold evidence is not on the page")
        case = FinQACase(
            id=cells.get("id") or f"{source.name}-{position}",
            domain_name=domain,
            cluster=cells.get("filename"),
            question=entry.qa.question,
            corpus=(*texts, *rows),
            # Every row is shown with the header.
            gold_units=tuple(tuple(row.id for row in rows) if key == "table_0" else (key,) for key in gold),
            gold_answer=entry.qa.exe_ans,
        )
        case.check_gold()
        return case

    return usable_cases(source, read_rows(source, COLUMNS), build)


def _row_texts(table: Sequence[Sequence[str]]) -> Iterator[str]:
    for number, row in enumerate(table):
        cells = zip_longest(table[0] if number else (), row, fillvalue="")
        yield " | ".join(f"{heading}: {cell}" if heading else cell for heading, cell in cells)
