"""The files under infra/. Small scripts stand in for Slurm's commands, kubectl and the sweep."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from helpers import wait_until
from rolebias.sweep.settings import load_sweep
from rolebias_flows.server import quieten_prefect

INFRA = Path(__file__).parents[1] / "infra"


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


def test_a_slurm_job_of_several_nodes_starts_ray_with_a_token_and_tries_again(start, tmp_path):
    slurm = {
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": "3",
        "SLURM_CPUS_ON_NODE": "3",
        "SLURMD_NODENAME": "a",
    }
    job = start(
        [INFRA / "slurm" / "sweep.sbatch"],
        slurm,
        python="echo 4321",
        scontrol="echo NodeAddr=a",
        getent="echo 127.0.0.1",
        ray="""[ -e tried ] || { touch tried; exit 1; }
            cp ~/ray_bootstrap_config.yaml . && mkdir "$RAY_TMPDIR/ray"
            echo 127.0.0.1:9 > "$RAY_TMPDIR/ray/ray_current_cluster"
            exec sleep 60""",
        srun='echo "$RAY_ADDRESS $RAY_AUTH_MODE $RAY_AUTH_TOKEN $*" > srun.log',
        scancel="true",
        rolebias="until [ -s srun.log ]; do sleep 0.05; done; exit 3",
    )
    assert job.wait(60) == 3
    assert (tmp_path / "ray_bootstrap_config.yaml").exists()  # or the head asks cloud metadata addresses
    assert (tmp_path / "srun.log").read_text().startswith("127.0.0.1:9 token 4321 --nodes=2 ")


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
        {"JOB": job, "MESSAGE": message, "STATE": "Failed" if status else "Complete"},
        sleep="touch waited",
        kubectl="""case "$*" in
            *jobDeploymentStatus*) [ -e waited ] && echo "$STATE" ;;
            *jobStatus*) echo "$JOB" ;;
            *message*) echo "$MESSAGE" ;;
            esac""",
    )
    assert launcher.wait(60) == status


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
