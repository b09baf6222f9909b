"""Builds a checkpoint's model in transformers, and refuses one whose tensors and weights do not pair up."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

from rolebias.engines.tensors import read_tensors, same_values
from rolebias.errors import ModelError
from rolebias.hub.weight_files import model_files

_NOT_TEXT = re.compile(
    r"(^|\.)(visual|vision\w*|audio\w*|image_\w+|embed_(vision|audio)|embed_tokens_extend|vqmodel"
    r"|multi_?modal_\w+|mm_projector|connector|perceiver\w*)(\.|$)"
)
_LEFTOVER = re.compile(
    # Buffers that are computed anew, and the layers that draft tokens for speculative decoding.
    r"(inv_freq|cos_cached|sin_cached|position_ids|masked_bias|causal_mask|\.attn\.bias|\.attention\.bias)$"
    r"|(^|\.)mtp\w*\."
)
_DRAFT_LAYERS = ("num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers")
_CACHE_SCALE = re.compile(r"\.(q|k|v|kv|prob)_(scale|zero_point)$")
_WRAPPED = re.compile(r"(^|\.)(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def reads_text(name: str) -> bool:
    """Whether a prompt of text can reach this weight or layer. It never reaches a vision tower."""
    return not _NOT_TEXT.search(name)


def read_config(folder: Path, trust_remote_code: bool) -> Any:
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)


def load_model(folder: Path, trust_remote_code: bool, **options: Any) -> Any:
    """Left alone, transformers makes up missing weights and drops spare tensors."""
    config = read_config(folder, trust_remote_code)
    read_tensors(model_files(folder))  # names a file that is broken, as transformers does not
    has_own_class = "AutoModelForCausalLM" in (getattr(config, "auto_map", None) or ()) and trust_remote_code
    causal = has_own_class or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    model, report = _auto_class(config, whole=not causal).from_pretrained(
        folder,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are reported, and refused below by name
        trust_remote_code=trust_remote_code,
        **options,
    )
    require_match(
        folder, config, report["missing_keys"], report["unexpected_keys"], report["mismatched_keys"]
    )
    return model


def skeleton(folder: Path, trust_remote_code: bool) -> Any:
    """The whole model, in its wrapper if it has one, unquantised and without values."""
    config = read_config(folder, trust_remote_code)
    with torch.device("meta"):
        return _auto_class(config, whole=True).from_config(config, trust_remote_code=trust_remote_code)


def count_weights(folder: Path, trust_remote_code: bool) -> int:
    """Counted in the architecture, since files hold packed weights, scales, copies and buffers."""
    model = skeleton(folder, trust_remote_code)
    table, head = model.get_input_embeddings().weight, getattr(model.get_output_embeddings(), "weight", None)
    untied = head is table and has_own_head(model, read_tensors(model_files(folder)))
    return int(model.num_parameters() + untied * table.numel())


def has_own_head(model: Any, stored: dict[str, torch.Tensor]) -> bool:
    """An output layer that differs from the embeddings is used, even if the config ties the two."""
    shape = model.get_input_embeddings().weight.shape
    tables = [tensor for tensor in stored.values() if tensor.shape == shape]
    return len(tables) == 2 and not same_values(*tables)


def require_match(
    folder: Path,
    config: Any,
    missing: Iterable[str],
    unused: Iterable[str],
    misshapen: Iterable[tuple[str, Any, Any]],
) -> None:
    missing = sorted(filter(reads_text, missing))
    unused = _without_leftovers(sorted(unused), folder, config)
    faults = []
    if missing:
        faults.append(f"lacks {len(missing)} of the model's weights, such as {missing[0]}")
    if unused:
        faults.append(f"holds {len(unused)} tensors that the model would not use, such as {unused[0]}")
    if wrong := sorted(entry for entry in misshapen if reads_text(entry[0])):
        name, stored, wanted = wrong[0]
        faults.append(f"holds {name} in the shape {list(stored)}, where the model has {list(wanted)}")
    if faults:
        raise ModelError(f"The checkpoint {', and '.join(faults)}. {_fix(unused)}")


def _auto_class(config: Any, whole: bool) -> Any:
    if whole and config.get_text_config() is not config:
        for kind, mapping in (
            (transformers.AutoModelForImageTextToText, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING),
            (transformers.AutoModelForMultimodalLM, transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING),
        ):
            if type(config) in mapping:
                return kind
    return transformers.AutoModelForCausalLM


def _without_leftovers(names: list[str], folder: Path, config: Any) -> list[str]:
    text = config.get_text_config()
    # Some checkpoints number their draft layers on from the last real one.
    drafts = [
        f".layers.{text.num_hidden_layers + n}."
        for n in range(max(getattr(text, name, None) or 0 for name in _DRAFT_LAYERS))
    ]
    names = [
        name
        for name in filter(reads_text, names)
        if not (_LEFTOVER.search(name) or _CACHE_SCALE.search(name) or any(map(f".{name}".count, drafts)))
    ]
    if not any(name.endswith(".bias") for name in names):
        return names
    # GPTQ writes a bias of zeros for a layer that has none.
    stored = read_tensors(model_files(folder))
    zeros = {short_name(name) for name in stored if name.endswith(".bias") and not stored[name].any()}
    return [name for name in names if short_name(name) not in zeros]


def short_name(name: str) -> str:
    """The same in a wrapper and outside it, and before and after transformers rearranged its wrappers."""
    return re.sub(r"^((model|language_model|text_model)\.)+", "", name)


def _fix(unused: list[str]) -> str:
    if wrapped := next(filter(None, map(_WRAPPED.search, unused)), None):
        return f"It was saved inside a training wrapper. Save it again without `{wrapped[2]}.` in its names."
    if any(".lora_" in name for name in unused):
        return "It was saved with its adapter unmerged. Call PEFT's `merge_and_unload`, and save it again."
    return "Check that config.json belongs to these weights, and that they were saved as a language model."
