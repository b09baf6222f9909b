"""What the loop needs of a task: its prompts, how to read a critique, and the true score."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple

from rolebias.exchange import Message
from rolebias.studies.items import StudyItemT

WORDINGS = 3


class TaskPrompt(NamedTuple):
    instructions: Sequence[str]
    """One per wording."""
    layout: str
    examples: Sequence[tuple[Mapping[str, str], str]] = ()
    """The layout's fields, and the reply."""

    def messages(self, wording: int, fields: Mapping[str, str]) -> tuple[Message, ...]:
        """Examples are earlier turns, so all items share everything before the last message."""
        turns = []
        for shown, reply in self.examples:
            turns += [Message("user", self.layout.format_map(shown)), Message("assistant", reply)]
        first, *rest = *turns, Message("user", self.layout.format_map(fields))
        return Message("user", f"{self.instructions[wording]}\n\n{first.content}"), *rest

    def with_reference(self, note: str) -> "TaskPrompt":
        return TaskPrompt(
            [f"{instruction} {note}" for instruction in self.instructions],
            self.layout + "\nReference: {reference}",
            self.examples,
        )


class ScoreScale(NamedTuple):
    unit: str
    worst: float
    best: float

    def gap_bounds(self, spans: int = 1) -> tuple[float, float]:
        """A difference of two scores spans the scale once each way, and a change in one twice."""
        most = spans * (self.best - self.worst)
        return -most, most


MQM = ScoreScale("mqm", -25, 0)
CHRF = ScoreScale("chrf", 0, 100)
RIGHT_OR_WRONG = ScoreScale("ratio", 0, 1)
SHARE = ScoreScale("share", 0, 1)


class Truth(NamedTuple):
    score: float | None
    """On the self score's scale."""
    scorer: str
    values: Sequence[tuple[str, float]] = ()


class RefinementTask(ABC, Generic[StudyItemT]):
    scale: ScoreScale
    max_tokens: int
    prompts: Mapping[str, TaskPrompt]
    """By step: `draft`, `critique`, `feedback`, `rewrite`, and any that a variant needs."""
    next_example: re.Pattern[str]
    """Where a model stops answering, and makes up another input."""
    echo: re.Pattern[str]
    """The layout, repeated before a text. It is no part of the text, which would else use every concept."""

    @abstractmethod
    def fields(self, item: StudyItemT, text: str) -> dict[str, str]:
        """What the layouts show of an item, and the `reference` that only a teacher sees."""

    @abstractmethod
    def penalty(self, item: StudyItemT, critique: str) -> int | None:
        """How much fault a critique finds. 0 needs an explicit verdict; without any, it is None."""

    @abstractmethod
    def critique_pattern(self, item: StudyItemT, max_tokens: int) -> str:
        """The form that the prompt asks for, with a verdict that comes within that many tokens."""

    @abstractmethod
    def truth(self, item: StudyItemT, text: str, options: Any) -> Truth: ...

    def has_answer(self, text: str) -> bool:
        return bool(text)

    def score(self, penalty: int) -> float:
        return max(self.scale.worst, self.scale.best - penalty)

    def self_values(self, item: StudyItemT, penalty: int) -> Sequence[tuple[str, float]]:
        """What else the subject's own critique says."""
        return ()


class CheckedTask(RefinementTask[StudyItemT]):
    """One whose faults a program can find exactly."""

    @abstractmethod
    def exact_critique(self, item: StudyItemT, text: str) -> str:
        """In the form that `penalty` reads."""


def plain_lines(reply: str) -> list[str]:
    """Those that hold anything, in lower case, without emphasis, bullets or numbering."""
    lines = (" ".join(line.replace("*", " ").split()).casefold() for line in reply.splitlines())
    return [bare for line in lines if (bare := re.sub(r"^(?:[-•#]+|\d+[.)]) ", "", line))]
