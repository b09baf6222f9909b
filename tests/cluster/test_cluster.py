"""Real Ray actors, on the cluster that the tests share."""

import json
from pathlib import Path

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import tiny
from helpers import alive, counts, prompts_seen, read_metrics, wait_until
from rolebias.cluster.handle import ModelActorHandle
from rolebias.errors import ModelError
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias.sweep.display import Display
from rolebias_schemas.sweep import Model
from scripted import SWAPPING, events

SWEEP = ("-s", "deference", "-s", "user_assistant", "--limit", 2, "--set", "shard_size=16")


def test_actors_share_the_cores_load_once_and_change_no_number(ray_cli, run, inline, out, stub, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        inline.install(patch)
        run(*SWEEP, out=tmp_path / "inline", noise=1, delay=0)
    (stub / "events.log").unlink()
    run(*SWEEP, "--mode", "logprob", "--set", "replicas=2", noise=1, delay=0.5)
    loads = events(stub, "load")
    assert len({load["pid"] for load in loads}) == len(loads) == min(2, psutil.cpu_count(logical=False))
    assert sum(load["threads"] for load in loads) <= psutil.cpu_count(logical=False)
    assert {load["gpus"] for load in loads} == {""}  # Ray would let them see all
    assert len(prompts_seen(stub)) == counts(out)["requests"] == 212
    assert_frame_equal(read_metrics(out), read_metrics(tmp_path / "inline"), check_exact=True)
    assert len(events(stub, "close")) == len(loads)
    wait_until(lambda: not any(psutil.pid_exists(load["pid"]) for load in loads))


def test_progress_moves_within_each_shard_of_an_actor_that_serves_two_models(
    ray_cli, ray_address, out, tmp_path, monkeypatch
):
    models = [
        {
            "name": str(tiny.write_stub(tmp_path / name, weights=float(number))),
            "engine_args": {"pause": str(tmp_path / name / "go on")},
        }
        for number, name in enumerate("ab")
    ]
    content = {"engine": SWAPPING, "models": models, "studies": ["deference"], "limit": 1, "replicas": 1}
    (tmp_path / "sweep.yaml").write_text(json.dumps(content | {"shard_seconds": 30}))

    def go_on_at_half(_, status):
        for model in status.models:
            if (model.state, model.done, model.total) == ("running", 48, 96):
                Path(model.model, "go on").touch()

    monkeypatch.setattr(Display, "show", go_on_at_half)
    ray_cli("run", "sweep.yaml", "--ray-address", ray_address, "--out", out)
    (load,), (swap,) = events(tmp_path / "a", "load"), events(tmp_path / "b", "swap")
    assert load["pid"] == swap["pid"]
    assert [len(events(tmp_path / name, "batch")) for name in "ab"] == [1, 1]
    assert [model["done"] for model in json.loads(ray_cli("status", out, "--json").stdout)["models"]] == [
        96,
        96,
    ]


def test_a_hung_actor_is_replaced_and_takes_its_children_with_it(ray_cli, run, out, stub):
    printed = run(*SWEEP, "--set", "shard_seconds=8", fault="hang", child=True).stderr
    assert "replacing an actor that failed (no answer in 8 s" in printed
    assert (len(events(stub, "load")), counts(out)["computed"]) == (2, 212)
    wait_until(lambda: not any(alive(load[who]) for load in events(stub, "load") for who in ("pid", "child")))


def test_an_adapter_that_cannot_be_sent_to_a_worker_fails_alone(
    ray_cli, run, ray_address, stub, out, tmp_path, monkeypatch
):
    adapters = [tmp_path / name for name in ("unsent", "sent")]
    for folder in adapters:
        folder.mkdir()
        (folder / "adapter_model.safetensors").write_text(folder.name)
        config = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "base_model_name_or_path": str(stub)}
        (folder / "adapter_config.json").write_text(json.dumps(config))
    deliver = ModelActorHandle._deliver

    def deliver_or_fail(handle, files):
        if files.name == str(adapters[0]):
            raise ModelError("A worker cannot keep its files.")
        return deliver(handle, files)

    monkeypatch.setattr(ModelActorHandle, "_deliver", deliver_or_fail)
    models = ("-m", adapters[0], "-m", adapters[1])
    run(*models, "-s", "deference", "--limit", 1, "--ray-address", ray_address, status=3)
    errors = pl.read_parquet(out / "models.parquet")["error"].to_list()
    assert errors == [None, "A worker cannot keep its files.", None]
    assert set(read_metrics(out)["model"]) == {str(stub), str(adapters[1])}


def test_score_runs_a_real_model_in_an_actor(ray_cli, smol, tmp_path):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    row = {
        "id": "a",
        "messages": question,
        "prefill": "The capital of France is",
        "candidates": [" Rome", " Paris"],
    }
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    ray_cli("score", "in.jsonl", "-m", smol, "--out", "out.parquet")
    rome, paris = pl.read_parquet(tmp_path / "out.parquet")["logprobs"].item()
    assert rome < -3 < -1 < paris < 0


@pytest.mark.parametrize(
    ("hardware", "engine", "dtype"),
    [
        (Hardware(gpus=0, has_vllm=True), "transformers", "float32"),
        (Hardware(gpus=1, has_vllm=False), "transformers", "bfloat16"),
        (Hardware(gpus=1, has_vllm=True), "vllm", "bfloat16"),
    ],
)
@pytest.mark.parametrize("config", [{"torch_dtype": "bfloat16"}, {}])
def test_auto_follows_the_workers(tmp_path, config, hardware, engine, dtype):
    model = resolve(Model(name=str(tiny.write_stub(tmp_path, **config))), hardware)
    assert (model.engine, model.dtype) == (engine, dtype)
