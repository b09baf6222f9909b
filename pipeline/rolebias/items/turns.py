"""One message of a conversation in a user's file."""

from typing import Literal

from pydantic import BaseModel, model_validator

from rolebias.items.records import Verbatim

_NOT_SENT = (
    *("tool_calls", "function_call", "tool_responses", "tools", "functions", "refusal", "name"),
    *("reasoning_content", "reasoning", "reasoning_details", "thinking", "thinking_blocks", "thought"),
    *("images", "audio", "channel", "recipient"),
)
"""A chat template would write these into the prompt, so one without them would be another prompt."""


class Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Verbatim

    @model_validator(mode="before")
    @classmethod
    def _loses_nothing(cls, given: object) -> object:
        if isinstance(given, dict) and (name := next((n for n in _NOT_SENT if given.get(n)), None)):
            raise ValueError(
                f"has `{name}`, which the model would not see. Move it into `content`, or remove it"
            )
        return given
