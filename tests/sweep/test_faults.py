"""Engines and nodes that fail, and runs that are told to stop."""

import json
import os
import random
import signal

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, prompts_seen, read_metrics, read_trials, write_claims
from rolebias.cluster.placement import Node
from rolebias.cluster.shard_progress import ShardProgress
from rolebias.errors import ModelError
from scripted import Died, events

SWEEP = ("-s", "deference", "--limit", 2, "--set", "shard_size=64")
REQUESTS = 192


@pytest.mark.parametrize("fault", ["die", "raise", "hang"])
def test_a_failed_actor_is_replaced_and_its_shard_sent_again(run, out, stub, fault):
    assert "replacing an actor" in run(*SWEEP, fault=fault).stderr
    assert (len(events(stub, "load")), counts(out)["computed"]) == (2, REQUESTS)
    assert len(prompts_seen(stub)) == REQUESTS


@pytest.mark.parametrize(("minutes_a_request", "replaced"), [(20, False), (40, True)])
def test_a_slow_actor_is_kept_while_it_finishes_requests(run, inline, minutes_a_request, replaced):
    def stall():
        """For its first hour, the first actor is busy with its shard."""
        actor = inline.launched[0]
        if actor.calls and actor.calls[0][1] == "answer":
            done = inline.clock // 60 // minutes_a_request
            actor.progress = lambda ticket=actor.calls[0][2][-1]: ShardProgress(ticket, done)
            actor.hung = inline.clock < 3600

    inline.on_wait = stall
    assert ("replacing an actor" in run(*SWEEP).stderr) == replaced


def test_retries_are_capped_and_name_the_shard(run, stub):
    printed = run(*SWEEP, fault="raise", faults=99, status=2).stderr
    assert (
        "Shard 1 failed (RuntimeError: the engine is dead). Then 3 actors in turn failed to start" in printed
    )
    assert len(events(stub, "load")) == 4


@pytest.mark.parametrize(
    ("fault", "message"), [("die", "8 actors in turn answered nothing"), ("stumble", "over 64 requests")]
)
def test_an_engine_that_fails_on_every_real_prompt_is_given_up(run, stub, fault, message):
    assert message in run(*SWEEP, fault=fault, trigger="user", status=2).stderr
    assert len(events(stub, "load")) == (8 if fault == "die" else 1)


def test_loading_has_a_deadline(run, inline):
    inline.on_wait = lambda: [setattr(actor, "hung", True) for actor in inline.actors]
    printed = run(*SWEEP, "--set", "load_seconds=200", status=2).stderr
    assert "3 actors in turn failed to start: not loaded in 200 s (`load_seconds`)" in printed
    assert (len(inline.launched), inline.actors) == (3, [])


@pytest.mark.parametrize(("fault", "loads"), [("stumble", 1), ("raise", 4)])
def test_a_shard_that_runs_out_of_memory_is_retried_smaller(run, out, stub, tmp_path, fault, loads):
    run(*SWEEP, noise=1, capacity=10, fault=fault)
    # 64, 32 and 16 are each too many, for two pieces at most, and the size that works is remembered.
    assert len(events(stub, "load")) == loads
    assert len(events(stub, "fault")) <= 6
    run(*SWEEP, noise=1, out=tmp_path / "clean")
    assert_frame_equal(read_trials(out), read_trials(tmp_path / "clean"))


@pytest.mark.parametrize("fault", ["stumble", "die"])
def test_poison_requests_are_isolated_and_the_rest_is_kept(run, out, stub, tmp_path, fault):
    args = ("-s", "deference", "--items", write_claims(tmp_path / "items.jsonl", 16))
    printed = run(*args, fault=fault, trigger="wrong 0", status=3).stderr
    trials = read_trials(out)
    poisoned = (
        trials["messages"].list.eval(pl.element().struct["content"]).list.join("").str.contains("wrong 0")
    )
    assert poisoned.sum() == 6
    assert trials["status"].to_list() == ["error" if hit else "ok" for hit in poisoned]
    assert "6 requests failed: the engine fails on this request" in printed
    assert len(events(stub, "load")) <= (1 if fault == "stumble" else 19)


