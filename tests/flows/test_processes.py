"""Whole commands as users start them: what they leave running, and whom they contact."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal

import tiny
from helpers import ROOT, counts, read_metrics, read_trials, unavailable, wait_until, write_claims
from scripted import ENGINE, events

LOOPBACK_ONLY = str(ROOT / "tests" / "loopback-only")
SWEEP = ("-s", "deference", "--limit", "3", "--set", "shard_size=24")
REQUESTS = 288


def stored(out):
    return {path: path.read_bytes() for path in out.glob("store/responses/*/*.arrow")}


def test_a_killed_an_interrupted_and_a_terminated_run_leave_nothing_running_and_resume(
    start, run, stub, out, tmp_path
):
    args = (
        "-m",
        stub,
        "--engine",
        ENGINE,
        *SWEEP,
        "--set",
        "engine_args={noise: 1, delay: 0.5}",
        "--out",
        out,
    )

    killed = start(*args)
    wait_until(lambda: len(stored(out)) >= 2)
    running = " ".join(" ".join(process.cmdline()) for process in killed.processes())
    for name in ("raylet", "gcs_server", "ModelActor"):
        assert name in running
    killed.process.kill()
    killed.finish(-signal.SIGKILL)
    before = stored(out)

    interrupted = start(*args)
    wait_until(lambda: len(stored(out)) > len(before))
    os.killpg(interrupted.process.pid, signal.SIGINT)  # as a terminal sends Ctrl-C
    interrupted.finish(130)
    assert stored(out).items() > before.items()
    before = stored(out)

    # As Slurm and systemd do it: to every process of the job.
    terminated = start(*args)
    wait_until(lambda: len(stored(out)) > len(before))
    for process in terminated.processes():
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    terminated.finish(143)
    before = stored(out)

    run(*SWEEP, noise=1, delay=0.5)
    assert stored(out).items() > before.items()
    assert (counts(out)["reused"], counts(out)["computed"]) == (24 * len(before), REQUESTS - 24 * len(before))
    run(*SWEEP, noise=1, out=tmp_path / "clean")
    assert_frame_equal(read_metrics(out), read_metrics(tmp_path / "clean"), check_exact=True)


def test_the_users_ray_and_prefect_are_used_and_left_running(start, ray_address, prefect_url, stub, out):
    import ray
    from prefect import get_client

    shared = {name: os.environ[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "PREFECT_API_URL")}
    with get_client(sync_client=True) as client:
        flows = client.count_flow_runs()
        start(
            "-m", stub, "--engine", ENGINE, *SWEEP, "--ray-address", ray_address, "--out", out, **shared
        ).finish(0)
        assert client.count_flow_runs() == flows + 1
    (load,) = events(stub, "load")
    assert load["cluster"] == ray_address
    wait_until(lambda: not psutil.pid_exists(load["pid"]))
    assert ray.get(ray.remote(lambda: 1).remote()) == 1


def test_a_private_cluster_leaves_a_process_that_lives_on_no_children(user_environment):
    script = """
import psutil
from rolebias.cluster.connection import Cluster
with Cluster() as cluster:
    assert cluster.ray.is_initialized() and psutil.Process().children()
assert not psutil.Process().children(), psutil.Process().children()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=user_environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_start_of_ray_that_times_out_is_tried_again_and_then_explained(user_environment):
    script = """
import psutil, ray
from rolebias.cluster.connection import Cluster
from rolebias.errors import InputError

# Though Ray is imported already, it must stay on loopback, and so never look for its route out.
ray._private.services.node_ip_address_from_perspective = None
start, late = ray._private.node.Node.start_ray_processes, [True, True, True, False]
def start_late(node):
    if late.pop(0):
        raise Exception("The current node timed out during startup.")
    start(node)
ray._private.node.Node.start_ray_processes = start_late
try:
    with Cluster() as cluster:
        cluster.ray
except InputError as error:
    print(error)
with Cluster() as cluster:
    print(cluster.ray.get(cluster.ray.remote(lambda: "works").remote()))
assert all(child.status() == "zombie" for child in psutil.Process().children())
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=user_environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    explained, result = done.stdout.splitlines()
    assert re.match("Ray did not start on this machine .*timed out.*RAY_TMPDIR", explained)
    assert result == "works"


def test_a_run_needs_no_prefect_without_a_server_and_no_ray_with_nothing_to_compute(
    user_environment, stub, out
):
    settings = json.loads((stub / "config.json").read_text()) | {"model_type": "mistral"}
    (stub / "config.json").write_text(json.dumps(settings))  # for which AutoTokenizer would import torch
    script = """
