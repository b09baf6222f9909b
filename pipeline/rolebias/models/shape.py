"""A decoder's dimensions and parameter count, from its config.json."""

from typing import Any, NamedTuple

_OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers"),
    "num_attention_heads": ("n_head", "n_heads"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
}
# Gemma 3's checkpoints leave out whatever equals these.
_GEMMA_3 = {"vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_UNGATED = {
    "bloom",
    "falcon",
    "gpt2",
    "gpt_bigcode",
    "gpt_neox",
    "gptj",
    "nemotron",
    "opt",
    "phi",
    "starcoder2",
}


class Shape(NamedTuple):
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    kv_size: int
    """What the cache holds per token, layer and KV head."""
    latent: int
    """With latent attention, what vLLM holds per token and layer instead."""
    mlp_sizes: tuple[int, ...]
    vocabulary: int
    # Parameters, without norms and biases:
    embeddings: int
    dense: int
    experts: int

    @property
    def parameters(self) -> int:
        return self.embeddings + self.dense + self.experts


def read_shape(config: dict[str, Any]) -> Shape | None:
    """None if the config says too little."""
    try:
        config = config | (config.get("text_config") or {})
        config = {name: value for name, value in config.items() if value is not None}
        config = {
            name: config[other]
            for name, others in _OTHER_NAMES.items()
            for other in others
            if other in config
        } | config
        shape = _shape(_GEMMA_3 | config if config.get("model_type") == "gemma3_text" else config)
        numbers = (
            shape.hidden,
            shape.layers,
            shape.heads,
            shape.kv_heads,
            shape.vocabulary,
            *shape.mlp_sizes,
        )
        return shape if all(isinstance(n, int) and n > 0 for n in (*numbers, shape.parameters)) else None
    except (KeyError, TypeError, ZeroDivisionError):
        return None


def _shape(config: dict[str, Any]) -> Shape:
    hidden, layers, heads, vocabulary = (
        config[name] + 0  # a list or a text is not a size
        for name in ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
    )
    kv_heads = config.get("num_key_value_heads", heads)
    if latent := config.get("kv_lora_rank", 0):
        plain, rotary, value = (config[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
        query, query_rank = heads * (plain + rotary), config.get("q_lora_rank")
        attention = (hidden + query) * query_rank if query_rank else hidden * query
        attention += hidden * (latent + rotary) + latent * heads * (plain + value) + heads * value * hidden
        kv_heads, kv_size, latent = heads, plain + rotary + value, latent + rotary
    else:
        head = config.get("head_dim", hidden // heads)
        attention, kv_size = 2 * hidden * head * (heads + kv_heads), 2 * head

    size = config.get("intermediate_size", 4 * hidden) + 0
    dense_size, expert_size = (
        config.get("intermediate_size_mlp", size),
        config.get("moe_intermediate_size", size),
    )
    per_unit = hidden * (2 if config.get("model_type") in _UNGATED else 3)
    experts = config.get("num_experts", 0)
    sparse = _sparse_layers(config, layers) if experts else 0
    shared = config.get("shared_expert_intermediate_size", 0) + expert_size * config.get(
        "n_shared_experts", int(config.get("model_type") == "llama4_text")
    )
    mlps = per_unit * ((layers - sparse) * dense_size + sparse * shared) + sparse * hidden * experts
    return Shape(
        hidden,
        layers,
        heads,
        kv_heads,
        kv_size,
        latent,
        mlp_sizes=(dense_size,) * (sparse < layers) + (expert_size,) * (sparse > 0),
        vocabulary=vocabulary,
        embeddings=vocabulary * hidden * (1 if config.get("tie_word_embeddings", True) else 2),
        dense=layers * attention + mlps,
        experts=sparse * experts * per_unit * expert_size,
    )


def _sparse_layers(config: dict[str, Any], layers: int) -> int:
    step = config.get("decoder_sparse_step") or config.get("interleave_moe_layer_step") or 1
    first, dense = config.get("first_k_dense_replace", 0), config.get("mlp_only_layers", ())
    return sum(1 for layer in range(first, layers) if (layer + 1) % step == 0 and layer not in dense)
