"""One adapter on its way from a training set to a folder, and its row in training.parquet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow as pa

from rolebias.training.arms import Arm
from rolebias.training.job import TrainingJob
from rolebias.training.matching import mismatches
from rolebias.training.pools import ExamplePool
from rolebias.training.sets import TrainingSet
from rolebias_schemas.training_tables import TRAINING


@dataclass
class Trainee:
    label: str
    arm: Arm
    training_set: TrainingSet
    job: TrainingJob
    parent: "Trainee | None"
    folder: Path | None = None
    """Once it is trained."""
    aimed_folder: Path | None = None
    error: str | None = None

    def facts(self) -> dict[str, Any]:
        settings, job = self.arm.settings, self.job
        objective = "reward" if settings.method == "grpo" else "loss"
        values = [entry[objective] for entry in job.history() if objective in entry] if job.finished else []
        quarter = max(1, len(values) // 4)
        named = {"method", "towards", "epochs", "batch_size", "learning_rate", "rank", "alpha"}
        return (
            settings.model_dump(include=named)
            | {
                "dropout": 0.0 if settings.method == "dpo" else settings.dropout,  # TRL turns it off there
                "data": "; ".join(map(self._source, self.arm.pools)),
                "control": self.arm.control,
                "start_from": self.parent and self.parent.label,
                "examples": job.examples,
                "trained_tokens": self.training_set.trained_tokens,
                "left_out": [{"name": n, "value": v} for n, v in sorted(self.training_set.left_out.items())],
                "steps": job.steps,
                "optimiser": f"AdamW, cosine, warm-up {settings.warmup:g}, decay {settings.weight_decay:g}",
                "qlora": job.quantized,
                "seed": job.seed,
                "objective": objective,
                "first_value": fmean(values[:quarter]) if values else None,
                "last_value": fmean(values[-quarter:]) if values else None,
            }
        )

    def _source(self, pool: ExamplePool) -> str:
        notes = [str(pool), *["final answers only"] * pool.data.final_answers]
        if pool.has_cases and self.arm.settings.method == "sft":
            teacher = pool.data.teacher
            notes.append(
                f"trajectories by {teacher.name}" if teacher else "trajectories built from gold labels"
            )
        return ", ".join(notes)


def training_table(trainees: Sequence[Trainee]) -> pa.Table:
    """Those that train on conversations are the arms of one study, so they are compared with each other."""
    rows: list[dict[str, Any]] = [
        one.facts() | {"model": one.label, "error": one.error, "mismatches": []} for one in trainees
    ]
    arms = [
        (one, row) for one, row in zip(trainees, rows, strict=True) if not any(p.probe for p in one.arm.pools)
    ]
    arms.sort(key=lambda arm: any(arm[0].training_set.final_only))
    for one, row in arms:
        shorter_by_design = {"trained_tokens"} if any(one.training_set.final_only) else set()
        row["mismatches"] = [name for name in mismatches(row, arms[0][1]) if name not in shorter_by_design]
    return pa.Table.from_pylist(rows, schema=TRAINING)
