"""Opens a text file in whichever encoding people's programs save."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rolebias.errors import InputError

log = logging.getLogger(__name__)

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
_CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp932", "gb18030")
"""With more candidates, chardet misreads small files far more often."""


def require_file(path: Path) -> None:
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give the path of a file.")


@contextmanager
def open_text(
    path: Path,
    label: str | None = None,
    encoding: str | None = None,
    fix: str = "Save it as UTF-8, or name its `encoding`",
) -> Iterator[TextIO]:
    """Every kind of line ending reads as a newline. `label` and `fix` are for messages."""
    label = label or str(path)
    require_file(path)
    try:
        encoding = encoding or _detect(path.read_bytes(), label, fix)
        with _open(path, encoding) as file:
            yield file
    except UnicodeError as error:
        raise InputError(f"{label} is not valid {encoding} text ({error}). {fix}.") from error
    except OSError as error:
        raise InputError(f"{label} cannot be read: {error.strerror}.") from error


def _open(path: Path, encoding: str) -> TextIO:
    try:
        return path.open(encoding=encoding)
    except LookupError:
        raise InputError(
            f"The encoding {encoding!r} is unknown. Use one of Python's names, such as cp1253 or big5."
        ) from None


def _detect(content: bytes, label: str, fix: str) -> str:
    import chardet

    encoding = chardet.detect(
        content,
        max_bytes=len(content) + 1,  # the first accent may be in the last row
        include_encodings=_UNICODE + _CODE_PAGES,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise InputError(f"{label} is not a text file, or its encoding cannot be told. {fix}.")
    if encoding in _CODE_PAGES:
        log.warning("%s is read as %s, which is a guess. %s.", label, encoding, fix)
    return encoding
