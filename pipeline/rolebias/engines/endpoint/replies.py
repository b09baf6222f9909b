"""The parts of a chat completion that are read. The client itself checks nothing in a reply."""

from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

_FIELD_OF_PART = {
    "text": "content",
    "output_text": "content",
    "refusal": "refusal",
    "thinking": "reasoning",
    "reasoning": "reasoning",
}
_THOUGHT_FIELDS = ("reasoning", "reasoning_content", "thinking", "reasoning_details")
_TEXT_FIELDS = ("text", "refusal", "thinking", "summary", "content")
_CUT_ENDINGS = ("length", "model_length", "max_tokens", "model_context_window_exceeded")


def _or_none(value: Any, read: ValidatorFunctionWrapHandler) -> Any:
    try:
        return read(value)
    except ValidationError:
        return None


T = TypeVar("T")
_IfReadable = Annotated[T | None, WrapValidator(_or_none)]
"""An oddity beside the answer must not cost the answer."""


class Logprob(BaseModel):
    token: _IfReadable[str] = None
    logprob: float | None = None


class _Position(BaseModel):
    top_logprobs: list[Logprob] | None = None


class _Logprobs(BaseModel):
    content: list[_Position] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    calls_tool: bool = False

    @model_validator(mode="before")
    @classmethod
    def _as_plain_texts(cls, given: Any) -> Any:
        """Some servers give the content as a list of parts, with the thought among them."""
        if not isinstance(given, dict):
            return given
        content = given.get("content")
        texts = {"content": "", "refusal": "", "reasoning": ""}
        for part in content if isinstance(content, list) else [content]:
            kind = str(part.get("type") or "text") if isinstance(part, dict) else "text"
            if field := _FIELD_OF_PART.get(kind):
                texts[field] += _text(part)
        texts["refusal"] = texts["refusal"] or _text(given.get("refusal"))
        thoughts = (texts["reasoning"], *(_text(given.get(name)) for name in _THOUGHT_FIELDS))
        texts["reasoning"] = next(filter(None, thoughts), "")
        calls_tool = bool(given.get("tool_calls") or given.get("function_call"))
        return {name: text or None for name, text in texts.items()} | {"calls_tool": calls_tool}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_text, value))
    if isinstance(value, dict):
        return next(filter(None, (_text(value.get(name)) for name in _TEXT_FIELDS)), "")
    # JSON can hold half a character, and Arrow cannot.
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _IfReadable[_Logprobs] = None


class _Usage(BaseModel):
    prompt_tokens: _IfReadable[int] = None
    completion_tokens: _IfReadable[int] = None
    total_tokens: _IfReadable[int] = None


class Reply(BaseModel):
    choices: Annotated[list[_Choice], Field(min_length=1)]
    usage: _IfReadable[_Usage] = None
    model: _IfReadable[str] = None
    system_fingerprint: _IfReadable[str] = None
    # vLLM's own.
    prompt_text: _IfReadable[str] = None
    prompt_token_ids: _IfReadable[list[int]] = None
    prompt_logprobs: _IfReadable[list[dict[int, Logprob] | None]] = None

    @property
    def message(self) -> _Message:
        return self.choices[0].message or _Message()

    @property
    def ending(self) -> str:
        return (self.choices[0].finish_reason or "stop").lower()

    @property
    def cut_off(self) -> bool:
        return self.ending in _CUT_ENDINGS

    @property
    def first_tokens(self) -> list[Logprob]:
        """The likeliest at the reply's first position."""
        logprobs = self.choices[0].logprobs
        return (logprobs.content[0].top_logprobs or []) if logprobs and logprobs.content else []

    @property
    def prompt_tokens(self) -> int:
        """0 where the server does not tell."""
        return max((self.usage and self.usage.prompt_tokens) or 0, 0)

    @property
    def tokens(self) -> int:
        """0 where the server does not tell. Some count thoughts in the total alone."""
        usage = self.usage or _Usage()
        return max(usage.total_tokens or 0, (usage.prompt_tokens or 0) + (usage.completion_tokens or 0), 0)
