"""A real model through a Prefect schedule, on three Ray nodes, into an S3 server. All is on loopback.

Needs SeaweedFS's `weed` on PATH, and the tests' helpers: PYTHONPATH=tests python -m benchmarks.scheduled
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

import click

from benchmarks.nodes import Nodes, free_port
from rolebias.cluster.reaper import MARK, start_reaper
from rolebias.store.folder import OutputFolder
from rolebias_flows.server import quieten_prefect

_PROGRAMS = Path(sys.executable).parent


@click.command()
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", show_default=True)
def main(model: str) -> None:
    s3 = import_module("s3_server")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rolebias-bench-")))
        # The nodes start first, so that they have neither the bucket's keys nor Prefect's password.
        nodes = stack.enter_context(Nodes())
        for _ in range(3):
            nodes.add(gpus=2)
        os.environ |= nodes.environment | stack.enter_context(s3.s3_server(folder / "s3"))
        stack.enter_context(_prefect_server(folder))

        out, sweep = f"s3://{s3.BUCKET}/nightly", folder / "nightly.yaml"
        settings = {"models": [model], "studies": ["deference"], "limit": 1, "device": "cpu", "shard_size": 8}
        sweep.write_text(json.dumps(settings | {"ray_address": nodes.address, "out": out}))
        subprocess.run([_PROGRAMS / "rolebias", "schedule", sweep, "--cron", "* * * * *"], check=True)
        with _running(folder, "worker", "start", "--pool=rolebias"):
            _watch(OutputFolder(out), nodes)


def _watch(out: OutputFolder, nodes: Nodes) -> None:
    from prefect import get_client
    from prefect.client.schemas.objects import FlowRun
    from prefect.client.schemas.sorting import FlowRunSort

    used: set[int] = set()
    with get_client(sync_client=True) as client:

        def ended() -> list[FlowRun]:
            used.update(number for number, node in enumerate(nodes.nodes) if node.actors())
            runs = client.read_flow_runs(sort=FlowRunSort.EXPECTED_START_TIME_ASC)
            return [run for run in runs if run.state and run.state.is_final()]

        _wait(lambda: sum(run.run_count for run in ended()) >= 2)
        runs, artifacts = ended(), client.read_artifacts()
    started = [run for run in runs if run.run_count]
    print("| Run | State | Seconds | Requests | Computed | Artifact's headline |\n|---|---|---|---|---|---|")
    for run, published in zip(started, [*out.history(), out.published()], strict=True):
        counts = published.record()["counts"]
        (row,) = next(json.loads(str(each.data)) for each in artifacts if each.flow_run_id == run.id)
        figures = [run.state_name, round(run.total_run_time.total_seconds()), counts["requests"]]
        figures += [counts["computed"], f"{row['metric']} {row['value']} ({row['flags']})"]
        print(f"| {run.expected_start_time:%H:%M} | {' | '.join(map(str, figures))} |")
    print(f"\nRuns in the history: {len(out.history())}. Nodes that ran the model: {len(used)} of 3.")
    print(f"Runs that came due during another, and were cancelled: {len(runs) - len(started)}.")


@contextmanager
def _prefect_server(folder: Path) -> Iterator[None]:
    port, password = free_port(), f"user:{secrets.token_hex(16)}"
    quieten_prefect()
    os.environ |= {
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    from prefect import get_client

    with _running(folder, "server", "start", f"--port={port}"), get_client(sync_client=True) as client:
        _wait(lambda: not client.api_healthcheck())
        yield


@contextmanager
def _running(folder: Path, *arguments: str) -> Iterator[None]:
    home, command = tempfile.mkdtemp(dir=folder), [str(_PROGRAMS / "prefect"), *arguments]
    with (
        subprocess.Popen(command, cwd=home, env=os.environ | {MARK: home}, stdout=sys.stderr),
        start_reaper(home),
    ):
        yield


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 1200
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException("Gave up waiting.")
        time.sleep(2)


if __name__ == "__main__":
    main()
