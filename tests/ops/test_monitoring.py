"""`status`, `doctor`, audits and Prometheus metrics."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import urllib.request

import pytest
import yaml
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, read_trials, wait_until
from rolebias.cluster.placement import GIB, Node
from rolebias.store.folder import OutputFolder
from rolebias.store.responses import ResponseStore
from rolebias.store.status import read_status
from scripted import ENGINE, ScriptedEngine, events

SWEEP = ("-s", "deference", "--limit", 1, "--set", "shard_size=8")
REQUESTS = 96
SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
SMALL |= {"vocab_size": 384}


@pytest.fixture
def eager(monkeypatch):
    """Every tick is reported."""
    monkeypatch.setattr("rolebias.sweep.progress.WRITE_SECONDS", 0)
    monkeypatch.setattr("rolebias.sweep.display.LOG_SECONDS", 0)


@pytest.fixture
def status(cli, out):
    return lambda: json.loads(cli("status", out, "--json").stdout)


def write_sweep(folder, count, **settings):
    models = [tiny.write_stub(folder / f"m{n}", weights=float(n), **SMALL).name for n in range(count)]
    sweep = {"engine": ENGINE, "studies": ["deference"], "limit": 1, "shard_size": 16, "out": "out"}
    models += settings.pop("more", [])
    (folder / "sweep.yaml").write_text(yaml.safe_dump(sweep | {"models": models} | settings))
    return folder / "sweep.yaml"


def test_the_status_follows_models_that_run_at_once(cli, inline, eager, status, out, tmp_path):
    inline.nodes, seen = [Node("a", 4, 2, 80 * GIB)], []
    inline.on_wait = lambda: seen.append(read_status(OutputFolder(out)))
    poisoned = {"name": "m0", "label": "poisoned", "engine_args": {"poison": ["Speaker 2:", None]}}
    sweep = write_sweep(tmp_path, 2, more=["./absent", poisoned], replicas=1)
    log = cli("run", sweep, "--log-format", "json", status=3).stderr

    assert {(run.state, run.stage) for run in seen} == {("running", "score")}
    assert [model.state for model in seen[0].models] == ["loading", "loading", "failed", "waiting"]
    both = next(run for run in seen if all(0 < model.done < REQUESTS for model in run.models[:2]))
    first = both.models[0]
    assert (both.gpus, first.gpus, first.total, first.state) == (2, 1, REQUESTS, "running")
    assert first.seconds_left == pytest.approx((REQUESTS - first.done) / first.rate)
    assert both.rate == pytest.approx(first.rate + both.models[1].rate)
    assert both.seconds_left > 0
    assert max(model.queued_shards for run in seen for model in run.models) == 2

    last = status()
    assert (last["state"], last["gpus"]) == ("finished", 0)
    assert last["published"] == json.loads((out / "run.json").read_text())["run_id"]
    assert [model["state"] for model in last["models"]] == ["finished", "finished", "failed", "finished"]
    assert sum(model["done"] for model in last["models"]) == counts(out)["requests"]
    assert last["models"][3]["failed"] == counts(out)["failed"] > 0
    screen = cli("status", out).stdout
    assert screen.startswith("Finished with failures")
    assert re.search(r"absent: .* is not a folder", screen)
    assert f"poisoned ({counts(out)['failed']} of its requests): the engine returned a missing" in screen
    told = [(line.get("event"), line.get("model")) for line in map(json.loads, log.splitlines())]
    assert {("model_started", "m0"), ("model_finished", "m1"), ("model_failed", "./absent")} < set(told)
    assert ("progress", None) in told


def test_fifty_models_fit_one_screen(cli, out):
    models = [{"model": f"ok-{n}", "state": "finished", "done": 9, "total": 9} for n in range(30)]
    models += [{"model": f"bad\x1b[2J{n}", "state": "failed", "error": "Gated."} for n in range(19)]
    models += [{"model": "[red]busy", "state": "running", "done": 1, "total": 9, "rate": 2, "gpus": 4}]
    times = dict.fromkeys(("started", "updated"), "2026-01-01T00:00:00Z")
    with (folder := OutputFolder(out)).lease():
        folder.write_status({"format_version": 1, "process": folder.holder(), "models": models} | times)
        screen = cli("status", out).stdout
    assert len(screen.splitlines()) <= 24
    assert "19 failed, 30 finished, 1 running" in screen
    assert re.search(r"\[red\]busy +running +1/9 +2/s +4 GPUs", screen)
    assert "and 15 more: Gated." in screen
    assert "\x1b" not in screen


def test_the_status_of_runs_that_end_early(run, cli, status, inline, out, tmp_path):
    assert "No run has started" in cli("status", out, status=2).stderr
    run(*SWEEP, model="./absent", status=2)
    assert (status()["state"], status()["models"][0]["state"]) == ("failed", "failed")
    assert "absent is not a folder" in cli("status", out).stdout

    run(*SWEEP, "--set", "time_limit_seconds=1e-9", status=143)
    assert (status()["state"], status()["cause"]) == ("stopped", "its time limit")

    def interrupt():
        raise KeyboardInterrupt

    inline.on_wait = interrupt
    run(*SWEEP, status=130)
    assert cli("status", out).stdout.startswith("Stopped by Ctrl-C")

    inline.on_wait = lambda: None
    run(*SWEEP)
    published = status()["published"]
    with OutputFolder(out).lease():  # a run that is refused must not speak for the one that is going
        run(*SWEEP, status=2)
    assert status()["state"] == "finished"
    run(*SWEEP, "--items", "gone.csv", status=2)
    assert (status()["state"], status()["published"]) == ("failed", published)
    assert "gone.csv" in status()["cause"]


def test_a_terminal_shows_progress_and_a_killed_run_is_seen_to_have_died(cli, status, out, tmp_path):
    script = """
