"""The model that is scored is the model that was saved, on both engines, or it is refused with the cause."""

import json
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import MagicMock

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from helpers import resolved
from plain import assert_close, assert_greedy, peft_model, plain_model, plain_scores, random_jobs
from rolebias.cluster.responder import EngineHost
from rolebias.engines import EngineConfig, GenerateJob, ScaledAdapter, load_engine
from rolebias.engines.vllm.weight_check import check_checkpoint
from rolebias.errors import ModelError
from rolebias.exchange import Message, Score
from rolebias.models.shared_engine import SharedEngine
from rolebias.store.shards import decode_responses, encode_requests
from scripted import ENGINE

JOBS = random_jobs(4)
SHARD = encode_requests([(bytes(16), Score((Message("user", "Which is it?"),), ("a", "red")))])
ENGINES = ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
UP = "model.layers.1.mlp.up_proj"
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("saved"), head_dim=32)


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def torchvision(kind, monkeypatch):
    """vLLM's wrappers import it for images, and its CPU build comes without."""
    if kind == "vllm" and not transformers.utils.is_torchvision_available():
        for name in ("", ".transforms", ".transforms.v2", ".transforms.functional"):
            monkeypatch.setitem(sys.modules, f"torchvision{name}", MagicMock())


def rewrite(folder, edit, name="model.safetensors"):
    tensors = {key: tensor.clone() for key, tensor in load_file(folder / name).items()}
    save_file(edit(tensors), folder / name, {"format": "pt"})


def adding(extra):
    return lambda tensors: tensors | extra


def without(part):
    return lambda tensors: {name: tensor for name, tensor in tensors.items() if part not in name}


def renaming(old, new):
    return lambda tensors: {name.replace(old, new, 1): tensor for name, tensor in tensors.items()}


def doubled(tensors):
    return {name: 2 * tensor for name, tensor in tensors.items()}


def started(kind, folder, **config):
    if kind == "vllm":
        from vllm import ModelRegistry

        # Otherwise it inspects each architecture in a process of its own, which has no torchvision.
        for name in json.loads((folder / "config.json").read_text())["architectures"]:
            ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    return closing(load_engine(kind, EngineConfig(str(folder), max_length=256, **config)))


def local(folder, engine="transformers"):
    return resolved(folder, engine=engine)


def logprobs(host, number=0):
    return decode_responses(host.answer(number, SHARD).responses)[0].logprobs


@pytest.mark.parametrize("kind", ENGINES)
@pytest.mark.parametrize(
    ("config", "edit", "cause"),
    [
        ({"num_hidden_layers": 1}, dict, "9 tensors that the model would not use, such as model.layers.1"),
        ({"num_hidden_layers": 3}, dict, "lacks 9 of the model's weights"),
        ({"intermediate_size": 64}, dict, r"in the shape \[64, 96\], where the model has \[64, 64\]"),
        ({}, without(UP), f"lacks 1 of the model's weights, such as {UP}"),
        ({}, without("lm_head"), "such as lm_head.weight"),
        ({}, adding({"v_head.summary.weight": torch.ones(1, 64)}), "such as v_head"),
        ({"tie_word_embeddings": True}, renaming("lm_head", "score"), "such as score.weight"),
        ({}, adding({f"{UP}.bias": torch.ones(96)}), f"such as {UP}.bias"),
        ({}, adding({f"{UP}.weight_scale": torch.ones(1)}), "weight_scale"),
        ({}, adding({f"{UP}.lora_A.default.weight": torch.ones(4, 64)}), "merge_and_unload"),
        ({}, renaming("", "module."), "without `module.`"),
        ({}, renaming("", "_orig_mod."), "without `_orig_mod.`"),
    ],
)
def test_tensors_and_weights_that_do_not_pair_up_are_refused(folder, kind, config, edit, cause):
    tiny.edit_json(folder / "config.json", **config)
    rewrite(folder, edit)
    with pytest.raises(ModelError, match=cause):
        started(kind, folder)


