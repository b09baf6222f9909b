"""On a CPU, runs a batch as a prefix tree, and reads logits only where there is a label.

TRL would compute a prompt once per reply, and off a GPU the logits of every position.
"""

from functools import wraps
from typing import Any

import torch

from rolebias.engines.tree import PrefixTree

_PLAIN_TYPES = {"llama", "mistral", "qwen2", "qwen3", "olmo2", "smollm3", "granite"}
"""Their tokens meet only in attention, which obeys a mask and the given positions."""
_MOST_TOKENS = 4096
"""Attention over a tree grows with the square of its size."""
_PER_TOKEN = ("log_probs", "entropy", "mean_logits", "is_top1")


def share_prefixes(model: Any) -> None:
    """`model` has TRL's fused head. One of another architecture stays as it is."""
    config, plain = model.config, model.forward
    if config.model_type not in _PLAIN_TYPES or config._attn_implementation != "sdpa":
        return
    if getattr(config, "sliding_window", None) or config.rope_parameters["rope_type"] in (
        "dynamic",
        "longrope",
    ):
        return

    @wraps(plain)
    def forward(*args: Any, **given: Any) -> Any:
        if not given.get("fused_lm_head"):
            return plain(*args, **given)
        ids, real, labels = given["input_ids"], given["attention_mask"].bool(), given["labels"][:, 1:]
        tree = PrefixTree([row[kept][:-1].tolist() for row, kept in zip(ids, real, strict=True)])
        if len(tree) > _MOST_TOKENS:
            return plain(*args, **given)
        nodes = torch.zeros_like(ids)
        nodes[real] = torch.tensor([node for path in tree.paths for node in (*path, 0)])
        wanted = labels != -100
        output = _read_tree(model, plain, tree, nodes[:, :-1][wanted], labels[wanted])
        for name in _PER_TOKEN:
            if (values := getattr(output, name)) is not None:
                output[name] = values.new_zeros(wanted.shape).masked_scatter(wanted, values)
        output["label_mask"] = wanted
        return output

    model.forward = forward


def _read_tree(model: Any, forward: Any, tree: PrefixTree, nodes: torch.Tensor, targets: torch.Tensor) -> Any:
    def keep_nodes(_module: object, _inputs: object, output: Any) -> None:
        output["last_hidden_state"] = output.last_hidden_state[:, nodes]

    places = torch.arange(len(tree))
    sees = (places <= places[:, None]) & (places[:, None] < torch.tensor(tree.ends))
    with model.base_model.register_forward_hook(keep_nodes):
        return forward(
            input_ids=torch.tensor([tree.tokens]),
            position_ids=torch.tensor([tree.depths]),
            attention_mask=sees[None, None],
            shift_labels=targets[None],
            fused_lm_head=True,
        )
