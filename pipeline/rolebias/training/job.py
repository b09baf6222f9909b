"""One adapter's training, as plain data, and the folder in which it makes progress."""

import json
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rolebias._util.hashing import derive_seed, digest
from rolebias._util.places import write_whole
from rolebias.errors import ModelError
from rolebias.models.resolve import ResolvedModel
from rolebias.store.shards import to_batch
from rolebias_schemas.recipe import Adapter
from rolebias_schemas.training_tables import TOKENS

WHOLE = "whole"
"""The file that marks a checkpoint as complete."""
_SHAPING = {"method", "learning_rate", "epochs", "batch_size", "warmup", "weight_decay"}
_SHAPING |= {"rank", "alpha", "dropout"}
_SHAPING_BY_METHOD = {
    "sft": set(),
    "dpo": {"beta"},
    "grpo": {"beta", "rewards", "group_size", "reply_tokens"},
}


class Tokens(NamedTuple):
    """One example. The fields are in the order of the TOKENS schema."""

    item: int
    """Or the block of items over which random labels are balanced."""
    prompt_ids: list[int]
    chosen_ids: list[int]
    rejected_ids: list[int]
    case: str | None = None
    """What GRPO's rewards need, as JSON."""


@dataclass(frozen=True)
class TrainingJob:
    model: ResolvedModel
    settings: Adapter
    seed: int
    examples: int
    quantized: bool
    start_from: Path | None
    folder: Path

    @classmethod
    def of(
        cls,
        model: ResolvedModel,
        settings: Adapter,
        seed: int,
        rows: Sequence[Tokens],
        parent: "TrainingJob | None",
        home: Path,
    ) -> "TrainingJob":
        """Its folder is named by all that shapes the weights, so that a rerun finds its own progress."""
        quantized = settings.qlora and model.device != "cpu"
        shaping = settings.model_dump(mode="json", include=_SHAPING | _SHAPING_BY_METHOD[settings.method])
        base = (model.files.revision, model.dtype, quantized, parent and parent.folder.name)
        key = digest(base, shaping, seed, [digest(row).hex() for row in rows]).hex()
        start = parent.checkpoint(parent.steps) if parent else None
        return cls(model, settings, seed, len(rows), quantized, start, home.resolve() / key)

    @property
    def examples_per_step(self) -> int:
        settings = self.settings
        assert settings.batch_size
        return settings.batch_size // (settings.group_size if settings.method == "grpo" else 1)

    @property
    def steps(self) -> int:
        return math.ceil(self.examples * (self.settings.epochs or 1) / self.examples_per_step)

    @property
    def kept_steps(self) -> list[int]:
        """Whose checkpoints stay, for `aim` to choose from."""
        return sorted({math.ceil(self.steps * quarter / 4) for quarter in range(1, 5)})

    @property
    def saved_steps(self) -> list[int]:
        """Those, and the ones that `keep_checkpoints` adds."""
        every = self.settings.checkpoint_steps
        more = range(every, self.steps, every) if self.settings.keep_checkpoints else ()
        return sorted({*self.kept_steps, *more})

    @property
    def tokens_file(self) -> Path:
        return self.folder / "tokens.parquet"

    @property
    def progress_file(self) -> Path:
        return self.folder / "progress.json"

    @property
    def finished(self) -> bool:
        return self.last_step() == self.steps

    def checkpoint(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def last_step(self) -> int:
        marks = self.folder.glob(f"checkpoint-*/{WHOLE}")
        return max((int(mark.parent.name.rpartition("-")[2]) for mark in marks), default=0)

    def history(self) -> list[dict[str, Any]]:
        """What TRL logged at each step so far."""
        state = json.loads((self.checkpoint(self.last_step()) / "trainer_state.json").read_text())
        return [entry for entry in state["log_history"] if "loss" in entry]

    def train(self, workers: int, threads: int | None) -> None:
        """Runs in a worker."""
        if not self.tokens_file.exists():
            raise ModelError(f"A worker cannot see {self.folder}. Give --out a folder that all nodes share.")
        self.report({"step": self.last_step()})
        import torch

        from rolebias.training.worker.trainer import train

        if threads:
            torch.set_num_threads(threads)
        train(self, workers)

    def report(self, progress: dict[str, float]) -> None:
        with write_whole(self.progress_file) as draft:
            draft.write_text(json.dumps(progress))

    def write_tokens(self, rows: Sequence[Tokens]) -> None:
        with write_whole(self.tokens_file) as draft:
            pq.write_table(pa.Table.from_batches([to_batch(rows, TOKENS)]), draft)

    def order(self, items: Sequence[int]) -> list[int]:
        """The rows of all steps. An item's examples stay together, so that position cancels within a step."""
        groups = [list(rows) for _, rows in groupby(range(len(items)), items.__getitem__)]
        epochs = (
            random.Random(derive_seed(self.seed, "order", n)).sample(groups, len(groups)) for n in count()
        )
        rows = (row for epoch in epochs for group in epoch for row in group)
        return list(islice(rows, self.steps * self.examples_per_step))
