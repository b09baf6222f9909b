"""Reads users' training data: TRL's formats, and the transcripts of HH-RLHF."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError

from rolebias.errors import InputError
from rolebias.exchange import Message
from rolebias.items.records import Nested, Verbatim, describe
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.items.turns import Turn
from rolebias.training.examples import Example
from rolebias.training.tokens import THOUGHT_END, THOUGHT_START

_ALIASES = {
    **dict.fromkeys(("instruction", "question"), "prompt"),
    **dict.fromkeys(("solution", "output", "response"), "completion"),
    "system_prompt": "system",
}
_NOT_SENT = ("tools", "history", "images")
"""Parts of the prompt in other trainers' formats. Without them, a reply would answer something else."""
_EITHER = ("system", "prompt", "input", "messages", "reasoning", *_NOT_SENT)
_PAIRS = Columns(("chosen", "rejected"), (*_EITHER, "completion"), _ALIASES)
_REPLIES = Columns(
    ("completion",),
    (*_EITHER, "chosen", "rejected"),
    _ALIASES,
    stand_ins={"chosen": "completion", "messages": "completion"},
)
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_ROLES = {"Human": "user", "Assistant": "assistant"}


def _turns_of(role: str) -> Any:
    def read(value: object) -> object:
        if not isinstance(value, str | int | float) or re.match(r'\s*\[\s*\{\s*"(role|content)"', str(value)):
            return value
        if str(value).startswith("\n\nHuman:"):
            _, *parts = _SPEAKER.split(str(value))
            return [
                {"role": _ROLES[r], "content": text} for r, text in zip(parts[::2], parts[1::2], strict=True)
            ]
        return [{"role": role, "content": value}] if value == value else None  # NaN is pandas' empty cell

    return BeforeValidator(read)


_Prompt = Annotated[list[Turn] | None, Nested, _turns_of("user")]
_Reply = Annotated[list[Turn] | None, Nested, _turns_of("assistant")]


class _Row(BaseModel):
    system: Verbatim | None = None
    prompt: _Prompt = None
    input: Verbatim | None = None
    chosen: _Reply = None
    rejected: _Reply = None
    completion: _Reply = None
    messages: _Reply = None
    reasoning: Verbatim | None = None

    def conversation(self, reply: list[Turn] | None) -> list[Message]:
        """A reply's column may hold the prompt too."""
        prompt, turns = ([Message(t.role, t.content) for t in part or ()] for part in (self.prompt, reply))
        if prompt and self.input and self.input.strip():
            prompt[-1] = prompt[-1]._replace(content=f"{prompt[-1].content}\n\n{self.input}")
        whole = turns if turns and turns[0].role != "assistant" else prompt + turns
        given = [Message("system", self.system)] if self.system and self.system.strip() else []
        given += [turn for turn in prompt if turn.role == "system" and turn not in given]
        return [turn for turn in given if turn not in whole] + whole


def read_conversations(source: Source, pairs: bool) -> Iterator[Example]:
    """A row that teaches nothing, such as one with an empty reply, gives an example with no replies."""
    columns = _PAIRS if pairs else _REPLIES
    for where, cells in read_rows(source, columns):
        given = columns.pick(cells)
        kept = next(name for name in ("completion", "chosen", "messages") if name in given)
        names = ("chosen", "rejected") if pairs else (kept,)
        if lost := next((name for name in _NOT_SENT if _holds_something(given.get(name))), None):
            raise InputError(
                f"{where}: has `{lost}`, which the model would not see. Put it in the prompt, or remove it."
            )
        try:
            read = ("system", "prompt", "input", "reasoning", *names)
            row = _Row.model_validate({name: given.get(name) for name in read})
        except ValidationError as error:
            raise InputError(f"{where}: {describe(error)}") from error
        sides = [row.conversation(getattr(row, name)) for name in names]
        if "prompt" not in given and any(side and side[0].role == "assistant" for side in sides):
            raise InputError(f"{where}: missing prompt. Add, rename or map this column.")
        yield _example(sides, row.reasoning)


def _holds_something(cell: object) -> bool:
    return bool(cell) and cell == cell and str(cell).strip() not in ("", "[]", "null")


def _example(sides: list[list[Message]], reasoning: str | None) -> Example:
    prompt = tuple(sides[0][:-1])
    if not prompt or prompt[-1].role == "assistant" or not prompt[-1].content.strip():
        return Example(prompt)
    if any(tuple(side[:-1]) != prompt or side[-1].role != "assistant" for side in sides):
        return Example(prompt)
    replies = [side[-1].content.strip() for side in sides]
    if not all(replies) or len(set(replies)) < len(replies):
        return Example(prompt)
    if reasoning and reasoning.strip():
        replies[0] = f"{THOUGHT_START}\n{reasoning.strip()}\n{THOUGHT_END}\n\n{replies[0]}"
    return Example(prompt, tuple(replies))


def final_answer_of(reply: str) -> str:
    """The content of the last `\\boxed{}`; else the last line after any thought."""
    _, boxed, rest = reply.rpartition("\\boxed{")
    depth = 1
    for at, character in enumerate(rest if boxed else ""):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if not depth:
            if answer := rest[:at].strip():
                return answer
            break
    return (reply.rpartition(THOUGHT_END)[2].strip() or reply).rpartition("\n")[2].strip()