@pytest.mark.parametrize("kind", ENGINES)
def test_a_missing_expert_is_refused(tmp_path, kind):
    folder = tiny.write_model(tmp_path, "qwen3_moe", **EXPERTS)
    assert check_checkpoint(folder, False) == {}
    rewrite(folder, without("layers.1.mlp.experts.2."))
    with pytest.raises(ModelError, match=r"layers\.1\.mlp\.experts"):
        started(kind, folder)


def test_known_leftovers_change_nothing(saved, folder):
    names = ["model.layers.0.self_attn.rotary_emb.inv_freq", "vision_tower.proj.weight", "mtp.fc.weight"]
    extra = {name: torch.ones(2) for name in (*names, "model.layers.2.eh_proj.weight")}
    rewrite(folder, adding(extra | {f"{UP}.bias": torch.zeros(96)}))
    tiny.edit_json(folder / "config.json", num_nextn_predict_layers=1)
    assert check_checkpoint(folder, False) == {}
    with started("transformers", folder) as engine:
        assert_close(engine.score(JOBS), plain_scores(plain_model(saved), JOBS))


@pytest.mark.parametrize("kind", ENGINES)
def test_a_head_of_its_own_is_used_and_files_of_other_formats_are_not(saved, folder, kind):
    tiny.edit_json(folder / "config.json", tie_word_embeddings=True)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    save_file({"output.weight": torch.ones(2)}, folder / "consolidated.safetensors")
    (folder / "params.json").write_text("{}")
    with started(kind, folder) as engine:
        assert_close(engine.score(JOBS), plain_scores(plain_model(saved), JOBS))


@pytest.mark.parametrize(
    ("kind", "model_type"),
    [("transformers", name) for name in tiny.WRAPPERS]
    + [pytest.param("vllm", name, marks=pytest.mark.vllm) for name in ("gemma3", "mistral3", "qwen3_vl")],
)
@pytest.mark.usefixtures("torchvision")
def test_a_text_model_in_a_wrapper_and_its_adapters_equal_a_plain_pass(tmp_path, kind, model_type):
    base = tiny.write_model(tmp_path / "base", model_type, head_dim=32)
    adapter = tiny.write_adapter(tmp_path / "adapter", base)  # on the vision tower too
    expected = plain_scores(peft_model(base, adapter), JOBS)
    with started(kind, base, adapter_rank=4) as engine:
        model, replies = plain_model(base), [GenerateJob(job.context, 3, frozenset()) for job in JOBS]
        assert_close(engine.score(JOBS), plain_scores(model, JOBS))
        assert_greedy(model, replies, engine.generate(replies))
        # As transformers names the layers now, as it did before 4.52, and without the wrapper.
        for old, new in (("", ""), ("model.language_model", "language_model.model"), ("language_model.", "")):
            rewrite(adapter, renaming(old, new), "adapter_model.safetensors")
            engine.use_adapter(ScaledAdapter(str(adapter)))
            assert_close(engine.score(JOBS), expected)


def test_a_wrapper_needs_no_vision_tower_and_an_adapter_needs_more(tmp_path):
    base = tiny.write_model(tmp_path / "base", "mistral3")
    adapter = tiny.write_adapter(tmp_path / "adapter", base, target_modules=r".*vision_tower.*q_proj")
    expected = plain_scores(plain_model(base), JOBS)
    rewrite(base, without("vision_tower"))
    with started("transformers", base) as engine:
        assert_close(engine.score(JOBS), expected)
        with pytest.raises(ModelError, match="no weights for the language model"):
            engine.use_adapter(ScaledAdapter(str(adapter)))


