"""Which files in a folder are its weights. Imports the standard library only."""

import json
from pathlib import Path

from rolebias.errors import ModelError, brief

_MODEL = ("model.safetensors", "pytorch_model.bin")
_ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")


def model_files(folder: Path) -> list[Path]:
    """Those that transformers would read."""
    named = _entry(folder / "config.json", "transformers_weights")
    for name in [str(named).removesuffix(".index.json")] if named else _MODEL:
        if (folder / name).exists():
            return [folder / name]
        if (index := folder / f"{name}.index.json").exists():
            return _shards(index)
    return []


def adapter_files(folder: Path) -> list[Path]:
    """PEFT reads the first."""
    return [folder / name for name in _ADAPTER if (folder / name).exists()]


def other_files(folder: Path) -> list[Path]:
    """Files of tensors beside the model's."""
    found = {*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")}
    return sorted(found - set(model_files(folder)))


def _shards(index: Path) -> list[Path]:
    places = _entry(index, "weight_map")
    if not places or not isinstance(places, dict):
        raise ModelError(f"{index} names no weights. Save the model again.")
    names = sorted(set(map(str, places.values())))
    # A file in another folder would not be part of the model's hash.
    if absent := [name for name in names if Path(name).name != name or not index.with_name(name).is_file()]:
        raise ModelError(
            f"{index} names {absent[0]}, which is not in its folder. "
            "Copy the whole model, or remove the index if it is left from an earlier save."
        )
    return [index.with_name(name) for name in names]


def _entry(path: Path, name: str) -> object:
    try:
        return json.loads(path.read_bytes()).get(name) if path.exists() else None
    except (OSError, ValueError, AttributeError) as error:
        raise ModelError(f"{path} cannot be read: {brief(error)}") from error
