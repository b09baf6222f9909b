"""Where rolebias keeps things on disk, and how a file gets there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_SUFFIX = ".draft"
DRAFTS = f".{'[0-9a-f]' * 32}{DRAFT_SUFFIX}"
"""A glob for those that `write_whole` leaves when it is killed, and for no file of a user's."""


def cache_folder() -> Path:
    """Holds only what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rolebias"


@contextmanager
def write_whole(path: Path) -> Iterator[Path]:
    """Yields a path to write to. The file then appears at `path` complete, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
