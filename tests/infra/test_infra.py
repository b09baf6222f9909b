"""The files under infra/. Small scripts stand in for Slurm's commands, kubectl and the sweep."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import yaml

from helpers import ROOT, wait_until
from rolebias.sweep.settings import load_sweep
from rolebias_flows.server import quieten_prefect

INFRA = ROOT / "infra"


@pytest.fixture
def start(tmp_path):
    """Runs a script, with each keyword as a shell program on its PATH."""

    def start(command, environment=(), **programs):
        for name, code in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
            (tmp_path / name).chmod(0o755)
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), **dict(environment)}
        return subprocess.Popen(command, cwd=tmp_path, env=variables)

    return start


@pytest.mark.parametrize(
    ("sent", "restarts", "ending", "requeued"),
    [
        (signal.SIGUSR1, 2, 143, True),
        (signal.SIGUSR1, 3, 143, False),
        (signal.SIGUSR1, 0, 0, False),  # it finished just in time
        (signal.SIGTERM, 0, 143, False),  # scancel
    ],
)
def test_a_slurm_job_stops_its_sweep_and_requeues_a_few_times(
    start, tmp_path, sent, restarts, ending, requeued
):
    slurm = {"JOB_ID": 7, "JOB_NUM_NODES": 1, "CPUS_ON_NODE": 3, "RESTART_COUNT": restarts}
    job = start(
        [INFRA / "slurm" / "sweep.sbatch", "my sweep.yaml"],
        {f"SLURM_{name}": str(value) for name, value in slurm.items()} | {"RAY_ADDRESS": "another:6379"},
        scontrol='echo "$@" > scontrol.log',
        rolebias=f"""trap 'sleep 0.1; touch published; exit {ending}' TERM
            printf '%s\\n' "$2" "$RAY_ADDRESS" "$RAY_OVERRIDE_RESOURCES" "$RAY_TMPDIR" > seen.log
            mv seen.log started
            while :; do sleep 0.05; done""",
    )
    wait_until((tmp_path / "started").exists)
    job.send_signal(sent)
    assert job.wait(60) == ending
    assert (tmp_path / "published").exists()
    assert [log.read_text() for log in tmp_path.glob("scontrol.log")] == ["requeue 7\n"] * requeued
    sweep, address, resources, scratch = (tmp_path / "started").read_text().splitlines()
    assert (sweep, address, json.loads(resources)) == ("my sweep.yaml", "local", {"CPU": 3, "GPU": 0})
    assert scratch.startswith("/tmp/")
    assert not os.path.exists(scratch)


THREE_NODES = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NUM_NODES": "3",
    "SLURM_CPUS_ON_NODE": "3",
    "SLURMD_NODENAME": "a",
}
AROUND_RAY = {
    "python": f'exec "{sys.executable}" "$@"',
    "scontrol": "echo NodeAddr=a",
    "getent": "echo 127.0.0.1",
    "scancel": "true",
}


def test_a_slurm_job_of_several_nodes_starts_ray_with_a_token_and_tries_again(start, tmp_path):
    job = start(
        [INFRA / "slurm" / "sweep.sbatch"],
        THREE_NODES,
        **AROUND_RAY,
        ray="""[ -e tried ] || { touch tried; exit 1; }
            cp ~/ray_bootstrap_config.yaml . && mkdir "$RAY_TMPDIR/ray"
            echo 127.0.0.1:9 > "$RAY_TMPDIR/ray/ray_current_cluster"
            exec sleep 60""",
        srun='echo "$RAY_ADDRESS $RAY_AUTH_MODE $RAY_AUTH_TOKEN $*" > srun.log',
        rolebias="until [ -s srun.log ]; do sleep 0.05; done; exit 3",
    )
    assert job.wait(60) == 3
    assert (tmp_path / "ray_bootstrap_config.yaml").exists()  # or the head asks cloud metadata addresses
    assert re.match("127.0.0.1:9 token [0-9a-f]{64} --nodes=2 ", (tmp_path / "srun.log").read_text())


def test_a_cancelled_slurm_job_keeps_its_head_until_the_sweep_has_published(start, tmp_path):
    # In Python, like Ray's own command. A shell would clear the signal mask that it inherits.
    (tmp_path / "ray").write_text(f"""#!{sys.executable}
