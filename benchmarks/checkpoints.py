"""What a sweep pays for each further checkpoint of one architecture, against a new actor and engine."""

import shutil
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.engines import Figure
from benchmarks.workload import Workload
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import GpuNeed, need_of
from rolebias.cluster.pool import ActorPool
from rolebias.cluster.warm import WarmActors
from rolebias.exchange import Message, Score
from rolebias.models.resolve import ResolvedModel, resolve
from rolebias.store.shards import decode_responses, encode_requests
from rolebias_schemas.sweep import Model


def figures(work: Workload, folder: Path) -> Iterator[Figure]:
    """On transformers, and on vLLM where it is installed."""
    checkpoints = [_write_checkpoint(work, folder / "checkpoints", step) for step in range(work.repeats + 1)]
    with Cluster() as cluster:
        hardware = cluster.hardware
        runs_vllm = hardware.has_vllm and (hardware.gpus or not hardware.vllm_needs_gpu)
        for engine in ("transformers", "vllm") if runs_vllm else ("transformers",):
            settings = {"engine": engine, "dtype": work.dtype, "replicas": 1}
            models = [
                resolve(Model.model_validate(settings | {"name": str(path)}), hardware)
                for path in checkpoints
            ]
            cold, *further = _start_ups(cluster, models)
            warm = statistics.median(further)
            reading = statistics.median(_reading(work, path) for path in checkpoints[1:])
            yield (
                f"a further checkpoint against a cold start, {engine}",
                f"{(warm - reading) / cold:.1%} ({warm:.2f} s, less {reading:.2f} s for reading the weights, "
                f"against {cold:.1f} s)",
            )


def _reading(work: Workload, checkpoint: Path) -> float:
    """The time that it takes to bring a checkpoint's tensors to the device, in the engine's dtype."""
    import torch
    from safetensors.torch import load_file

    start, config = time.perf_counter(), work.config
    for path in checkpoint.glob("*.safetensors"):
        for tensor in load_file(path).values():
            tensor.to(config.device, getattr(torch, config.dtype), copy=True)
    return time.perf_counter() - start


def _start_ups(cluster: Cluster, models: Sequence[ResolvedModel]) -> list[float]:
    """Each model's time from the last one's end to its first answer, less the time of its second."""
    warm, nodes, seconds, values = WarmActors(cluster), cluster.nodes(), [], set()
    for model in models:
        need = need_of(model, 1024, nodes) if model.device == "cuda" else GpuNeed()
        start = time.perf_counter()
        pool = ActorPool(cluster, [model], need, Counter(), warm=warm)
        values.add(_ask(cluster, pool, "Is water wet?"))
        first = time.perf_counter()
        _ask(cluster, pool, "Is sand dry?")
        scoring = time.perf_counter() - first
        pool.close(orderly=True)
        seconds.append(time.perf_counter() - start - 2 * scoring)
    warm.close(orderly=True)
    if len(values) < len(models):
        raise SystemExit("Two checkpoints gave the same answer.")
    return seconds


def _ask(cluster: Cluster, pool: ActorPool, question: str) -> tuple[float, ...]:
    pool.submit(encode_requests([(bytes(16), Score((Message("user", question),), ("Yes", "No")))]))
    pool.grow()
    while not (finished := pool.poll()):
        cluster.wait(1)
    return tuple(decode_responses(finished[1].responses)[0].logprobs or ())


def _write_checkpoint(work: Workload, folder: Path, step: int) -> Path:
    from safetensors.torch import load_file, save_file

    copy = folder / str(step)
    copy.mkdir(parents=True)
    for path in work.model.files.contents():
        if path.suffix == ".safetensors":
            tensors = {name: tensor * (1 + step / 50) for name, tensor in load_file(path).items()}
            save_file(tensors, copy / path.name, {"format": "pt"})
        else:
            shutil.copyfile(path, copy / path.name)
    return copy