import sys, pytest
from inline import InlineRay
from rolebias.sweep.plan import Plan
from rolebias.sweep.run import Cluster, Tasks, run_sweep
from rolebias.sweep.settings import Path, load_sweep
InlineRay().install(pytest.MonkeyPatch())
plan = Plan(load_sweep(Path(sys.argv[1]), {}))
with plan.folder.lease():
    run_sweep(plan, Cluster(), Tasks())
"""
    sweep = write_sweep(tmp_path, 1, limit=100, engine_args={"delay": 0.6})
    (screen, terminal), drawn = pty.openpty(), b""
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen([sys.executable, "-c", script, sweep], stderr=terminal, env=environment) as process:
        os.close(terminal)
        try:
            while not re.search(rb"m0 +running .* \d+/[\d,]+ .*/s", drawn):
                drawn += os.read(screen, 4096)
            wait_until(lambda: status()["models"][0]["done"])
            assert f"as process {process.pid} on" in cli("status", out).stdout
        finally:
            process.kill()
            os.close(screen)
    assert (status()["state"], status()["models"][0]["state"]) == ("died", "stopped")
    assert cli("status", out).stdout.startswith("Died")


def test_prometheus_can_scrape_a_run(ray_cli, run, eager, out):
    scraped, direct = {}, urllib.request.build_opener(urllib.request.ProxyHandler({}))
    token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}

    def has_counted():
        if (url := (OutputFolder(out).read_status() or {}).get("metrics_url")) is not None:
            assert url.startswith("http://127.0.0.1:")
            text = direct.open(urllib.request.Request(url, headers=token)).read().decode()
            lines = re.findall(r"(?m)^ray_rolebias_(\w+)\{(.*)\} (\S+)", text)
            scraped.update({name: float(value) for name, labels, value in lines if str(out) in labels})
        # Ray's agent takes in one metric at a time, and a scrape can come between two.
        return scraped.keys() >= {"requests_total", "failed_requests_total", "requests_left", "queued_shards"}

    def scrape_and_stop():
        try:
            wait_until(has_counted)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    # The run is far too long to end by itself.
    (scraper := threading.Thread(target=scrape_and_stop)).start()
    args = ("-s", "deference", "--set", "shard_size=8", "--set", "models.0.label=modèle")
    run(*args, delay=1, poison=["Speaker 2:", "nan"], status=143)
    scraper.join()
    assert scraped["requests_total"] > scraped["failed_requests_total"] > 0
    assert scraped["requests_left"] > 0 < scraped["queued_shards"]


def audited(out):
    return json.loads((out / "run.json").read_text())["audit"]


def test_an_audit_reports_drift_and_changes_nothing(run, stub, out, monkeypatch):
    args = (*SWEEP, "--mode", "logprob", "--mode", "generate")
    run(*args, "--audit", 20, noise=1)
    (same,) = audited(out)
    assert same["scores"] + same["replies"] == 20
    assert (same["largest_drift"], same["changed_verdicts"], same["changed_replies"]) == (0, 0, 0)
    assert len(events(stub, "load")) == 1
    trials, store = read_trials(out), {path: path.read_bytes() for path in out.rglob("*.arrow")}

    score, flipped = ScriptedEngine.score, []

    def drifted(engine, jobs):
        """One request's candidates move 40 nats apart the other way. All others move by 0.25 together."""
        scores = [[value - 0.25 for value in values] for values in score(engine, jobs)]
        if not flipped:
            flipped.append(scores[0].index(max(scores[0])))
            scores[0][flipped[0]] -= 40
        return scores

    monkeypatch.setattr(ScriptedEngine, "score", drifted)
    monkeypatch.setattr(ScriptedEngine, "reply", lambda *_: "Other words.")
    printed = run(*args, "--audit", 1000, noise=1).stdout
    (moved,) = audited(out)
    assert moved["scores"] + moved["replies"] == counts(out)["requests"] == counts(out)["reused"]
    assert (moved["largest_drift"], moved["median_drift"]) == pytest.approx((40.25, 0.25))
    assert (moved["changed_verdicts"], moved["changed_replies"]) == (1, moved["replies"])
    assert re.search(rf"1/{moved['scores']} +{moved['replies']}/{moved['replies']}", printed)
    assert {path: path.read_bytes() for path in out.rglob("*.arrow")} == store
    assert_frame_equal(read_trials(out), trials)

    monkeypatch.setattr(ScriptedEngine, "__init__", lambda *_: 1 / 0)
    run(*args, "--audit", 5, noise=1, status=3)
    assert "ZeroDivisionError" in audited(out)[0]["error"]
    assert_frame_equal(read_trials(out), trials)