import os, pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
pathlib.Path("head").write_text(str(os.getpid()))
folder = pathlib.Path(os.environ["RAY_TMPDIR"], "ray")
folder.mkdir()
(folder / "ray_current_cluster").write_text("127.0.0.1:9")
while not os.path.exists("asked"):
    time.sleep(0.05)
pathlib.Path("answered").touch()
time.sleep(600)
""")
    (tmp_path / "ray").chmod(0o755)
    job = start(
        [INFRA / "slurm" / "sweep.sbatch"],
        THREE_NODES,
        **AROUND_RAY,
        srun="exec sleep 600",
        rolebias="""trap 'stopped=1' TERM
            touch started
            until [ "$stopped" ] && [ -e signalled ]; do sleep 0.05; done
            touch asked
            until [ -e answered ]; do kill -0 "$(cat head)" || exit 1; sleep 0.05; done
            exit 143""",
    )
    wait_until((tmp_path / "started").exists)
    for process in (*psutil.Process(job.pid).children(recursive=True), psutil.Process(job.pid)):
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    (tmp_path / "signalled").touch()
    assert job.wait(60) == 143
    assert not psutil.pid_exists(int((tmp_path / "head").read_text()))


@pytest.mark.parametrize(
    ("job", "message", "status"),
    [
        ("SUCCEEDED", "Job finished successfully.", 0),
        ("FAILED", "Job entrypoint command failed with exit code 3, last logs:\nfailed with exit code 9", 3),
        ("FAILED", "Job entrypoint command failed with exit code 143. No logs available.", 143),
        ("RUNNING", "The RayJob has passed the activeDeadlineSeconds.", 1),
    ],
)
def test_the_cron_job_ends_as_its_sweep_did(start, job, message, status):
    launcher = start(
        [INFRA / "kubernetes" / "launch.sh", "rayjob.yaml"],
        {"JOB": job, "MESSAGE": message, "STATE": "nightly/Failed" if status else "nightly/Complete"},
        sleep="touch waited",
        kubectl="""case "$*" in
            *jobDeploymentStatus*) [ -e waited ] && echo "$STATE" ;;
            *jobStatus*) echo "$JOB" ;;
            *message*) echo "$MESSAGE" ;;
            esac""",
    )
    assert launcher.wait(60) == status


@pytest.mark.parametrize(
    ("state", "said"), [("nightly/ValidationFailed", "refuses the RayJob: no such mode"), ("", "was deleted")]
)
def test_a_ray_job_that_will_never_run_is_neither_awaited_nor_retried(start, capfd, state, said):
    launcher = start(
        [INFRA / "kubernetes" / "launch.sh", "rayjob.yaml"],
        {"STATE": state},
        sleep="[ ! -e waited ] && touch waited",
        kubectl="""case "$*" in
            *jobDeploymentStatus*) [ -e waited ] && echo "$STATE" || echo nightly/ ;;
            *message*) echo no such mode ;;
            esac""",
    )
    assert launcher.wait(60) == 2
    assert said in capfd.readouterr().err


def test_the_ray_job_fits_its_sweep_and_asks_for_a_token():
    sweep = load_sweep(INFRA / "kubernetes" / "nightly.yaml", {})
    job = yaml.safe_load((INFRA / "kubernetes" / "rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    (workers,) = cluster["workerGroupSpecs"]
    (container,) = workers["template"]["spec"]["containers"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"\nray=={cluster['rayVersion']}\n" in (INFRA.parent / "constraints" / "vllm.txt").read_text()
    assert sweep.gpus_per_node == container["resources"]["limits"]["nvidia.com/gpu"]
    assert sweep.gpu_memory == float(workers["labels"]["gpu_memory"])
    assert sweep.time_limit_seconds < job["activeDeadlineSeconds"]


def test_compose_sets_what_prefect_reads_and_holds_no_secret():
    quieten_prefect()
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    services = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]
    settings = {
        name: value for service in services.values() for name, value in service["environment"].items()
    }
    assert {name for name in settings if name.startswith("PREFECT_")} <= _get_valid_setting_names(Settings)
    assert "PREFECT_SERVER_API_AUTH_STRING" in settings
    for name in [name for name in settings if name.endswith(("PASSWORD", "AUTH_STRING"))]:
        assert settings[name].startswith("${")
        assert ":?" in settings[name]  # so that there is no default
    assert [port for service in services.values() for port in service.get("ports", ())] == [
        "127.0.0.1:4200:4200"
    ]
