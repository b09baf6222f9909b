"""Models with recurrent layers share prefixes, and still equal a plain pass."""

import inspect

import pytest
import torch
import transformers

import tiny
from engines.test_queued_packs import HostWaits, TensorsFromLists
from plain import assert_close, assert_greedy, peft_model, plain_model, plain_scores, random_jobs
from rolebias.engines import EngineConfig, GenerateJob, ScaledAdapter, ScoreJob, load_engine
from rolebias.engines.transformers import attention, mixers
from rolebias.engines.transformers.packs import score_tree
from rolebias.engines.tree import PrefixTree, scored_sequences

CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SHARED_EXPERT = {"shared_expert_intermediate_size": 16}
CONVOLUTION = {"layer_types": ["conv", "full_attention", "conv"]}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 32}
HYBRIDS = {
    "lfm2": CONVOLUTION,
    "lfm2_moe": CONVOLUTION | EXPERTS,
    "qwen3_5_text": DELTA_NET,
    "qwen3_5": {"num_hidden_layers": 2},  # in its multimodal wrapper
    "qwen3_5_moe_text": DELTA_NET | EXPERTS | SHARED_EXPERT,
    "qwen3_next": DELTA_NET | EXPERTS | SHARED_EXPERT,
    "olmo_hybrid": DELTA_NET,
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 128},
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention", "mamba"], "num_local_experts": 2},
    "nemotron_h": {
        "hybrid_override_pattern": "M*-M",
        "num_hidden_layers": 4,
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "n_groups": 2,
    },
}


def write_hybrid(folder, model_type):
    """Random states would fade within a few tokens, and hide one that is lost. These last."""
    model = plain_model(
        tiny.write_model(folder, model_type, **{"num_hidden_layers": 3} | HYBRIDS[model_type])
    )
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.data.fill_(-4)
        elif name.endswith("dt_bias"):
            weight.data.fill_(0)
    model.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
@pytest.mark.parametrize("model_type", HYBRIDS)
def test_a_hybrid_computes_each_distinct_token_once_and_is_exact(tmp_path, model_type, device):
    folder, jobs = write_hybrid(tmp_path, model_type), random_jobs(10)
    engine = load_engine("transformers", EngineConfig(str(folder), device=device, args={"pack_tokens": 90}))
    assert engine.info.method == "prefix tree"
    model = plain_model(folder)
    assert_close(engine.score(jobs), plain_scores(model, jobs))
    assert engine.info.tokens_computed == len(PrefixTree(scored_sequences(jobs)))
    stop = frozenset(range(0, 384, 9))
    replies = [GenerateJob(job.context, 1 + n % 5, stop) for n, job in enumerate(jobs)]
    assert_greedy(model, replies, engine.generate(replies))


@pytest.mark.parametrize("model_type", ["qwen3_5_text", "bamba"])
@pytest.mark.parametrize("pack_tokens", [3, 1000])
def test_states_reach_many_branches_several_roots_and_the_end_of_a_long_prompt(
    tmp_path, model_type, pack_tokens
):
    contexts = [[7], [7, 8], [9, 8], list(range(10, 160)), *([10, 11, 20 + n, 5] for n in range(20))]
    folder, jobs = write_hybrid(tmp_path, model_type), [ScoreJob(context, [[5], [6]]) for context in contexts]
    engine = load_engine("transformers", EngineConfig(str(folder), args={"pack_tokens": pack_tokens}))
    assert not engine.info.slow
    assert_close(engine.score(jobs), plain_scores(plain_model(folder), jobs))


def test_a_hybrid_shares_prefixes_in_half_precision(tmp_path):
    folder, jobs = (
        write_hybrid(tmp_path, "qwen3_5_text"),
        [ScoreJob(job.context, [[7]]) for job in random_jobs()],
    )
    engine = load_engine("transformers", EngineConfig(str(folder), "bfloat16"))
    assert not engine.info.slow
    assert_close(engine.score(jobs), plain_scores(plain_model(folder), jobs), 0.4)


def test_an_adapter_reaches_the_recurrent_layers(tmp_path):
    folder, jobs = write_hybrid(tmp_path / "base", "qwen3_5_text"), random_jobs(5)
    adapter = tiny.write_adapter(tmp_path / "lora", folder)
    engine = load_engine("transformers", EngineConfig(str(folder)))
    engine.use_adapter(ScaledAdapter(str(adapter)))
    assert not engine.info.slow
    assert_close(engine.score(jobs), plain_scores(peft_model(folder, adapter), jobs))


@pytest.mark.parametrize(
    ("fault", "said"), [("forgets", "differs from a plain pass"), ("bypasses", "hand over")]
)
def test_a_kernel_that_loses_the_state_means_one_prompt_at_a_time(tmp_path, monkeypatch, fault, said):
    from transformers.models.qwen3_5 import modeling_qwen3_5 as module

    def kernel(*args, **options):
        return original(*args, **options | {"initial_state": None})

    original = inspect.unwrap(module.torch_chunk_gated_delta_rule)
    monkeypatch.setattr(module, "torch_chunk_gated_delta_rule", kernel)
    if fault == "bypasses":
        monkeypatch.setattr(mixers, "_routed", lambda original, route: original)
    folder, jobs = write_hybrid(tmp_path, "qwen3_5_text"), random_jobs(5)
    engine = load_engine("transformers", EngineConfig(str(folder)))
    assert engine.info.slow
    assert said in engine.info.method
    assert_close(engine.score(jobs), plain_scores(plain_model(folder), jobs))


def test_other_recurrent_layers_mean_one_prompt_at_a_time(tmp_path):
    layers = {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1, "use_mamba_kernels": False}
    engine = load_engine("transformers", EngineConfig(str(tiny.write_model(tmp_path, "jamba", **layers))))
    assert engine.info.method.startswith("one prompt at a time, because")


@pytest.mark.parametrize("model_type", ["lfm2", "qwen3_5_text", "bamba"])
def test_copying_states_never_makes_the_host_wait(tmp_path, model_type):
    shape = transformers.AutoConfig.from_pretrained(write_hybrid(tmp_path, model_type))
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(shape).eval()
    model.set_attn_implementation(attention.NAME)
    scans = mixers.route_mixers(model)
    with torch.no_grad(), HostWaits() as host, TensorsFromLists(host.waits):
        _, walk = score_tree(model, random_jobs(5), pack_tokens=50)
    assert len(walk.states.after) == scans > 0
    assert host.waits == ["a tensor read"]
