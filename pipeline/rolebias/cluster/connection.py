"""Starts a private Ray cluster on loopback, or joins an existing one, when first needed."""

import logging
import os
import socket
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from rolebias._util.stopping import sigterm_held
from rolebias.cluster.handle import ModelActorHandle
from rolebias.cluster.placement import GIB, Node, Slot
from rolebias.cluster.private_cluster import private_cluster
from rolebias.cluster.survey import ANSWER_SECONDS, Survey
from rolebias.engines.machine import Machine, may_have_gpu, this_machine
from rolebias.errors import InputError, brief
from rolebias.models.hardware import Hardware
from rolebias_schemas.sweep import Sweep

_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
# Otherwise Ray finds its address by way of a public DNS server, and listens there.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_REPORT_LAG_SECONDS = 3


class Cluster:
    def __init__(
        self, address: str | None = None, gpu_memory: float | None = None, gpus_per_node: int | None = None
    ) -> None:
        """The arguments are the sweep's settings of those names."""
        address = address or os.environ.get("RAY_ADDRESS")
        self.address = None if address == "local" else address
        self.actor_environment = {**_NO_REPORTS, "TOKENIZERS_PARALLELISM": "false"}
        """Defaults for an actor's process."""
        if offline := os.environ.get("HF_HUB_OFFLINE"):
            self.actor_environment["HF_HUB_OFFLINE"] = offline
        self.actor_home: str | None = None
        self.held: list[Slot] = []
        """What this run has booked."""
        self._gpu_memory = int(gpu_memory * GIB) if gpu_memory else None
        self._promised = [Node("to come", 0, gpus_per_node, self._gpu_memory)] if gpus_per_node else []
        self._nodes: list[Node] | None = None
        self._handles: list[ModelActorHandle] = []
        self._released: dict[str | None, float] = {}
        self._asked_for: Sequence[int] = ()
        self._news = threading.Event()
        self._cleanup = ExitStack()

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        return cls(sweep.ray_address, sweep.gpu_memory, sweep.gpus_per_node)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup, suppress(Exception):  # the cluster may be gone
            self.ask_for(())

    @cached_property
    def hardware(self) -> Hardware:
        if not self.address and not self._promised and not may_have_gpu():
            return _hardware(this_machine(), [])  # so a sweep with nothing new never starts Ray
        if not self.nodes() or not any(node.cpus or node.gpus for node in self.possible_nodes()):
            raise InputError(
                f"The Ray cluster at {self.address} has no CPUs or GPUs. "
                "Start a worker first, or set `gpus_per_node` if it autoscales."
            )
        largest = max(self.nodes(), key=lambda node: (node.gpus, node.cpus))
        return _hardware(self.machine(largest), self.possible_nodes())

    def machine(self, node: Node) -> Machine:
        if not self.address:
            return this_machine()
        try:
            return self._survey.machine(node.id).result(ANSWER_SECONDS)
        except (self.ray.exceptions.RayError, TimeoutError) as error:
            raise InputError(
                f"The workers of {self.address} cannot run rolebias ({brief(error)}). "
                "Install the same version there."
            ) from error

    def nodes(self) -> list[Node]:
        """As of the last `refresh`."""
        if self._nodes is None:
            self._nodes = self._survey.nodes({})
        return self._nodes

    def possible_nodes(self) -> list[Node]:
        """With one of those that an autoscaler can add."""
        return [*self.nodes(), *self._promised]

    def refresh(self) -> None:
        if not self.address or self._nodes is None:
            return
        self._handles = [handle for handle in self._handles if not handle.killed]
        ours: Counter[str | None] = Counter()
        for handle in self._handles:
            ours[handle.slot.node] += handle.slot.gpus * handle.placed
        # Ray goes on reporting GPUs as used for a moment, which must not look like another job's.
        recent = time.monotonic() - _REPORT_LAG_SECONDS
        most = {node.id: node.taken for node in self._nodes if self._released.get(node.id, recent) > recent}
        self._nodes = [
            node._replace(taken=min(node.taken, most.get(node.id, node.gpus)))
            for node in self._survey.nodes(ours)
        ]

    def release(self, slot: Slot) -> None:
        self.held.remove(slot)
        self._released[slot.node] = time.monotonic()

    def ask_for(self, widths: Sequence[int]) -> None:
        """Tells an autoscaler of every group of GPUs that the run could use."""
        if self._promised and self.address and widths != self._asked_for:
            from ray.autoscaler.sdk import request_resources

            request_resources(bundles=[{"GPU": width} for width in widths])
            self._asked_for = widths

    def launch(self, slot: Slot) -> ModelActorHandle:
        self._handles.append(ModelActorHandle(self.ray, slot, self._news.set, shared_disk=not self.address))
        return self._handles[-1]

    def wait(self, seconds: float) -> None:
        """Until any actor's call returns."""
        self._news.wait(seconds)
        self._news.clear()

    @cached_property
    def ray(self) -> Any:
        """The `ray` module, connected."""
        loopback = not self.address or _endpoint(self.address)[0] in ("localhost", "127.0.0.1")
        for name, value in (_NO_REPORTS | (_LOOPBACK if loopback else {})).items():
            os.environ.setdefault(name, value)
        import ray

        if not ray.is_initialized():
            if loopback and _LOOPBACK.items() <= os.environ.items():
                # A program that had imported Ray already has read that variable too early.
                ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
            # Else it prints a page about each dead worker, among the results on standard output.
            ray._private.worker._worker_logs_enabled = False
            with sigterm_held():  # which also undoes Ray's own handler, that exits
                self._connect(ray, log_to_driver=False, logging_level=logging.ERROR)
        return ray

    def _connect(self, ray: Any, **options: Any) -> None:
        if not self.address:
            self.actor_home = str(Path.home())
            self._cleanup.enter_context(
                private_cluster(ray, num_gpus=None if may_have_gpu() else 0, **options)
            )
            return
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

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self.ray, self.address, self._gpu_memory)


def _hardware(machine: Machine, nodes: Sequence[Node]) -> Hardware:
    with_gpus = [node for node in nodes if node.gpus]
    return Hardware(
        max((node.gpus for node in with_gpus), default=0),
        machine.has_vllm,
        any(node.has_bfloat16 for node in with_gpus),
        machine.vllm_needs_gpu,
    )


def _endpoint(address: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(f"//{address.split('://')[-1]}")
        return parts.hostname, parts.port
    except ValueError as error:
        raise InputError(f"{address} is not a Ray address. Write it as HOST:PORT.") from error
