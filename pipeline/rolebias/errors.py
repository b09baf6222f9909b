"""Failures that the user can act on. The commands print them without a traceback."""

import difflib
from collections.abc import Iterable

from rolebias._util.redaction import redact


class _Redacted(Exception):
    """Its message reaches logs, the status and published tables."""

    def __str__(self) -> str:
        return redact(super().__str__())


class InputError(_Redacted):
    """Bad input or settings, found before any weights load."""


class ModelError(_Redacted):
    """One model cannot be resolved, rendered or loaded. The others go on."""


class StorageError(_Redacted):
    """The output folder cannot be read or written, or has passed to another run. What is stored is kept."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, else all of them."""
    names = list(known)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Use one of: {', '.join(names)}."


def brief(error: BaseException, message: str | None = None) -> str:
    """A library's exception on one line, without any key that it quotes."""
    text = " ".join(redact(str(error) if message is None else message).split())
    return f"{type(error).__name__}: {text[:400]}" if text else type(error).__name__
