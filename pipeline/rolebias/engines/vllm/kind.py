"""What the vllm engine can do."""

from collections.abc import Mapping
from typing import Any

from rolebias.engines.kinds import NO_BITSANDBYTES, EngineKind, ModelEntry
from rolebias.errors import ModelError

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
COMPILATION_ARGS = frozenset(
    {"compilation_config", "cudagraph_capture_sizes", "enforce_eager", "max_cudagraph_capture_size"}
    | {"optimization_level"}
)

# These read the very files that the revision covers. The others invent weights, or take them from elsewhere.
_FAITHFUL_FORMATS = ("auto", "fastsafetensors", "hf", "instanttensor", "pt", "runai_streamer", "safetensors")
_LOADER_ARGS = frozenset(
    {"download_dir", "load_format", "max_parallel_loading_workers", "model_loader_extra_config"}
    | {"pt_load_map_location", "safetensors_load_strategy", "shuffle_safetensors_files", "use_tqdm_on_load"}
    | {"safetensors_prefetch_block_size", "safetensors_prefetch_num_threads"}
)


class _Format1Args(dict[str, Any]):
    """Format 1 stored answers under the loader's settings too."""


class VllmKind(EngineKind):
    engine_class = "rolebias.engines.vllm.engine:VllmEngine"
    title = "vLLM"
    needs_vllm = True
    follows_architecture = True
    highest_rank = LORA_RANKS[-1]
    output_adapter_marks = ("adapted output",)  # some stored answers were made without that change

    def check(self, settings: ModelEntry, *, bitsandbytes: bool) -> None:
        if bitsandbytes:
            raise ModelError(NO_BITSANDBYTES)

    def follows_patterns(self, settings: ModelEntry, args: Any) -> bool:
        return True

    def identity(self, args: Any) -> Mapping[str, Any]:
        whole = super().identity(args)
        faithful = str(args.get("load_format", "auto")).lower() in _FAITHFUL_FORMATS
        if (
            isinstance(args, _Format1Args)
            or not faithful
            or args.get("safetensors_load_strategy") == "torchao"
        ):
            return whole
        return {name: value for name, value in whole.items() if name not in _LOADER_ARGS}

    def earlier_args(self, args: Any) -> Any:
        earlier = _Format1Args(args)
        return earlier if self.identity(earlier) != self.identity(args) else None
