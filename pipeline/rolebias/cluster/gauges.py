"""A run's throughput, queues and failures, as Ray's Prometheus metrics on the driver's node."""

import importlib.util
import sys
from collections import Counter
from typing import Any, get_args

from rolebias.store.status import ModelState, RunStatus

# From a metric's name to its description and the field of a model's status that it reports.
_COUNTERS = {
    "requests": ("Requests computed or failed.", "done"),
    "failed_requests": ("Requests that failed.", "failed"),
    "tokens": ("Tokens computed.", "tokens"),
    "replaced_actors": ("Actors that died or hung.", "replaced_actors"),
}
_GAUGES = {
    "requests_left": ("Requests still to compute, where that is known.", "left"),
    "queued_shards": ("Shards sent and not yet answered.", "queued_shards"),
    "gpus": ("GPUs held.", "gpus"),
}


def can_export() -> bool:
    """Only `ray[default]`, of the `cluster` extra, has the agent that serves them."""
    return importlib.util.find_spec("opencensus") is not None


def _tag(text: str) -> str:
    """Ray takes only ASCII."""
    return text.encode("ascii", "backslashreplace").decode()


class Gauges:
    def __init__(self, out: str) -> None:
        """`out` tells the runs on one cluster apart."""
        self._out, self._exports = _tag(out), can_export()
        self._metrics: dict[str, Any] = {}
        self._counted: Counter[tuple[str, str]] = Counter()
        self._url: str | None = None

    def update(self, run: RunStatus) -> str | None:
        """Returns where they are served. Does nothing until something else has connected to Ray."""
        ray = sys.modules.get("ray")
        # A `ray://` client has no node of its own.
        if not (self._exports and ray and ray.is_initialized()) or ray.util.client.ray.is_connected():
            return None
        if not self._metrics:
            self._declare(ray)
        for model in run.models:
            tags = {"out": self._out, "model": _tag(model.model)}
            for name, (_, field) in _COUNTERS.items():
                if (more := getattr(model, field) - self._counted[name, model.model]) > 0:
                    self._metrics[name].inc(more, tags)
                    self._counted[name, model.model] += more
            for name, (_, field) in _GAUGES.items():
                if (value := getattr(model, field)) is not None:
                    self._metrics[name].set(value, tags)
        states = Counter(model.state for model in run.models)
        for state in get_args(ModelState):
            self._metrics["models"].set(states[state], {"out": self._out, "state": state})
        return self._url

    def _declare(self, ray: Any) -> None:
        from ray.util import metrics

        for kind, table in ((metrics.Counter, _COUNTERS), (metrics.Gauge, _GAUGES)):
            for name, (description, _) in table.items():
                self._metrics[name] = kind(f"rolebias_{name}", description, ("out", "model"))
        self._metrics["models"] = metrics.Gauge("rolebias_models", "Models in each state.", ("out", "state"))
        here = ray.get_runtime_context().get_node_id()
        for node in ray.nodes():
            if node["NodeID"] == here and node["MetricsExportPort"] > 0:
                self._url = f"http://{node['NodeManagerAddress']}:{node['MetricsExportPort']}/metrics"
