"""Sample conversations, which show what a template writes around a reply."""

import re
import uuid
from collections.abc import Mapping

from rolebias.models.prompts.template import Template
from rolebias.models.prompts.tokens import PromptError

QUESTION, THOUGHT, ANSWER, _NEXT = (uuid.uuid4().hex for _ in range(4))
MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
"""The shape of a control token or a tag."""


class Samples:
    """Each text starts where the user's question ends."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self._asked = [{"role": "user", "content": QUESTION}]
        with_system = [{"role": "system", "content": "Be brief."}, *self._asked]
        if template.attempt(self._asked) is None and template.attempt(with_system) is not None:
            self._asked = with_system
        self.preamble, found, self.header = template.run(self._asked).rpartition(QUESTION)
        if not found:
            raise PromptError("the chat template drops the user's message")

    def reply(self, fields: Mapping[str, str] | None = None, *, last: bool = True) -> str:
        """A turn with `ANSWER`: the last one, or one up to the user's next text. Empty if it is rejected."""
        turns = [*self._asked, {"role": "assistant", "content": ANSWER, **(fields or {})}]
        # Some templates spare the newest reply, whatever follows it.
        turns += [] if last else [{"role": role, "content": _NEXT} for role in ("user", "assistant", "user")]
        text = self.template.attempt(turns, asking=not last) or ""
        return text.rpartition(QUESTION)[2].partition(_NEXT)[0]

    def before_answer(self, *, last: bool = True) -> str | None:
        before, found, _ = self.reply(last=last).partition(ANSWER)
        return before if found else None

    def after_answer(self, *, last: bool = True) -> str:
        return self.reply(last=last).partition(ANSWER)[2]
