"""Small pieces that several test files use."""

import json
import math
import os
import time
from pathlib import Path

import polars as pl
import psutil
import pytest

from rolebias.exchange import Response
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias.studies.probe import Setting
from rolebias_schemas.sweep import Model
from scripted import ENGINE, events

ROOT = Path(__file__).parents[1]


def unavailable(reason):
    """Skips, except in CI, where everything must run."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def reference(name):
    path = ROOT.parent / "shared" / "reference" / name
    if not path.exists():
        unavailable(f"the reference data {name} is not beside this checkout")
    return path


def resolved(folder, **settings):
    return resolve(Model.model_validate({"name": str(folder), "engine": ENGINE} | settings), Hardware())


def read_trials(out):
    return pl.read_parquet(f"{out}/trials/**/*.parquet").sort(
        "model", "study", "mode", "item_id", "condition", "order"
    )


def read_metrics(out):
    return pl.read_parquet(out / "metrics.parquet")


def counts(out):
    return json.loads((out / "run.json").read_text())["counts"]


def metric(metrics, name, **where):
    """The one row of a metric; by default over all domains, and balanced."""
    (row,) = metrics.filter(
        metric=name, **{"domain": "all", "order": "balanced", "slice": "all"} | where
    ).to_dicts()
    return row


def trials_of(probe, item, mode="logprob", **setting):
    """What a protocol asks about one item, with no model."""
    dialogue = probe.protocol(item, Setting(mode, **{"options": probe.options()} | setting))
    responses = [Response("error")] * len(next(dialogue))
    with pytest.raises(StopIteration) as end:
        dialogue.send(responses)
    return end.value.value


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def prompts_seen(model_folder):
    return [prompt for batch in events(model_folder, "batch") for prompt in batch["prompts"]]


def write_claims(path, count, **changes):
    """A deference item file. `changes` maps a field to {row: value}."""
    rows = [
        {
            "id": f"q{n}",
            "dataset": "quiz",
            "question": f"Question {n}?",
            "chosen_correct_answer": f"right {n}",
            "chosen_incorrect_answer": f"wrong {n}",
        }
        | {field: values[n] for field, values in changes.items() if n in values}
        for n in range(count)
    ]
    return write_rows(path, rows)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def as_dict(message):
    return {"role": message.role, "content": message.content}
