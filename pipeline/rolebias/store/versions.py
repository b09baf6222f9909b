"""The check of a stored file's format version."""

from pathlib import Path

import pyarrow as pa

from rolebias.errors import InputError
from rolebias_schemas.tables import FORMAT_VERSION, VERSION_KEY


def check_version(schema: pa.Schema, path: Path | str, *, required: bool = True) -> None:
    """`required` is off for files that another tool may have written."""
    version = (schema.metadata or {}).get(VERSION_KEY)
    if version is None and required:
        raise InputError(f"{path} has no format version, so rolebias did not write it. Move it away.")
    if version is not None:
        check_version_number(version.decode(errors="replace"), path)


def check_version_number(version: str, path: Path | str) -> None:
    if version != str(FORMAT_VERSION):
        raise InputError(
            f"{path} has format version {version}, "
            f"and this rolebias reads version {FORMAT_VERSION}. Upgrade rolebias."
        )