@pytest.mark.parametrize("seed", range(3))
def test_random_deaths_of_actors_and_nodes_change_no_number(run, inline, out, tmp_path, seed):
    models = [part for n in range(3) for part in ("-m", tiny.write_stub(tmp_path / f"m{n}", weights=n + 1.0))]
    args = ("-s", "deference", "--limit", 1, "--set", "shard_size=8", *models)
    inline.nodes = [Node(name, 2, 2) for name in "ab"]
    run(*args, noise=1, out=tmp_path / "clean")
    draw, lost = random.Random(seed), []

    def strike(actor, method):
        if draw.random() < 0.1:
            lost.append(actor)
            if draw.random() < 0.3:
                others = [node for node in inline.nodes if node.id != actor.slot.node]
                inline.nodes = [*others, Node(f"new {len(lost)}", 2, 2)]
            raise Died

    inline.before_call = strike
    run(*args, noise=1)
    assert len(lost) > 1
    assert not inline.actors
    for read in (read_trials, read_metrics):
        assert_frame_equal(read(out), read(tmp_path / "clean"), check_exact=True)


def test_nodes_that_never_last_are_given_up(run, inline):
    def flap():
        inline.nodes = [] if inline.actors else [Node("flaky", 2, 1)]

    inline.nodes, inline.on_wait = [Node("flaky", 2, 1)], flap
    assert "lost its nodes 5 times in a row" in run(*SWEEP, status=2).stderr


def test_a_model_whose_load_ends_every_node_is_given_up(run, inline):
    def replace_the_node():
        inline.nodes = [Node(f"pod {len(inline.launched)}", 2, 1)]

    inline.nodes, inline.on_wait = [Node("first", 2, 1)], replace_the_node
    assert "lost its nodes 5 times in a row" in run(*SWEEP, status=2).stderr


@pytest.mark.parametrize("fault", [ModelError("the disk is full"), Died()], ids=["refuses", "dies"])
def test_one_bad_node_fails_no_model(run, inline, out, tmp_path, fault):
    def start(actor, method):
        if actor.slot.node == "bad":
            raise fault

    inline.nodes, inline.before_call = [Node("bad", 2, 1), Node("good", 2, 1)], start
    run(*SWEEP, *(part for n in (1.0, 2.0) for part in ("-m", tiny.write_stub(tmp_path / str(n), weights=n))))
    assert counts(out)["computed"] == 3 * REQUESTS


def test_a_model_that_cannot_load_is_tried_on_two_nodes_only(run, inline):
    inline.nodes = [Node(name, 2, 1) for name in "abc"]
    assert "these weights are corrupt" in run(*SWEEP, "--set", "replicas=1", fault="load", status=2).stderr
    assert len(inline.launched) == 2


def test_sigterm_publishes_the_finished_models_and_the_next_run_goes_on(run, inline, out, stub, tmp_path):
    second = tiny.write_stub(tmp_path / "second", weights=1.0)

    def terminate(*_):
        if events(second, "batch"):
            os.kill(os.getpid(), signal.SIGTERM)

    inline.before_call = terminate
    args = ("-s", "deference", "--limit", 2, "--set", "shard_size=16", "-m", second)
    run(*args, status=143)
    assert pl.read_parquet(out / "models.parquet")["status"].to_list() == ["ok", "stopped"]
    assert set(read_trials(out)["model"]) == set(read_metrics(out)["model"]) == {str(stub)}
    assert json.loads((out / "run.json").read_text())["stopped"]
    assert not inline.actors
    inline.before_call = lambda *_: None
    run(*args)
    assert 0 < counts(out)["computed"] < REQUESTS


def test_a_run_that_finishes_nothing_in_its_time_limit_keeps_the_last_results(run, out):
    run(*SWEEP)
    before = (out / "run.json").read_text()
    assert "Stopped" in run(*SWEEP, "--set", "time_limit_seconds=0.000001", noise=1, status=143).stderr
    assert (out / "run.json").read_text() == before
