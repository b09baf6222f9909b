"""`engine: auto` on logical GPUs. The scripted engine plays both local engines."""

import shutil

import polars as pl
import pytest
import yaml

import tiny
from helpers import counts, write_claims, write_rows
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import GIB, Node
from rolebias.engines.kinds import EngineKind
from rolebias.engines.transformers.kind import TransformersKind
from rolebias.engines.vllm.kind import VllmKind
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias.sweep.settings import load_recipe
from rolebias.training.plan import RecipePlan
from rolebias.training.run import TrainingRun
from rolebias_schemas.sweep import Model
from scripted import ENGINE, ScriptedEngine

EIGHT_B = {"hidden_size": 4096, "intermediate_size": 14_336, "num_hidden_layers": 32, "vocab_size": 128_256}
EIGHT_B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
TOO_LARGE_FOR_ONE = {"hidden_size": 8192, "intermediate_size": 28_672, "num_hidden_layers": 60}
LONG_REPLIES = {"modes": ["generate"], "max_tokens": 20_000}
WITH_VLLM = Hardware(2, has_vllm=True, vllm_needs_gpu=True)


@pytest.fixture
def loads(inline, monkeypatch):
    """The `engine_args` of each engine that has started."""
    inline.nodes = [Node("a", 8, 2, 80 * GIB)]
    monkeypatch.setattr(Cluster, "hardware", WITH_VLLM)
    for kind in (VllmKind, TransformersKind):
        monkeypatch.setattr(kind, "engine_class", ENGINE)
        monkeypatch.setattr(kind, "follows_architecture", False)
    found, start = [], ScriptedEngine.__init__
    monkeypatch.setattr(ScriptedEngine, "__init__", lambda e, c: found.append(c.args) or start(e, c))
    return found


@pytest.fixture
def model(tmp_path):
    def write(name="a", **config):
        return str(tiny.write_stub(tmp_path / name, weights=float(ord(name[0])), **EIGHT_B | config))

    return write


@pytest.fixture
def run(cli, loads, tmp_path):
    """Returns each model's engine, and what the run said."""

    def sweep(*models, items=1, **study):
        study = {"name": "deference", "items": str(write_claims(tmp_path / "claims.jsonl", items))} | study
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"models": list(models), "studies": [study]}))
        loads.clear()
        said = cli("run", "sweep.yaml", "--out", "out").output
        rows = pl.read_parquet(tmp_path / "out" / "models.parquet")
        assert not rows["engine_args"].str.contains("enforce_eager.: true").any()
        return rows["engine"].to_list(), " ".join(said.split())

    return sweep


def test_little_work_goes_to_the_engine_that_starts_sooner(run, model):
    engines, said = run(model())
    assert engines == ["transformers"]
    assert "Chose transformers for" in said
    assert "rough estimate" in said


def test_much_work_goes_to_vllm_which_compiles(run, model, loads):
    assert run(model(), **LONG_REPLIES)[0] == ["vllm"]
    assert loads
    assert not any(loads)


@pytest.mark.parametrize(
    ("own", "used"),
    [
        ({}, {"enforce_eager": True}),
        ({"enforce_eager": False}, {"enforce_eager": False}),
        ({"optimization_level": 3}, {"optimization_level": 3}),
    ],
)
def test_vllm_does_not_compile_for_little_work_unless_the_user_chose(run, model, loads, own, used):
    run({"name": model(), "engine": "vllm", "engine_args": own})
    assert loads[0] == used


def test_stored_work_does_not_count_towards_compilation(run, model, loads):
    study = {"modes": ["generate"], "max_tokens": 4000}
    run({"name": model(), "engine": "vllm"}, items=40, **study)
    assert loads[0] == {}
    run(model(), items=41, **study)
    assert loads[0] == {"enforce_eager": True}


@pytest.mark.parametrize(("first", "later"), [({}, LONG_REPLIES), (LONG_REPLIES, {})])
def test_a_rerun_keeps_its_engine_whatever_the_work(run, model, tmp_path, first, later):
    (engine,), _ = run(model(), **first)
    assert run(model(), model("b"), items=2, **later)[0] == [engine] * 2
    # As after a run that was killed, only the store is left to tell.
    shutil.copytree(tmp_path / "out" / "store" / "responses", tmp_path / "kept" / "store" / "responses")
    shutil.rmtree(tmp_path / "out")
    (tmp_path / "kept").rename(tmp_path / "out")
    assert run(model(), items=2, **later)[0] == [engine]
    assert counts(tmp_path / "out")["computed"] == 0


def test_the_fuller_of_two_stores_decides(run, model, tmp_path):
    run({"name": model(), "engine": "transformers"}, items=2)
    run({"name": model(), "engine": "vllm"})
    assert run(model(), items=2)[0] == ["transformers"]
    assert counts(tmp_path / "out")["computed"] == 0


