"""What a Ray cluster's nodes have now. They may join, leave, and be shared with other jobs."""

import os
from collections.abc import Mapping
from concurrent.futures import Future, wait
from typing import Any

import psutil

from rolebias.cluster.placement import GIB, Node
from rolebias.engines.machine import Card, Machine, this_machine

MEMORY_LABEL = "gpu_memory"
ANSWER_SECONDS = 120


class Survey:
    def __init__(self, ray: Any, address: str | None, gpu_memory: int | None) -> None:
        self._ray, self._address, self._gpu_memory = ray, address, gpu_memory
        self._cpus: dict[str, int] = {}
        self._asked: dict[str, Future[Machine]] = {}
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
            memory, card = self._stated_memory(node), Card()
            if gpus:
                if not (answer := self.machine(name)).done() and not memory:
                    continue
                if answer.done() and not answer.exception():
                    card = answer.result().card
            memory = memory or card.memory
            taken = max(0, gpus - int(unused.get("GPU", 0)) - ours.get(name, 0))
            nodes.append(Node(name, self._cpus[name], gpus, memory, taken, card.has_bfloat16))
        if self._first and self._asked:
            self._first = False
            wait(self._asked.values(), timeout=ANSWER_SECONDS)
            return self.nodes(ours)
        self._first = False
        return nodes

    def _stated_memory(self, node: Mapping[str, Any]) -> int | None:
        label = node.get("Labels", {}).get(MEMORY_LABEL, "")
        return int(float(label) * GIB) if label.replace(".", "", 1).isdecimal() else self._gpu_memory

    def machine(self, node: str) -> "Future[Machine]":
        """Each node is asked once."""
        if node not in self._asked:
            task = self._ray.remote(num_cpus=0, scheduling_strategy=pinned(self._ray, node))(this_machine)
            self._asked[node] = task.remote().future()
        return self._asked[node]


def pinned(ray: Any, node: str) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)


def _usable_cores() -> int:
    # Two threads on one core's two halves only slow matrix products down.
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
