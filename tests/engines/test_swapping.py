"""An engine that swaps in another checkpoint against a new one, which it must equal to the last bit."""

import json
import math
import shutil
from contextlib import closing

import pytest
import torch
from safetensors.torch import load_file, save_file

import tiny
from plain import random_jobs
from rolebias.cluster.responder import EngineHost
from rolebias.engines import EngineConfig, GenerateJob, ScaledAdapter, ScoreJob, load_engine
from rolebias.engines.transformers.engine import TransformersEngine
from rolebias.engines.vllm.swapping import MODEL_TYPES
from rolebias.errors import ModelError
from rolebias.exchange import Message, Score
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias.store.shards import decode_responses, encode_requests
from rolebias_schemas.sweep import Model

# The last is long enough to leave whole blocks in vLLM's prefix cache.
JOBS = [*random_jobs(3), ScoreJob(list(range(10, 150)), [[7], [8, 9]])]
SHARD = encode_requests([(bytes(16), Score((Message("user", "Which is it?"),), ("a", "red")))])
UP = "model.layers.1.mlp.up_proj.weight"
WIDE = {"hidden_size": 128, "head_dim": 32}
TIED, HALF = {"tie_word_embeddings": True}, {"dtype": "bfloat16"}
ENGINES = ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)]


def on_vllm(*values):
    return pytest.param("vllm", *values, marks=pytest.mark.vllm)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("first"), **WIDE, **TIED)


def later(folder, copy, edit=lambda tensors: tensors):
    """A checkpoint in which every value differs."""
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    torch.manual_seed(1)
    tensors = {
        name: w + 0.1 * torch.randn_like(w) for name, w in load_file(folder / "model.safetensors").items()
    }
    save_file(edit(tensors), copy / "model.safetensors", {"format": "pt"})
    return copy


def config(folder, **settings):
    return EngineConfig(str(folder), max_length=256, **settings)


def answers(engine):
    return engine.score(JOBS), engine.generate([GenerateJob(JOBS[-1].context, 3, frozenset())])


@pytest.mark.parametrize(
    ("kind", "model_type", "shape", "settings"),
    [
        ("transformers", "llama", {}, {}),
        ("transformers", "llama", TIED, HALF),
        ("transformers", "llama", {}, {"quantization": "bitsandbytes"}),
        ("transformers", "bloom", {}, {}),
        on_vllm("llama", TIED, {}),
        on_vllm("llama", TIED, HALF),
        *(on_vllm(model_type, {}, {}) for model_type in MODEL_TYPES),
    ],
    ids=str,
)
def test_a_then_b_then_a_equals_new_engines(tmp_path, kind, model_type, shape, settings):
    a = tiny.write_model(tmp_path / "a", model_type, **WIDE, **shape)
    if kind == "vllm":
        from vllm import ModelRegistry

        # Otherwise it inspects each architecture in a process of its own, which takes longer than the test.
        (name,) = json.loads((a / "config.json").read_text())["architectures"]
        ModelRegistry.register_model(name, ModelRegistry.models[name].load_model_cls())
    a, b = config(a, **settings), config(later(a, tmp_path / "b"), **settings)
    with closing(load_engine(kind, b)) as engine:
        of_b = answers(engine)
    with closing(load_engine(kind, a)) as engine:
        of_a = answers(engine)
        assert of_a[0] != of_b[0]
        for checkpoint, expected in ((b, of_b), (a, of_a)):
            assert engine.swap(checkpoint)
            assert answers(engine) == expected


def test_transformers_swaps_to_any_model_and_leaves_its_adapter_behind(first, tmp_path):
    other = config(tiny.write_model(tmp_path / "other", "gpt2"))
    engine = load_engine("transformers", config(first))
    plain = answers(engine)
    for checkpoint, expected in (
        (config(first), plain),
        (other, answers(load_engine("transformers", other))),
    ):
        engine.use_adapter(ScaledAdapter(str(tiny.write_adapter(tmp_path / "adapter", first))))
        assert engine.swap(checkpoint)
        assert answers(engine) == expected


