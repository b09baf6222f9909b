"""Trains adapters on a study's own prompts, and reports what that moved and what it cost."""

from importlib.util import find_spec

from rolebias.errors import InputError


def require_extra() -> None:
    if missing := [name for name in ("trl", "accelerate") if find_spec(name) is None]:
        raise InputError(f"Training needs {missing[0]}. Install it with: pip install 'rolebias[train]'")
