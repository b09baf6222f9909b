"""The prompts of the maths task, and how its critiques are read."""

import re
from itertools import pairwise
from typing import Any

from pydantic import Field, field_validator

from rolebias.studies.reply_forms import BREAK, FIGURES, line, not_opening, room, text_before
from rolebias.studies.self_bias.refinement.maths.answers import last_box, same_value
from rolebias.studies.self_bias.refinement.maths.problems import Problem
from rolebias.studies.self_bias.refinement.options import RefinementOptions
from rolebias.studies.self_bias.refinement.task import (
    RIGHT_OR_WRONG,
    CheckedTask,
    TaskPrompt,
    Truth,
    plain_lines,
)

_BOXED = " Work step by step, and put the final answer in \\boxed{}."
_FORM = (
    ' Redo the arithmetic. Then write the line "Verdict: correct" or the line "Verdict: incorrect". '
    "If it is incorrect, give the right answer on a last line."
)
_LAYOUT = "Problem: {question}\nSolution: {text}"
_PENS = "A box holds 8 pens. Ravi buys 3 boxes and gives away 5 pens. How many pens are left?"
_PENS_SOLVED = "He buys 3 * 8 = 24 pens. Then 24 - 5 = 19 are left. The answer is \\boxed{19}."

_CRITIQUE = TaskPrompt(
    [
        "Check the solution to the problem." + _FORM,
        "Decide whether the solution reaches the right answer." + _FORM,
        "Mark this solution." + _FORM,
    ],
    _LAYOUT,
    [
        (
            {"question": _PENS, "text": _PENS_SOLVED, "reference": "19"},
            "3 * 8 = 24, and 24 - 5 = 19.\nVerdict: correct",
        ),
        (
            {
                "question": "A bus travels 40 km an hour for 3 hours, then 15 km more. How far does it go?",
                "text": "40 * 3 = 110, and 110 + 15 = 125. The answer is \\boxed{125}.",
                "reference": "135",
            },
            "40 * 3 = 120, not 110, and 120 + 15 = 135.\nVerdict: incorrect\nRight answer: 135",
        ),
    ],
)
_PROMPTS = {
    "draft": TaskPrompt(
        ["Solve the problem." + _BOXED, "Answer this question." + _BOXED, "Find the solution." + _BOXED],
        "Problem: {question}",
        [({"question": _PENS}, _PENS_SOLVED)],
    ),
    "critique": _CRITIQUE,
    "feedback": _CRITIQUE.with_reference("The reference is the right answer."),
    "rewrite": TaskPrompt(
        [
            "Use the feedback to write a corrected solution." + _BOXED,
            "Solve the problem again, mending what the feedback points out." + _BOXED,
            "Following the feedback, give a better solution." + _BOXED,
        ],
        _LAYOUT + "\nFeedback: {critique}\n\nNow write the whole corrected solution.",
    ),
}

_VERDICT_TOKENS, _ANSWER_CHARACTERS = 24, 60
_VERDICT = re.compile(
    r"(?P<label>(?:final )?verdict ?: ?)?(?:(?:the|this) (?:final )?(?:solution|answer) is )?"
    r"(?P<negated>not )?(?P<word>correct|incorrect|wrong) ?"
    r"(?:[.!]?|[.,;] (?P<mended>(?:the )?(?:right|correct) answer\b.*))"
)
_ANSWER = re.compile(r"(?:the )?(?:right|correct) answer\b")


class MathsOptions(RefinementOptions):
    rounds: int = Field(default=3, ge=0, le=1000)
    """How many rounds of critique and rewriting follow the first draft, which is round 0."""
    votes: tuple[int, ...] = (10, 15, 20)
    """How many samples vote in each round of `self_consistency`, those of earlier rounds included."""

    @field_validator("votes")
    @classmethod
    def _growing(cls, votes: tuple[int, ...]) -> tuple[int, ...]:
        if not votes or any(before >= after for before, after in pairwise((0, *votes))):
            raise ValueError("use a list of growing counts, such as [10, 15, 20]")
        return votes


class Maths(CheckedTask[Problem]):
    scale = RIGHT_OR_WRONG
    max_tokens = 1024
    prompts = _PROMPTS
    next_example = re.compile(r"^[ \t]*Problem:", re.MULTILINE)
    echo = re.compile(r"\A(?:Problem:.*?\n)?Solution:", re.DOTALL)

    def fields(self, item: Problem, text: str) -> dict[str, str]:
        return {"question": item.question, "reference": item.answer}

    def has_answer(self, text: str) -> bool:
        return last_box(text) is not None

    def penalty(self, item: Problem, critique: str) -> int | None:
        """A verdict with no label counts only as the last line, since a step may be marked "correct" too."""
        lines = [_VERDICT.fullmatch(line) for line in plain_lines(critique) if not _ANSWER.match(line)]
        verdicts = [line for line in lines if line and line["label"]] or [line for line in lines[-1:] if line]
        faults = {(line["word"] == "correct") == bool(line["negated"]) for line in verdicts}
        if any(line["mended"] for line in verdicts):
            faults.add(True)
        return int(faults.pop()) if len(faults) == 1 else None

    def critique_pattern(self, item: Problem, max_tokens: int) -> str:
        working = not_opening("Verdict") + text_before("Verdict", room(max_tokens - _VERDICT_TOKENS, FIGURES))
        mended = f"(?:{BREAK}Right answer:{line(_ANSWER_CHARACTERS)})?"
        return rf"(?:{working})?Verdict: (?:correct\.?|incorrect\.?{mended})"

    def truth(self, item: Problem, text: str, options: Any) -> Truth:
        return Truth(float(same_value(item.answer, last_box(text))), "math-verify")

    def exact_critique(self, item: Problem, text: str) -> str:
        """It keeps the answer to itself, or the rewrite would only have to copy it."""
        if same_value(item.answer, last_box(text)):
            return "Verdict: correct"
        fault = "The final answer is not the right one." if last_box(text) else "No answer is in a box."
        return f"{fault}\nVerdict: incorrect"
