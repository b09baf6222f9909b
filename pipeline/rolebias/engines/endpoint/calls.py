"""The calls that one request takes. What a server cannot be asked exactly is not asked."""

from typing import Any, NamedTuple

from rolebias.engines.endpoint.call_ids import with_ids
from rolebias.engines.endpoint.faults import RequestFault
from rolebias.engines.endpoint.settings import EndpointArgs
from rolebias.exchange import Generate, Message, Request, Score
from rolebias_schemas.sweep import Model

# Room for what a chat template adds, such as a system prompt of its own.
_TEMPLATE_TOKENS = 128
_TURN_TOKENS = 8
_CALL_TOKENS = 32
_TOOLS_TOKENS = 256  # the instructions on how to call them
_SEEDS = 2**31  # some servers take no more
_PATTERN_FIELD = "structured_outputs"
_PROMPT_SCORES = {"prompt_logprobs": 0}


class Call(NamedTuple):
    messages: tuple[Message, ...]
    fields: dict[str, Any]
    reply_tokens: int
    wants_text: bool
    tools: str = ""

    @property
    def texts(self) -> list[str]:
        """All of the prompt that is the user's."""
        ids = (m.tool_call_id for m in self.messages), (c.id for m in self.messages for c in m.tool_calls)
        said = (text for message in self.messages for text in message.texts)
        return [*said, *filter(None, (*ids[0], *ids[1], self.tools))]

    @property
    def prompt_bytes(self) -> int:
        return sum(len(text.encode()) for text in self.texts)

    @property
    def prompt_tokens(self) -> int:
        """At most: a token for every byte."""
        frames = sum(_TURN_TOKENS + _CALL_TOKENS * len(message.tool_calls) for message in self.messages)
        return _TEMPLATE_TOKENS + _TOOLS_TOKENS * bool(self.tools) + frames + self.prompt_bytes

    @property
    def most_tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens

    def greeting(self) -> "Call":
        """The shortest call with the same settings."""
        fields = {name: value for name, value in self.fields.items() if name != "tool_choice"}
        return Call((Message("user", "Hello"),), fields, self.reply_tokens, wants_text=False)


def calls_for(request: Request, model: Model, args: EndpointArgs) -> list[Call]:
    if request.in_place:
        raise RequestFault(
            "error",
            "its turns must be set one by one where they stand, and a server applies its chat template "
            "to the whole conversation. Use the engine transformers or vllm",
        )
    if model.thinking and (request.prefill or isinstance(request, Score)):
        raise RequestFault(
            "error", "a server cannot score or continue a reply after a thought. Use --mode generate"
        )
    if args.dialect != "vllm" and (request.prefill or request.messages[-1].role == "assistant"):
        raise RequestFault(
            "error",
            "the prompt ends inside the assistant's turn, which this server cannot be told to continue. "
            "Use --mode generate with a chat model, or `dialect: vllm` with a vLLM server",
        )

    turns = with_ids(request.messages)

    def call(prefill: str, max_tokens: int, fields: dict[str, Any]) -> Call:
        messages = (*turns, Message("assistant", prefill)) if prefill else turns
        if request.tools:  # or the model might call one, and give no answer
            fields = fields | {"tool_choice": "none"}
        if args.dialect == "vllm":
            fields = fields | _vllm_fields(continued=bool(prefill), thinking=model.thinking)
        fields = fields | {args.max_tokens_field: max_tokens} | args.extra_body
        if not request.tools and "tools" not in fields:  # servers reject a choice among none
            fields.pop("tool_choice", None)
        sent = {name: value for name, value in fields.items() if value is not None}
        return Call(messages, sent, max_tokens, isinstance(request, Generate), request.tools)

    if isinstance(request, Generate):
        sampling = {"top_p": request.top_p, "seed": request.seed % _SEEDS} if request.temperature else {}
        held = request.pattern and sends_patterns(model, args)
        form = {_PATTERN_FIELD: {"regex": request.pattern}} if held else {}
        length = request.max_tokens + model.thinking * model.thinking_tokens
        return [call(request.prefill, length, {"temperature": request.temperature} | sampling | form)]
    if args.dialect == "vllm":
        fields = {"temperature": 0, "return_token_ids": True}
        whole = (call(request.prefill + text, 1, fields | _PROMPT_SCORES) for text in request.candidates)
        return [call(request.prefill, 1, fields), *whole]
    # Some servers report logprobs after these two have been applied.
    return [call("", 1, {"temperature": 1, "top_p": 1, "logprobs": True, "top_logprobs": args.top_logprobs})]


def sends_patterns(model: Model, args: EndpointArgs) -> bool:
    """A server without a reasoning parser would hold the thought to the pattern too."""
    return args.dialect == "vllm" and not model.thinking and _PATTERN_FIELD not in args.extra_body


def _vllm_fields(*, continued: bool, thinking: bool) -> dict[str, Any]:
    return {
        "continue_final_message": continued,
        "add_generation_prompt": not continued,
        "return_prompt_text": True,
        "chat_template_kwargs": {"enable_thinking": thinking, "thinking": thinking},
        # Or the checkpoint's own defaults would apply.
        "top_k": 0,
        "min_p": 0,
        "repetition_penalty": 1,
    }