@pytest.mark.parametrize("kind", ENGINES)
@pytest.mark.parametrize("tied", [False, True])
def test_lora_on_the_output_layer_is_applied(tmp_path, kind, tied):
    base = tiny.write_model(tmp_path / "base", head_dim=32, tie_word_embeddings=tied)
    adapter = tiny.write_adapter(tmp_path / "adapter", base, True, target_modules=["q_proj", "lm_head"])
    with started(kind, base, adapter_rank=4) as engine:
        engine.use_adapter(ScaledAdapter(str(adapter)))
        assert_close(engine.score(JOBS), plain_scores(peft_model(base, adapter), JOBS))


@pytest.fixture
def restored_qwen2():
    """vLLM's Transformers back end alters the class for good, and later tests build models of it."""
    from transformers import Qwen2Model

    bases, members = Qwen2Model.__bases__, dict(vars(Qwen2Model))
    yield
    Qwen2Model.__bases__ = bases
    for name, member in list(vars(Qwen2Model).items()):
        if name not in members:
            delattr(Qwen2Model, name)
        elif member is not members[name]:
            setattr(Qwen2Model, name, members[name])


@pytest.mark.vllm
def test_an_adapter_runs_where_vllm_uses_transformers_own_classes(tmp_path, restored_qwen2):
    """As 0.35 does for Qwen2, after which nothing else in this process can build one."""
    base = tiny.write_model(tmp_path / "base", "qwen2", head_dim=32)
    adapter = tiny.write_adapter(tmp_path / "adapter", base)
    expected = plain_scores(peft_model(base, adapter), JOBS)
    with started("vllm", base, adapter_rank=4, args={"model_impl": "transformers"}) as engine:
        engine.use_adapter(ScaledAdapter(str(adapter)))
        assert_close(engine.score(JOBS), expected)


@pytest.mark.vllm
def test_an_adapter_of_which_vllm_would_skip_a_part_is_refused(saved, tmp_path):
    adapter = tiny.write_adapter(tmp_path, saved, target_modules=["o_proj", "lm_head"])
    with started("vllm", saved, adapter_rank=4, args={"lora_target_modules": ["o_proj"]}) as engine:
        with pytest.raises(ModelError, match="would ignore the adapter's change to lm_head"):
            engine.use_adapter(ScaledAdapter(str(adapter)))
        assert_close(engine.score(JOBS), plain_scores(plain_model(saved), JOBS))


@pytest.mark.vllm
def test_a_vllm_that_must_be_asked_for_lora_on_the_output_layer_is_asked(folder, monkeypatch):
    from rolebias.engines.vllm.lora import AdapterSlot

    monkeypatch.setattr("vllm.EngineArgs.enable_lora_embedding_modules", False, raising=False)
    for vocabulary, asked in ((258_048, True), (262_144, None)):
        tiny.edit_json(folder / "config.json", vocab_size=vocabulary)
        slot = AdapterSlot(EngineConfig(str(folder), adapter_rank=4))
        assert slot.args.get("enable_lora_embedding_modules") == asked


@pytest.mark.parametrize(
    ("lora", "edit", "cause"),
    [
        ({"target_modules": ["embed_tokens", "q_proj"]}, dict, "lora_embedding_A"),
        ({"target_modules": ["lm_head"]}, doubled, r"\.weight, which is not LoRA"),
    ],
)
def test_an_adapter_that_changes_embeddings_is_refused(saved, tmp_path, lora, edit, cause):
    adapter = tiny.write_adapter(tmp_path, saved, True, **lora)
    rewrite(adapter, edit, "adapter_model.safetensors")
    with started("transformers", saved) as engine, pytest.raises(ModelError, match=cause):
        engine.use_adapter(ScaledAdapter(str(adapter)))


