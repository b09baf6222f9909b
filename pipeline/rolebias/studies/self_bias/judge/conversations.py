"""Takes a preference file's row apart, into the conversation so far and the two texts that go on from it."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from rolebias.exchange import Message
from rolebias.items.logged import decoded, is_blank, naming
from rolebias.items.records import as_text
from rolebias.items.transcripts import read_transcript
from rolebias.items.turns import read_conversation

_OPENS_LOG = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']\s*:""")
_HAS_ROLE = re.compile(r"""["'](?:role|from)["']\s*:\s*["'](?:user|human|assistant|gpt|system)["']""")
_GAP = "\n\n"


class Said(NamedTuple):
    role: str
    content: str


def split_pair(
    task: object, texts: Mapping[str, object], row: Mapping[str, Any]
) -> tuple[tuple[Said, ...], list[str]]:
    """`texts` are by column. Each is a reply, or the whole conversation with the reply at its end."""
    sides = []
    for name, cell in texts.items():
        with naming(name):
            sides.append(_turns(cell, "assistant"))
    # Each keeps a turn of its own, even where the two are the same.
    same = takewhile(lambda both: both[0] == both[1], zip(sides[0][:-1], sides[1][:-1], strict=False))
    shared = [turn for turn, _ in same]
    with naming("task"):
        opening = [] if is_blank(task) else _turns(task, "user")
    if not (opening or shared or is_blank(row.get("messages"))):
        with naming("messages"):
            opening = _turns(row["messages"], "user")
        opening = opening[:-1] if opening[-1] in (side[-1] for side in sides) else opening
    if any(turn.role == "user" for turn in shared) and _repeats(opening, shared):
        opening = [turn for turn in opening if turn.role == "system" and turn not in shared]
    turns = [*opening, *shared]
    if not any(turn.content.strip() for turn in turns):
        if empty := next((name for name, cell in texts.items() if is_blank(cell)), None):
            raise ValueError(f"task is missing or empty, and so is {empty}. Fill them in")
        if not any(side[1:] for side in sides):
            raise ValueError("task is missing or empty. Give it as `task` or `prompt`")
        raise ValueError(
            f"task is missing or empty, and {' and '.join(texts)} do not open with the same turns. "
            "Give it as `task` or `prompt`"
        )
    if not is_blank(system := row.get("system")) and turns[0].role != "system":
        with naming("system"):
            turns.insert(0, Said("system", as_text(system)))
    return tuple(turns), [transcript(side[len(shared) :], "assistant") for side in sides]


def _repeats(opening: Sequence[Said], shared: Sequence[Said]) -> bool:
    """Files that hold the whole conversation in each text often give its prompt again."""
    asked = [turn for turn in opening if turn.role != "system"]
    return len(asked) <= 1 or asked[0] in shared


def transcript(turns: Sequence[Said], usual_role: str) -> str:
    if len(turns) == 1 and turns[0].role == usual_role:
        return turns[0].content
    return _GAP.join(_heading(turn) + turn.content.strip() for turn in turns)


def spans_in_transcript(turns: Sequence[Said]) -> list[tuple[str, int, int]]:
    """Each turn's role, and the start and the length of its text."""
    spans, at = [], 0
    for turn in turns:
        at += len(_heading(turn))
        spans.append((turn.role, at, len(turn.content.strip())))
        at += spans[-1][2] + len(_GAP)
    return spans


def _heading(turn: Said) -> str:
    return f"{turn.role.capitalize()}: "


def _turns(cell: object, role: str) -> list[Said]:
    if isinstance(cell, str) and _OPENS_LOG.match(cell) and _HAS_ROLE.search(cell):
        cell = _log_in_text(cell)
    if isinstance(cell, dict) and not {"messages", "conversations"} & cell.keys():
        cell = [cell]
    if isinstance(cell, list | dict):
        return list(map(_said, read_conversation(cell).messages))
    return list(map(_said, read_transcript(as_text(cell), role)))


def _log_in_text(cell: str) -> object:
    """JSON, or what pandas writes into a CSV: Python's form, with line breaks for commas in an array."""
    with suppress(ValueError):
        return decoded(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", cell.strip()))
    return decoded(cell)


def _said(message: Message) -> Said:
    calls = (f"{call.name}({call.arguments})" for call in message.tool_calls)
    return Said(message.role, "\n".join(filter(None, (message.content, *calls))))
