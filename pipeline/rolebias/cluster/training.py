"""Runs a training job on the cluster: one worker as a task, several through Ray Train."""

import json
import math
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rolebias._util.environment import NO_GPUS
from rolebias.cluster.connection import Cluster
from rolebias.errors import InputError, ModelError, brief
from rolebias_schemas.recipe import Adapter

_RETRIES = 2
_POLL_SECONDS = 1


class ClusterJob(NamedTuple):
    train: Callable[[int, int | None], None]
    """Runs in each worker, and is told how many there are, and its threads if it has no GPU."""
    folder: Path
    progress_file: Path
    """JSON, which the first worker writes once it has started."""


class Workers(NamedTuple):
    number: int
    cpus: float
    gpus: int
    """Like `cpus`, per worker."""


def workers_for(cluster: Cluster, settings: Adapter, on_gpus: bool) -> Workers:
    """By default as many GPUs as can share a batch evenly, or one worker on the largest node's cores."""
    if on_gpus:
        gpus = sum(node.gpus for node in cluster.nodes())
        most = gpus or max(node.gpus for node in cluster.possible_nodes())
        if (settings.workers or 0) > gpus and cluster.possible_nodes() == cluster.nodes():
            raise InputError(f"{settings.name} has {settings.workers} `workers` for {gpus} GPUs. Lower that.")
        even = max(count for count in range(1, most + 1) if (settings.batch_size or 1) % count == 0)
        return Workers(settings.workers or even, 0, 1)
    cores, workers = [node.cpus for node in cluster.nodes()], settings.workers or 1
    if not any(cores):
        raise InputError(f"The cluster has no CPUs on which to train {settings.name}. Start a worker first.")
    fitting = [share for share in range(1, max(cores) + 1) if sum(n // share for n in cores) >= workers]
    return Workers(workers, max(fitting, default=math.floor(100 / math.ceil(workers / sum(cores))) / 100), 0)


def run_job(
    cluster: Cluster,
    job: ClusterJob,
    workers: Workers,
    wait_seconds: float,
    watch: Callable[[dict[str, float]], None],
) -> None:
    """Raises `ModelError`. `watch` gets the progress every second, and may raise to end the job."""
    ray = cluster.ray
    home = {"HOME": cluster.actor_home} if cluster.actor_home else {}
    work = partial(_work, job, workers, cluster.actor_environment, home | ({} if workers.gpus else NO_GPUS))
    job.progress_file.unlink(missing_ok=True)
    # A worker that dies is replaced, and the new one goes on from the last checkpoint.
    if workers.number == 1:
        remote = ray.remote(num_cpus=workers.cpus, num_gpus=workers.gpus, max_retries=_RETRIES, max_calls=1)
        call = remote(_alone).remote(work)
    else:
        call = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_together).remote(work, job, workers)
    deadline = time.monotonic() + wait_seconds
    try:
        while not ray.wait([call], timeout=_POLL_SECONDS)[0]:
            started = job.progress_file.exists()
            if not started and time.monotonic() > deadline:
                raise ModelError(
                    f"No worker started in {wait_seconds:g} s. Each of {workers.number} needs "
                    f"{workers.cpus:g} free CPUs and {workers.gpus} free GPUs."
                )
            watch(json.loads(job.progress_file.read_text()) if started else {})
        problem = ray.get(call)
    except ray.exceptions.RayError as error:
        problem = f"Its workers keep dying ({brief(error)}). If memory ran out, lower `micro_batch`."
    except BaseException:
        ray.cancel(call, force=True)
        raise
    if problem:
        raise ModelError(problem)


def _work(job: ClusterJob, workers: Workers, defaults: dict[str, str], environment: dict[str, str]) -> None:
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ.update(environment)
    job.train(workers.number, None if workers.gpus else max(1, int(workers.cpus)))


def _alone(work: Callable[[], None]) -> str | None:
    """A failure is returned, not raised, so that it reaches the user without Ray's traceback."""
    try:
        work()
    except Exception as error:
        return _described(error)
    return None


def _together(work: Callable[[], None], job: ClusterJob, workers: Workers) -> str | None:
    """In a task, because `fit` blocks, and its workers must end when that task is cancelled."""
    from ray import train
    from ray.train.torch import TorchTrainer

    def loop() -> None:
        work()

    resources: dict[str, Any] = {"GPU": workers.gpus} if workers.gpus else {"CPU": workers.cpus}
    trainer = TorchTrainer(
        loop,
        scaling_config=train.ScalingConfig(
            num_workers=workers.number, use_gpu=bool(workers.gpus), resources_per_worker=resources
        ),
        run_config=train.RunConfig(
            storage_path=str(job.folder / "ray"), failure_config=train.FailureConfig(max_failures=_RETRIES)
        ),
    )
    try:
        trainer.fit()
    except Exception as error:
        return _described(next(iter(getattr(error, "worker_failures", {}).values()), error))
    return None


def _described(error: BaseException) -> str:
    return str(error) if isinstance(error, ModelError) else f"Training failed: {brief(error)}"
