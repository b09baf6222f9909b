"""What the vllm engine can do."""

from rolebias.engines.kinds import NO_BITSANDBYTES, EngineKind, ModelEntry
from rolebias.errors import ModelError

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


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
