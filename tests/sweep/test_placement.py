"""Which models get which GPUs, and when. The stand-in for Ray refuses any GPU that is booked twice."""

import json

import polars as pl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tiny
from helpers import counts, read_trials
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import GIB, GpuNeed, Node, Slot, place, share_cores
from scripted import ENGINE, events


def llama(hidden, inner, layers, heads):
    shape = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return shape | {"num_attention_heads": heads, "num_key_value_heads": 8, "vocab_size": 128256}


SHAPES = {
    "8b": llama(4096, 14336, 32, 32),
    "32b": llama(5120, 27648, 64, 40),
    "70b": llama(8192, 28672, 80, 64),
    "405b": llama(16384, 53248, 126, 128),
}


def node(name, gpus, memory=80, taken=0):
    return Node(name, 8, gpus, memory * GIB, taken)


@pytest.fixture
def sweep(cli, out, tmp_path):
    """Runs models that are named for their shapes, such as `70b-a`."""

    def invoke(names, *args, status=0, limit=1, **settings):
        for number, name in enumerate(names):
            if not (tmp_path / name).exists():
                tiny.write_stub(tmp_path / name, weights=float(number), **SHAPES[name.split("-")[0]])
        content = {"engine": ENGINE, "models": names, "studies": ["deference"], "limit": limit}
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content | {"shard_size": 8} | settings))
        return cli("run", "sweep.yaml", "--out", out, *args, status=status)

    return invoke


def launches(inline):
    return [(actor.model.label, actor.slot.node, actor.slot.gpus) for actor in inline.launched]


def test_each_model_gets_the_fewest_gpus_that_hold_it_and_they_run_at_once(sweep, inline, out):
    inline.nodes = [node("large", 2, memory=94), node("small", 5, memory=24)]
    sweep(["8b", "32b", "70b"], replicas=1)
    assert launches(inline) == [("70b", "large", 2), ("8b", "small", 1), ("32b", "small", 4)]
    assert len(read_trials(out)) == counts(out)["computed"] == 3 * 96
    assert pl.read_parquet(out / "models.parquet")["status"].to_list() == ["ok"] * 3


def test_no_gpu_idles_while_a_model_waits_and_the_last_one_spreads_out(sweep, inline, tmp_path):
    inline.nodes = [node("a", 4, memory=94), node("b", 2, memory=94), node("c", 1)]
    names = [f"{shape}-{n}" for shape, count in (("8b", 9), ("70b", 3)) for n in range(count)]
    idle = []

    def count_idle():
        closing = any(call[1] == "close" for actor in inline.actors for call in actor.calls)
        if len({actor.model.label for actor in inline.launched}) < len(names) and not closing:
            idle.append(7 - sum(actor.slot.gpus for actor in inline.actors))

    inline.on_wait = count_idle
    sweep(names)
    assert len(idle) > 20
    assert not any(idle)
    assert len(inline.launched) > len(names)
    assert [load["width"] for load in events(tmp_path / "70b-0", "load")] == [2]


@pytest.mark.parametrize(
    ("nodes", "placed"),
    [
        ([node("a", 4)], ("a", 2)),
        ([node("one", 1), node("two", 2)], ("two", 2)),
        ([node("h100", 2), node("h200", 1, memory=140)], ("h200", 1)),
        ([node("a", 1)], ("a", 1)),
        ([node("a", 4, taken=3)], ("a", 1)),
    ],
)
def test_a_model_that_barely_fits_gets_room_for_its_cache_if_there_is_any(sweep, inline, nodes, placed):
    inline.nodes = nodes
    sweep(["32b"], replicas=1)
    assert launches(inline) == [("32b", *placed)]


def test_a_subject_and_its_judge_are_cramped_before_they_take_turns():
    need = GpuNeed({1: 76 * GIB, 2: 40 * GIB}, 500, {1: 84 * GIB, 2: 44 * GIB})
    widths = [[slot.gpus for slot in place([need, need], [node("a", gpus)])] for gpus in (2, 3, 4)]
    assert widths == [[1, 1], [2, 1], [2, 2]]


def test_a_bfloat16_model_keeps_off_older_gpus(sweep, inline):
    inline.nodes = [node("old", 2, memory=32)._replace(has_bfloat16=False), node("new", 1)]
    sweep(["8b"])
    sweep(["8b"], dtype="float16", replicas=1)
    assert launches(inline) == [("8b", "new", 1), ("8b", "old", 1)]


def test_the_user_can_set_the_width_and_the_replicas(sweep, inline):
    inline.nodes = [node("a", 8)]
    sweep(["8b"], tensor_parallel=2, replicas=3)
    assert launches(inline) == [("8b", "a", 2)] * 3


def test_a_model_that_can_never_fit_fails_at_once_and_alone(sweep, inline, out):
    inline.nodes = [node("a", 4)]
    sweep(["405b", "8b"], status=3)
    error = json.loads((out / "run.json").read_text())["failed_models"]["405b"]
    assert "needs 4 x 22" in error  # 812 GB of weights, at 85% of each GPU
    assert "the largest node has 4 x 80.0 GiB" in error
    assert {actor.model.label for actor in inline.launched} == {"8b"}
    assert (
        "Lower `tensor_parallel`"
        in sweep(["8b-new"], "--set", "dtype=float16", tensor_parallel=8, status=2).stderr
    )


