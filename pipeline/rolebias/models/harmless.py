"""The settings as the outputs record them. Being shared, they get only what is known to be harmless."""

from collections.abc import Iterator, Mapping
from typing import Any

from rolebias._util.redaction import SHORTEST_SECRET, public_address
from rolebias_schemas.sweep import Sweep

WITHHELD = "[not recorded]"

_LARGEST_PLAIN_NUMBER = 10**7  # a longer one could be a key
_PLAIN_ARGS = {
    # Ours
    *("api_key_env", "dialect", "max_tokens_field", "token_cap", "cache_bytes"),
    # vLLM's
    *("attention_backend", "distributed_executor_backend", "kv_cache_dtype", "kv_cache_memory_bytes"),
    *("load_format", "model_impl", "config_format", "mamba_cache_dtype", "rope_type"),
    # transformers'
    *("attn_implementation", "experts_implementation", "device_map"),
    # In `extra_body`
    *("reasoning_effort", "effort", "verbosity", "service_tier"),
}
_PLAIN_GROUPS = {"extra_body", "chat_template_kwargs", "reasoning", "hf_overrides", "rope_parameters"}
_NAMING_SCHEMES = ("hf://", "s3://")


def harmless_settings(sweep: Sweep) -> dict[str, Any]:
    settings: dict[str, Any] = _harmless(sweep.model_dump(mode="json"))
    return settings | {"ray_address": sweep.ray_address and WITHHELD}


def harmless_args(args: Mapping[str, Any]) -> dict[str, Any]:
    """Of `engine_args`, which can hold anything."""
    return {name: _harmless_arg(name, value) for name, value in args.items()}


def without_withheld(message: str, args: Mapping[str, Any]) -> str:
    """Libraries and servers quote the arguments that they refuse."""
    shown = set(_texts(harmless_args(args)))
    for text in sorted(set(_texts(args)) - shown, key=len, reverse=True):
        if len(text) >= SHORTEST_SECRET:
            message = message.replace(text, public_address(text) or WITHHELD)
    return message


def _harmless_arg(name: str, value: Any) -> Any:
    if value is None or (isinstance(value, int | float) and abs(value) < _LARGEST_PLAIN_NUMBER):
        return value
    if name in _PLAIN_ARGS and isinstance(value, str | int | float):
        return value
    if name in _PLAIN_GROUPS and isinstance(value, dict):
        return harmless_args(value)
    return (name == "base_url" and public_address(str(value))) or WITHHELD


def _harmless(value: Any) -> Any:
    """The typed settings name models, files and choices. Only an address among them can hold more."""
    if isinstance(value, dict):
        return {
            name: harmless_args(entry) if name == "engine_args" else _harmless(entry)
            for name, entry in value.items()
        }
    if isinstance(value, list):
        return list(map(_harmless, value))
    if isinstance(value, str) and "://" in value:
        names_a_place = value.startswith(_NAMING_SCHEMES) and "?" not in value
        return (
            value if names_a_place and "@" not in value.split("/")[2] else public_address(value) or WITHHELD
        )
    return value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _texts(entry)
    else:
        yield str(value)
