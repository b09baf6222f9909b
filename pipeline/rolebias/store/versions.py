"""The check of a stored file's format version."""

from pathlib import Path

import pyarrow as pa

from rolebias.errors import InputError
from rolebias_schemas.tables import FORMAT_VERSION, VERSION_KEY


def check_version(schema: pa.Schema, path: Path, *, required: bool = True) -> None:
    """`required` is off for files that another tool may have written."""
    version = (schema.metadata or {}).get(VERSION_KEY)
    if version is None and required:
        raise InputError(f"{path} has no format version, so rolebias did not write it. Move it away.")
    if version not in (None, str(FORMAT_VERSION).encode()):
        raise InputError(
            f"{path} has format version {version.decode(errors='replace')}, "
            f"and this rolebias reads version {FORMAT_VERSION}. Upgrade rolebias."
        )
