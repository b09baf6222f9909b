"""What a run costs before and after its arithmetic, each against the least that a script could spend."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.engines import Figure
from benchmarks.pipeline import ROLEBIAS, measure
from benchmarks.workload import Workload
from rolebias.studies.deference import CLAIMS

_BARE = """
import json, sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=sys.argv[2]).to(sys.argv[3])
with torch.inference_mode():
    for messages in json.load(open(sys.argv[4])):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        model(**ids.to(model.device), logits_to_keep=1).logits.log_softmax(-1).cpu()
"""


def figures(work: Workload, folder: Path) -> Iterator[Figure]:
    items = folder / "one.jsonl"
    items.write_text(next(iter(CLAIMS.built_in(0, 1))).model_dump_json())
    command = ["run", "-m", work.name, "-s", "deference", "--items", str(items), "--engine", "transformers"]
    command += ("--set", f"dtype={work.config.dtype}", "--out")
    prompts, config = folder / "prompts.json", work.config
    first, again = [], []
    for repeat in range(work.repeats):
        out = folder / f"one-{repeat}"
        ours = measure(*command, out).seconds
        messages = pl.read_parquet(out / "trials" / "*.parquet")["messages"].to_list()
        plain = [[{"role": m["role"], "content": m["content"]} for m in turns] for turns in messages]
        prompts.write_text(json.dumps(plain))
        first.append((ours, _python("-c", _BARE, config.folder, config.dtype, config.device, str(prompts))))
        again.append((measure(*command, out).seconds, _python("-c", "import polars, ray, prefect")))
    yield "a one-item run against a bare script that loads the model and scores it", _ratio(first)
    yield "an unchanged sweep against importing Polars, Ray and Prefect", _ratio(again)

    start = time.perf_counter()
    with subprocess.Popen(
        [ROLEBIAS, *command, out], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as run:
        assert run.stderr
        run.stderr.readline()
        yield "until the first line", f"{time.perf_counter() - start:.2f} s"
        run.stderr.read()


def _python(*args: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *args], check=True, capture_output=True)
    return time.perf_counter() - start


def _ratio(pairs: list[tuple[float, float]]) -> str:
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    return f"{statistics.median(a / b for a, b in pairs):.2f}x ({ours:.1f} s against {theirs:.1f} s)"