def test_transformers_refuses_while_anything_holds_the_old_weights(first):
    engine = load_engine("transformers", config(first))
    held = engine._model.get_input_embeddings().weight
    assert not engine.swap(config(first))
    assert held.numel()


@pytest.mark.vllm
def test_vllm_swaps_nothing_but_values(first, tmp_path):
    other_rope = later(first, tmp_path / "rope")
    tiny.edit_json(other_rope / "config.json", rope_parameters={"rope_type": "default", "rope_theta": 500.0})
    own_head = later(
        first, tmp_path / "head", lambda t: t | {"lm_head.weight": -t["model.embed_tokens.weight"]}
    )
    others = [config(other_rope), config(own_head), config(first, **HALF), config(first, adapter_rank=8)]
    with closing(load_engine("vllm", config(first))) as engine:
        assert [engine.swap(other) for other in others] == [False] * 4
    with closing(load_engine("vllm", others[-1])) as engine:
        assert not engine.swap(others[-1])


@pytest.mark.vllm
def test_a_weight_that_vllm_does_not_reload_is_noticed(first, tmp_path, monkeypatch):
    from vllm.model_executor.models.llama import LlamaForCausalLM

    load = LlamaForCausalLM.load_weights
    with closing(load_engine("vllm", config(first))) as engine:
        monkeypatch.setattr(
            LlamaForCausalLM,
            "load_weights",
            lambda model, weights: load(model, (w for w in weights if w[0] != "model.norm.weight")),
        )
        assert not engine.swap(config(later(first, tmp_path)))


def host_of(folder, kind="transformers"):
    settings = Model(name=str(folder), engine=kind, max_length=256)
    return EngineHost([resolve(settings, Hardware(0, True))])


def response(host):
    return decode_responses(host.answer(0, SHARD).responses)[0]


@pytest.mark.parametrize("kind", ENGINES)
@pytest.mark.parametrize(
    "edit",
    [
        lambda tensors: {name: tensor for name, tensor in tensors.items() if name != UP},
        lambda tensors: tensors | {UP.replace("weight", "bias"): torch.ones(96)},
    ],
    ids=["missing", "spare"],
)
def test_a_swap_refuses_what_a_load_refuses(first, tmp_path, kind, edit):
    with closing(host_of(first, kind)) as earlier:
        response(earlier)
        with pytest.raises(ModelError, match=r"The checkpoint|needs a new engine"):
            host_of(later(first, tmp_path, edit), kind).take_over(earlier, 0)


def test_weights_that_are_not_finite_get_no_successor(first, tmp_path):
    earlier = host_of(later(first, tmp_path, lambda tensors: tensors | {UP: tensors[UP] * math.nan}))
    assert response(earlier).status == "error"
    with pytest.raises(ModelError, match="needs a new engine"):
        host_of(first).take_over(earlier, 0)


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_files_that_change_around_a_swap_are_noticed(first, tmp_path, monkeypatch, when):
    earlier, host, swap = host_of(first), host_of(later(first, tmp_path)), TransformersEngine.swap

    def overwrite(now):
        if now == when:
            (tmp_path / "model.safetensors").unlink()
            shutil.copy(first / "model.safetensors", tmp_path)

    def swap_and_answer():
        overwrite("before")
        host.take_over(earlier, 0)
        overwrite("after")
        response(host)

    monkeypatch.setattr(TransformersEngine, "swap", lambda *args: overwrite("during") or swap(*args))
    response(earlier)
    with pytest.raises(ModelError, match="has changed since the run began"):
        swap_and_answer()


def test_the_earlier_checkpoint_may_go_once_it_is_swapped_out(first, tmp_path):
    earlier, host = host_of(later(first, tmp_path / "b")), host_of(first)
    response(earlier)
    shutil.rmtree(tmp_path / "b")
    host.take_over(earlier, 0)
    assert response(host) == response(host_of(first))