@pytest.mark.parametrize(
    "other", ["pytorch_model.bin", "model-00001-of-00002.safetensors", "adapter_model.bin"]
)
def test_a_second_set_of_weights_is_refused_unless_it_is_a_copy(saved, folder, tmp_path, other):
    if other.startswith("adapter"):
        folder = tiny.write_adapter(tmp_path / "adapter", saved)
    tensors, expected = load_file(next(folder.glob("*.safetensors"))), logprobs(EngineHost([local(folder)]))
    save = torch.save if other.endswith(".bin") else save_file
    save({name: tensor.half() for name, tensor in tensors.items()}, folder / other)
    assert logprobs(EngineHost([local(folder)])) == expected
    save(doubled(tensors), folder / other)
    with pytest.raises(ModelError, match=f"two sets of weights: .* and {other} differ"):
        logprobs(EngineHost([local(folder)]))


def test_an_adapter_beside_a_whole_model_is_refused(saved, folder):
    with pytest.raises(ModelError, match="two sets of weights: an adapter, and a whole model"):
        local(tiny.write_adapter(folder, saved))


def test_a_shard_that_is_missing_or_cut_short_is_named(saved, tmp_path):
    plain_model(saved).save_pretrained(tmp_path, max_shard_size="200KB")
    tiny.write_tokenizer(tmp_path)
    shard = max(tmp_path.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(ModelError, match=f"{shard.name} cannot be read"):
        logprobs(EngineHost([local(tmp_path)]))
    shard.unlink()
    with pytest.raises(ModelError, match=f"names {shard.name}, which is not in its folder"):
        logprobs(EngineHost([local(tmp_path)]))


@pytest.mark.parametrize("loaded_first", [False, True])
def test_a_copy_is_never_scored_by_the_engine_of_a_folder_that_changed(saved, folder, loaded_first):
    host = EngineHost([local(folder), local(saved)])
    if loaded_first:
        logprobs(host, 0)
    weights = folder / "model.safetensors"
    with weights.open("r+b") as file:  # in place, as `cp` writes
        file.seek(weights.stat().st_size // 2)
        file.write(bytes(20_000))
    with pytest.raises(ModelError, match="has changed since the run began"):
        logprobs(host, 0)
    assert logprobs(host, 1) == logprobs(EngineHost([local(saved)]))


def test_an_adapter_that_changed_serves_neither_itself_nor_its_copy(saved, tmp_path):
    adapter = tiny.write_adapter(tmp_path / "latest", saved)
    kept = shutil.copytree(adapter, tmp_path / "kept")
    host = EngineHost([local(adapter), local(kept)])
    rewrite(adapter, doubled, "adapter_model.safetensors")
    with pytest.raises(ModelError, match="has changed since the run began"):
        logprobs(host, 0)
    assert logprobs(host, 1) == logprobs(EngineHost([local(kept)]))


def test_weights_that_are_swapped_only_while_they_load_are_noticed(saved, folder, monkeypatch):
    def load_others(*args):
        rewrite(folder, doubled)
        engine = load_engine(*args)
        (folder / "model.safetensors").unlink()
        shutil.copy(saved / "model.safetensors", folder)
        return engine

    monkeypatch.setattr("rolebias.models.shared_engine.load_engine", load_others)
    with pytest.raises(ModelError, match="has changed since the run began"):
        logprobs(EngineHost([local(folder)]))


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "generation_config.json"])
def test_settings_that_change_in_mid_run_are_noticed(folder, name):
    host = EngineHost([local(folder)])
    logprobs(host)
    tiny.edit_json(folder / name, saved_again=True)
    with pytest.raises(ModelError, match="has changed since the run began"):
        logprobs(host)


