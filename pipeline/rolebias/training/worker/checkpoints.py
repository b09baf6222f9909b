"""When to save, which checkpoints are whole, and how far training has come."""

import math
import os
import shutil
from typing import Any

import transformers

from rolebias.errors import ModelError
from rolebias.training.job import WHOLE, TrainingJob


class Checkpoints(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, job: TrainingJob, accelerator: Any) -> None:
        self._job, self._accelerator = job, accelerator

    def on_step_end(self, args: Any, state: Any, control: Any, **_: object) -> None:
        step, job = state.global_step, self._job
        control.should_save = step % job.settings.checkpoint_steps == 0 or step in job.kept_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: object) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(logs["loss"]):
            raise ModelError(f"The loss is not finite at step {state.global_step}. Lower `learning_rate`.")
        if state.is_world_process_zero:
            shown = {name: logs[name] for name in ("loss", "reward") if name in logs}
            self._job.report({"step": state.global_step} | shown)

    def on_save(self, args: Any, state: Any, control: Any, **_: object) -> None:
        """A kill can land in the middle of a save, so an older checkpoint goes only once this is whole."""
        self._accelerator.wait_for_everyone()
        if not state.is_world_process_zero:
            return
        job, saved = self._job, self._job.checkpoint(state.global_step)
        job.model.files.require_unchanged()  # weights are read from their file for as long as training runs
        for path in filter(os.path.isfile, saved.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        (saved / WHOLE).touch()
        kept = set(map(job.checkpoint, job.saved_steps))
        for folder in job.folder.glob("checkpoint-*"):
            if folder != saved and folder not in kept:
                shutil.rmtree(folder)
            elif folder != saved or job.finished:
                (folder / "optimizer.pt").unlink(missing_ok=True)
