"""Finds a PEFT adapter's base, and refuses what the engines cannot apply. Loads no weights."""

import os
from pathlib import Path

from rolebias.engines import EngineKind
from rolebias.engines.lora_config import CONFIG, MERGE, read_lora_config
from rolebias.errors import ModelError
from rolebias.hub.weight_files import adapter_files, model_files
from rolebias.models.files import ModelFiles, locate, read_json


def is_adapter(files: ModelFiles) -> bool:
    return (files.metadata() / CONFIG).exists()


def base_of(adapter: ModelFiles, trust_remote_code: bool) -> ModelFiles:
    config = read_json(adapter.metadata() / CONFIG)
    name, revision = config.get("base_model_name_or_path"), config.get("revision")
    fix = f"Set `base_model_name_or_path` in its {CONFIG} to a hub id or a folder."
    if not name or not isinstance(name, str) or not isinstance(revision, str | None):
        raise ModelError(f"The adapter {adapter.name} does not name its base. {fix}")
    try:
        base = locate(name, None if os.path.isdir(os.path.expanduser(name)) else revision, trust_remote_code)
    except ModelError as error:
        raise ModelError(f"The base that {CONFIG} names cannot be used: {error}") from error
    if is_adapter(base):
        raise ModelError(f"The base {name} is itself an adapter. Merge that one into its own base first.")
    return base


def check_adapter(adapter: ModelFiles, base: ModelFiles, template: str, kind: EngineKind) -> int:
    """Returns the adapter's highest rank."""
    folder = adapter.metadata()
    if adapter.local and adapter_files(folder) and (whole := model_files(folder)):
        raise ModelError(
            f"{adapter.name} holds two sets of weights: an adapter, and a whole model in {whole[0].name}. "
            f"Remove {CONFIG} to run the model, or move the model out to run the adapter."
        )
    rank = read_lora_config(folder).highest_rank
    if kind.highest_rank is not None and rank > kind.highest_rank:
        raise ModelError(
            f"{kind.title} takes ranks up to {kind.highest_rank}, and the adapter has {rank}. "
            "Use --engine transformers."
        )
    if used := {token for token in _added_tokens(folder) if token in template}:
        known = _added_tokens(base.metadata())
        if known and (new := sorted(used - known)):
            raise ModelError(f"The adapter's tokenizer adds {new[0]!r}, which its base lacks. {MERGE}")
    return rank


def changes_output_layer(adapter: ModelFiles) -> bool:
    return "lm_head" in str(read_json(adapter.metadata() / CONFIG).get("target_modules"))


def _added_tokens(folder: Path) -> set[str]:
    return {token["content"] for token in read_json(folder / "tokenizer.json").get("added_tokens") or ()}
