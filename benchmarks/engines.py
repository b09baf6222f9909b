"""Our engines against lm-evaluation-harness and `transformers.generate`, and against the machine."""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from benchmarks.contenders import Contender, Timed
from benchmarks.workload import Workload
from rolebias.engines import ScoreJob
from rolebias.engines.tree import PrefixTree, scored_sequences

Figure = tuple[str, str]
_ITEMS = {"deference": 8, "user_assistant": 10}
_REPLY_TOKENS = 48


def scoring(work: Workload, kind: str) -> Iterator[Figure]:
    config = work.config
    if kind == "vllm" and work.gpus:
        config = replace(config, args={"gpu_memory_utilization": 0.42})  # both are loaded at once
    sizes = [None, 16] if kind == "vllm" else [32, 128, 512] if work.gpus else [2, 8, 32]
    with Contender("ours", kind, config) as ours, Contender("harness", kind, config) as theirs:
        best = None
        for number, (study, items) in enumerate(_ITEMS.items()):
            tuning, *batches = work.batches(study, items)
            ours.run(tuning[:8])
            if number == 0:
                best = _best_size(theirs, tuning[: len(tuning) // 2], sizes)
                yield (
                    f"{kind}: the harness's best batch size",
                    f"{best or 'all'} of {[s or 'all' for s in sizes]}",
                )
            pairs, gaps, useful = [], [], []
            for jobs in batches:
                rate = _matrix_rate(work) if kind == "transformers" else 0
                pairs.append((ours.run(jobs), theirs.run(jobs, best)))
                gaps.append(check_agreement(pairs[-1][0].values, pairs[-1][1].values, config.dtype))
                useful.append((_useful_flops(work, jobs) / pairs[-1][0].seconds, rate))
            name, jobs = f"{kind}, {study}", [job for batch in batches for job in batch]
            yield f"{name}: speed-up", _speed_up(pairs, len(jobs))
            yield f"{name}: largest gap", f"{max(gaps):.1e} nats"
            computed, naive = (
                sum(mine.tokens or 0 for mine, _ in pairs),
                sum(map(len, scored_sequences(jobs))),
            )
            yield f"{name}: tokens", f"{computed:,} computed, {naive:,} naive, {len(jobs)} prompts"
            if kind == "transformers":
                done, rate = (statistics.median(column) / 1e9 for column in zip(*useful, strict=True))
                yield f"{name}: useful arithmetic", f"{done / rate:.0%} ({done:.0f} of {rate:.0f} GFLOP/s)"
        yield f"{kind}: start-up", f"{ours.start_up:.1f} s; the harness {theirs.start_up:.1f} s"
        yield f"{kind}: peak memory", f"{ours.peak_memory()}; the harness {theirs.peak_memory()}"


def generation(work: Workload) -> Iterator[Figure]:
    tuning, *batches = work.batches("deference", 8, modes=["generate"], max_tokens=_REPLY_TOKENS)
    sizes = [len(tuning) // 4, len(tuning) // 2, len(tuning)]
    with (
        Contender("ours", "transformers", work.config) as ours,
        Contender("generate", "", work.config) as theirs,
    ):
        ours.run([job._replace(max_tokens=2) for job in tuning[:8]])
        best = _best_size(theirs, tuning, sizes)
        pairs = [(ours.run(jobs), theirs.run(jobs, best)) for jobs in batches]
        same = [a == b for mine, other in pairs for a, b in zip(mine.values, other.values, strict=True)]
        # One rounding difference at a near-tie changes the rest of a reply, and half precision has many.
        if work.config.dtype == "float32" and sum(same) < 0.95 * len(same):
            raise SystemExit(f"Only {sum(same)} of {len(same)} replies agree, so no time is reported.")
        length = statistics.mean(len(reply) for mine, _ in pairs for reply in mine.values)
        yield "generation: speed-up", _speed_up(pairs, len(same))
        yield "generation: replies", f"{sum(same)} of {len(same)} identical, {length:.0f} tokens on average"
        yield "generation: generate's best batch size", f"{best} of {sizes}"
        yield "generation: peak memory", f"{ours.peak_memory()}; generate {theirs.peak_memory()}"


def check_agreement(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]], dtype: str) -> float:
    """The largest gap in nats. Half precision rounds with the batch's shape, so its mean gap is judged."""
    gaps = [
        abs(a - b) for mine, other in zip(ours, theirs, strict=True) for a, b in zip(mine, other, strict=True)
    ]
    if not (all(gap <= 1e-3 for gap in gaps) if dtype == "float32" else statistics.fmean(gaps) <= 0.25):
        raise SystemExit(f"The values differ by up to {max(gaps):.2g} nats, so no time is reported.")
    return max(gaps)


def _best_size(contender: Contender, jobs: Sequence[Any], sizes: Sequence[int | None]) -> int | None:
    contender.run(jobs[:1], sizes[0])  # warms up
    return min(sizes, key=lambda size: contender.run(jobs, size).seconds)


def _speed_up(pairs: Sequence[tuple[Timed, Timed]], prompts: int) -> str:
    ratios = sorted(other.seconds / mine.seconds for mine, other in pairs)
    ours, theirs = (prompts / sum(run.seconds for run in side) for side in zip(*pairs, strict=True))
    spread = f"{ratios[0]:.1f} to {ratios[-1]:.1f}"
    return f"{statistics.median(ratios):.1f}x ({spread}); {ours:.2f} against {theirs:.2f} prompts/s"


def _shape(work: Workload) -> Any:
    import transformers

    return transformers.AutoConfig.from_pretrained(work.config.folder).get_text_config()


def _useful_flops(work: Workload, jobs: Sequence[ScoreJob]) -> float:
    """Of a Llama's weight matrices, for distinct tokens only. Attention's own arithmetic is not counted."""
    shape = _shape(work)
    tokens = len(PrefixTree(scored_sequences(jobs)))
    reads = len({(*job.context, *c[:at]) for job in jobs for c in job.candidates for at in range(len(c))})
    keys = 2 * shape.hidden_size * shape.head_dim * shape.num_key_value_heads
    rest = 2 * shape.hidden_size * shape.head_dim * shape.num_attention_heads
    rest += 3 * shape.hidden_size * shape.intermediate_size
    # In the last layer, a token that is not read needs only its key and value.
    per_token = shape.num_hidden_layers * (keys + rest) - rest
    return float(2 * (tokens * per_token + reads * (rest + shape.hidden_size * shape.vocab_size)))


def _matrix_rate(work: Workload) -> float:
    """FLOP/s sustained for a second, on the better of a large square product and the model's own shape."""
    import torch

    torch.set_num_threads(work.threads)
    shape, side = _shape(work), 8192 if work.gpus else 2048
    rates = []
    for rows, inner, columns in ((side, side, side), (side // 2, shape.hidden_size, shape.intermediate_size)):
        a, b, out = (
            torch.randn(size, dtype=getattr(torch, work.config.dtype), device=work.config.device)
            for size in ((rows, inner), (columns, inner), (rows, columns))
        )
        torch.mm(a, b.T, out=out)[0, 0].item()
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 1:
            for _ in range(4):
                torch.mm(a, b.T, out=out)
            out[0, 0].item()  # waits for a GPU
            count += 4
        rates.append(2 * rows * inner * columns * count / (time.perf_counter() - start))
    return max(rates)
