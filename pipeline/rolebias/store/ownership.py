"""Tells the files that rolebias wrote in an output folder from a user's, which are never replaced."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq

from rolebias.errors import InputError
from rolebias.store.files import Files
from rolebias.store.published import REPORT_FILE, Published
from rolebias_schemas.tables import VERSION_KEY

REPORT_MARK = '<meta name="generator" content="rolebias'
_HEAD_BYTES = 2**14


def is_ours(files: Files, name: str) -> bool:
    """By the mark that each table and report carries. False if there is no such file."""
    if not files.info(name).is_file:
        return False
    if name == REPORT_FILE:
        with files.open(name) as file:
            return REPORT_MARK.encode() in file.read(_HEAD_BYTES)
    try:
        return VERSION_KEY in (pq.read_schema(pa.BufferReader(files.read(name) or b"")).metadata or {})
    except (OSError, pa.ArrowException, ValueError):
        return False


def require_replaceable(files: Files, names: Iterable[str], run: Published | None) -> None:
    """A table that the latest `run` lists may be replaced even if it has changed: the history keeps it."""
    listed = set(run.record()["files"]) - {REPORT_FILE} if run else set()
    for name in names:
        # Twice, since a run that is publishing may remove it meanwhile.
        if name not in listed and files.exists(name) and not is_ours(files, name) and files.exists(name):
            raise InputError(
                f"{files.location} holds {name}, which rolebias did not write, and this would replace it. "
                "Move it away, or give --out another folder."
            )