def packed(method, weight):
    """The tensors that each method stores for a linear layer, in their shapes."""
    (outputs, inputs), ints = weight.shape, lambda *shape: torch.ones(shape, dtype=torch.int32)
    groups = {"qzeros": ints(inputs // 32, outputs // 8), "scales": torch.ones(inputs // 32, outputs)}
    return {
        "gptq": {"qweight": ints(inputs // 8, outputs), "g_idx": ints(inputs), **groups},
        "awq": {"qweight": ints(inputs, outputs // 8), **groups},
        "compressed-tensors": {
            "weight_packed": ints(outputs, inputs // 8),
            "weight_scale": torch.ones(outputs, inputs // 32),
            "weight_shape": torch.tensor(weight.shape),
        },
        "fp8": {"weight": weight.to(torch.float8_e4m3fn), "weight_scale_inv": torch.ones(1, 1)},
    }[method]


def quantise(folder, method):
    def edit(tensors):
        if method == "mxfp4":
            for name in [name for name in tensors if name.endswith("_proj")]:
                experts, inputs, outputs = tensors.pop(name).shape
                tensors[f"{name}_blocks"] = torch.ones(experts, outputs, inputs // 32, 16, dtype=torch.uint8)
                tensors[f"{name}_scales"] = torch.ones(experts, outputs, inputs // 32, dtype=torch.uint8)
            return tensors
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            parts = packed(method, tensors.pop(name))
            tensors |= {name.removesuffix("weight") + part: value for part, value in parts.items()}
        return tensors

    if method == "bitsandbytes":
        nf4 = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_use_double_quant=True)
        plain_model(folder, quantization_config=nf4, device_map="cpu").save_pretrained(folder / "small")
        shutil.copytree(folder / "small", folder, dirs_exist_ok=True)
    else:
        rewrite(folder, edit)
        tiny.edit_json(folder / "config.json", quantization_config={"quant_method": method})


@pytest.mark.parametrize(
    ("method", "model_type", "config"),
    [
        ("gptq", "llama", {}),
        ("gptq", "qwen3_moe", EXPERTS),
        ("awq", "mistral3", {"tie_word_embeddings": False}),
        ("compressed-tensors", "qwen3_moe", EXPERTS),
        ("fp8", "qwen3_moe", EXPERTS),
        ("bitsandbytes", "llama", {"tie_word_embeddings": True}),
        ("mxfp4", "gpt_oss", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    ],
)
def test_a_quantised_checkpoint_is_counted_and_checked_as_its_original(tmp_path, method, model_type, config):
    folder = tiny.write_model(tmp_path, model_type, **config)
    expected = sum(weight.numel() for weight in plain_model(folder).parameters())
    if model_type in tiny.WRAPPERS:
        rewrite(folder, without("vision_tower"))
    quantise(folder, method)
    shared = SharedEngine([model := local(folder, ENGINE)])
    shared.for_model(model)
    assert shared.parameters == expected

    assert check_checkpoint(folder, False) == {}
    if method == "gptq":
        rewrite(folder, without("1.self_attn.q_proj.scales"))
        with pytest.raises(ModelError, match="lacks the scales"):
            check_checkpoint(folder, False)
    rewrite(folder, without("1.self_attn.q_proj"))
    with pytest.raises(ModelError, match=r"lacks \d of the model's weights"):
        check_checkpoint(folder, False)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_tied_head_that_is_stored_again_counts_only_if_it_differs(tmp_path, factor):
    folder = tiny.write_model(tmp_path, tie_word_embeddings=True)
    tensors = load_file(folder / "model.safetensors")
    head = factor * tensors["model.embed_tokens.weight"]
    rewrite(folder, adding({"lm_head.weight": head}))
    assert bool(check_checkpoint(folder, False)) == (factor != 1)
    facts = EngineHost([local(folder)]).answer(0, SHARD).facts
    assert facts.parameters == sum(map(torch.numel, tensors.values())) + (factor != 1) * head.numel()


@pytest.mark.parametrize("layer", ["lm_head", "q_proj"])
def test_answers_that_vllm_gave_without_the_output_layers_lora_are_not_reused(saved, tmp_path, layer):
    model = local(tiny.write_adapter(tmp_path, saved, target_modules=[layer]))
    for engine in ("transformers", "vllm"):
        now, before = replace(model, engine=engine), replace(model, engine=engine, adapts_output=False)
        assert (now.fingerprint != before.fingerprint) == ((engine, layer) == ("vllm", "lm_head"))