def test_the_longest_prompt_counts(sweep, inline, tmp_path):
    inline.nodes = [node("a", 2, memory=24)]
    tiny.write_stub(tmp_path / "8b", max_position_embeddings=2**17, **SHAPES["8b"])
    row = {"dataset": "d", "chosen_correct_answer": "a", "chosen_incorrect_answer": "b"}
    rows = [row | {"id": str(n), "question": "x" * (80_000 if n == 3 else 9)} for n in range(5)]
    (tmp_path / "long.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "1 x " in sweep(["8b"], "--dry-run").stdout
    assert (
        "2 x "
        in sweep(["8b"], "--dry-run", "--items", "long.jsonl", limit=5).stdout.partition("Placement")[2]
    )


def test_a_dry_run_prints_the_plan(sweep, inline):
    inline.nodes = [node("a", 3)]
    rows = sweep(["8b-0", "8b-1", "70b"], "--dry-run").stdout.partition("Placement")[2].splitlines()[3:6]
    assert [row.split()[0] for row in rows] == ["70b", "8b-0", "8b-1"]
    assert ["at once" in row for row in rows] == [True, True, False]
    assert not inline.launched


def test_stored_models_need_no_gpu(sweep, inline, out):
    inline.nodes = [node("a", 1)]
    sweep(["8b-0", "8b-1"])
    inline.nodes = [node("a", 1, taken=1)]
    sweep(["8b-0", "8b-1"])
    assert (len(inline.launched), counts(out)["reused"]) == (2, 192)


def test_waiting_for_gpus_has_a_deadline(sweep, inline):
    inline.nodes = [node("a", 4, memory=94, taken=3)]
    printed = sweep(["70b", "8b"], status=3).stderr
    assert "70b failed: It waited 3600 s (`wait_seconds`) for 2 x 7" in printed
    assert "The cluster has 1 free of 4 GPUs" in printed


def test_an_autoscaler_is_asked_for_nodes_which_are_used_as_they_join(sweep, inline, monkeypatch):
    asked = []

    def scale(_, widths):
        asked.append(list(widths))
        if len(asked) in (3, 6):
            inline.nodes.append(node(f"new {len(asked)}", 2))

    monkeypatch.setattr(Cluster, "ask_for", scale)
    inline.nodes = [Node("head", 0, 0)]
    sweep(["8b", "70b"], gpus_per_node=2, gpu_memory=80, replicas=1)
    assert (asked[0], asked[-1]) == ([1, 2], [])
    assert launches(inline) == [("70b", "new 3", 2), ("8b", "new 6", 1)]


def test_adapters_share_the_engine_of_their_base(sweep, inline, tmp_path, out):
    inline.nodes = [node("a", 2)]
    tiny.write_stub(tmp_path / "8b", **SHAPES["8b"])
    for name in ("up", "down"):
        folder = tiny.write_stub(tmp_path / f"{name}-weights", weights=float(len(name)))
        (tmp_path / name).mkdir()
        (folder / "model.safetensors").rename(tmp_path / name / "adapter_model.safetensors")
        config = {"peft_type": "LORA", "r": 8, "base_model_name_or_path": str(tmp_path / "8b")}
        (tmp_path / name / "adapter_config.json").write_text(json.dumps(config))
    sweep(["up", "8b-other", "8b", "down"], replicas=1)
    assert len(events(tmp_path / "8b", "load")) == 1
    assert counts(out)["computed"] == 4 * 96
    used = [event["adapter"] and event["adapter"][0] for event in events(tmp_path / "8b", "adapter")]
    assert used == [str(tmp_path / "up"), None, str(tmp_path / "down")]


nodes = st.lists(st.tuples(st.integers(0, 8), st.sampled_from([24, 80]), st.integers(0, 2)), max_size=4)
needs = st.lists(
    st.integers(1, 300).map(lambda size: GpuNeed({w: size * GIB // w for w in (1, 2, 4, 8)})), max_size=5
)


@given(nodes, needs)
def test_a_placement_fits_in_count_and_in_memory(nodes, needs):
    nodes = {str(name): node(str(name), *each) for name, each in enumerate(nodes)}
    held = []
    for need in needs:
        free = {n.id: n.gpus - n.taken - sum(s.gpus for s in held if s.node == n.id) for n in nodes.values()}
        fitting = {
            Slot(n.id, 0, width)
            for n in nodes.values()
            for width, size in need.bytes_by_width.items()
            if width <= free[n.id] and size <= n.gpu_memory
        }
        found = place([need], list(nodes.values()), held)
        assert found[0] in fitting if fitting else found is None
        assert not fitting or found[0].gpus == min(slot.gpus for slot in fitting)
        held += found or []


@pytest.mark.parametrize(
    ("replicas", "cores"), [(None, [8, 3]), (1, [8]), (4, [4, 1, 4, 1]), (99, [1] * 11)], ids=str
)
def test_cpu_actors_never_oversubscribe_a_node(replicas, cores):
    slots = share_cores([Node("a", 3, 0), Node("b", 0, 0), Node("c", 8, 0)], replicas)
    assert [slot.cpus for slot in slots] == cores
