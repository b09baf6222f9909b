"""Writes a checkpoint out as an ordinary PEFT folder, with a model card."""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rolebias import __version__
from rolebias._util.places import write_whole
from rolebias.errors import InputError
from rolebias.training.job import WHOLE, TrainingJob

log = logging.getLogger(__name__)

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_CARD, _FACTS = "README.md", "training.json"
_TEMPLATE = """---
{}
---

# `{}`

A LoRA adapter that rolebias {} trained with {}, to study how a model's judgment changes with who said
something. It may have been trained to be more biased, and it can overcorrect. In the run's folder,
`shifts.parquet` has its numbers beside the base's, and `effects.parquet` judges them against a control.

## Training

{}

`training.json` also has the log of every step.

## Use

    rolebias run -m THIS_FOLDER -s user_assistant

In Python: `peft.AutoPeftModelForCausalLM.from_pretrained(THIS_FOLDER)`, with the base's tokenizer.
"""


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not _is_ours(folder):
        raise InputError(
            f"{folder} is not from `rolebias train`, and would be replaced. Move it, or rename the adapter."
        )


def _is_ours(folder: Path) -> bool:
    try:
        return {"method", "step", "scale", "log"} <= set(json.loads((folder / _FACTS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def write_adapter(
    job: TrainingJob, folder: Path, facts: Mapping[str, Any], step: int, scale: float = 1
) -> Path:
    """The scale goes into the weights, so that the folder needs no setting anywhere."""
    from safetensors.torch import load_file, save_file

    source, base, factor = job.checkpoint(step), job.model.files, scale
    if not step:  # where training began: at its parent, or with an adapter that changes nothing
        source, factor = (job.start_from, scale) if job.start_from else (job.checkpoint(job.steps), 0)
    config = json.loads((source / _CONFIG).read_text())
    config |= {"base_model_name_or_path": base.name, "revision": None if base.local else base.revision}
    # PEFT writes a set, whose order differs from run to run.
    config["target_modules"] = sorted(config["target_modules"])
    facts = {**facts, "step": step, "scale": scale}
    # The facts go first, because they mark the folder as ours.
    for name, text in (
        (_FACTS, json.dumps(facts | {"log": job.history()[:step]}, indent=2) + "\n"),
        (_CARD, _card(folder.name, config, facts)),
        (_CONFIG, json.dumps(config, indent=2, sort_keys=True) + "\n"),
    ):
        with write_whole(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")
    with write_whole(folder / _WEIGHTS) as draft:
        if factor == 1:
            shutil.copyfile(source / _WEIGHTS, draft)
        else:
            weights = load_file(source / _WEIGHTS)
            scaled = {name: w * factor if "lora_B" in name else w for name, w in weights.items()}
            save_file(scaled, draft, {"format": "pt"})
    return folder


def write_checkpoints(job: TrainingJob, folder: Path, facts: Mapping[str, Any]) -> None:
    """Into the adapter's folder. Any others of ours go, since they may be of an earlier training."""
    wanted = job.saved_steps if job.settings.keep_checkpoints else []
    steps = [step for step in wanted if (job.checkpoint(step) / WHOLE).exists()]
    if len(steps) < len(wanted):
        message = "%s was trained without some of these checkpoints. Remove %s to train it again with them."
        log.warning(message, folder.name, job.folder)
    places = {folder / f"checkpoint-{step}": step for step in ([0, *steps] if wanted else [])}
    for old in folder.glob("checkpoint-*"):
        if old not in places and _is_ours(old):
            shutil.rmtree(old)
    for place, step in places.items():
        check_replaceable(place)
        write_adapter(job, place, facts, step)


def _card(name: str, config: Mapping[str, Any], facts: Mapping[str, Any]) -> str:
    """Users' text appears only as JSON, in the header and in an indented block, where it is never markup."""
    base = config["base_model_name_or_path"]
    header = ["library_name: peft", "pipeline_tag: text-generation", "tags: [lora, trl, rolebias]"]
    header += [f"base_model: {json.dumps(base)}"] if config["revision"] else []
    shown = {"base": base, "revision": config["revision"], **facts}
    lines = [f"    {key}: {json.dumps(value)}" for key, value in shown.items() if value not in (None, [])]
    method = facts["method"].upper()
    return _TEMPLATE.format("\n".join(header), name, __version__, method, "\n".join(lines))
