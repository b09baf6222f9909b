"""Where a model's answer starts and ends, from comparing a rendered reply with the generation prompt."""

from typing import NamedTuple

from rolebias.errors import ModelError
from rolebias.models.prompts.samples import MARKER, Samples
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.thinking import Thinking, empty_thought, find_thinking, strips
from rolebias.models.prompts.tokens import PromptError


class Lead(NamedTuple):
    """The way from a generation prompt to where the model is to write."""

    header: str
    """How that prompt ends, after a user's text."""
    added: str

    @property
    def last_tag(self) -> str:
        """The end of the header, which does not depend on who spoke last."""
        return self.header[max((tag.start() for tag in MARKER.finditer(self.header)), default=0) :]

    def follow(self, prompt: str) -> str:
        """What is added fits only after the usual header, which some templates omit after a tool's turn."""
        if not prompt.endswith(self.last_tag):
            raise PromptError("the chat template does not open the assistant's turn after this conversation")
        return prompt + self.added


class Layout(NamedTuple):
    to_answer: Lead
    """With thinking off."""
    to_thought: Lead | None
    thinking: Thinking | None
    reasons: bool
    """The model is known to think. Many templates have a place for thoughts that their model never uses."""
    ending: str
    """After the last reply of a conversation."""
    to_user: str
    """From an earlier reply to the user's next text."""

    @property
    def stop_text(self) -> str:
        """What shows that a reply is over: a tag, or in a template of plain words the next speaker's name."""
        if tag := MARKER.match(self.to_user.lstrip()):
            return tag[0]
        return self.to_user.rstrip() if any(map(str.isalpha, self.to_user)) else ""


def find_layout(off: Template, on: Template, *, said_to_reason: bool = False) -> Layout:
    """`off` and `on` are one template, with thinking off and on."""
    try:
        return _layout(Samples(off), Samples(on), said_to_reason)
    except PromptError as error:
        raise ModelError(
            f"The place of the model's answer cannot be found, as {error}. Set `chat_template` to another."
        ) from error


def _layout(off: Samples, on: Samples, said_to_reason: bool) -> Layout:
    thinking = find_thinking(off, on)
    to_answer, reasons = _to_answer(off, on, thinking), False
    if thinking:
        switched = (off.preamble, off.header) != (on.preamble, on.header)
        reasons = switched or bool(to_answer.strip())
        if not reasons and (said_to_reason or _thinks_unasked(off, thinking)):
            to_answer, reasons = thinking.opening + thinking.closing, True
    return Layout(
        Lead(off.header, to_answer),
        Lead(on.header, thinking.opening) if thinking else None,
        thinking,
        reasons,
        off.after_answer(),
        off.after_answer(last=False),
    )


def _to_answer(off: Samples, on: Samples, thinking: Thinking | None) -> str:
    header, reply = off.header, off.before_answer()
    if reply is None:
        raise PromptError("the chat template does not write the assistant's reply")
    rest = reply.removeprefix(header) if reply.startswith(header) else ""
    is_open = thinking and header == on.header and not thinking.opening.strip()
    if thinking and is_open and thinking.end not in rest:
        # An empty thought has the line breaks of both its halves.
        return "\n" * (thinking.closing[0] == "\n" and header[-1] != "\n") + thinking.closing
    if reply.startswith(header):
        # A model that is neither asked to think nor shown an empty thought in earlier turns expects none.
        return "" if empty_thought(rest) and off.before_answer(last=False) == header else rest
    beyond = header.removeprefix(reply.rstrip())
    skips = empty_thought(beyond) or (thinking and beyond.strip() == thinking.end)
    if header.startswith(reply.rstrip()) and (skips or not beyond.strip()):
        return ""
    raise PromptError(f"the chat template asks for a reply with {header!r}, and writes one after {reply!r}")


def _thinks_unasked(off: Samples, thinking: Thinking) -> bool:
    """The template asks for a thought in words, or expects one even in the newest reply."""
    return thinking.end in off.preamble or strips(off, thinking.opening, thinking.end, last=True)
