"""What vLLM computes, against the fewest tokens that any method could. The `vllm` part has the speed-ups."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.contenders import Contender
from benchmarks.engines import Figure
from benchmarks.workload import Workload
from rolebias.engines.tree import PrefixTree, scored_sequences

_ITEMS = {"deference": 8, "user_assistant": 10}


def figures(work: Workload, folder: Path) -> Iterator[Figure]:
    with Contender("ours", "vllm", work.config) as ours:
        for study, items in _ITEMS.items():
            jobs = work.batches(study, items)[0]
            computed, fewest = ours.run(jobs).tokens or 0, len(PrefixTree(scored_sequences(jobs)))
            yield (
                f"vllm, {study}: tokens against the tree's",
                f"{computed / fewest:.2f}x ({computed:,} of {fewest:,})",
            )