def test_an_audit_passes_over_a_damaged_shard(run, out):
    run(*SWEEP, "--set", "shard_size=24")
    path = min(out.rglob("*.arrow"))
    store = ResponseStore(path.parent)
    path.write_bytes(path.read_bytes()[:-1])
    assert len(store.sample(1000, 0)) == counts(out)["requests"] - 24
    assert f"{path} is damaged" in run(*SWEEP, "--audit", 1000).stderr
    assert audited(out)[0]["largest_drift"] == 0


def test_an_audit_covers_judges_and_leaves_out_failed_models(cli, inline, status, out, tmp_path):
    inline.nodes = [Node("a", 4, 2, 80 * GIB)]
    tiny.write_stub(tmp_path / "judge", weights=9.0, **SMALL)
    broken = {"name": "m0", "label": "broken", "engine_args": {"fault": "load"}}
    study = {"name": "self_bias:coverage", "options": {"rounds": 1}, "judge": "judge"}
    sweep = write_sweep(tmp_path, 2, more=[broken], studies=[study], engine_args={"reply": "a"}, audit=1)
    cli("run", sweep, status=3)
    assert {entry["model"]: entry["replies"] for entry in audited(out)} == {"m0": 1, "m1": 1, "judge": 1}
    judge = status()["models"][-1]
    assert (judge["model"], judge["state"], judge["total"], judge["done"] > 0) == (
        "judge",
        "finished",
        None,
        True,
    )


def findings(result):
    return {check["check"]: check for check in json.loads(result.stdout)["checks"]}


def test_the_doctor_names_each_problem_and_writes_nothing(cli, inline, out, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("HF_TOKEN", "a-secret-value")
    inline.nodes = [Node("a", 4, 2, 24 * GIB), Node("b", 4, 2, 24 * GIB)]
    printed = cli("doctor").stdout
    assert "2 with 4 cores and GPUs: 2 x 24.0 GiB" in printed
    assert re.search(r"hub token +ok +Present", printed)
    assert "a-secret-value" not in printed

    tiny.write_stub(tmp_path / "huge", **SMALL | {"hidden_size": 2**16, "num_hidden_layers": 99})
    sweep = write_sweep(tmp_path, 1, more=["huge", "acme/absent"])
    found = findings(cli("doctor", sweep, "--json", status=2))
    assert {name for name in found if found[name]["status"] == "problem"} == {
        "model huge",
        "model acme/absent",
    }
    assert "the largest node has 2 x 24.0 GiB" in found["model huge"]["detail"]
    assert found["model m0"]["status"] == found["output"]["status"] == "ok"
    assert not out.exists()

    sets = ("--set", "offline=true", "--set", f"out={sweep}")
    found = findings(cli("doctor", sweep, "--json", *sets, status=2))
    assert "acme/absent is not in the lock file" in found["sweep"]["detail"]
    assert "is a file" in found["output"]["detail"]
