"""The default deference prompts as token ids, stored because making them needs the whole install.

`python -m benchmarks.gpu.prompts` stores them again.
"""

import json
import lzma
from pathlib import Path

from benchmarks.workload import Workload, renumbered
from rolebias.engines import ScoreJob

PROMPTS_PER_ITEM = 12
MOST_ITEMS = 85  # a GPU's shard of 1,024 prompts

_FILE = Path(__file__).with_name("prompts.json.xz")


def stored_batches(items: int = MOST_ITEMS) -> list[list[ScoreJob]]:
    """One to tune on and three to time, with no item in two of them."""
    batches = json.loads(lzma.decompress(_FILE.read_bytes()))
    return [[ScoreJob(*job) for job in jobs[: items * PROMPTS_PER_ITEM]] for jobs in batches]


def current_batches(tokenizer: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> list[list[ScoreJob]]:
    work = Workload(tokenizer, "auto", gpus=0, threads=1, claims=None, scale=1, repeats=3)
    return renumbered(work.batches("deference", MOST_ITEMS))


if __name__ == "__main__":
    _FILE.write_bytes(lzma.compress(json.dumps(current_batches()).encode()))
