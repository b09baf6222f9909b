"""Runs a chat template, and checks that every message comes through it."""

from collections.abc import Mapping, Sequence
from datetime import date

from rolebias.errors import ModelError, brief
from rolebias.exchange import Message
from rolebias.prompts.tokens import PromptError

_SHORT_TEXT = 20


class Template:
    def __init__(self, source: str, thinking: bool, today: date, special_tokens: Mapping[str, str]) -> None:
        # The sandboxed environment in which transformers itself runs chat templates.
        from transformers.utils.chat_template_utils import _compile_jinja_template

        try:
            self._compiled = _compile_jinja_template(source)
        except Exception as error:
            raise ModelError(f"The chat template is not valid Jinja: {brief(error)}") from error
        self.bos = special_tokens.get("bos_token", "")
        self._variables = {
            **self._compiled.globals,
            **special_tokens,
            "tools": None,
            "documents": None,
            "enable_thinking": thinking,
            "thinking": thinking,
            "strftime_now": today.strftime,
        }

    def render(self, messages: Sequence[Message], *, asking: bool = True) -> str:
        """`asking`: it ends with the header of the assistant's turn."""
        turns = [{"role": role, "content": content} for role, content in messages]
        contents = [content.strip() for _, content in messages]
        try:
            # Jinja would merge the globals anew for every prompt, which takes longer than the rest.
            variables = self._variables | {"messages": turns, "add_generation_prompt": asking}
            prompt = "".join(
                self._compiled.root_render_func(self._compiled.new_context(variables, shared=True))
            )
        except Exception as error:
            cause = str(error)
            # The cause is logged, and an item's text may be confidential.
            for content in sorted(filter(None, contents), key=len, reverse=True):
                cause = cause.replace(content, "...") if len(content) > _SHORT_TEXT else cause
            raise PromptError(f"the chat template rejects it ({brief(error, cause)})") from error
        position = 0
        for number, content in enumerate(contents):
            if (position := prompt.find(content, position)) < 0:
                raise PromptError(
                    f"the chat template drops or alters message {number + 1} ({messages[number][0]})"
                )
            position += len(content)
        return prompt
