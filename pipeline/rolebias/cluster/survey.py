"""What a Ray cluster's nodes have now. They may join, leave, and be shared with other jobs."""

import importlib.util
import os
import shutil
import subprocess
from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Any

import psutil

from rolebias.cluster.placement import GIB, Node

MEMORY_LABEL = "gpu_memory"
_FIRST_LOOK_SECONDS = 120


class Survey:
    def __init__(self, ray: Any, address: str | None, gpu_memory: int | None) -> None:
        self._ray, self._address, self._gpu_memory = ray, address, gpu_memory
        self._cpus: dict[str, int] = {}
        self._asked: dict[str, Future[int | None]] = {}
        self._first = True

    def nodes(self, ours: Mapping[str | None, int]) -> list[Node]:
        """`ours` has the GPUs that this run holds on each. A node is left out until its memory is known."""
        # Ray's client cannot tell what is free.
        shared = self._address and "://" not in self._address
        free = self._ray._private.state.available_resources_per_node() if shared else {}
        nodes = []
        for node in (node for node in self._ray.nodes() if node["Alive"]):
            name, total = node["NodeID"], node["Resources"]
            gpus, unused = int(total.get("GPU", 0)), free.get(name, total)
            if name not in self._cpus:  # those that were free when we first saw it
                cpus = int(unused.get("CPU", 0)) or int(total.get("CPU", 0))
                self._cpus[name] = cpus if self._address else min(cpus, _usable_cores())
            memory = self._stated_memory(node)
            if gpus and not memory:
                if not (answer := self._measure(name)).done():
                    continue
                memory = None if answer.exception() else answer.result()
            taken = max(0, gpus - int(unused.get("GPU", 0)) - ours.get(name, 0))
            nodes.append(Node(name, self._cpus[name], gpus, memory, taken))
        if self._first and self._asked:
            self._first = False
            wait(self._asked.values(), timeout=_FIRST_LOOK_SECONDS)
            return self.nodes(ours)
        self._first = False
        return nodes

    def _stated_memory(self, node: Mapping[str, Any]) -> int | None:
        label = node.get("Labels", {}).get(MEMORY_LABEL, "")
        return int(float(label) * GIB) if label.replace(".", "", 1).isdecimal() else self._gpu_memory

    def _measure(self, node: str) -> "Future[int | None]":
        if node not in self._asked:
            self._asked[node] = run_on(self._ray, node, gpu_memory).future()
        return self._asked[node]


def pinned(ray: Any, node: str) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)


def run_on(ray: Any, node: str, function: Any) -> Any:
    return ray.remote(num_cpus=0, scheduling_strategy=pinned(ray, node))(function).remote()


def gpu_memory() -> int | None:
    """The bytes of this machine's smallest GPU."""
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        return min(map(int, subprocess.run(query, capture_output=True, timeout=60).stdout.split())) * 2**20
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None


def may_have_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))


def has_vllm() -> bool:
    return importlib.util.find_spec("vllm") is not None


def _usable_cores() -> int:
    # Two threads on one core's two halves only slow matrix products down.
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
