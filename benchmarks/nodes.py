"""A Ray cluster of several nodes on this machine, with logical GPUs. It stays on loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from rolebias.cluster import reaper

_MARK = "ROLEBIAS_TEST_NODE"


def marked(name: str, mark: str) -> list[psutil.Process]:
    """The live processes that have this in their environment."""
    found = psutil.process_iter(["environ", "status"])
    own = (process for process in found if (process.info["environ"] or {}).get(name) == mark)
    return [process for process in own if process.info["status"] != psutil.STATUS_ZOMBIE]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Node:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self._mark, self._log = uuid.uuid4().hex, log
        with log.open("w") as file:
            self._process = subprocess.Popen(
                command,
                env={**environment, _MARK: self._mark},
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def wait(self) -> None:
        if self._process.wait(timeout=300):
            raise RuntimeError(f"A node did not start:\n{self._log.read_text()[-2000:]}")

    def processes(self) -> list[psutil.Process]:
        return marked(_MARK, self._mark)

    def actors(self) -> list[psutil.Process]:
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if "ModelActor" in " ".join(process.cmdline()) else []
        return found

    def kill(self) -> None:
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        self._process.wait()


class Nodes:
    """The first node that is added is the head. A driver needs `address` and `environment`."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self._home, self._port = Path(tempfile.mkdtemp(prefix="nodes-")), free_port()
        self._reaper = reaper.start_reaper(str(self._home))  # so the nodes end even if this process is killed
        # Without this file, the head asks cloud metadata addresses.
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")
        self.address = f"127.0.0.1:{self._port}"
        self.nodes: list[Node] = []
        self.environment = {
            "HF_HOME": str(Path.home() / ".cache" / "huggingface"),
            **environment,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "SPT_NOENV": "1",  # or workers write their titles over the mark
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reaper.communicate()

    def add(self, gpus: int, gpu_memory: float = 80, *, cpus: int = 1, wrapper: Sequence[str] = ()) -> Node:
        """Each has a cache of its own. `wrapper` goes before its command."""
        number = len(self.nodes)
        place = {"gcs_address": self.address} if number else {"gcs_server_port": self._port}
        settings = {"num_cpus": cpus, "num_gpus": gpus, "labels": {"gpu_memory": str(gpu_memory)}, **place}
        ray = [
            *wrapper,
            sys.executable,
            "-P",
            __file__,
            json.dumps(settings | {"temp_dir": f"{self._home}/r"}),
        ]
        own = {
            "HOME": str(self._home),
            reaper.MARK: str(self._home),
            "XDG_CACHE_HOME": str(self._home / f"cache-{number}"),
            "RAY_enable_worker_prestart": "0",
            # A lost node is noticed in seconds.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_initial_delay_ms": "1000",
        }
        self.nodes.append(Node(ray, self.environment | own, self._home / f"node-{number}.log"))
        self.nodes[-1].wait()
        return self.nodes[-1]


def _start(settings: dict[str, Any]) -> None:
    """`ray start` lets a node join only from an address that it has found by way of a public DNS server."""
    from ray._private.node import Node as RayNode
    from ray._private.parameter import RayParams

    quiet: dict[str, Any] = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
    ports: dict[str, Any] = dict.fromkeys(
        ("min_worker_port", "max_worker_port", "dashboard_agent_listen_port"), 0
    )
    params = RayParams(node_ip_address="127.0.0.1", object_store_memory=2**28, **quiet | ports | settings)
    RayNode(params, head="gcs_address" not in settings, shutdown_at_exit=False, spawn_reaper=False)


if __name__ == "__main__":
    _start(json.loads(sys.argv[1]))
