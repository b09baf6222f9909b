"""Reads users' training data: TRL's formats, and the transcripts of HH-RLHF."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, ValidationError

from rolebias.errors import InputError
from rolebias.exchange import Message
from rolebias.items.logged import is_blank
from rolebias.items.records import Verbatim, as_text, describe
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.items.tool_use import read_tools
from rolebias.items.transcripts import read_transcript
from rolebias.items.turns import CONVERSATION_ALIASES, Conversation, read_conversation
from rolebias.training.examples import Example
from rolebias.training.tokens import THOUGHT_END, THOUGHT_START

_ALIASES = {
    **dict.fromkeys(("instruction", "question"), "prompt"),
    **dict.fromkeys(("solution", "output", "response"), "completion"),
    "system_prompt": "system",
    **CONVERSATION_ALIASES,
}
_NOT_SENT = ("history", "images")
"""Parts of the prompt in other trainers' formats. Without them, a reply would answer something else."""
_EITHER = ("system", "prompt", "input", "messages", "reasoning", "tools", *_NOT_SENT)
_PAIRS = Columns(("chosen", "rejected"), (*_EITHER, "completion"), _ALIASES)
_REPLIES = Columns(
    ("completion",),
    (*_EITHER, "chosen", "rejected"),
    _ALIASES,
    stand_ins={"chosen": "completion", "messages": "completion"},
)
_LOGGED = re.compile(
    r'\s*(\[\s*\{\s*"(role|content|tool_calls)"|\[\s*\{\s*"from"\s*:\s*"\w+"\s*,\s*"value"|\{\s*"messages"\s*:\s*\[\s*\{\s*"role")'
)
"""Tells turns in a cell from a text that happens to be JSON."""


def _turns_of(role: str | None) -> Any:
    """`role` is that of a cell of plain text, and None for `messages`, where any JSON is turns."""

    def read(value: object) -> Conversation:
        if value is None or value != value or value == []:  # NaN is pandas' empty cell
            return Conversation(())
        if isinstance(value, str | int | float) and not _holds_turns(text := as_text(value), role):
            return Conversation(tuple(read_transcript(text, role or "assistant")))
        is_turn = isinstance(value, dict) and {"role", "from"} & value.keys()
        return read_conversation([value] if is_turn else value)

    return PlainValidator(read)


def _holds_turns(text: str, role: str | None) -> bool:
    return bool(_LOGGED.match(text)) or (role is None and text.lstrip().startswith(("[", "{")))


_Prompt = Annotated[Conversation, _turns_of("user")]
_Reply = Annotated[Conversation, _turns_of("assistant")]
_NOTHING = Conversation(())


class _Row(BaseModel):
    system: Verbatim | None = None
    prompt: _Prompt = _NOTHING
    input: Verbatim | None = None
    chosen: _Reply = _NOTHING
    rejected: _Reply = _NOTHING
    completion: _Reply = _NOTHING
    messages: Annotated[Conversation, _turns_of(None)] = _NOTHING
    tools: Annotated[str, PlainValidator(read_tools)] = ""
    reasoning: Verbatim | None = None

    def conversation(self, reply: Conversation) -> list[Message]:
        """A reply's column may hold the prompt too."""
        prompt, turns = list(self.prompt.messages), list(reply.messages)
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
        if lost := next((name for name in _NOT_SENT if not is_blank(given.get(name))), None):
            raise InputError(
                f"{where}: has `{lost}`, which the model would not see. Put it in the prompt, or remove it."
            )
        try:
            read = ("system", "prompt", "input", "reasoning", "tools", *names)
            row = _Row.model_validate({name: given.get(name) for name in read})
        except ValidationError as error:
            raise InputError(f"{where}: {describe(error)}") from error
        sides = [row.conversation(getattr(row, name)) for name in names]
        if "prompt" not in given and any(side and side[0].role == "assistant" for side in sides):
            raise InputError(f"{where}: missing prompt. Add, rename or map this column.")
        if any(side and side[-1].role == "assistant" and not side[-1].is_plain for side in sides):
            raise InputError(
                f"{where}: the reply has a tool call or a name, and only its text would be trained. "
                "End the row at a reply in text, or write the call in `content` as the model writes it."
            )
        offered = {row.tools, *(getattr(row, name).tools for name in ("prompt", *names))} - {""}
        if len(offered) > 1:
            raise InputError(f"{where}: has two different lists of tools. Keep one.")
        yield _example(sides, row.reasoning)._replace(tools="".join(offered))


def _example(sides: list[list[Message]], reasoning: str | None) -> Example:
    prompt = tuple(sides[0][:-1])
    if (
        not prompt
        or prompt[-1].role == "assistant"
        or not (prompt[-1].role == "tool" or prompt[-1].content.strip())
    ):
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
