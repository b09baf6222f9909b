"""A model's footprint, from the dimensions in published configs."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import tiny
from helpers import resolved
from rolebias.errors import ModelError
from rolebias.models.memory import footprint
from rolebias.models.shape import read_shape

GIB = 2**30


def config(kind, hidden, layers, heads, kv_heads, mlp, vocabulary, **more):
    return {
        "model_type": kind,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "max_position_embeddings": 131_072,
        "tie_word_embeddings": False,
    } | more


LLAMA_8B = config("llama", 4096, 32, 32, 8, 14336, 128256)
LLAMA_70B = config("llama", 8192, 80, 64, 8, 28672, 128256)
MIXTRAL = config("mixtral", 4096, 32, 32, 8, 14336, 32000, num_local_experts=8)
GPT_OSS = config("gpt_oss", 2880, 24, 64, 8, 2880, 201088, head_dim=64, num_local_experts=32)
QWEN_7B = config("qwen2", 3584, 28, 28, 4, 18944, 152064)
QWEN3_MOE = config(
    "qwen3_moe", 2048, 48, 32, 4, 6144, 151936, head_dim=128, num_experts=128, moe_intermediate_size=768
)
QWEN2_MOE = config(
    "qwen2_moe",
    2048,
    24,
    16,
    16,
    5632,
    151936,
    num_experts=60,
    moe_intermediate_size=1408,
    shared_expert_intermediate_size=5632,
)
DEEPSEEK = config("deepseek_v3", 7168, 61, 128, 128, 18432, 129280) | {
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "kv_lora_rank": 512,
    "q_lora_rank": 1536,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
GEMMA_TEXT = {
    "model_type": "gemma3_text",
    "hidden_size": 2560,
    "intermediate_size": 10240,
    "num_hidden_layers": 34,
}
GPT2_XL = {"model_type": "gpt2", "n_embd": 1600, "n_layer": 48, "n_head": 25, "vocab_size": 50257}
BILLIONS = {
    "Llama-3.1-8B": (LLAMA_8B, 8.03),
    "Llama-3.1-70B": (LLAMA_70B, 70.6),
    "Mixtral-8x7B": (MIXTRAL, 46.7),
    "Qwen3-30B-A3B": (QWEN3_MOE, 30.5),
    "Qwen1.5-MoE-A2.7B": (QWEN2_MOE, 14.3),
    "gpt-oss-20b": (GPT_OSS, 20.9),
    "DeepSeek-V3": (DEEPSEEK, 671),
    "gemma-3-4b's text": ({"model_type": "gemma3", "text_config": GEMMA_TEXT}, 3.88),
    "gpt2-xl": (GPT2_XL, 1.56),
}


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    def measure(config, **settings):
        folder = tiny.write_stub(tmp_path_factory.mktemp("model"), **config)
        return footprint(resolved(folder, **{"dtype": "bfloat16"} | settings))

    return measure


@pytest.mark.parametrize("name", BILLIONS)
def test_the_parameter_count_is_the_published_one_and_the_architectures(name):
    import torch
    import transformers

    config, billions = BILLIONS[name]
    assert read_shape(config).parameters / 1e9 == pytest.approx(billions, rel=0.004)
    config = config.get("text_config", config) | {
        "n_layer" if "n_layer" in config else "num_hidden_layers": 4
    }
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
    matrices = [p for n, p in model.named_parameters() if p.dim() > 1 and "bias" not in n and "wpe" not in n]
    assert read_shape(config).parameters == pytest.approx(sum(p.numel() for p in matrices), rel=1e-4)


@pytest.mark.parametrize(
    ("config", "stored_as", "gigabytes"),
    [
        (LLAMA_8B, None, 16.06),
        (LLAMA_8B, {"quant_method": "awq", "bits": 4, "group_size": 128}, 5.73),
        (LLAMA_8B, {"quant_method": "fp8"}, 9.08),
        (
            LLAMA_8B,
            {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"num_bits": 8}}}},
            9.08,
        ),
        (GPT_OSS, {"quant_method": "mxfp4"}, 13.76),
    ],
)
def test_quantisation_leaves_the_embeddings_whole(measure, config, stored_as, gigabytes):
    assert measure(config | {"quantization_config": stored_as}).weights / 1e9 == pytest.approx(
        gigabytes, rel=0.01
    )


def test_dtype_and_quantisation_at_load_change_the_weights(measure):
    half = measure(LLAMA_8B).weights
    assert measure(LLAMA_8B, dtype="float32").weights == 2 * half
    assert 0.35 < measure(LLAMA_8B, quantization="bitsandbytes").weights / half < 0.4
    # transformers quantises no experts.
    assert measure(MIXTRAL, engine="transformers", quantization="bitsandbytes").weights > 90e9


@pytest.mark.parametrize(
    ("config", "gib", "width"),
    [
        (LLAMA_8B, 24, 1),
        (LLAMA_8B, 16, 2),
        (LLAMA_70B, 80, 4),
        (LLAMA_70B, 140, 2),
        (MIXTRAL, 80, 2),
        (QWEN3_MOE, 80, 1),
    ],
)
def test_the_fewest_gpus_that_hold_a_model(measure, config, gib, width):
    found = measure(config)
    assert next(w for w in found.widths if found.per_gpu(w, 4096) <= gib * GIB) == width


@pytest.mark.parametrize(
    ("config", "gib", "width"),
    [
        (LLAMA_8B, 24, 1),
        (config("qwen2", 5120, 64, 40, 8, 27648, 152064, tie_word_embeddings=False), 79.6, 2),
        (LLAMA_70B, 80, 4),
        (LLAMA_70B, 140, 2),
        (QWEN3_MOE, 80, 1),
    ],
)
def test_the_fewest_gpus_that_run_a_model_at_speed(measure, config, gib, width):
    found = measure(config)
    assert next(w for w in found.widths if found.per_gpu_at_speed(w, 600) <= gib * GIB) == width
    assert found.per_gpu_at_speed(width, 100_000) >= found.per_gpu(width, 100_000)


def test_the_cache_is_split_by_heads_until_each_gpu_has_one(measure):
    def per_token(found, width):
        return round((found.per_gpu(width, 2000) - found.per_gpu(width, 1000)) / 1000)

    whole = {"engine_args": {"gpu_memory_utilization": 1}}
    grouped, latent = measure(LLAMA_8B, **whole), measure(DEEPSEEK, **whole)
    assert [per_token(grouped, width) // 1024 for width in (1, 2, 8, 16)] == [128, 64, 16, 16]
    assert per_token(latent, 1) == per_token(latent, 8) == 61 * (512 + 64) * 2
    assert measure(LLAMA_8B).per_gpu(1, 9) == pytest.approx(grouped.per_gpu(1, 9) / 0.85)
    assert grouped.per_gpu(1, 10**9) == grouped.per_gpu(1, 131_072)
    assert measure(LLAMA_8B, max_length=9000, **whole).per_gpu(1, 9) == grouped.per_gpu(1, 9000)


def test_widths_divide_the_heads_and_the_quantised_groups(measure):
    assert measure(LLAMA_8B).widths == (1, 2, 4, 8, 16, 32)
    assert measure(QWEN_7B).widths == (1, 2, 4)
    assert measure(LLAMA_8B, engine="transformers").widths == (1,)
    blocks = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    assert measure(QWEN3_MOE | {"quantization_config": blocks}).widths == (1, 2)


def test_files_at_hand_correct_the_config_and_an_adapter_adds_to_it(tmp_path):
    folder = tiny.write_stub(tmp_path / "a", **config("other", 2, 1, 1, 1, 2, 2))

    save_file({"hidden": np.zeros(1000)}, folder / "model.safetensors")
    model = resolved(folder, dtype="float32")
    assert footprint(model).weights == 4000
    assert footprint(replace(model, adapter_rank=8)).per_gpu(1, 9) > footprint(model).per_gpu(1, 9)
    tiny.edit_json(folder / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {"total_size": 77_777}}))
    assert footprint(resolved(folder)).weights == 77_777


def test_a_config_that_says_too_little_fits_anywhere_and_a_bad_share_is_refused(measure):
    unknown = measure({})
    assert (unknown.per_gpu(1, 10**6), unknown.widths[:3]) == (0, (1, 2, 3))
    with pytest.raises(ModelError, match="`gpu_memory_utilization` is a share"):
        measure(LLAMA_8B, engine_args={"gpu_memory_utilization": 90})


@given(
    st.dictionaries(
        st.sampled_from([*DEEPSEEK, "text_config"]),
        st.sampled_from([None, 0, -1, 1.5, "8", [8, 8], {}]),
        max_size=3,
    )
)
def test_an_odd_config_has_a_shape_or_none(changes):
    shape = read_shape(DEEPSEEK | changes)
    assert shape is None or shape.parameters > 0


def test_placement_and_actors_start_without_heavy_imports(tmp_path):
    code = (
        "import sys, rolebias.cluster.responder, rolebias.models.memory as m, rolebias.models.resolve as r;"
        "assert m.footprint(r.resolve(r.Model(name=sys.argv[1]), r.Hardware())).weights;"
        "assert not {'torch', 'transformers', 'peft', 'openai', 'prefect', 'polars'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, tiny.write_stub(tmp_path, **LLAMA_8B)], check=True)