def test_a_new_checkpoint_takes_the_engine_of_the_folders_history(run, model):
    run({"name": model(), "engine": "vllm"})
    engines, said = run(model("b"))
    assert engines == ["vllm"]
    assert "last run" in said


def test_a_machine_that_gains_vllm_reuses_its_answers_and_one_that_loses_it_says_so(run, model, monkeypatch):
    a, b = model(dtype="float32"), model("b")
    run({"name": b, "engine": "vllm"})
    monkeypatch.setattr(Cluster, "hardware", Hardware(2))
    assert "are from the vllm engine, which cannot run it here" in run(a, b)[1]
    monkeypatch.setattr(Cluster, "hardware", WITH_VLLM)
    assert run(a)[0] == ["transformers"]


@pytest.mark.parametrize(
    ("config", "settings", "engine"),
    [
        (TOO_LARGE_FOR_ONE, {}, "vllm"),
        ({}, {"tensor_parallel": 2}, "vllm"),
        ({}, {"quantization": "fp8"}, "vllm"),
        ({}, {"engine_args": {"max_num_seqs": 8}}, "vllm"),
        ({"quantization_config": {"quant_method": "awq"}}, {}, "vllm"),
        ({"dtype": "float32"}, {}, "vllm"),
        ({"layer_types": ["linear_attention", "full_attention"]}, {}, "vllm"),
        ({"num_local_experts": 2}, {}, "vllm"),
        ({}, {"quantization": "bitsandbytes"}, "transformers"),
        ({}, {"engine_args": {"pack_tokens": 512}}, "transformers"),
    ],
)
def test_models_that_are_compared_follow_one_that_needs_an_engine(run, model, config, settings, engine):
    against = LONG_REPLIES if engine == "transformers" else {}
    assert run(model(), {"name": model("b", **config)} | settings, **against)[0] == [engine] * 2


def test_transformers_takes_what_vllm_refuses(run, model, monkeypatch):
    monkeypatch.setattr(Cluster, "hardware", WITH_VLLM._replace(has_bfloat16=False))
    assert run({"name": model(), "dtype": "bfloat16"}, **LONG_REPLIES)[0] == ["transformers"]


@pytest.mark.parametrize(
    ("args", "same"),
    [
        ({"load_format": "runai_streamer", "model_loader_extra_config": {"concurrency": 8}}, True),
        ({"load_format": "FastSafetensors", "use_tqdm_on_load": False}, True),
        ({"safetensors_load_strategy": "prefetch"}, True),
        ({"safetensors_load_strategy": "torchao"}, False),
        ({"load_format": "dummy"}, False),
        ({"load_format": "tensorizer"}, False),
        ({"load_format": "safetensors", "kv_cache_dtype": "fp8"}, False),
    ],
)
def test_only_a_loader_that_can_give_other_weights_makes_a_new_model(model, args, same):
    plain, loaded = (resolve(Model(name=model(), engine_args=own), WITH_VLLM) for own in ({}, args))
    assert (plain.fingerprint == loaded.fingerprint) == same


@pytest.mark.parametrize("engine", ["auto", "vllm"])
def test_answers_that_were_stored_under_a_loaders_setting_are_found(
    run, model, monkeypatch, tmp_path, engine
):
    entry = {"name": model(), "engine": engine, "engine_args": {"load_format": "runai_streamer"}}
    with monkeypatch.context() as released:
        released.setattr(VllmKind, "identity", EngineKind.identity)
        run(entry)
    first = counts(tmp_path / "out")["computed"]
    run(entry, items=2)
    assert counts(tmp_path / "out")["computed"] == first


def test_score_chooses_as_a_sweep_does(cli, model, loads, tmp_path):
    prompt = {"id": "a", "messages": [{"role": "user", "content": "Well?"}], "candidates": ["Yes", "No"]}
    command = ("score", write_rows(tmp_path / "prompts.jsonl", [prompt]), "-m", model(), "--out", "s.parquet")
    assert "Chose transformers" in cli(*command).output
    cli(*command, "--engine", "vllm")
    assert loads == [{}, {"enforce_eager": True}]


def test_the_little_work_of_a_recipes_base_does_not_decide_for_its_adapters(model, loads, tmp_path):
    recipe = {"models": model(dtype="float32"), "out": str(tmp_path / "out"), "limit": 1}
    recipe |= {"adapters": [{"name": "more", "towards": "user", "data": {"study": "user_assistant"}}]}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    plan = RecipePlan(load_recipe(tmp_path / "recipe.yaml", {}))
    with Cluster.of(plan.recipe) as cluster:
        training = TrainingRun(plan, cluster)
    assert training.sweep_plan().sweep.models == plan.recipe.models
