"""The endpoint engine's `engine_args`."""

import os
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from rolebias.errors import ModelError, suggest
from rolebias_schemas.sweep import KEY_VARIABLE, Model, without_credentials

_URL_VARIABLE = "OPENAI_BASE_URL"
_LOCAL_SETTINGS = ("chat_template", "fold_system", "max_length", "quantization")
# With other values, a trial would not record what was asked, or the cap would not hold.
_OWN_FIELDS = {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", "echo"}
_OWN_FIELDS |= {"logprobs", "top_logprobs", "prompt_logprobs", "truncate_prompt_tokens"}
_OWN_FIELDS |= {"continue_final_message", "add_generation_prompt"}
_SAMPLING_FIELDS = {"temperature", "top_p", "seed"}

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class EndpointArgs(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    base_url: str
    """The server's address. By default the variable `OPENAI_BASE_URL`; there is no default host.
    Redirects are not followed."""
    api_key_env: str | None = KEY_VARIABLE
    """The name of the variable that holds the key. A variable that you name must be set.
    With `null`, no key is read."""
    dialect: Literal["openai", "vllm"] = "openai"
    """`vllm` allows prefills and any candidates. `openai` allows no prefill, and scores only candidates
    of one token that are among the first `top_logprobs`."""
    extra_body: dict[str, JsonValue] = {}
    """Further fields of every call, such as `reasoning_effort`. `null` leaves a field out, such as
    `temperature` for a model that refuses it, and the server's default then applies."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The field that limits a reply's length. A server that asks for the other name gets it."""
    top_logprobs: Annotated[int, Field(ge=1)] = 20
    """How many of the likeliest first tokens the `openai` dialect asks for."""
    concurrency: Annotated[int, Field(ge=1, le=1000)] = 8
    """The most calls in flight at once."""
    requests_per_minute: _Positive | None = None
    """Calls are spaced evenly to keep to this rate, retries included. By default there is no limit."""
    retries: Annotated[int, Field(ge=0, le=100)] = 5
    """How many times a failed call is sent again."""
    timeout: _Positive = 300
    """The seconds that a whole call may take."""
    token_cap: Annotated[int, Field(ge=0)] | None = None
    """The most tokens, of prompts and replies, that one run spends on this model.
    By default there is no cap."""

    def key_environment(self) -> dict[str, str]:
        """The key's variable, where this process has it."""
        name = self.api_key_env
        return {name: os.environ[name]} if name and os.environ.get(name) else {}

    def read_key(self) -> str | None:
        key = "".join(self.key_environment().values()).strip()
        if not key and self.api_key_env and "api_key_env" in self.model_fields_set:
            raise ModelError("The variable that `api_key_env` names is not set. Export the key in it.")
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"{self.api_key_env} holds characters that no key has. Export it again.")
        return key or None


def read_args(settings: Model) -> EndpointArgs:
    if local := next((name for name in _LOCAL_SETTINGS if getattr(settings, name)), None):
        raise ModelError(f"`{local}` is for the server to decide. Set it to null for this model.")
    given = settings.engine_args | {"base_url": _base_url(settings.engine_args.get("base_url"))}
    try:
        args = EndpointArgs.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            fix = suggest(name, EndpointArgs.model_fields)
            raise ModelError(f"The endpoint engine has no `engine_args.{name}`. {fix}") from None
        raise ModelError(f"`engine_args.{name}`{problem['msg'].removeprefix('Input')}.") from None
    for name, value in args.extra_body.items():
        if name in _OWN_FIELDS:
            raise ModelError(f"`extra_body` cannot set `{name}`, which the engine decides. Remove it.")
        if name in _SAMPLING_FIELDS and value is not None:
            raise ModelError(f"The study decides `{name}`. In `extra_body`, use null to leave it out.")
    return args


def _base_url(given: JsonValue) -> str:
    source = "`engine_args.base_url`" if given else _URL_VARIABLE
    if not (url := given or os.environ.get(_URL_VARIABLE)):
        raise ModelError(
            f"No server is named. Set `engine_args.base_url` or {_URL_VARIABLE}, "
            "to an address such as http://127.0.0.1:8000/v1."
        )
    try:
        without_credentials({"base_url": url})
    except ValueError as error:
        raise ModelError(f"{source} cannot be used: {error}.") from None
    if not _is_address(url := str(url)):
        raise ModelError(f"{source} is not an address. Write it like http://127.0.0.1:8000/v1.")
    return url.rstrip("/")


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        complete = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return complete and url.isprintable() and " " not in url
