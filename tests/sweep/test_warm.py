"""Actors that serve one model after another, and weights that are read before their turn."""

import json
import threading

import pytest
import yaml
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, read_trials
from rolebias.cluster.placement import GIB, Node
from rolebias.models import files
from scripted import ENGINE, SWAPPING, events
from sweep.test_placement import SHAPES


@pytest.fixture
def sweep(cli, out, tmp_path):
    """Runs models by name. Keyword arguments are a model's own settings."""

    def invoke(names="abc", engine=SWAPPING, status=0, out=out, **own):
        for number, name in enumerate(names):
            tiny.write_stub(tmp_path / name, weights=float(number), **SHAPES["8b"])
        models = [
            {"name": name, "engine_args": {"role": number}} | own.get(name, {})
            for number, name in enumerate(names)
        ]
        content = {"engine": engine, "models": models, "studies": ["deference"], "limit": 1, "replicas": 1}
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
        return cli("run", "sweep.yaml", "--out", out, status=status)

    return invoke


def loaded(tmp_path, kind, names="abc"):
    return "".join(name * len(events(tmp_path / name, kind)) for name in names)


@pytest.mark.parametrize("gpus", [0, 1, 2])
def test_one_actor_a_slot_serves_all_models_as_new_actors_would(sweep, inline, out, tmp_path, gpus):
    inline.nodes = [Node("only", 4, gpus, 80 * GIB)]
    sweep()
    assert (len(inline.launched), inline.actors) == (gpus or 1, [])
    assert (loaded(tmp_path, "swap"), len(loaded(tmp_path, "close"))) == ("abc"[gpus or 1 :], gpus or 1)
    sweep(engine=ENGINE, out=tmp_path / "cold")
    assert len(inline.launched) == (gpus or 1) + 3
    assert_frame_equal(read_trials(out), read_trials(tmp_path / "cold"))


def test_a_warm_actor_makes_way_for_a_model_that_needs_another_slot_or_engine(sweep, inline):
    inline.nodes = [Node("only", 4, 2, 80 * GIB)]
    sweep(a={"tensor_parallel": 2}, b={"tensor_parallel": 2, "engine": ENGINE})
    assert [(actor.model.label, actor.slot.gpus) for actor in inline.launched] == [
        ("a", 2),
        ("b", 2),
        ("c", 1),
    ]


def test_an_actor_that_no_model_takes_gives_its_gpu_back(sweep, inline):
    inline.nodes, alive = [Node("only", 4, 2, 80 * GIB)], []
    inline.on_wait = lambda: inline.clock and alive.append([actor.model.label for actor in inline.actors])
    sweep("ab", b={"engine_args": {"fault": "hang"}})
    assert ["b"] in alive[:3]


@pytest.mark.parametrize("how", ["refuse", "raise", "die", "hang"])
def test_a_swap_that_fails_costs_only_a_new_actor(sweep, out, tmp_path, how):
    printed = sweep(b={"engine_args": {"swap": how}}).stderr
    assert (loaded(tmp_path, "load"), loaded(tmp_path, "swap")) == ("ab", "c")
    assert counts(out)["computed"] == 3 * 96
    assert "replacing" not in printed


def test_a_bad_checkpoint_fails_alone_as_it_would_in_a_new_actor(sweep, inline, out, tmp_path):
    sweep(b={"engine_args": {"fault": "load"}}, status=3)
    ((label, error),) = json.loads((out / "run.json").read_text())["failed_models"].items()
    assert (label, "these weights are corrupt" in error) == ("b", True)
    assert (loaded(tmp_path, "load"), counts(out)["computed"], inline.actors) == ("ac", 2 * 96, [])


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"engine_args": {"fault": "stumble"}}, 0),
        ({"engine_args": {"poison": ["Speaker 2:", "nan"]}}, 3),
        ({"trust_remote_code": True}, 0),
    ],
    ids=str,
)
def test_an_actor_that_has_failed_or_run_foreign_code_is_not_reused(sweep, tmp_path, settings, status):
    sweep(a=settings, status=status)
    assert (loaded(tmp_path, "load"), loaded(tmp_path, "swap")) == ("ab", "c")


def test_each_model_reads_another_of_the_next_ones_ahead(sweep, inline, tmp_path):
    inline.nodes = [Node("only", 4, 2, 80 * GIB)]
    sweep("abcd")
    read = [[each.name for each in actor.upcoming] for actor in inline.launched]
    assert read == [[str(tmp_path / "c")], [str(tmp_path / "d")]]


def test_reading_ahead_reads_all_the_weights_and_leaves_faults_to_the_load(stub, monkeypatch):
    sent, send = [], files.os.sendfile
    monkeypatch.setattr(files.os, "sendfile", lambda *args: sent.append(send(*args)) or sent[-1])
    found, weights = files.locate(str(stub)), stub / "model.safetensors"
    found.read_ahead()
    size = weights.stat().st_size
    weights.unlink()
    found.read_ahead()
    assert sum(sent) == size


def test_checkpoints_are_hashed_side_by_side_and_once(sweep, monkeypatch):
    together, digest, hashed = threading.Barrier(3, timeout=30), files.file_digest, []

    def hash_together(file, how):
        if file.name.endswith(".safetensors"):
            hashed.append(file.name)
            together.wait()
        return digest(file, how)

    monkeypatch.setattr(files, "_LARGE_FILE", 0)
    monkeypatch.setattr(files, "_HASHED_AT_ONCE", 3)
    monkeypatch.setattr(files, "file_digest", hash_together)
    sweep()
    assert len(hashed) == len(set(hashed)) == 3
