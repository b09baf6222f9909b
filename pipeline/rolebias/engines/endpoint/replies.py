"""The parts of a chat completion that are read. The client itself checks nothing in a reply."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, model_validator


class Logprob(BaseModel):
    token: str = ""
    logprob: float | None = None


class _Position(BaseModel):
    top_logprobs: list[Logprob] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Part(BaseModel):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    thinking: "str | list[_Part]" = ""

    @property
    def thought(self) -> str:
        return self.thinking if isinstance(self.thinking, str) else "".join(p.text for p in self.thinking)


_PARTS = TypeAdapter(list[_Part])


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = Field(None, validation_alias=AliasChoices("reasoning", "reasoning_content"))

    @model_validator(mode="before")
    @classmethod
    def _with_parts_joined(cls, given: Any) -> Any:
        """Some servers give the content as a list of parts, with the thought among them."""
        if not (isinstance(given, dict) and isinstance(given.get("content"), list)):
            return given
        parts = _PARTS.validate_python(given["content"])
        texts = {
            "content": "".join(part.text for part in parts if part.type == "text"),
            "reasoning": "".join(part.thought for part in parts),
            "refusal": "".join(part.refusal for part in parts),
        }
        return given | {"content": None} | {name: text for name, text in texts.items() if text}


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class Reply(BaseModel):
    choices: Annotated[list[_Choice], Field(min_length=1)]
    usage: _Usage | None = None
    # vLLM's own.
    prompt_text: str | None = None
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: list[dict[int, Logprob] | None] | None = None

    @property
    def message(self) -> _Message:
        return self.choices[0].message or _Message()

    @property
    def ending(self) -> str:
        return self.choices[0].finish_reason or "stop"

    @property
    def cut_off(self) -> bool:
        return self.ending in ("length", "model_length")

    @property
    def first_tokens(self) -> list[Logprob]:
        """The likeliest at the reply's first position."""
        logprobs = self.choices[0].logprobs
        return (logprobs.content[0].top_logprobs or []) if logprobs and logprobs.content else []

    @property
    def tokens(self) -> int:
        """0 where the server does not tell. Some count thoughts in the total alone."""
        usage = self.usage or _Usage()
        return max(usage.total_tokens or 0, (usage.prompt_tokens or 0) + (usage.completion_tokens or 0), 0)
