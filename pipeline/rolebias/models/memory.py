"""How much GPU memory a model needs, worked out before anything is loaded."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolebias.engines.kinds import MemoryUse
from rolebias.errors import ModelError, brief
from rolebias.models.files import count_parameters, read_json
from rolebias.models.resolve import ResolvedModel
from rolebias.models.shape import Shape, read_shape

_WIDEST = 64
_RUNTIME_BYTES = 2**30  # CUDA's context, kernels and graphs
_LOGIT_BYTES = 12  # per row and token of the vocabulary: logits, log-probabilities and a working copy
# Every step reads all the weights, however few prompts the cache lets it serve. So a cache should be
# of some size beside them, unless it holds plenty of tokens anyway.
_CACHE_PER_WEIGHT = 1 / 8
_PLENTY_OF_TOKENS = 2**17


@dataclass(frozen=True)
class Footprint:
    """In bytes. With only `widths`, it is unknown and fits anywhere."""

    widths: tuple[int, ...]
    """The tensor-parallel widths that the engine and the model's dimensions allow, ascending."""
    weights: int = 0
    split_work: int = 0
    whole_work: int = 0
    """Activations, logits and the runtime: what tensor parallelism divides, and what every GPU has."""
    kv_heads: int = 1
    kv_bytes: int = 0
    """Per token and KV head."""
    least_tokens: int = 0
    most_tokens: int | None = None
    share: float = 1.0
    """How much of a GPU the engine may use."""

    def per_gpu(self, width: int, tokens: int) -> int:
        """What each of `width` GPUs must have, if the longest prompt and its answer are `tokens` long."""
        tokens = max(min(tokens, self.most_tokens or tokens), self.least_tokens)
        return self._with_cache(width, tokens * self.kv_bytes * math.ceil(self.kv_heads / width))

    def per_gpu_at_speed(self, width: int, tokens: int) -> int:
        """The same, with a cache that holds enough prompts at once to keep the GPUs busy."""
        per_token = self.kv_bytes * math.ceil(self.kv_heads / width)
        cache = min(self.weights / width * _CACHE_PER_WEIGHT, _PLENTY_OF_TOKENS * per_token)
        return max(self.per_gpu(width, tokens), self._with_cache(width, cache))

    def _with_cache(self, width: int, cache: float) -> int:
        return math.ceil(((self.weights + self.split_work) / width + self.whole_work + cache) / self.share)


def footprint(model: ResolvedModel) -> Footprint:
    if not model.kind.loads_weights:
        return Footprint((1,))
    folder = model.files.metadata()
    config = read_json(folder / "config.json")
    if (shape := read_shape(config)) is None:
        return Footprint(tuple(range(1, _WIDEST + 1)) if model.kind.tensor_parallel else (1,))
    try:
        return _footprint(model, shape, folder, config.get("quantization_config") or {})
    except (TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"Its memory cannot be worked out ({brief(error)}). Check `engine_args` and config.json."
        ) from error


def _footprint(model: ResolvedModel, shape: Shape, folder: Path, stored_as: dict[str, Any]) -> Footprint:
    args: dict[str, Any] = model.settings.engine_args
    size, use = 4 if model.dtype == "float32" else 2, model.kind.memory_use(args)
    batch, rows = use.batch_tokens, use.batch_rows
    if not 0 < use.share <= 1:
        raise ValueError("`gpu_memory_utilization` is a share, at most 1")
    # Latent attention has one entry for all heads, which every GPU holds.
    kv_heads, kv_size = (
        (1, shape.latent) if use.caches_latents and shape.latent else (shape.kv_heads, shape.kv_size)
    )
    cached_size = 1 if str(args.get("kv_cache_dtype")).startswith("fp8") else size
    widest = max(shape.mlp_sizes)
    adapter = 4 * model.adapter_rank * shape.layers * (11 * shape.hidden + 3 * widest)
    activations = batch * 6 * shape.hidden * size
    widened = 0 if size == 4 else 4 * min(use.widened_weights, shape.vocabulary * shape.hidden)
    return Footprint(
        widths=_widths(shape, stored_as) if model.kind.tensor_parallel else (1,),
        weights=_weight_bytes(model, shape, folder, stored_as, size, use),
        split_work=batch * 3 * widest * size,
        whole_work=_RUNTIME_BYTES + adapter + activations + widened + rows * shape.vocabulary * _LOGIT_BYTES,
        kv_heads=kv_heads,
        kv_bytes=shape.layers * kv_size * cached_size,
        least_tokens=(model.max_length or 0) if use.reserves_max_length and model.settings.max_length else 0,
        most_tokens=model.max_length,
        share=use.share,
    )


def _weight_bytes(
    model: ResolvedModel, shape: Shape, folder: Path, stored_as: dict[str, Any], size: int, use: MemoryUse
) -> int:
    """The files, where they are at hand, correct a config that hides some of the weights."""
    method, dense = model.quantization, shape.dense
    dense_size = expert_size = _bits(method, stored_as) / 8 if method else size
    if method and "mxfp4" in method:
        dense_size = size
    if method in use.whole_experts_under:
        expert_size = size
    stored = 0
    # A broken file is the loader's to report.
    with suppress(Exception):
        if stored_as:
            files = [
                path for path in folder.glob("*.safetensors") if not path.name.startswith("consolidated")
            ]
            index = read_json(folder / "model.safetensors.index.json").get("metadata", {})
            stored = int(index.get("total_size") or sum(path.stat().st_size for path in files))
        else:
            dense += max((count_parameters(folder) or 0) - shape.parameters, 0)
    return max(stored, int(shape.embeddings * size + dense * dense_size + shape.experts * expert_size))


def _bits(method: str, stored_as: dict[str, Any]) -> float:
    """Per quantised weight, with its share of its group's scale and offset."""
    if method == "bitsandbytes":
        return 8 if stored_as.get("load_in_8bit") else 4.5
    if "mxfp4" in method:
        return 4.25
    scheme = _scheme(stored_as)
    if bits := scheme.get("bits") or scheme.get("w_bit") or scheme.get("num_bits"):
        group = scheme.get("group_size") or 0
        return float(bits + ((16 + bits) / group if group > 0 else 0))
    return 4.5 if "4" in f"{method}{stored_as.get('quant_algo', '')}" else 8


def _scheme(stored_as: dict[str, Any]) -> dict[str, Any]:
    """compressed-tensors nests what AWQ and GPTQ have at the top."""
    groups = (stored_as.get("config_groups") or {}).values()
    return next((group["weights"] for group in groups if group.get("weights")), stored_as)


def _widths(shape: Shape, stored_as: dict[str, Any]) -> tuple[int, ...]:
    # A group of weights that share a scale cannot span two GPUs.
    group = max(_scheme(stored_as).get("group_size") or 1, *stored_as.get("weight_block_size") or [1])
    padded_vocabulary = math.ceil(shape.vocabulary / 64) * 64
    return (
        1,
        *(
            width
            for width in range(2, _WIDEST + 1)
            if not (shape.heads % width or padded_vocabulary % width)
            and not (shape.kv_heads % width and width % shape.kv_heads)
            and not any(size % (width * group) for size in shape.mlp_sizes)
        ),
    )
