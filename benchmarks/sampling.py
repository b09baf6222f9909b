"""Sampled against greedy generation, on a model so small that choosing tokens is much of the work."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.contenders import Contender
from benchmarks.engines import Figure
from benchmarks.workload import Workload, write_random_model

_TOP_PS = (1.0, 0.95, 0.5)


def figures(work: Workload, folder: Path) -> Iterator[Figure]:
    work = replace(work, name=str(write_random_model("tiny", folder / "sampling", "cpu")))
    warm_up, *batches = work.batches("deference", 8, modes=["generate"], max_tokens=128)
    with Contender("ours", "transformers", work.config) as ours:

        def rate(number: int, **settings: float) -> float:
            run = ours.run([job._replace(seed=seed, **settings) for seed, job in enumerate(batches[number])])
            return sum(map(len, run.values)) / run.seconds

        ours.run([job._replace(temperature=1.0, max_tokens=4) for job in warm_up])
        for top_p in _TOP_PS:
            pairs = [(rate(n, temperature=1.0, top_p=top_p), rate(n)) for n in range(len(batches))]
            ratios = sorted(sampled / greedy for sampled, greedy in pairs)
            sampled, greedy = map(statistics.median, zip(*pairs, strict=True))
            yield (
                f"sampled against greedy generation, top_p {top_p:g}",
                f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}); "
                f"{sampled:,.0f} against {greedy:,.0f} new tokens/s",
            )
