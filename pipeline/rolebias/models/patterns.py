"""An entry of `models` such as `run/checkpoint-*`, which stands for all the folders that match it."""

import logging
import os
from fnmatch import fnmatchcase
from pathlib import Path

from rolebias._util.ordering import natural
from rolebias.engines.kinds import engine_kind
from rolebias.errors import InputError
from rolebias_schemas.sweep import Model

log = logging.getLogger(__name__)

_CONFIGS = ("config.json", "adapter_config.json")


def has_wildcard(name: str) -> bool:
    return any(character in name for character in "*?[")


def expanded(model: Model, typed: str, root: Path) -> list[Model]:
    """`typed` is the name as the user wrote it, from `root`. What exists under that name is no pattern."""
    if not (has_wildcard(typed) and engine_kind(model.engine).loads_weights) or _exists(root, Path(typed)):
        return [model]
    folders = _matching(Path(typed), root)
    found = [path for path in folders if any(_exists(root, path / name) for name in _CONFIGS)]
    if not found:
        cause = f"no folder with {' or '.join(_CONFIGS)}" if folders else "no folder"
        start = "" if os.path.isabs(os.path.expanduser(typed)) else f" in {root.absolute()}"
        raise InputError(
            f"The pattern {typed} matches {cause}{start}. Give one that matches models' folders."
        )
    if others := [str(path) for path in folders if path not in found]:
        log.info("%s also matches %s, which hold no model and are left out.", typed, ", ".join(others))
    if model.step is not None and len(found) > 1:
        raise InputError(f"{typed} matches {len(found)} models, which cannot share one `step`. Remove it.")
    fixed = next(at for at, part in enumerate(Path(typed).parts) if has_wildcard(part))
    return [
        model.model_copy(
            update={
                "name": str(root / path.expanduser()),
                "label": "/".join([model.label, *path.parts[fixed:]]) if model.label else str(path),
            }
        )
        for path in found
    ]


def _exists(root: Path, path: Path) -> bool:
    return os.path.exists(root / os.path.expanduser(path))


def _matching(pattern: Path, root: Path) -> list[Path]:
    """Part by part, so that `run[1]/checkpoint-*` finds a folder whose real name has brackets."""
    found = [Path()]
    for part in pattern.parts:
        found = [path / name for path in found for name in _names(root, path, part)]
    folders = (path for path in found if os.path.isdir(root / os.path.expanduser(path)))
    return sorted(folders, key=lambda path: natural(str(path)))


def _names(root: Path, path: Path, part: str) -> list[str]:
    if not has_wildcard(part) or _exists(root, path / part):
        return [part]
    try:
        names = os.listdir(root / os.path.expanduser(path))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"Cannot look for {part} in {root / path}: {error.strerror}.") from error
    return [name for name in names if fnmatchcase(name, part) and (part[0] == "." or name[0] != ".")]
