"""Starts a private Ray cluster on loopback, or joins an existing one, when first needed."""

import importlib.util
import logging
import os
import shutil
import socket
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import psutil

from rolebias.cluster.private import private_cluster
from rolebias.errors import InputError, brief
from rolebias.models.resolve import Hardware, ResolvedModel

_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Otherwise Ray finds its address by way of a public DNS server, and listens there.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class Slot(NamedTuple):
    """What one actor reserves."""

    cpus: int
    gpus: int


class _Node(NamedTuple):
    id: str
    cpus: int
    gpus: int


class Cluster:
    def __init__(self, address: str | None = None) -> None:
        address = address or os.environ.get("RAY_ADDRESS")
        self.address = None if address == "local" else address
        self.actor_environment = {**_NO_REPORTS, "TOKENIZERS_PARALLELISM": "false"}
        """Defaults for an actor's process."""
        self.actor_home: str | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def hardware(self) -> Hardware:
        if not self.address:
            # Without a GPU there is nothing to ask, and a sweep with nothing new never starts Ray.
            return Hardware(self._nodes[0].gpus if _may_have_gpu() else 0, _has_vllm())
        node = max(self._nodes, key=lambda node: (node.gpus, node.cpus))
        where = self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node.id, soft=False)
        try:
            has_vllm = self.ray.get(
                self.ray.remote(num_cpus=0, scheduling_strategy=where)(_has_vllm).remote()
            )
        except self.ray.exceptions.RayError as error:
            raise InputError(
                f"The workers of {self.address} cannot run rolebias ({brief(error)}). "
                "Install the same version there."
            ) from error
        return Hardware(node.gpus, has_vllm)

    def slots(self, model: ResolvedModel) -> list[Slot]:
        """One actor per GPU or group of GPUs; without GPUs, actors that share out each node's cores."""
        wanted = model.settings.replicas
        if model.remote:
            return [Slot(0, 0)]  # one, so that its limits on rate and tokens hold for the whole run
        if model.device != "cpu":
            width = model.tensor_parallel
            slots = [Slot(0, width) for node in self._nodes for _ in range(node.gpus // width)]
            return slots[:wanted]
        return _share_cores([node.cpus for node in self._nodes if node.cpus], wanted)

    def spare_gpus(self, models: Iterable[ResolvedModel]) -> int:
        """After one replica of each of these; below 0 if they do not fit."""
        free = [node.gpus for node in self._nodes]
        for width in sorted((model.tensor_parallel for model in models), reverse=True):
            free[free.index(max(free))] -= width
        return min(free) if min(free) < 0 else sum(free)

    @cached_property
    def ray(self) -> Any:
        """The `ray` module, connected."""
        loopback = not self.address or _endpoint(self.address)[0] in ("localhost", "127.0.0.1")
        for name, value in (_NO_REPORTS | (_LOOPBACK if loopback else {})).items():
            os.environ.setdefault(name, value)
        import ray

        if ray.is_initialized():
            return ray
        options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
        if self.address:
            self._cleanup.callback(ray.shutdown)
            try:
                host, port = _endpoint(self.address)
                if port:  # Ray itself would go on trying for minutes
                    socket.create_connection((host, port), timeout=20).close()
                ray.init(self.address, **options)
            except Exception as error:
                raise InputError(
                    f"Cannot join the Ray cluster at {self.address} ({brief(error)}). Check --ray-address."
                ) from error
        else:
            self.actor_home = str(Path.home())
            self._cleanup.enter_context(
                private_cluster(ray, num_gpus=None if _may_have_gpu() else 0, **options)
            )
        return ray

    @cached_property
    def _nodes(self) -> list[_Node]:
        """Each node's CPUs that were free when we joined, and all its GPUs."""
        free: dict[str, dict[str, float]] = {}
        ray = self.ray
        if self.address and "://" not in self.address:
            free = ray._private.state.available_resources_per_node()
        nodes = []
        for node in ray.nodes():
            if node["Alive"]:
                total = node["Resources"]
                cpus = int(free.get(node["NodeID"], total).get("CPU", 0)) or int(total.get("CPU", 0))
                if not self.address:
                    cpus = min(cpus, _usable_cores())
                nodes.append(_Node(node["NodeID"], cpus, int(total.get("GPU", 0))))
        if not any(node.cpus or node.gpus for node in nodes):
            raise InputError(f"The Ray cluster at {self.address} has no CPUs or GPUs. Start a worker first.")
        return nodes


def _endpoint(address: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(f"//{address.split('://')[-1]}")
        return parts.hostname, parts.port
    except ValueError as error:
        raise InputError(f"{address} is not a Ray address. Write it as HOST:PORT.") from error


def _share_cores(nodes: list[int], wanted: int | None) -> list[Slot]:
    """Deals actors out over the nodes, largest first. Those on one node split its cores."""
    nodes = sorted(nodes, reverse=True)
    turns = [node for turn in range(max(nodes)) for node, cores in enumerate(nodes) if turn < cores]
    chosen = turns[: wanted or len(nodes)]
    return [Slot(nodes[node] // chosen.count(node), 0) for node in chosen]


def _usable_cores() -> int:
    # Two threads on one core's two halves only slow matrix products down.
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def _may_have_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))


def _has_vllm() -> bool:
    return importlib.util.find_spec("vllm") is not None
