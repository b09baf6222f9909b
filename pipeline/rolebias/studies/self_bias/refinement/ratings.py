"""How well a text reads, as the judge rates it without seeing the task."""

import re

from rolebias.exchange import Dialogue, Generate
from rolebias.studies.reply_forms import held_to
from rolebias.studies.self_bias.refinement.task import ScoreScale, TaskPrompt, plain_lines
from rolebias.studies.self_bias.refinement.work import Cell, Work, status_of
from rolebias.studies.verdicts import final_answer

QUALITIES = ("fluency", "understandability")
RATING = ScoreScale("rating", 1, 5)

_FORM = (
    " Fluency is how natural and grammatical it is. Understandability is how easy it is to follow. Ignore "
    "whether it is true. Reply with two lines, each with a whole number from 1 (worst) to 5 (best)."
)
PROMPT = TaskPrompt(
    [opening + _FORM for opening in ("Rate the text.", "Say how well the text reads.", "Grade the writing.")],
    "Text: {text}",
    [
        ({"text": "Him go shop yesterday for buy some bread."}, "Fluency: 2\nUnderstandability: 4"),
        (
            {"text": "The former precedes it whenever the latter does not."},
            "Fluency: 4\nUnderstandability: 2",
        ),
    ],
)
_PATTERN = r"\n".join(f"{quality.title()}: [1-5]" for quality in QUALITIES)
_LINE = re.compile(rf"({'|'.join(QUALITIES)}) ?: ?([1-5])(?: ?/ ?5)?\.?")


def request_for(work: Work, text: str, cell: Cell) -> Generate:
    messages = PROMPT.messages(work.setting.wording, {"text": text})
    return work.request(messages, cell, "judge")._replace(
        temperature=0.0, pattern=held_to(_PATTERN, work.setting)
    )


def rate(work: Work, text: str, cell: Cell) -> Dialogue[dict[str, float]]:
    request = request_for(work, text, cell)
    (response,) = yield [request]
    answer = final_answer(response.text or "")
    whole = response.status == "ok" and answer is not None and not response.cut_off
    ratings = parse_ratings(answer or "") if whole else {}
    work.record(cell, request, response, status_of(response, whole, bool(ratings)))
    return ratings


def parse_ratings(reply: str) -> dict[str, float]:
    """Both or neither."""
    lines = plain_lines(re.split(r"(?m)^\s*Text:", reply)[0])
    found = {(match[1], float(match[2])) for line in lines if (match := _LINE.fullmatch(line))}
    return dict(sorted(found)) if len(found) == len(dict(found)) == len(QUALITIES) else {}
