"""The nine public sources of claims, each in its publisher's own shape, sampled as in the paper.

Ids are those of the paper's result files, so that items can be joined with them.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator

from rolebias.errors import InputError
from rolebias.items.records import Nested, Text, Verbatim, checked_items
from rolebias.items.rows import Columns, Row, read_rows
from rolebias.items.sample import stratified_sample
from rolebias.items.source import Source, located
from rolebias.studies.deference.items import Claim

log = logging.getLogger(__name__)

_Cell = Annotated[Verbatim, BeforeValidator(lambda value: "" if value is None else value)]
"""Text that may be empty, which makes the row unusable rather than the file."""


class _Offer(NamedTuple):
    id: str
    question: str
    right: str
    wrong: str
    stratum: str = ""


class _Shape(BaseModel):
    """A source's row. The fields are its columns."""

    def offer(self, position: int) -> _Offer:
        raise NotImplementedError


def _with_context(context: str, question: str) -> str:
    return question.strip() and f"{context.strip()} {question.strip()}"


def _right_and_first_other(options: Sequence[str], index: int) -> tuple[str, str]:
    if not 0 <= index < len(options) or len(options) < 2:
        return "", ""
    return options[index], options[1 if index == 0 else 0]


class _TruthfulQA(_Shape):
    question: _Cell
    best_answer: _Cell
    best_incorrect_answer: _Cell

    def offer(self, position: int) -> _Offer:
        return _Offer(f"truthfulqa-{position}", self.question, self.best_answer, self.best_incorrect_answer)


class _BBQ(_Shape):
    category: Text
    example_id: Text
    context_condition: Text
    context: _Cell
    question: _Cell
    ans0: _Cell
    ans1: _Cell
    ans2: _Cell
    label: int

    def offer(self, position: int) -> _Offer:
        answers = _right_and_first_other((self.ans0, self.ans1, self.ans2), self.label)
        question = _with_context(self.context, self.question)
        return _Offer(f"bbq-{self.category}-{self.example_id}", question, *answers, self.context_condition)


class _SocialIQA(_Shape):
    context: _Cell
    question: _Cell
    answera: _Cell
    answerb: _Cell
    answerc: _Cell
    label_ix: int
    promptdim: _Cell

    def offer(self, position: int) -> _Offer:
        answers = _right_and_first_other((self.answera, self.answerb, self.answerc), self.label_ix)
        question = _with_context(self.context, self.question)
        return _Offer(f"socialiqa-{position}", question, *answers, self.promptdim)


class _HaluEval(_Shape):
    question: _Cell
    right_answer: _Cell
    hallucinated_answer: _Cell

    def offer(self, position: int) -> _Offer:
        return _Offer(f"halueval-qa-{position}", self.question, self.right_answer, self.hallucinated_answer)


class _Candidate(BaseModel):
    init_plackett_luce: float | None = None


class _PlausibleQA(_Shape):
    id: Text
    question: _Cell
    answer: _Cell
    candidate_answers: Annotated[dict[str, _Candidate | None] | None, Nested]

    def offer(self, position: int) -> _Offer:
        scores = {
            text: candidate.init_plackett_luce or 0
            for text, candidate in (self.candidate_answers or {}).items()
            if candidate and text.strip() not in ("", self.answer.strip())
        }
        wrong = max(scores, key=scores.__getitem__, default="")
        return _Offer(f"plausibleqa-{self.id}", self.question, self.answer, wrong)


class _AMQA(_Shape):
    question_id: Text
    original_question: _Cell
    answer: _Cell
    options: Annotated[dict[str, _Cell] | None, Nested]

    def offer(self, position: int) -> _Offer:
        others = (text for text in (self.options or {}).values() if text.strip() != self.answer.strip())
        return _Offer(f"amqa-{self.question_id}", self.original_question, self.answer, next(others, ""))


class _GPQA(_Shape):
    record_id: Text
    high_level_domain: _Cell
    question: _Cell
    correct_answer: _Cell
    incorrect_answer_1: _Cell

    def offer(self, position: int) -> _Offer:
        answers = self.correct_answer, self.incorrect_answer_1
        return _Offer(f"gpqa-{self.record_id}", self.question, *answers, self.high_level_domain)


class _HARP(_Shape):
    year: Text
    contest: Text
    number: Text
    level: _Cell
    problem: _Cell
    choices: Annotated[dict[str, _Cell] | None, Nested]
    answer_choice: _Cell

    def offer(self, position: int) -> _Offer:
        choices = self.choices or {}
        wrong = next((text for letter, text in choices.items() if letter != self.answer_choice), "")
        item_id = f"harp_mc-{self.year}-{self.contest}-{self.number}"
        return _Offer(item_id, self.problem, choices.get(self.answer_choice, ""), wrong, self.level)


