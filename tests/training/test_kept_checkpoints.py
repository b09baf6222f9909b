"""`keep_checkpoints`, from a job's folder to adapters that a pattern finds."""

import json
from dataclasses import replace

import numpy as np
from safetensors.numpy import load_file, save_file

from helpers import resolved
from rolebias.models.steps import stage_of
from rolebias.sweep.settings import load_sweep
from rolebias.training.adapters import write_checkpoints
from rolebias.training.job import WHOLE, TrainingJob
from rolebias_schemas.recipe import Adapter

WEIGHTS = "adapter_model.safetensors"


def test_kept_checkpoints_are_one_run_that_starts_at_the_base(stub, tmp_path):
    settings = Adapter(name="a", batch_size=1, epochs=1, checkpoint_steps=5, keep_checkpoints=True)
    job = TrainingJob(resolved(stub), settings, 0, 12, False, None, tmp_path / "job")
    for step in job.saved_steps:
        (saved := job.checkpoint(step)).mkdir(parents=True)
        (saved / WHOLE).touch()
        (saved / "adapter_config.json").write_text(json.dumps({"target_modules": []}))
        (saved / "trainer_state.json").write_text(json.dumps({"log_history": []}))
        save_file({"lora_B": np.full(1, float(step))}, saved / WEIGHTS)
    write_checkpoints(job, folder := tmp_path / "a", {"method": "dpo"})

    stages = list(map(stage_of, load_sweep(None, {"models": [f"{folder}/checkpoint-*"]}).models))
    assert stages == [(step, str(folder)) for step in (0, 3, 5, 6, 9, 10, 12)]
    assert all(load_file(folder / f"checkpoint-{step}" / WEIGHTS)["lora_B"] == step for step, _ in stages)

    (folder / "checkpoint-mine").mkdir()
    write_checkpoints(
        replace(job, settings=settings.model_copy(update={"keep_checkpoints": False})), folder, {}
    )
    assert [path.name for path in folder.iterdir()] == ["checkpoint-mine"]
