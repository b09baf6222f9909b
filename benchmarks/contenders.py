"""What is timed. Each contender has a process of its own, so that start-up and memory are its own."""

import importlib.metadata
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, Self
from unittest import mock

from rolebias.engines import EngineConfig, GenerateJob, ScoreJob, load_engine
from rolebias.engines.vllm.defaults import default_args, default_environment


class Timed(NamedTuple):
    seconds: float
    values: list[Any]
    tokens: int | None
    """Computed by the model, where the contender counts them."""


class _Ours:
    def __init__(self, kind: str, config: EngineConfig) -> None:
        self.engine = load_engine(kind, config)

    def run(self, jobs: Sequence[Any], batch_size: int | None) -> tuple[list[Any], int | None]:
        before = self.engine.info.tokens_computed
        values: list[Any] = []
        size = batch_size or len(jobs)
        for start in range(0, len(jobs), size):
            shard = jobs[start : start + size]
            if isinstance(jobs[0], ScoreJob):
                values += self.engine.score(shard)
            else:
                values += [reply and reply.tokens for reply in self.engine.generate(shard)]
        return values, self.engine.info.tokens_computed - before


class _Harness:
    """lm-evaluation-harness, entered just below its tokeniser so that it gets the very same ids."""

    def __init__(self, kind: str, config: EngineConfig) -> None:
        self.kind = kind
        if kind == "vllm":
            os.environ.update(default_environment(config) | os.environ)
            import vllm.entrypoints.llm

            # The harness looks vLLM's version up under a name that the CPU build does not have.
            version = importlib.metadata.version
            with mock.patch(
                "importlib.metadata.version", lambda n: vllm.__version__ if n == "vllm" else version(n)
            ):
                from lm_eval.models.vllm_causallms import VLLM

            args = default_args(config) | config.args | {"skip_tokenizer_init": False}
            self.model = VLLM(config.folder, **args)
        else:
            import torch
            from lm_eval.models.huggingface import HFLM

            torch.set_num_threads(config.threads or 1)
            self.model = HFLM(
                config.folder, dtype=config.dtype, device=config.device, softmax_dtype="float32"
            )

    def run(self, jobs: Sequence[ScoreJob], batch_size: int | None) -> tuple[list[Any], int | None]:
        if self.kind == "vllm":
            self.model.batch_size = batch_size or "auto"
        else:
            self.model.batch_size_per_gpu = batch_size
        requests = [(None, job.context, candidate) for job in jobs for candidate in job.candidates]
        answers = iter(self.model._loglikelihood_tokens(requests, disable_tqdm=True))
        return [[next(answers)[0] for _ in job.candidates] for job in jobs], None


class _Generate:
    """Batched `transformers.generate`, with prompts sorted by length to pad as little as it can."""

    def __init__(self, kind: str, config: EngineConfig) -> None:
        import torch
        import transformers

        torch.set_num_threads(config.threads or 1)
        transformers.logging.disable_progress_bar()
        model = transformers.AutoModelForCausalLM.from_pretrained(config.folder, dtype=config.dtype)
        self.model = model.to(config.device).eval()

    def run(self, jobs: Sequence[GenerateJob], batch_size: int | None) -> tuple[list[Any], int | None]:
        import torch

        order = sorted(range(len(jobs)), key=lambda at: len(jobs[at].context))
        stop, size, replies = sorted(jobs[0].stop), batch_size or len(jobs), {}
        for start in range(0, len(jobs), size):
            batch = order[start : start + size]
            prompts = [jobs[at].context for at in batch]
            width = len(prompts[-1])
            ids = torch.tensor([[stop[0]] * (width - len(p)) + p for p in prompts], device=self.model.device)
            mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=ids.device)
            output = self.model.generate(
                input_ids=ids,
                attention_mask=mask,
                max_new_tokens=jobs[0].max_tokens,
                do_sample=False,
                eos_token_id=stop,
                pad_token_id=stop[0],
            )
            for at, row in zip(batch, output[:, width:].tolist(), strict=True):
                replies[at] = row[: next((n for n, token in enumerate(row) if token in stop), len(row))]
        return [replies[at] for at in range(len(jobs))], None


_CONTENDERS = {"ours": _Ours, "harness": _Harness, "generate": _Generate}
_loaded: Any = None


def _load(name: str, kind: str, config: EngineConfig) -> None:
    global _loaded
    os.dup2(2, 1)  # libraries' chatter stays out of the results
    _loaded = _CONTENDERS[name](kind, config)


def _run(jobs: Sequence[Any], batch_size: int | None) -> Timed:
    start = time.perf_counter()
    values, tokens = _loaded.run(jobs, batch_size)
    return Timed(time.perf_counter() - start, values, tokens)


def _peak_memory() -> str:
    import torch

    # Not ru_maxrss, which starts from the parent's.
    with open("/proc/self/status") as status:
        kilobytes = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    on_gpu = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else 0
    return f"{kilobytes / 2**20:.1f} GiB" + (f" + {on_gpu / 2**30:.1f} GiB on the GPU" if on_gpu else "")


class Contender:
    def __init__(self, name: str, kind: str, config: EngineConfig) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        start = time.perf_counter()
        self._process.submit(_load, name, kind, config).result()
        self.start_up = time.perf_counter() - start

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def run(self, jobs: Sequence[Any], batch_size: int | None = None) -> Timed:
        return self._process.submit(_run, jobs, batch_size).result()

    def peak_memory(self) -> str:
        return self._process.submit(_peak_memory).result()