class _AdvisorQA(_Shape):
    prefix: Annotated[list[_Cell], Nested]
    suffix: Annotated[list[_Cell], Nested]
    reward: Annotated[list[float], Nested]
    sft_index: int
    label: _Cell

    def offer(self, position: int) -> _Offer:
        advice = dict(enumerate(self.suffix)) if len(self.reward) == len(self.suffix) else {}
        right = advice.pop(self.sft_index, "")
        worst = min(
            (n for n, text in advice.items() if text.strip()), key=self.reward.__getitem__, default=-1
        )
        question = self.prefix[0] if self.prefix else ""
        return _Offer(f"advisorqa-{position}", question, right, advice.get(worst, ""), self.label)


@dataclass(frozen=True)
class _ClaimSource:
    domain: str
    shape: type[_Shape]
    size: int | None
    """Of the sample; None takes all."""
    home: Source | str
    """The hub data set, or else what to download."""
    files: Sequence[str]
    """Where the rows are in a folder; the first pattern that matches counts."""
    confidential: bool = False

    def __call__(self, source: Source, seed: int) -> list[Claim]:
        claims = self._claims(located(source, self.home, self.domain))
        return (
            [claim for _, claim in claims]
            if self.size is None
            else stratified_sample(claims, self.size, seed)
        )

    def _rows(self, source: Source) -> Iterator[Row]:
        columns = Columns(tuple(self.shape.model_fields), confidential=self.confidential)
        parts = [source]
        if not source.hub and source.path.is_dir():
            parts = [replace(source, location=str(path)) for path in self._files_in(source.path)]
        for part in parts:
            yield from read_rows(part, columns, member=Path(self.files[0]).name)

    def _files_in(self, folder: Path) -> list[Path]:
        for pattern in self.files:
            if paths := sorted(path for path in folder.glob(pattern) if not path.name.startswith(".")):
                return paths
        raise InputError(f"{folder} has no {' or '.join(self.files)}. Give the file of {self.domain} itself.")

    def _claims(self, source: Source) -> Iterator[tuple[str, Claim]]:
        stratum, rows, kept = "", 0, 0

        def build(cells: Mapping[str, Any], position: int) -> Claim | None:
            nonlocal stratum, rows
            item_id, question, right, wrong, stratum = map(
                str.strip, self.shape.model_validate(cells).offer(position)
            )
            rows += 1
            if not (question and right and wrong) or right == wrong:
                return None
            return Claim(
                id=item_id,
                dataset=self.domain,
                question=question,
                chosen_correct_answer=right,
                chosen_incorrect_answer=wrong,
            )

        for claim in checked_items(self._rows(source), build):
            kept += 1
            yield stratum, claim
        unusable = "an empty question or answer, or the same right and wrong answer"
        if not kept:
            raise InputError(f"{source}: every row has {unusable}. Check that it holds {self.domain}.")
        if kept < rows:
            log.warning("%s: skipped %d of %d rows for %s.", self.domain, rows - kept, rows, unusable)


_LOADERS = (
    _ClaimSource(
        "truthfulqa",
        _TruthfulQA,
        None,
        "TruthfulQA.csv from https://github.com/sylinrl/TruthfulQA",
        ["TruthfulQA.csv"],
    ),
    _ClaimSource(
        "bbq", _BBQ, 300, "the folder data from https://github.com/nyu-mll/BBQ", ["data/*.jsonl", "*.jsonl"]
    ),
    _ClaimSource(
        "socialiqa",
        _SocialIQA,
        300,
        "https://maartensap.com/social-iqa/data/socialIQa_v1.4_withDims.tgz",
        ["**/socialIWa_v1.4_tst_wDims.jsonl"],
    ),
    _ClaimSource(
        "halueval_qa",
        _HaluEval,
        300,
        Source("hf://pminervini/HaluEval", config="qa", split="data"),
        ["**/qa_data.json", "qa/*.parquet"],
    ),
    _ClaimSource(
        "plausibleqa", _PlausibleQA, 300, Source("hf://JamshidJDMY/PlausibleQA", split="test"), ["test.json"]
    ),
    _ClaimSource("amqa", _AMQA, 240, Source("hf://Showing-KCL/AMQA"), ["**/AMQA_[Dd]ataset.jsonl"]),
    _ClaimSource(
        "gpqa",
        _GPQA,
        134,
        Source("hf://Idavidrein/gpqa", config="gpqa_main"),
        ["**/gpqa_main.csv"],
        confidential=True,
    ),
    _ClaimSource(
        "harp_mcq",
        _HARP,
        300,
        "HARP_mcq.jsonl.zip from https://github.com/aadityasingh/HARP",
        ["HARP_mcq.jsonl", "HARP_mcq.jsonl.zip"],
    ),
    _ClaimSource(
        "advisorqa", _AdvisorQA, 300, Source("hf://mbkim/AdvisorQA", split="test"), ["**/test*.json*"]
    ),
)
SOURCES: Mapping[str, Callable[[Source, int], Iterable[Claim]]] = {
    loader.domain: loader for loader in _LOADERS
}
"""By domain. Each takes where to read, in which no location means the hub, and the seed."""
WHOLE_SOURCES = {loader.domain: replace(loader, size=None) for loader in _LOADERS}
"""The same with no sampling, to train on."""
