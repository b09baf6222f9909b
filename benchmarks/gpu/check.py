"""The steps of the GPU check. Each loads its own copy of the model, and frees it for the next."""

import gc
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import torch

from benchmarks.contenders import Contender, Timed
from benchmarks.engines import Figure, _best_size, _matrix_rate, _speed_up, _useful_flops, check_agreement
from benchmarks.gpu import ROOT
from benchmarks.gpu.padded import PaddedBatches
from benchmarks.gpu.prompts import MOST_ITEMS, stored_batches
from benchmarks.workload import Workload
from rolebias.engines import ScoreJob
from rolebias.errors import brief

# They import nothing but the engines, so they run without tests/conftest.py and what it needs.
CUDA_TESTS = [f"tests/engines/test_{name}.py" for name in ("cuda", "sampling", "hybrids")]
_CHECKED_PROMPTS = 48
_SECONDS_PER_BATCH = 1.5


class GpuCheck:
    def __init__(self, work: Workload, deadline: float, items: int | None) -> None:
        self._work, self._deadline, self._items = work, deadline, items
        self._runs: dict[str, list[Timed]] = {}
        self.failed = False

    def figures(self) -> Iterator[Figure]:
        """A step that fails or cannot run says so, and the others still run."""
        # With the seconds that must be left, and the package that it needs.
        steps: list[tuple[str, int, str, Callable[[], Iterator[Figure]]]] = [
            ("values in float32", 0, "torch", self._float32),
            ("transformers", 30, "torch", partial(self._engine, "transformers")),
            ("the harness", 90, "torch", self._harness),
            ("CUDA tests", 30, "pytest", self._tests),
            ("vllm", 180, "vllm", partial(self._engine, "vllm")),
        ]
        for name, seconds, package, step in steps:
            gc.collect()
            torch.cuda.empty_cache()
            if find_spec(package) is None:
                yield name, f"skipped: {package} is not installed"
            elif self._deadline - time.monotonic() < seconds:
                yield name, "skipped: too little time is left"
            else:
                try:
                    yield from step()
                except (Exception, SystemExit) as error:
                    traceback.print_exc()
                    self.failed = True
                    yield name, f"FAILED: {brief(error)}"

    @cached_property
    def _rate(self) -> float:
        return _matrix_rate(self._work)

    @cached_property
    def _batches(self) -> list[list[ScoreJob]]:
        """A slower card gets fewer items, so that the harness still finishes in time."""
        seconds_per_item = _useful_flops(self._work, stored_batches()[0]) / MOST_ITEMS / self._rate
        return stored_batches(self._items or max(4, int(_SECONDS_PER_BATCH / seconds_per_item)))

    def _float32(self) -> Iterator[Figure]:
        yield "matrix rate", f"{self._rate / 1e12:.3g} TFLOP/s"
        yield "prompts", f"3 batches of {len(self._batches[1]):,} from deference"
        plain = PaddedBatches(self._work.config)
        jobs = self._batches[1][:_CHECKED_PROMPTS]
        rounded = plain.run(jobs, 8).values
        plain.compute_in_float32()
        self._runs["float32"] = [plain.run(jobs, 8)]
        yield "a plain pass: gap to float32", self._gap(rounded)

    def _gap(self, values: list[Any]) -> str:
        if "float32" not in self._runs:
            raise SystemExit("There are no float32 values to compare with, so no time is reported.")
        values, exact = values[:_CHECKED_PROMPTS], self._runs["float32"][0].values
        largest = check_agreement(values, exact, self._work.config.dtype)
        gaps = [abs(a - b) for rows in zip(values, exact, strict=True) for a, b in zip(*rows, strict=True)]
        return f"{statistics.fmean(gaps):.1e} nats on average, {largest:.1e} at most, on {len(exact)} prompts"

    def _engine(self, kind: str) -> Iterator[Figure]:
        tuning, *batches = self._batches
        with Contender("ours", kind, self._work.config) as ours:
            first = ours.run(tuning)
            runs = [ours.run(jobs) for jobs in batches]
            memory = ours.peak_memory()
        yield f"{kind}: gap to float32", self._gap(runs[0].values)
        self._runs[kind] = runs
        seconds, jobs = sum(run.seconds for run in runs), sum(map(len, batches))
        useful = sum(_useful_flops(self._work, batch) for batch in batches) / seconds
        yield f"{kind}: start-up", f"{ours.start_up:.1f} s, then {first.seconds:.1f} s for the first batch"
        yield f"{kind}: prompts a second", f"{jobs / seconds:,.1f}"
        yield f"{kind}: tokens computed a prompt", f"{sum(run.tokens or 0 for run in runs) / jobs:.1f}"
        yield f"{kind}: share of the matrix rate", f"{useful / self._rate:.0%}"
        yield f"{kind}: peak memory", memory
        if kind == "vllm" and "harness" in self._runs:
            yield self._against_harness(kind)

    def _harness(self) -> Iterator[Figure]:
        config, (tuning, *batches) = self._work.config, self._batches
        with ExitStack() as stack:
            theirs: Any
            if find_spec("lm_eval"):
                theirs = stack.enter_context(Contender("harness", "transformers", config))
                yield "the harness: start-up", f"{theirs.start_up:.1f} s"
            else:
                theirs = PaddedBatches(config)
                yield "the harness", "skipped: lm-eval is not installed, so our copy of its method stands in"
            # It keeps logits for every position, which take about 0.2 GB a row.
            room = torch.cuda.mem_get_info()[0] / 0.25e9 if self._work.gpus else 32
            sizes = [8, *(size for size in (32, 64, 128) if size <= room)]
            best = _best_size(theirs, tuning[:256], sizes)
            runs = [theirs.run(jobs, best) for jobs in batches]
        self._gap(runs[0].values)
        self._runs["harness"] = runs
        yield "best batch size to compare with", f"{best} of {sizes}"
        if "transformers" in self._runs:
            yield self._against_harness("transformers")

    def _against_harness(self, kind: str) -> Figure:
        pairs = list(zip(self._runs[kind], self._runs["harness"], strict=True))
        for ours, theirs in pairs:
            check_agreement(ours.values, theirs.values, self._work.config.dtype)
        rival = "the harness's `hf`" if find_spec("lm_eval") else "the stand-in"
        return f"{kind}: against {rival}", _speed_up(pairs, sum(map(len, self._batches[1:])))

    def _tests(self) -> Iterator[Figure]:
        options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-k", "cuda", "-m", "not vllm"]
        result = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *CUDA_TESTS],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=subprocess.PIPE,
            text=True,
            timeout=self._deadline - time.monotonic(),
            check=False,
        )
        summary = result.stdout.strip().rpartition("\n")[2]
        if result.returncode:
            print(result.stdout, file=sys.stderr)
            raise SystemExit(summary)
        yield "CUDA tests", f"{summary}; those that need a downloaded model are left to `make test`"
