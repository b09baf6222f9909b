"""Gives vLLM one adapter at a time, rewritten with its scale in the weights."""

import json
import tempfile
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import vllm
from safetensors.torch import save_file
from vllm.lora.request import LoRARequest

from rolebias.engines import EngineConfig, ScaledAdapter
from rolebias.engines.checkpoint import read_config, skeleton
from rolebias.engines.lora import LoraDelta, read_lora
from rolebias.engines.lora_config import CONFIG
from rolebias.engines.vllm.kind import LORA_RANKS
from rolebias.errors import ModelError, brief

_FIX = "Use --engine transformers."
_OUTPUT_LORA = "enable_lora_embedding_modules"
_MOST_ADAPTED_TOKENS = 258_048  # with more, vLLM would fail to load


class AdapterSlot:
    def __init__(self, config: EngineConfig) -> None:
        self._config, self._count = config, 0
        self.request: Any = None
        self._skeleton: Any = None
        """The base without weights. vLLM itself passes over layers that do not fit."""
        self.args: dict[str, Any] = {}
        """What vLLM must be loaded with."""
        # Otherwise vLLM would fail to load, and take the base down with its adapters.
        self._obstacle = self._find_obstacle() if config.adapter_rank else "it was loaded for none"
        if not self._obstacle:
            rank = next(rank for rank in LORA_RANKS if rank >= config.adapter_rank)
            self.args = {"enable_lora": True, "max_lora_rank": rank}
            # From 0.35 on, vLLM skips LoRA on the output layer unless it is asked.
            vocabulary = getattr(self._shape.get_text_config(), "vocab_size", 0)
            if hasattr(vllm.EngineArgs, _OUTPUT_LORA) and vocabulary <= _MOST_ADAPTED_TOKENS:
                self.args[_OUTPUT_LORA] = True

    def fill(self, llm: Any, adapter: ScaledAdapter | None) -> None:
        previous, self.request = self.request, None
        if previous:
            llm.llm_engine.remove_lora(previous.lora_int_id)
        if adapter is None:
            return
        if self._obstacle:
            raise ModelError(f"vLLM cannot run this adapter, as {self._obstacle}. {_FIX}")
        changes = read_lora(adapter, self._skeleton, Path(self._config.folder))
        self._count += 1
        with tempfile.TemporaryDirectory(prefix="rolebias-adapter-") as folder:
            _write(changes, Path(folder))
            # The prefix cache is keyed by the name, so no name is used twice.
            request = LoRARequest(f"adapter {self._count}", self._count, folder)
            try:
                llm.llm_engine.add_lora(request)
            except (ValueError, AssertionError, RuntimeError) as error:
                raise ModelError(f"vLLM refuses the adapter ({brief(error)}). {_FIX}") from error
        if skipped := set().union(*llm.apply_model(partial(_skipped_layers, request.lora_int_id))):
            llm.llm_engine.remove_lora(request.lora_int_id)
            raise ModelError(f"vLLM would ignore the adapter's change to {min(skipped)}. {_FIX}")
        self.request = request

    @cached_property
    def _shape(self) -> Any:
        return read_config(Path(self._config.folder), self._config.trust_remote_code)

    def _find_obstacle(self) -> str | None:
        if self._config.device != "cpu" and self._config.dtype == "float32":
            return "its LoRA kernels need half precision on a GPU"
        for name in self._shape.architectures or ():
            known = vllm.ModelRegistry.models.get(name)
            if known and not getattr(known.load_model_cls(), "supports_lora", False):
                return f"it has no LoRA for {name}"
        try:
            # Before vLLM loads: where it runs transformers' classes, it alters them so that only it can.
            self._skeleton = skeleton(Path(self._config.folder), self._config.trust_remote_code)
        except Exception as error:
            return f"it cannot be checked against its base ({brief(error)})"
        return None


def _write(changes: dict[str, LoraDelta], folder: Path) -> None:
    tensors = {
        f"base_model.model.{name}.lora_{half}.weight": tensor.contiguous()
        for name, change in changes.items()
        for half, tensor in zip("AB", change, strict=True)
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    rank = max(len(change.down) for change in changes.values())
    (folder / CONFIG).write_text(json.dumps({"r": rank, "lora_alpha": rank, "target_modules": list(changes)}))


def _skipped_layers(number: int, model: Any) -> set[str]:
    """vLLM accepts weights for layers that it has not prepared for LoRA, and never applies them."""
    manager = model.lora_manager
    return set(manager.get_adapter(number).loras) - set(manager.modules)
