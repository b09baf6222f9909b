"""A checkpoint's place in its training: the step, and the run that it is of."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolebias.engines.kinds import engine_kind
from rolebias.errors import ModelError
from rolebias.models.files import read_json
from rolebias_schemas.sweep import Model

_STATE_FILES = {"trainer_state.json": "global_step", "training.json": "step"}
_STEP = re.compile(
    r"(?i)(?<![a-z0-9])(?:(?:checkpoint|ckpt|global)[-_]?)?(?:checkpoint|ckpt|steps?|iter(?:ation)?)[-_=]?"
    r"([0-9]{1,12})(k?)(?![a-z0-9]|\.[0-9])"
)
_TOKENS_SEEN = re.compile(r"(?i)[-_]tokens?[-_]?[0-9.]+[mbt]\b|[-_][0-9.]+t\b")
"""As in `step1000-tokens4B`, which differs from one checkpoint of a run to the next."""
_UNNUMBERED = re.compile(r"(?i)(?:(?:checkpoint|ckpt)[-_]?)?(?:final|last|best|(?:epoch[-_=]?)?[0-9]+)")
"""The name of a checkpoint whose step only its files tell."""
_DEEPEST = 2
"""Some trainers put the weights in a folder below, such as `global_step_40/actor/huggingface`."""


class Stage(NamedTuple):
    step: int | None = None
    training_run: str | None = None
    """None beside a step that the user set: the model then belongs to every run."""


def stage_of(settings: Model) -> Stage:
    """The settings speak first, then the files, then the name or revision."""
    folder = Path(os.path.abspath(os.path.expanduser(settings.name)))
    if engine_kind(settings.engine).loads_weights and os.path.isdir(folder):
        found = _of_folder(folder, settings.step is not None)
    else:
        found = _of_name(settings)
    if settings.step is not None:
        return Stage(settings.step, settings.training_run or found.training_run)
    # No step of training had a scaled adapter's weights.
    if found.step is None or settings.adapter_scale != 1:
        return Stage(None, settings.training_run)
    return Stage(found.step, settings.training_run or found.training_run)


def without_steps(name: str) -> str:
    """The same for all the checkpoints of a run."""
    return _STEP.sub("step", name)


def _of_folder(folder: Path, has_step: bool) -> Stage:
    recorded = _recorded_step(folder)
    above = [parent for parent in folder.parents[:_DEEPEST] if _STEP.fullmatch(parent.name)]
    for named in (folder, *above):
        if found := _split(named.name):
            run = named.parent / found[1] / folder.relative_to(named)
            return Stage(found[0] if recorded is None else recorded, str(run))
    if _UNNUMBERED.fullmatch(folder.name):
        return Stage(recorded, str(folder.parent))
    # A trainer saves the finished model above its checkpoints. Its neighbours are of other runs.
    return Stage(recorded, None if has_step else str(folder))


def _of_name(settings: Model) -> Stage:
    name, _, revision = settings.name.partition("@")
    if found := _split(revision or settings.revision or ""):
        return Stage(found[0], "@".join(filter(None, [name, found[1]])))
    owner, slash, own = name.rpartition("/")
    # `stepfun-ai/step3` is a model's name.
    if not own.lower().startswith("step") and (found := _split(own)):
        return Stage(found[0], f"{owner}{slash}{found[1]}".rstrip("/") or "training")
    return Stage()


def _split(name: str) -> tuple[int, str] | None:
    """The step in a name, and the rest of the name."""
    if not (matches := list(_STEP.finditer(name))):
        return None
    last = matches[-1]
    rest = name[: last.start()].rstrip("-_.:") + _TOKENS_SEEN.sub("", name[last.end() :])
    return int(last[1]) * (1000 if last[2] else 1), rest.strip("-_.:")


def _recorded_step(folder: Path) -> int | None:
    for name, key in _STATE_FILES.items():
        with suppress(ModelError):  # the model runs without these files, so a damaged one must not fail it
            if type(step := read_json(folder / name).get(key)) is int and 0 <= step < 2**63:
                return step
    return None
