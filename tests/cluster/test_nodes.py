"""A real cluster of three nodes, whose actors, nodes and driver are killed at random moments.

`make test-faults` runs the long form.
"""

import os
import random
import signal
import subprocess
import sys
import time

import yaml
from polars.testing import assert_frame_equal

import tiny
from benchmarks.nodes import Nodes, marked
from helpers import ROOT, read_metrics, read_trials, unavailable, wait_until
from rolebias_schemas.tables import TRIAL_IDENTITY
from scripted import ENGINE

ROUNDS = int(os.environ.get("FAULT_ROUNDS", 1))
SEED = int(os.environ.get("FAULT_SEED", 0))
ROUND = ("actor", "actor", "node", "driver")


def test_the_nodes_end_with_a_benchmark_that_is_killed(user_environment, tmp_path):
    script = "from benchmarks.nodes import Nodes; (nodes := Nodes()).add(gpus=0); print(flush=True); input()"
    environment, pipe = user_environment | {"TEST_MARK": str(tmp_path)}, subprocess.PIPE
    command, root = [sys.executable, "-c", script], ROOT
    with subprocess.Popen(command, cwd=root, env=environment, stdin=pipe, stdout=pipe) as benchmark:
        benchmark.stdout.readline()
        assert "raylet" in [process.name() for process in marked("TEST_MARK", str(tmp_path))]
        benchmark.kill()
    wait_until(lambda: not marked("TEST_MARK", str(tmp_path)))


def test_random_kills_change_no_table_and_leave_no_process(start, cli, user_environment, out, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        unavailable("needs the right to make a mount namespace")
    draw, shelf, hurry = random.Random(SEED), tmp_path / "models", tmp_path / "hurry"
    models = [
        {"name": str(tiny.write_stub(shelf / str(n), weights=float(n))), "tensor_parallel": 1 + n % 2}
        for n in range(1 + ROUNDS)
    ]
    sweep = {"engine": ENGINE, "models": models, "studies": ["deference"], "limit": 4, "shard_size": 8}
    args = {"noise": 1, "delay": 3, "until": str(hurry), "child": True}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | {"engine_args": args, "replicas": 1}))
    # The workers cannot see the driver's models, nor its output.
    out.mkdir()
    blind = (
        "unshare",
        "--mount",
        "sh",
        "-c",
        'for d in "$1" "$2"; do mount -t tmpfs none "$d"; done; shift 2; exec "$@"',
    )
    blind += ("_", str(shelf), str(out))

    def stored():
        return len(list(out.glob("store/responses/*/*.arrow")))

    with Nodes(user_environment) as cluster:
        cluster.add(gpus=0)
        workers = [cluster.add(gpus=2, wrapper=blind) for _ in range(2)]

        def drive():
            return start(
                tmp_path / "sweep.yaml", "--ray-address", cluster.address, "--out", out, **cluster.environment
            )

        def hosts():
            assert driver.process.poll() is None, driver.log.read_text()
            return [node for node in workers if node.actors()]

        driver = drive()
        for fault in draw.sample(ROUND * ROUNDS, len(ROUND) * ROUNDS):
            before = stored()
            # Now and then a fault follows at once, and finds the last one's repair under way.
            hasty = before and draw.random() < 0.3
            wait_until(
                lambda before=before, hasty=hasty: hosts() and (hasty or stored() > before), seconds=300
            )
            time.sleep(draw.uniform(0, 1))
            wait_until(hosts)
            node = draw.choice(hosts() or workers)
            print(f"killing {fault} after {stored()} shards")
            if fault == "actor":
                for actor in node.actors()[:1]:
                    actor.kill()
            elif fault == "node":
                node.kill()
                workers[workers.index(node)] = cluster.add(gpus=2, wrapper=blind)
            else:
                driver.process.kill()
                driver.finish(-signal.SIGKILL)
                driver = drive()
        hurry.touch()
        driver.finish(0)
        left = {"sleep", "sh"}
        wait_until(
            lambda: not any(n.actors() or left & {p.name() for p in n.processes()} for n in workers), 30
        )

    cli(
        "run",
        "sweep.yaml",
        "--out",
        "clean",
        "--set",
        "engine_args.child=false",
        "--set",
        "tensor_parallel=1",
    )
    assert not read_trials(out).select(TRIAL_IDENTITY).is_duplicated().any()
    for read in (read_trials, read_metrics):
        assert_frame_equal(read(out), read(tmp_path / "clean"), check_exact=True)
