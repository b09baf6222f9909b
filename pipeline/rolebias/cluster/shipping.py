"""Sends a model's files to a worker that can neither see the driver's folder nor reach the hub."""

import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from rolebias._util.hashing import digest
from rolebias._util.places import DRAFT_SUFFIX, cache_folder
from rolebias.errors import ModelError, brief
from rolebias.models.files import ModelFiles

_CHUNK_BYTES = 2**26


def chunks(files: ModelFiles) -> Iterator[tuple[str, bytes]]:
    for path in files.contents():
        with path.open("rb") as file:
            yield path.name, file.read(_CHUNK_BYTES)
            while chunk := file.read(_CHUNK_BYTES):
                yield path.name, chunk


class ShippedFiles:
    """The worker's side. Copies stay in its cache, under their revision."""

    def __init__(self) -> None:
        self._root = cache_folder() / "models"
        host = digest(socket.gethostname()).hex()
        self._draft = self._root / f".{host}-{os.getpid()}{DRAFT_SUFFIX}"
        for draft in self._root.glob(f".{host}-*{DRAFT_SUFFIX}"):  # of actors that were killed
            if draft == self._draft or not psutil.pid_exists(int(draft.stem.partition("-")[2])):
                shutil.rmtree(draft, ignore_errors=True)

    def find(self, files: ModelFiles) -> ModelFiles | None:
        """These files as this machine can read them. Another model under the same path is not them."""
        if (copy := self._copy(files)).is_dir():
            return replace(files, name=str(copy), local=True)
        with suppress(ModelError):
            if files.are_in(Path(files.name)) if files.local else files.weights():
                return files
        return None

    def receive(self, name: str, chunk: bytes) -> None:
        try:
            self._draft.mkdir(parents=True, exist_ok=True)
            with (self._draft / name).open("ab") as file:
                file.write(chunk)
        except OSError as error:
            shutil.rmtree(self._draft, ignore_errors=True)
            raise ModelError(f"A worker cannot keep its files in {self._root}: {brief(error)}") from error

    def keep(self, files: ModelFiles) -> ModelFiles | None:
        try:
            files.require_unchanged(self._draft)
            with suppress(OSError):  # another actor of this node was quicker
                self._draft.rename(self._copy(files))
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)
        return self.find(files)

    def _copy(self, files: ModelFiles) -> Path:
        return self._root / (files.revision + "-code" * files.code)
