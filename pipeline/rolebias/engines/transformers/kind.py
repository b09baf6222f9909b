"""What the transformers engine can do."""

from collections.abc import Mapping
from typing import Any

from rolebias.engines.kinds import EngineKind, MemoryUse, ModelEntry
from rolebias.errors import ModelError

OWN_ARGS = frozenset({"attn_implementation", "cache_bytes", "pack_tokens"})  # vLLM would refuse these
GPU_PACK_TOKENS = 4096
WIDENED_WEIGHTS = 2**24  # how many of the output layer's weights are held in float32 on a GPU


class TransformersKind(EngineKind):
    engine_class = "rolebias.engines.transformers.engine:TransformersEngine"
    tensor_parallel = False
    emulates_dtypes = True
    follows_architecture = True

    def check(self, settings: ModelEntry, *, bitsandbytes: bool) -> None:
        super().check(settings, bitsandbytes=bitsandbytes)
        if settings.quantization not in (None, "bitsandbytes"):
            raise ModelError("The transformers engine's only `quantization` is bitsandbytes.")

    def follows_patterns(self, settings: ModelEntry, args: Any) -> bool:
        return True

    def memory_use(self, engine_args: Mapping[str, Any]) -> MemoryUse:
        return MemoryUse(
            batch_tokens=int(engine_args.get("pack_tokens") or GPU_PACK_TOKENS),
            batch_rows=512,
            share=0.9,
            caches_latents=False,
            reserves_max_length=False,
            widened_weights=WIDENED_WEIGHTS,
            whole_experts_under=("bitsandbytes", "mxfp4"),  # it quantises linear layers, and unpacks mxfp4
        )
