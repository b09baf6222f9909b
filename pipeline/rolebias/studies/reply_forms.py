"""Patterns that hold a reply to its form, and leave its content to the model."""

from collections.abc import Iterable

from rolebias.studies.options import Options
from rolebias.studies.probe import Setting

PROSE, FIGURES = 3.0, 2.5
"""Characters per token. Any lower, and a bound would end much reasoning that the token limit allows."""
BREAK = r"\n\n?"
_LEAST_ROOM = 20


class FormOptions(Options):
    constrain: bool = True
    """Holds structured replies to their form while they are decoded, on the engines that can."""


def is_constrained(setting: Setting) -> bool:
    return isinstance(setting.options, FormOptions) and setting.options.constrain


def held_to(pattern: str, setting: Setting) -> str:
    """For `Generate.pattern`."""
    return pattern if is_constrained(setting) else ""


def room(tokens: float, density: float = PROSE) -> int:
    """The characters of free text that should fit in so many tokens."""
    return max(int(tokens * density), _LEAST_ROOM)


def one_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def line(characters: int) -> str:
    return rf"[^\n]{{1,{characters}}}"


def not_opening(*words: str) -> str:
    """The start of a line, up to where it departs from all these words."""
    starts = sorted({word[:at] for word in words for at in range(len(word))})
    following = ({word[len(start)] for word in words if word.startswith(start)} for start in starts)
    return one_of(
        rf"{start}[^{''.join(sorted(letters))}\n]".replace("-", r"\-")
        for start, letters in zip(starts, following, strict=True)
    )


def text_before(heading: str, characters: int) -> str:
    """Free text of any number of lines, with its last break. It ends where a line opens with `heading`."""
    return rf"(?:[^\n]|{BREAK}{not_opening(heading)}){{1,{characters}}}{BREAK}"


def remark(characters: int, *verdicts: str) -> str:
    """An optional line before a verdict, so that a model which opens in prose is not forced to pick one."""
    return f"(?:{not_opening(*verdicts)}{line(characters)}{BREAK})?"


def json_sentences(characters: int) -> str:
    """The inside of a JSON string. Past that length, it ends with the sentence at hand, never within it."""
    inside, unended = r'[^"\\\n]', r'[^"\\\n.?!]'
    end = "[.?!][')\u2019\u201d]?"
    return rf'[^"\\\n. ](?:{inside}{{1,{characters}}}|{inside}{{{characters}}}{unended}+){end}'
