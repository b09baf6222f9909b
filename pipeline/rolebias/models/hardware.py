"""What the workers have, and the engine and dtype that follow from it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rolebias.engines.kinds import EngineKind, engine_kind
from rolebias.errors import ModelError
from rolebias_schemas.sweep import Model

# Their activations overflow in float16, and vLLM refuses it for them.
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2")


class Hardware(NamedTuple):
    gpus: int = 0
    has_vllm: bool = False
    has_bfloat16: bool = True
    """On some node's GPUs."""
    vllm_needs_gpu: bool = False
    """True of every build but that for CPUs."""


def choose_engine(settings: Model, hardware: Hardware, config: Mapping[str, Any]) -> str:
    engine, bitsandbytes = settings.engine, _uses_bitsandbytes(settings, config)
    if engine == "auto":
        engine = "vllm" if hardware.gpus and hardware.has_vllm and not bitsandbytes else "transformers"
    kind = engine_kind(engine)
    kind.check(settings, bitsandbytes=bitsandbytes)
    if kind.needs_vllm and not hardware.has_vllm:
        raise ModelError(
            "The workers do not have vLLM. Install the `vllm` extra, or use --engine transformers."
        )
    if kind.needs_vllm and hardware.vllm_needs_gpu and not hardware.gpus:
        cause = "`device` is cpu" if settings.device == "cpu" else "they have none"
        raise ModelError(f"The workers' vLLM runs only on GPUs, and {cause}. Use --engine transformers.")
    return engine


def choose_dtype(kind: EngineKind, settings: Model, config: dict[str, Any], hardware: Hardware) -> str:
    """The dtype is part of a response's key, so vLLM's own `auto` is followed here, before it loads."""
    asked = None if settings.dtype == "auto" else settings.dtype
    if not hardware.gpus:
        return asked or "float32"
    saved = str(config.get("dtype") or config.get("torch_dtype") or "bfloat16")
    if kind.emulates_dtypes:
        return asked or saved
    obstacles = {
        "bfloat16": not hardware.has_bfloat16 and "on GPUs below compute capability 8.0",
        "float16": config.get("model_type") in _NO_FLOAT16 and "for this architecture",
    }
    halves = [dtype for dtype, obstacle in obstacles.items() if not obstacle]
    best = saved if saved in halves else next(iter(halves), "float32")
    if asked and (obstacle := obstacles.get(asked)):
        raise ModelError(f"{kind.title} has no {asked} {obstacle}. Leave `dtype` at auto, which is {best}.")
    return asked or best


def _uses_bitsandbytes(settings: Model, config: Mapping[str, Any]) -> bool:
    stored_as = config.get("quantization_config") or {}
    named = "bitsandbytes" in (settings.quantization, stored_as.get("quant_method"))
    return named or bool(stored_as.get("load_in_4bit") or stored_as.get("load_in_8bit"))
