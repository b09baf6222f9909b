"""The tokens that a finished run computed, against simpler ways: `python -m benchmarks.tokens FOLDER`.

It suits a run in `logprob` mode that began with an empty store. It loads no weights.
"""

import argparse
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from rolebias.engines import ScoreJob
from rolebias.engines.tree import PrefixTree, scored_sequences
from rolebias.exchange import Message, Score, ToolCall
from rolebias.models.hardware import Hardware
from rolebias.models.prompts.chat import Chat
from rolebias.models.resolve import label_of, resolve
from rolebias.studies.user_assistant.channels.layouts import is_natural
from rolebias_schemas.sweep import Model


def _job(chat: Chat, trial: Mapping[str, Any]) -> ScoreJob:
    messages = tuple(
        Message(**turn | {"tool_calls": tuple(ToolCall(**call) for call in turn["tool_calls"] or ())})
        for turn in trial["messages"]
    )
    in_place = trial["probe"] == "channels" and not is_natural(trial["variant"])
    request = Score(messages, tuple(trial["candidates"]), trial["prefill"], tools=trial["tools"] or "")
    job = chat.job(request._replace(in_place=in_place))
    assert isinstance(job, ScoreJob)
    return job


def count(trials: pl.DataFrame, chat: Chat) -> Counter[str]:
    jobs = [_job(chat, trial) for trial in trials.iter_rows(named=True)]
    sequences = scored_sequences(jobs)
    rounds = trials["round"].to_list()
    by_round = ([job for job, own in zip(jobs, rounds, strict=True) if own == n] for n in set(rounds))
    return Counter(
        {
            "One pass for each candidate": sum(map(len, sequences)),
            "One pass for each prompt": sum(len(PrefixTree(scored_sequences([job]))) for job in jobs),
            "Prefixes shared within each round": sum(len(PrefixTree(scored_sequences(j))) for j in by_round),
            "Every prefix computed once": len(PrefixTree(sequences)),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    record = json.loads((folder / "run.json").read_text())
    trials = pl.read_parquet(folder / "trials/**/*.parquet").filter(status="ok", mode="logprob")
    tokens = Counter[str]()
    for model in map(Model.model_validate, record["settings"]["models"]):
        tokens += count(trials.filter(model=label_of(model)), Chat(resolve(model, Hardware())))
    computed, reused = record["counts"]["tokens_computed"], record["counts"]["reused"]
    if reused or not computed:
        print(f"{reused:,} answers came from the store, so the run's own count is too low.\n")
    print("| Method | Tokens | Against the run |\n|---|--:|--:|")
    for method, number in {"The run": computed, **tokens}.items():
        print(f"| {method} | {number:,} | {number / max(computed, 1):.2f}x |")


if __name__ == "__main__":
    main()
