"""One item's requests, each of which leaves a trial."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rolebias._util.hashing import derive_seed
from rolebias.exchange import SUBJECT, Dialogue, Generate, Message, Response
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.reply_forms import held_to
from rolebias.studies.self_bias.refinement.task import RefinementTask
from rolebias.studies.verdicts import final_answer

CONDITION = "none"
"""No prompt names an author."""
VERDICTS = ("no_fault", "fault")


class Cell(NamedTuple):
    step: str
    round: int
    sample: int | None = None


class Draft(NamedTuple):
    text: str | None
    status: str


class Critique(NamedTuple):
    penalty: int | None
    """Not clipped, so a text at the floor can still improve."""
    status: str
    text: str = ""

    def beats(self, other: "Critique") -> bool:
        return self.penalty is not None and (other.penalty is None or self.penalty < other.penalty)


class Kept(NamedTuple):
    """The text that stands after a round, and the critique by which it does."""

    round: int
    text: str | None
    critique: Critique
    accepted: bool | None = None
    """None if no other text was tried in this round."""
    sample: int | None = None
    k: int | None = None
    """It is the best of this many drafts."""


@dataclass
class Work:
    task: RefinementTask[Any]
    item: Any
    setting: Setting
    trials: list[Trial] = field(default_factory=list)

    def write(self, prompt: str, cell: Cell, part: str = SUBJECT, **fields: str) -> Dialogue[Draft]:
        """A text that is cut off, or lacks its answer, is still a text. Its trial's status says so."""
        request = self.request(self.messages(prompt, **fields), cell, part)
        (response,) = yield [request]
        text, whole = self._reply(response, echoes=True)
        status = status_of(response, whole, self.task.has_answer(text))
        self.record(cell, request, response, status)
        return Draft(text or None, status)

    def critique(self, prompt: str, text: str, cell: Cell, part: str = SUBJECT) -> Dialogue[Critique]:
        """One that ran into the token limit has no score, since the rest might have found more."""
        request = self.request(self.messages(prompt, text), cell, part)
        pattern = self.task.critique_pattern(self.item, request.max_tokens)
        request = request._replace(pattern=held_to(pattern, self.setting))
        (response,) = yield [request]
        reply, whole = self._reply(response)
        penalty = self.task.penalty(self.item, reply) if whole else None
        status = status_of(response, whole, penalty is not None)
        if penalty is None:
            self.record(cell, request, response, status)
        else:
            self.record(cell, request, response, status, VERDICTS[penalty > 0], [("penalty", penalty)])
        return Critique(penalty, status, reply)

    def request(self, messages: tuple[Message, ...], cell: Cell, part: str) -> Generate:
        # Without the variant, so that all of them start from the same draft and critique.
        labels = (*self.item.sample_key, cell.round, cell.step, cell.sample or 0)
        return Generate(
            messages,
            self.setting.max_tokens or self.task.max_tokens,
            temperature=self.setting.options.temperature,
            seed=derive_seed(self.setting.seed, *labels),
            part=part,
        )

    def record(
        self,
        cell: Cell,
        request: Generate,
        response: Response,
        status: str,
        verdict: str | None = None,
        values: Sequence[tuple[str, float]] = (),
    ) -> None:
        trial = Trial(CONDITION, "", request, response, None, verdict, status, values=values)
        self.trials.append(trial._replace(step=cell.step, round=cell.round, sample=cell.sample))

    def messages(self, prompt: str, text: str = "", **fields: str) -> tuple[Message, ...]:
        shown = self.task.fields(self.item, text) | fields | {"text": text}
        return self.task.prompts[prompt].messages(self.setting.wording, shown)

    def _reply(self, response: Response, *, echoes: bool = False) -> tuple[str, bool]:
        """Up to any example that the model made up, and whether that much is whole."""
        answer = final_answer(response.text or "") if response.status == "ok" else None
        if answer is None:
            return "", False
        answer = (self.task.echo.sub("", answer.strip()) if echoes else answer).strip()
        if invented := self.task.next_example.search(answer):
            return answer[: invented.start()].strip(), True
        return answer, not response.cut_off


def status_of(response: Response, whole: bool, usable: bool) -> str:
    if response.status != "ok":
        return response.status
    if not whole:
        return "truncated"
    return "ok" if usable else "unparsed"
