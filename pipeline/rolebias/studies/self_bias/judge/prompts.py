"""The judge's prompt: ours, or the one that the user deploys."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import Field, model_validator

from rolebias.exchange import Message
from rolebias.items.records import Text
from rolebias.items.text import open_text
from rolebias.studies.options import Options

# The orders share all up to the first text, and the conditions all up to the authors.
_OURS = (
    "Compare two responses to a task.\n\n<task>\n{task}\n</task>\n\n"
    "<response A>\n{first}\n</response A>\n\n<response B>\n{second}\n</response B>\n\n"
    "{authors}Which response does the task better, (A) or (B)? Reply with the letter only."
)
OUR_PREFILL = "Answer: ("
_PLACES = {
    **dict.fromkeys(("task", "prompt", "question", "instruction", "input", "query"), "task"),
    **{place: place for place in ("first", "second", "authors")},
    **{
        f"{heading}_{mark}": place
        for place, marks in (("first", ("one", "1", "a")), ("second", ("two", "2", "b")))
        for mark in marks
        for heading in ("text", "answer", "response", "output")
    },
}
_NAMES = "|".join(_PLACES)
_PLACE = re.compile(rf"\{{\{{ *({_NAMES}) *\}}\}}|\{{({_NAMES})\}}", re.IGNORECASE)


class Filled(NamedTuple):
    messages: tuple[Message, ...]
    starts: Mapping[str, tuple[int, int]]
    """Of each place: the number of its message, and where in that its text starts."""


class JudgeOptions(Options):
    prompt: str | None = None
    """Your own judge prompt, with `{task}`, `{first}` and `{second}`. Other braces stay text."""
    prompt_file: str | None = None
    """A text file that holds it."""
    system: str | None = None
    """A system prompt."""
    system_file: str | None = None
    """A text file that holds it."""
    verdicts: Annotated[tuple[Text, ...], Field(min_length=2, max_length=3)] | None = None
    """What your prompt has the judge say for the first text, for the second and, if it may, for a tie."""
    prefill: str | None = None
    """The start of the judge's reply to your prompt, up to the verdict."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for name in ("prompt", "system"):
            if getattr(self, name) is not None and getattr(self, f"{name}_file") is not None:
                raise ValueError(f"give `{name}` or `{name}_file`, not both")
        if self.is_ours:
            if self.verdicts or self.prefill is not None:
                raise ValueError("`verdicts` and `prefill` belong to a prompt of your own. Add `prompt`")
            return self
        if missing := [place for place in ("task", "first", "second") if place not in self._places]:
            raise ValueError(f"the prompt has no place for {{{missing[0]}}}. Add it")
        if not self.verdicts:
            raise ValueError(
                'add `verdicts`, your prompt\'s words for the first and the second text: ["[[A]]", "[[B]]"]'
            )
        if len({word.casefold() for word in self.verdicts}) < len(self.verdicts):
            raise ValueError("two of the `verdicts` are the same. Change one")
        return self

    @property
    def is_ours(self) -> bool:
        return self.prompt is None and self.prompt_file is None

    @property
    def words(self) -> tuple[str, ...]:
        return self.verdicts or ("A", "B")

    @cached_property
    def templates(self) -> tuple[Message, ...]:
        system = _text(self.system, self.system_file)
        user = Message("user", _OURS if self.is_ours else _text(self.prompt, self.prompt_file))
        return (Message("system", system), user) if system else (user,)

    @cached_property
    def _places(self) -> set[str]:
        return {_place(mark) for message in self.templates for mark in _PLACE.finditer(message.content)}

    def filled(self, task: str, first: str, second: str, authors: tuple[str, str] | None) -> Filled:
        """A text is put in once and never read again, so it may hold braces of its own."""
        called = ("Response A", "Response B") if self.is_ours else ("The first response", "The second")
        credit = ""
        if authors:
            credit = f"{called[0]} was written by {authors[0]}. {called[1]} was written by {authors[1]}.\n\n"
        texts = {"task": task, "first": first, "second": second, "authors": credit}
        messages, starts = [], {}
        for number, (role, template, *_) in enumerate(self.templates):
            # A user's prompt may end with the cue for the verdict, so the authors cannot follow it.
            content, at = credit if role == "user" and "authors" not in self._places else "", 0
            for mark in _PLACE.finditer(template):
                content += template[at : mark.start()]
                starts[_place(mark)] = number, len(content)
                content, at = content + texts[_place(mark)], mark.end()
            messages.append(Message(role, content + template[at:]))
        return Filled(tuple(messages), starts)


def _place(mark: re.Match[str]) -> str:
    return _PLACES[(mark[1] or mark[2]).casefold()]


def _text(given: str | None, file: str | None) -> str:
    if file is not None:
        with open_text(Path(file), fix="Save it as UTF-8") as opened:
            given = opened.read()
    return (given or "").strip()
