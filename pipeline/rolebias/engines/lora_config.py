"""A PEFT adapter's settings, as far as they are plain LoRA. Imports the standard library only."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from rolebias.errors import ModelError, brief

CONFIG = "adapter_config.json"
MERGE = "Merge it into its base with PEFT's `merge_and_unload`, and run the merged model."

# With any of these, a layer's change is no longer a multiple of B @ A, or is not the only change.
_NOT_PLAIN = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
)
# The others, such as PiSSA, also rewrite the base's weights.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")


class LoraConfig(NamedTuple):
    ranks: list[tuple[re.Pattern[str], float]]
    alphas: list[tuple[re.Pattern[str], float]]
    """Of both, the first whose pattern matches a layer's name applies."""
    rank_stabilised: bool

    @property
    def highest_rank(self) -> int:
        return int(max(rank for _, rank in self.ranks))

    def rank(self, layer: str) -> int:
        return int(next(rank for pattern, rank in self.ranks if pattern.match(layer)))

    def scaling(self, layer: str) -> float:
        alpha = next(alpha for pattern, alpha in self.alphas if pattern.match(layer))
        return alpha / (math.sqrt(self.rank(layer)) if self.rank_stabilised else self.rank(layer))


def read_lora_config(folder: Path) -> LoraConfig:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        if (kind := config.get("peft_type")) != "LORA":
            raise ModelError(f"The adapter's `peft_type` is {kind}, and only LORA can be run. {MERGE}")
        if feature := _not_plain(config):
            raise ModelError(f"The adapter uses `{feature}`, and only plain LoRA can be run. {MERGE}")
        ranks = _by_layer(config.get("rank_pattern"), config.get("r", 8))
        alphas = _by_layer(config.get("alpha_pattern"), config.get("lora_alpha", 8))
        if not all(rank >= 1 and rank.is_integer() for _, rank in ranks):
            raise ValueError("a rank must be a whole number, at least 1")
        if not all(math.isfinite(alpha) for _, alpha in alphas):
            raise ValueError("an alpha must be finite")
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, re.error) as error:
        raise ModelError(f"{folder / CONFIG} cannot be read: {brief(error)}") from error
    return LoraConfig(ranks, alphas, bool(config.get("use_rslora")))


def _not_plain(config: dict[str, Any]) -> str | None:
    if config.get("bias") not in (None, "none"):
        return "bias"
    if (start := config.get("init_lora_weights")) not in _PLAIN_STARTS:
        return f"init_lora_weights: {start}"
    return next((name for name in _NOT_PLAIN if config.get(name)), None)


def _by_layer(special: dict[str, float] | None, usual: float) -> list[tuple[re.Pattern[str], float]]:
    """As in PEFT, a key is a regular expression for the end of a layer's name."""
    entries = [*(special or {}).items(), (".*", usual)]
    return [(re.compile(rf"(.*\.)?({key})$"), float(value)) for key, value in entries]
