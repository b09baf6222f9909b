"""Checks where an export is to go, before anything is written."""

import os
from pathlib import Path

from rolebias.errors import InputError


def local_folder(out: str) -> Path:
    """It need not exist yet."""
    path = _local(out)
    _require_folder(path, out)
    return path


def local_file(out: str) -> Path:
    path = _local(out)
    if os.path.isdir(path):
        raise InputError(f"--out {out} is a folder. Name a file.")
    _require_folder(path.parent, out)
    return path


def _local(out: str) -> Path:
    if not out.strip():
        raise InputError("--out is empty. Name a place to write to.")
    if "://" in out:
        raise InputError(f"--out {out} is a URL, and this format is written to a local path.")
    return Path(os.path.expanduser(out))


def _require_folder(path: Path, out: str) -> None:
    nearest = next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))
    if not os.path.isdir(nearest):
        raise InputError(f"--out {out} cannot be used, since {nearest} is not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out {out} cannot be used, since you may not write to {nearest}.")
