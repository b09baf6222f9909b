"""Has vLLM compute a half-precision model's output layer in float32."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open

_FLOAT32 = {"head_dtype": "float32"}
_LANGUAGE_PARTS = ("text_config", "llm_config", "language_config")


def has_quantised_head(folder: Path) -> bool:
    """vLLM refuses `head_dtype` for such a layer, which has scales or packed weights of other names."""
    for path in folder.glob("*.safetensors"):
        with safe_open(path, framework="numpy") as tensors:
            names = tensors.keys()
        if {name.partition("lm_head.")[2] for name in names} - {"", "weight", "bias"}:
            return True
    return False


def float32_head(folder: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """`hf_overrides`, with the user's own. A multimodal model's language part reads only its own config."""
    config = json.loads((folder / "config.json").read_bytes())
    parts = {name: _FLOAT32 | overrides.get(name, {}) for name in _LANGUAGE_PARTS if config.get(name)}
    return _FLOAT32 | overrides | parts
