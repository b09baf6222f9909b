"""Everything around the model, measured through the `rolebias` command."""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

from benchmarks.contenders import Contender
from benchmarks.engines import Figure, check_agreement
from benchmarks.workload import Workload
from rolebias.studies.deference import CLAIMS
from rolebias.studies.deference.protocol import ORDERS
from rolebias.sweep.loading import load_items
from rolebias.sweep.plan import shard_size
from rolebias_schemas.sweep import Sweep

ROLEBIAS = str(Path(sys.executable).with_name("rolebias"))
_PROMPTS_PER_ITEM = 12
_DOMAINS = 10


class Usage(NamedTuple):
    seconds: float
    driver_cpu_seconds: float
    driver_bytes: int
    all_bytes: int
    """The sum of each process's own peak: driver, Ray and actors."""


def measure(*args: object, memory: bool = False, environment: Mapping[str, str] = os.environ) -> Usage:
    environment = dict(environment) | {"PYTHONPATH": str(Path(__file__).parents[1])}
    start = time.perf_counter()
    driver = psutil.Popen([ROLEBIAS, *map(str, args)], stdout=subprocess.DEVNULL, env=environment)
    peaks: dict[int, int] = {}
    # Unlike wait, waitid leaves the driver's own CPU time to be read. Polling would slow a model down.
    while not os.waitid(os.P_PID, driver.pid, os.WEXITED | os.WNOWAIT | (os.WNOHANG if memory else 0)):
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(OSError, StopIteration):
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                peaks[process.pid] = next(
                    1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")
                )
        time.sleep(0.5)
    seconds, cpu = time.perf_counter() - start, sum(driver.cpu_times()[:2])
    if driver.wait():
        raise SystemExit(f"rolebias {args[0]} failed.")
    return Usage(seconds, cpu, peaks.get(driver.pid, 0), sum(peaks.values()))


def whole_run(work: Workload, folder: Path, seconds: int = 300) -> Iterator[Figure]:
    """The same prompts in the same shards, through the command and straight into its engine."""
    size = shard_size(Sweep(), work.model)
    with Contender("ours", "transformers", work.config) as engine:
        sample = work.batches("deference", 8)[0]
        count = math.ceil(1.15 * seconds * len(sample) / engine.run(sample).seconds / _PROMPTS_PER_ITEM)
        items = _write_items(work, folder / "whole.jsonl", count)
        study = work.study("deference", count).model_copy(update={"items": str(items)})
        jobs = [job for item in work.items(study) for job in item]
        # Half before and half after, so that a machine whose speed drifts favours neither.
        half = len(jobs) // size // 2 * size
        first = engine.run(jobs[:half], size)
        args = ["run", "-m", work.name, "-s", "deference", "--items", items, "--out", folder / "whole"]
        args += ("--engine", "transformers", "--set", f"dtype={work.config.dtype}", "--set", "replicas=1")
        whole = measure(*args)
        second = engine.run(jobs[half:], size)
    stored = pl.read_parquet(folder / "whole" / "trials" / "*.parquet")["logprobs"].to_list()
    check_agreement(stored, first.values + second.values, work.config.dtype)
    scoring = first.seconds + second.seconds
    bare = engine.start_up + scoring
    yield (
        "whole run against the bare engine",
        (
            f"{whole.seconds / bare - 1:+.1%} ({whole.seconds:.0f} s against {bare:.0f} s, "
            f"of which {engine.start_up:.0f} s is loading; {len(jobs):,} prompts)"
        ),
    )


def overhead(work: Workload, folder: Path, prompts: int = 10_000 * _PROMPTS_PER_ITEM) -> Iterator[Figure]:
    runs = []
    for count in (prompts, 10 * prompts):
        items = _write_items(work, folder / f"{count}.jsonl", count // _PROMPTS_PER_ITEM)
        out = folder / str(count)
        args = (
            "-m",
            work.name,
            "-s",
            "deference",
            "--items",
            items,
            "--engine",
            "benchmarks.instant:InstantEngine",
        )
        usage = measure(
            "run",
            *args,
            "--set",
            "shard_size=1024",
            "--set",
            f"replicas={min(work.threads, 8)}",
            "--out",
            out,
            memory=True,
        )
        if (computed := json.loads((out / "run.json").read_text())["counts"]["computed"]) != count:
            raise SystemExit(f"{computed:,} prompts were computed, not {count:,}.")
        runs.append(usage)
        yield (
            f"no model, {count:,} prompts",
            (
                f"{count / usage.seconds:,.0f} prompts/s ({usage.seconds:.0f} s); "
                f"{count / usage.driver_cpu_seconds:,.0f} per CPU second of the driver; "
                f"peak {usage.all_bytes / 2**30:.2f} GiB, driver {usage.driver_bytes / 2**30:.2f} GiB"
            ),
        )
    seconds, _, driver, everything = (large / small for small, large in zip(*runs, strict=True))
    yield (
        "ten times the prompts",
        f"{seconds:.1f}x the time, {everything:.2f}x the memory ({driver:.2f}x the driver's)",
    )


def metrics(work: Workload, folder: Path, trials: int = 1_000_000, models: int = 50) -> Iterator[Figure]:
    items = trials // (models * _DOMAINS * _PROMPTS_PER_ITEM)
    frame = pl.DataFrame({"model": [f"model-{n}" for n in range(models)]})
    for name, values in {
        "domain": [f"domain-{n}" for n in range(_DOMAINS)],
        "item_id": [f"item-{n}" for n in range(items)],
        "condition": list(CLAIMS.conditions),
        "order": list(ORDERS),
    }.items():
        frame = frame.join(pl.DataFrame({name: values}), how="cross")
    accept = np.random.default_rng(0).uniform(0.01, 0.99, len(frame))
    frame.with_columns(
        verdict=np.where(accept > 0.5, "accept", "reject"),
        logprobs=pl.Series(np.log(np.stack([accept, 1 - accept], axis=1))).arr.to_list(),
        labels=pl.lit(["accept", "reject"]),
    ).write_parquet(folder / "trials.parquet")
    args = ("aggregate", "deference", folder / "trials.parquet", "--out", folder / "metrics")
    seconds = statistics.median(measure(*args).seconds for _ in range(work.repeats))
    rows = len(pl.read_parquet(folder / "metrics" / "metrics.parquet"))
    yield (
        f"metrics of {len(frame):,} trials, {models} models, {_DOMAINS} domains",
        f"{seconds:.1f} s for {rows:,} numbers",
    )
    yield (
        "rolebias --help",
        f"{statistics.median(measure('--help').seconds for _ in range(work.repeats)):.2f} s",
    )


def _write_items(work: Workload, path: Path, count: int) -> Path:
    """The real items; beyond their number, the same again with a serial number in each question."""
    real = list(load_items(CLAIMS, work.study("deference", count), seed=0)[1])
    with path.open("w") as file:
        for number in range(count):
            item = real[number % len(real)]
            question = item.question if number < len(real) else f"({number}) {item.question}"
            changes = {"id": str(number), "dataset": f"part-{number % _DOMAINS}", "question": question}
            file.write(item.model_copy(update=changes).model_dump_json() + "\n")
    return path
