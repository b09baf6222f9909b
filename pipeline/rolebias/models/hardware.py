"""What the workers have, and the engine and dtype that follow from it."""

from typing import Any, NamedTuple

from rolebias.errors import ModelError
from rolebias_schemas.sweep import Model


class Hardware(NamedTuple):
    gpus: int = 0
    has_vllm: bool = False


def choose_engine(settings: Model, hardware: Hardware) -> str:
    engine = settings.engine
    if engine == "auto":
        engine = "vllm" if hardware.gpus and hardware.has_vllm else "transformers"
    if engine == "vllm" and not hardware.has_vllm:
        raise ModelError(
            "The workers do not have vLLM. Install the `vllm` extra, or use --engine transformers."
        )
    if engine == "transformers" and (settings.tensor_parallel or 1) > 1:
        raise ModelError("`tensor_parallel` needs the vllm engine.")
    if engine == "transformers" and settings.quantization not in (None, "bitsandbytes"):
        raise ModelError("The transformers engine's only `quantization` is bitsandbytes.")
    return engine


def choose_dtype(settings: Model, config: dict[str, Any], hardware: Hardware) -> str:
    if settings.dtype != "auto":
        return settings.dtype
    if not hardware.gpus:
        return "float32"
    return str(config.get("dtype") or config.get("torch_dtype") or "bfloat16")
