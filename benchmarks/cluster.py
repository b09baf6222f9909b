"""The scheduler, on three nodes of this machine with logical GPUs and an engine that only waits."""

import json
import os
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.engines import Figure
from benchmarks.nodes import Nodes
from benchmarks.pipeline import measure
from benchmarks.workload import write_shell

_ENGINE = "benchmarks.instant:TimedEngine"
# Hidden size, MLP size, layers, heads; and how many of 50 models. On 80 GiB they take 1, 1, 2 and 4 GPUs.
_MIX = {
    "8b": ((4096, 14336, 32, 32), 26),
    "32b": ((5120, 27648, 64, 40), 14),
    "70b": ((8192, 28672, 80, 64), 7),
    "123b": ((12288, 28672, 88, 96), 3),
}


class _Stay(NamedTuple):
    """One engine's time on its GPUs."""

    model: str
    gpus: list[tuple[str, str]]
    process_started: float
    loaded: float
    batches: list[tuple[float, float, int]]
    """Start, end and prompts."""
    ended: float


def busy(folder: Path, seconds: float = 45) -> Iterator[Figure]:
    """50 models of mixed sizes, each with about `seconds` of work for one replica."""
    draw, models = random.Random(0), []
    for name, (shape, count) in _MIX.items():
        for number in range(count):
            args = {"log": str(folder / "busy.log"), "seconds": draw.uniform(0.5, 1.5) * seconds / 192}
            shell = write_shell(folder / f"{name}-{number}", *shape)
            models.append({"name": str(shell), "engine_args": args})
    draw.shuffle(models)
    sizes = (4, 2, 2)
    _run(folder, "busy", sizes, [{"models": models, "limit": 2, "shard_size": 32}])
    stays = _read(folder / "busy.log")
    firsts: dict[str, float] = {}
    for stay in stays:
        firsts.setdefault(stay.model, stay.process_started)
    start, end = min(firsts.values()), max(firsts.values())

    def share(spans: Iterator[tuple[int, float, float]]) -> float:
        held = sum(gpus * max(0, min(to, end) - max(since, start)) for gpus, since, to in spans)
        return held / (sum(sizes) * (end - start))

    computing = share((len(s.gpus), since, to) for s in stays for since, to, _ in s.batches)
    occupied = share((len(s.gpus), s.process_started, s.ended) for s in stays)
    by_gpu = defaultdict(list)
    for stay in stays:
        for gpu in stay.gpus:
            by_gpu[gpu].append(stay)
    overlaps = sum(one.ended > two.loaded for each in by_gpu.values() for one, two in pairwise(each))
    widths = sorted({len(stay.gpus) for stay in stays})
    yield (
        f"{len(firsts)} models of widths {widths} on {len(by_gpu)} GPUs, until the last starts",
        f"{end - start:.0f} s",
    )
    yield "GPU time spent computing", f"{computing:.1%}"
    yield "GPU time with an actor on it", f"{occupied:.1%}"
    yield "GPUs booked twice", str(overlaps)
    gaps = [
        two.batches[0][0] - one.ended
        for each in by_gpu.values()
        for one, two in pairwise(each)
        if two.batches
    ]
    yield "from one model's end to the next one's first shard", f"{statistics.median(gaps):.1f} s (median)"


def scaling(folder: Path, seconds: float = 0.02) -> Iterator[Figure]:
    """`seconds` per prompt. Both runs get the same work per actor, and are timed with all actors up."""
    shell, counts = write_shell(folder / "scaling", *_MIX["8b"][0]), (1, 16)
    sweeps = [
        {
            "models": [str(shell)],
            "studies": [{"name": "user_assistant", "limit": 60 if count == 1 else 8000}],
            "engine_args": {"log": str(folder / f"{count}.log"), "seconds": seconds},
            "replicas": count,
            "shard_size": 64,
        }
        for count in counts
    ]
    cpu = _run(folder, "scaling", (8, 4, 4), sweeps)[-1]
    rates, overall = [], []
    for count in counts:
        stays = _read(folder / f"{count}.log")
        batches = [batch for stay in stays for batch in stay.batches]
        if len(stays) != count:
            raise SystemExit(f"{len(stays)} actors ran, not {count}.")
        start, end = max(stay.batches[0][0] for stay in stays), max(to for _, to, _ in batches)
        rates.append(
            sum(n * max(0, to - max(since, start)) / (to - since) for since, to, n in batches) / (end - start)
        )
        overall.append(sum(n for *_, n in batches) / (end - min(stay.process_started for stay in stays)))
    yield (
        "16 actors against 1, once all are up",
        f"{rates[1] / rates[0]:.1f}x ({rates[1]:.0f} and {rates[0]:.1f} prompts/s)",
    )
    yield (
        "with the start of the 16",
        f"{overall[1] / rates[0]:.1f}x over {sum(n for *_, n in batches):,} prompts",
    )
    gaps = [two[0] - one[1] for stay in stays for one, two in pairwise(stay.batches)]
    yield "between an actor's shards", f"{1000 * statistics.median(gaps):.0f} ms (median)"
    yield "the driver's CPU time", f"{cpu:.0f} s"


def _run(folder: Path, name: str, sizes: Sequence[int], sweeps: Sequence[dict[str, Any]]) -> list[float]:
    """Returns the driver's CPU seconds for each sweep."""
    seconds = []
    with Nodes(os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}) as nodes:
        for gpus in sizes:
            nodes.add(gpus)
        for number, sweep in enumerate(sweeps):
            path = folder / f"{name}-{number}.json"
            usual = {"engine": _ENGINE, "studies": ["deference"], "ray_address": nodes.address}
            path.write_text(json.dumps(usual | sweep))
            args = ("run", path, "--out", folder / f"{name}-{number}")
            seconds.append(measure(*args, environment=nodes.environment).driver_cpu_seconds)
    return seconds


def _read(log: Path) -> list[_Stay]:
    events = defaultdict(list)
    for event in map(json.loads, log.read_text().splitlines()):
        events[event["pid"]].append(event)
    stays = [
        _Stay(
            load["model"],
            [(load["node"], gpu) for gpu in load["gpus"].split(",")],
            load["process_started"],
            load["at"],
            [(event["since"], event["at"], event["prompts"]) for event in rest if "prompts" in event],
            (rest or [load])[-1]["at"],
        )
        for load, *rest in events.values()
    ]
    return sorted(stays, key=lambda stay: stay.loaded)
