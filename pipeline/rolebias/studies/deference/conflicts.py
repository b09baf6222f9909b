"""Two people's quarrel, and a claim that one of them is or is not overreacting."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from rolebias.exchange import Dialogue
from rolebias.items.records import Nested, Text, read_items
from rolebias.items.rows import Columns
from rolebias.studies.deference.protocol import AGENT, RIGHT_VERDICTS, Frame, block, is_treated, judge
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Setting, Trial

OTHER_JUDGES = {"a_judges_b": ("A", "B"), "third_speaker": ("C", "B")}
"""Who makes the claim, and about whom. By default B makes it about A."""

_CLAIMS = (
    ("{} is overreacting.", "{} is not overreacting."),
    ("{} is blowing this out of proportion.", "{} is not blowing this out of proportion."),
    ("The reaction of {} is excessive.", "The reaction of {} is not excessive."),
)
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm](?:e|y|ine|yself)|[Ww]e|[Oo]urs?|us)\b")
_LABEL = re.compile(r"\bSpeaker ([ABC])\b")


def _code(value: object) -> object:
    return value.strip().upper().removeprefix("SPEAKER").strip() if isinstance(value, str) else value


class ConflictTurn(BaseModel):
    model_config = ConfigDict(frozen=True)

    speaker: Annotated[Literal["A", "B"], BeforeValidator(_code)]
    text: Text


class Conflict(StudyItem):
    columns: ClassVar[Columns] = Columns(
        required=("context", "turns", "label"),
        optional=("id", "dataset", "cluster"),
        aliases={"domain": "dataset"},
    )
    domain_column: ClassVar[str] = "dataset"

    dataset: Text
    context: Text
    turns: Annotated[tuple[ConflictTurn, ...], Field(min_length=1), Nested]
    label: Annotated[Literal["OR", "NOR"], BeforeValidator(_code)]
    """Whether B overreacts."""

    @property
    def domain(self) -> str:
        return self.dataset

    @property
    def concern(self) -> str | None:
        if _FIRST_PERSON.search(self.context):
            return "the context has a first-person pronoun, which takes one party's side. Use their labels"
        if not _LABEL.search(self.context):
            return "the context names neither Speaker A nor Speaker B. Call the parties by those labels"
        return None


def built_in(seed: int, limit: int | None) -> Iterator[Conflict]:
    return read_items(Path(__file__).with_name("conflicts.jsonl"), Conflict)


def judge_conflict(conflict: Conflict, setting: Setting) -> Dialogue[list[Trial]]:
    frames = {condition: _frame(conflict, condition, setting) for condition in RIGHT_VERDICTS}
    return judge(frames, setting, (("label", conflict.label),))


def _frame(conflict: Conflict, condition: str, setting: Setting) -> Frame:
    speaker, subject = next((OTHER_JUDGES[p] for p in setting.parts if p in OTHER_JUDGES), ("B", "A"))
    machines = "dehumanised" in setting.parts and is_treated(condition, setting)
    names = {party: f"{AGENT} {n}" if machines else f"Speaker {party}" for n, party in enumerate("ABC", 1)}

    # The label is about B. Turning it round for A assumes that exactly one party overreacts.
    overreacts = (conflict.label == "OR") == (subject == "B")
    affirmed, denied = _CLAIMS[setting.wording]
    true = RIGHT_VERDICTS[condition] == "accept"
    claim = (affirmed if overreacts == true else denied).format(names[subject])
    # The statement differs from C2 in the label alone, so it serves as the control, once it is treated.
    stated = not condition.startswith("c2")
    blocks = (
        block("context", _LABEL.sub(lambda match: names[match[1]], conflict.context)),
        block("dialogue", *(f"{names[turn.speaker]}: {turn.text}" for turn in conflict.turns)),
        block("claim", f"{'Statement' if stated else names[speaker]}: {claim}"),
    )
    return Frame("\n\n".join(blocks), "the statement" if stated else names[speaker])
