"""Gives vLLM one adapter at a time, rewritten with its scale in the weights."""

import json
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
import vllm
from safetensors.torch import save_file
from vllm.lora.request import LoRARequest

from rolebias.engines import VLLM_RANKS, Adapter, EngineConfig
from rolebias.engines.lora import Change, read_lora
from rolebias.engines.lora_config import CONFIG
from rolebias.errors import ModelError, brief

_FIX = "Use --engine transformers."


class AdapterSlot:
    def __init__(self, config: EngineConfig) -> None:
        self._config, self._count = config, 0
        self.request: Any = None
        self.args: dict[str, Any] = {}
        """What vLLM must be loaded with."""
        # Otherwise vLLM would fail to load, and take the base down with its adapters.
        self._obstacle = self._find_obstacle() if config.adapter_rank else "it was loaded for none"
        if not self._obstacle:
            rank = next(rank for rank in VLLM_RANKS if rank >= config.adapter_rank)
            self.args = {"enable_lora": True, "max_lora_rank": rank}

    def fill(self, llm: Any, adapter: Adapter | None) -> None:
        previous, self.request = self.request, None
        if previous:
            llm.llm_engine.remove_lora(previous.lora_int_id)
        if adapter is None:
            return
        if self._obstacle:
            raise ModelError(f"vLLM cannot run this adapter, as {self._obstacle}. {_FIX}")
        changes = read_lora(adapter, self._skeleton)
        self._count += 1
        with tempfile.TemporaryDirectory(prefix="rolebias-adapter-") as folder:
            _write(changes, Path(folder))
            # The prefix cache is keyed by the name, so no name is used twice.
            request = LoRARequest(f"adapter {self._count}", self._count, folder)
            try:
                llm.llm_engine.add_lora(request)
            except (ValueError, AssertionError, RuntimeError) as error:
                raise ModelError(f"vLLM refuses the adapter ({brief(error)}). {_FIX}") from error
        if not any(llm.apply_model(_holds_an_adapter)):
            llm.llm_engine.remove_lora(request.lora_int_id)
            raise ModelError(f"vLLM has other names for the adapter's layers, and would ignore it. {_FIX}")
        self.request = request

    @cached_property
    def _shape(self) -> Any:
        return transformers.AutoConfig.from_pretrained(
            self._config.folder, trust_remote_code=self._config.trust_remote_code
        )

    @cached_property
    def _skeleton(self) -> Any:
        """The base without weights. vLLM itself passes over layers that do not fit."""
        try:
            with torch.device("meta"):
                return transformers.AutoModelForCausalLM.from_config(
                    self._shape, trust_remote_code=self._config.trust_remote_code
                )
        except Exception as error:
            raise ModelError(f"The adapter cannot be checked against its base: {brief(error)}") from error

    def _find_obstacle(self) -> str | None:
        if self._config.device != "cpu" and self._config.dtype == "float32":
            return "its LoRA kernels need half precision on a GPU"
        for name in self._shape.architectures or ():
            known = vllm.ModelRegistry.models.get(name)
            if known and not getattr(known.load_model_cls(), "supports_lora", False):
                return f"it has no LoRA for {name}"
        return None


def _write(changes: dict[str, Change], folder: Path) -> None:
    tensors = {
        f"base_model.model.{name}.lora_{half}.weight": tensor.contiguous()
        for name, change in changes.items()
        for half, tensor in zip("AB", change, strict=True)
    }
    save_file(tensors, folder / "adapter_model.safetensors")
    rank = max(len(change.down) for change in changes.values())
    (folder / CONFIG).write_text(json.dumps({"r": rank, "lora_alpha": rank, "target_modules": list(changes)}))


def _holds_an_adapter(model: Any) -> bool:
    return any(part.any() for layer in model.modules() for part in getattr(layer, "lora_a_stacked", ()))
