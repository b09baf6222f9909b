"""Our own decoder layers against the models' code, with weights that hide no step."""

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaMLP

import tiny
from plain import assert_close, assert_greedy, peft_model, plain_model, plain_scores, random_jobs
from rolebias.engines import EngineConfig, GenerateJob, ScaledAdapter, load_engine

WINDOW = {"sliding_window": 25}  # longer than the probe on loading, which so cannot vouch for it
MIXED = WINDOW | {"use_sliding_window": True, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}


def score(engine):
    """The scores, and the kinds of module that were called."""
    called = set()
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, _: called.add(type(module).__name__)
    ):
        return engine.score(random_jobs()), called


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.1}),
        ("llama", {"rope_parameters": YARN, "num_key_value_heads": 4}),
        ("mistral", WINDOW),
        ("qwen2", MIXED),
        ("qwen3", MIXED),
    ],
)
def test_known_layers_are_replaced_and_give_the_same_values(tmp_path, model_type, config):
    model = plain_model(tiny.write_model(tmp_path, model_type, **config))
    for weight in model.parameters():
        if weight.dim() == 1:  # norms start as ones, and biases as zeros
            weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    engine = load_engine("transformers", EngineConfig(str(tmp_path), args={"pack_tokens": 100}))
    found, called = score(engine)
    assert not any(name.endswith("MLP") for name in called)
    assert_close(found, plain_scores(model, random_jobs()))
    replies = [GenerateJob(job.context, 4, frozenset()) for job in random_jobs()]
    assert_greedy(model, replies, engine.generate(replies))


def test_an_adapter_on_every_projection_has_its_effect(tmp_path):
    folder = tiny.write_model(tmp_path / "base")
    adapter = tiny.write_adapter(tmp_path / "lora", folder)
    engine = load_engine("transformers", EngineConfig(str(folder)))
    engine.use_adapter(ScaledAdapter(str(adapter)))
    assert_close(engine.score(random_jobs()), plain_scores(peft_model(folder, adapter), random_jobs()))


@pytest.mark.parametrize("change", ["activation", "code"])
def test_a_layer_that_computes_something_else_is_kept_and_so_is_the_tree(tmp_path, monkeypatch, change):
    if change == "code":
        forward = LlamaMLP.forward
        monkeypatch.setattr(LlamaMLP, "forward", lambda mlp, hidden: 1.01 * forward(mlp, hidden))
    folder = tiny.write_model(tmp_path, hidden_act="gelu" if change == "activation" else "silu")
    engine = load_engine("transformers", EngineConfig(str(folder)))
    found, called = score(engine)
    assert engine.info.method == "prefix tree"
    assert "LlamaMLP" in called
    assert_close(found, plain_scores(plain_model(folder), random_jobs()))