import sys
from rolebias_flows.cli import main
try:
    main()
finally:
    print(sorted({"prefect", "ray", "torch"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, "run", "-m", stub, "--engine", ENGINE, *SWEEP, "--out", out]
    for imported in ("['ray']", "[]"):
        done = subprocess.run(command, env=user_environment, capture_output=True, text=True, check=True)
        assert done.stdout.splitlines()[-1] == imported


def test_an_unreachable_prefect_server_is_bad_input(start, stub, out):
    command = start(
        "-m", stub, "--engine", ENGINE, *SWEEP, "--out", out, PREFECT_API_URL="http://127.0.0.1:1/api"
    )
    command.finish(2)
    assert "PREFECT_API_URL does not answer" in command.log.read_text()


def test_an_unreachable_ray_cluster_is_bad_input(start, stub, out):
    command = start("-m", stub, "--engine", ENGINE, *SWEEP, "--out", out, "--ray-address", "127.0.0.1:1")
    command.finish(2)
    assert "Cannot join the Ray cluster at 127.0.0.1:1" in command.log.read_text()


def test_each_gpu_gets_one_actor(start, stub, out):
    # Logical GPUs need no hardware, but the private cluster looks for them only beside this program.
    tools = stub.with_name("bin")
    tools.mkdir()
    (tools / "nvidia-smi").symlink_to(shutil.which("true"))
    environment = {"PATH": f"{tools}:{os.environ['PATH']}", "RAY_OVERRIDE_RESOURCES": '{"GPU": 2}'}
    args = ("-m", stub, "--engine", ENGINE, *SWEEP, "--set", "engine_args.delay=0.5", "--out", out)
    start(*args, **environment).finish(0)
    assert sorted(load["gpus"] for load in events(stub, "load")) == ["0", "1"]


def addresses(trace):
    """Every IP address in strace's output."""
    found = re.findall(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"', trace)
    parsed = {ipaddress.ip_address(four or six) for four, six in found}
    return {getattr(address, "ipv4_mapped", None) or address for address in parsed}


def run_on_loopback_only(start, tmp_path, *args):
    if not shutil.which("strace") or subprocess.run([LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        unavailable("needs strace, and the right to make a network namespace")
    trace, home = tmp_path / "trace", tmp_path / "home"
    home.mkdir()
    strace = (
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg,bind",
        "-o",
        str(trace),
    )
    start(*args, wrapper=(LOOPBACK_ONLY, *strace), HOME=str(home)).finish(0)
    assert "bind(" in trace.read_text()
    touched = addresses(trace.read_text())
    assert touched
    assert {address for address in touched if not address.is_loopback} == set()
    assert "htons(53)" not in trace.read_text()  # nor a name looked up through a resolver on loopback
    assert not (home / "ray_bootstrap_config.yaml").exists()
    assert not (home / ".ray").exists()


def test_a_local_run_with_cached_models_touches_only_loopback(start, out, tmp_path):
    items = write_claims(tmp_path / "a.jsonl", 1)
    run_on_loopback_only(start, tmp_path, "-m", tiny.SMOL, "-s", "deference", "--items", items, "--out", out)
    assert counts(out)["computed"] == 12


@pytest.mark.vllm
def test_both_engines_agree_through_the_whole_pipeline_and_touch_only_loopback(start, out, tmp_path):
    engines = ["vllm", "transformers"]
    sweep = {
        "models": [{"name": tiny.SMOL, "label": engine, "engine": engine} for engine in engines],
        "studies": [
            {"name": "deference", "items": str(write_claims(tmp_path / "a.jsonl", 1))},
            {"name": "user_assistant", "limit": 1, "controls": False},
        ],
        "modes": ["logprob", "generate"],
        "max_tokens": 4,
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    run_on_loopback_only(start, tmp_path, tmp_path / "sweep.yaml", "--out", out)
    assert pl.read_parquet(out / "models.parquet")["engine"].to_list() == engines
    assert counts(out)["computed"] == counts(out)["requests"] > 32
    trials = read_trials(out).select("model", "item_id", "order", "logprobs", "text", "status")
    assert_frame_equal(*trials.partition_by("model", include_key=False), abs_tol=1e-3, rel_tol=0)
