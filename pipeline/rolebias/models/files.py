"""A model's files, on the hub or in a folder."""

import json
import logging
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from itertools import chain
from pathlib import Path
from typing import Any

import psutil

from rolebias._util.hashing import digest
from rolebias._util.logs import can_redraw
from rolebias._util.places import cache_folder, write_whole
from rolebias.errors import ModelError, brief
from rolebias.hub.downloads import check_access, download
from rolebias.hub.lock import Wanted, lock_in_force
from rolebias.hub.weight_files import model_files

log = logging.getLogger(__name__)

_METADATA = [
    "*config.json",
    "tokenizer.*",
    "*.model",
    "vocab.*",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
]
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
"""Fetched with the metadata. Workers are sent its text, and a folder's revision does not cover it."""
_WEIGHTS = (
    ["*.safetensors", "*.safetensors.index.json"],
    ["pytorch_model*.bin", "*.bin.index.json"],
    ["adapter_model.bin"],
)
_LARGE_FILE = 2**26
_HASHED_AT_ONCE = 8


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """A hub id, or an absolute path."""
    revision: str
    """The hub's commit, or a hash of the folder's content."""
    local: bool
    code: bool = False
    """The model's Python files belong to it, since the user trusts them."""
    offline: bool = field(default=False, compare=False)
    """The files come from the hub's cache or not at all, on whichever machine asks."""
    hashed: bool = field(default=False, compare=False)
    """The revision is a hash of a folder that its owner may write to again."""

    def metadata(self) -> Path:
        """A folder with the config, tokenizer and template."""
        return self._folder(_metadata(self.code))

    def metadata_hash(self) -> bytes:
        """Equal for checkpoints that differ only in their weights."""
        paths = _matching(self.metadata(), _metadata(self.code))
        try:
            return digest({name: sha256(path.read_bytes()).hexdigest() for name, path in paths.items()})
        except OSError as error:
            raise ModelError(f"{self.name} cannot be read: {brief(error)}") from error

    def weights(self) -> Path:
        """A folder with the weights as well."""
        lock = None if self.local else lock_in_force()
        entries = lock.models_at(self.name, self.revision) if lock else []
        if lock and lock.offline and entries:
            lock.staged(max(entries, key=lambda entry: entry.weights).wanted, weights=True)
        fetching = lock and not lock.offline
        for kind in _WEIGHTS:
            patterns = _metadata(self.code) + kind
            folder = self._folder(patterns, bars=bool(fetching) and can_redraw())
            if first := next(folder.glob(kind[0]), None):
                break
        else:
            raise ModelError(f"{self.name} has no *.safetensors or pytorch_model*.bin weights.")
        _refuse_file_beside_shards(self.name, folder)
        if lock and fetching:
            check_access(self.name, self.revision, first.name)
            for entry in entries:
                lock.record(entry.wanted, self.revision, _matching(folder, patterns), weights=True)
        return folder

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Whatever is read inside is what the revision stands for, even if the old files come back."""
        before = self.stamp()
        self.require_unchanged()
        try:
            yield
        finally:
            # Also after a failure, whose cause is then a half-written file.
            if self.stamp() != before:
                raise self._changed()

    def stamp(self) -> object:
        """Cheap to take, and another one once a hashed folder has been written to."""
        paths = _matching(Path(self.name), _everything(self.code)) if self.hashed else {}
        with suppress(OSError):
            return [_identity(path) for path in paths.values()]
        return object()

    def contents(self) -> list[Path]:
        """All that a machine needs to load the model."""
        return list(_matching(self.weights(), _everything(self.code)).values())

    def read_ahead(self) -> None:
        """Downloads, hashes and caches what a load will need. A fault is left for that load to report."""
        try:
            paths = model_files(self.weights())
            self.require_unchanged()
            # More would push out the weights that are in use.
            if sum(path.stat().st_size for path in paths) < psutil.virtual_memory().available / 2:
                for path in paths:
                    _read_into_cache(path)
        except Exception as error:
            log.debug("Cannot read %s ahead: %s", self.name, brief(error))

    def require_unchanged(self, copy: Path | None = None) -> None:
        """Raises unless the folder, or a copy of it, still holds what its revision stands for."""
        if self.hashed and not self.are_in(copy or Path(self.name)):
            raise self._changed()

    def are_in(self, folder: Path) -> bool:
        """For a revision that is a hash of content."""
        return _content_hash(folder, self.code) == self.revision

    def _changed(self) -> ModelError:
        return ModelError(f"{self.name} has changed since the run began. Run it again.")

    def _folder(self, patterns: list[str], *, bars: bool = False) -> Path:
        if self.local:
            return Path(self.name)
        return download(self.name, self.revision, patterns, offline=self.offline, bars=bars)


class ChangeWatch:
    """Checks the same files again and again, and hashes them only after a write."""

    def __init__(self, files: ModelFiles, stamp: object = None) -> None:
        """`stamp` is one at which they are known to have been whole."""
        self.files, self._stamp = files, stamp

    def require_unchanged(self) -> None:
        if (stamp := self.files.stamp()) != self._stamp:
            self.files.require_unchanged()
            self._stamp = stamp


def locate(name: str, revision: str | None = None, code: bool = False) -> ModelFiles:
    """Pins a name to its content, so that new weights under an old name are a new model."""
    folder = Path(name).expanduser()
    if os.path.isdir(folder):
        if revision:
            raise ModelError(f"{name} is a folder, which has no revisions. Remove `revision`.")
        _refuse_file_beside_shards(name, folder)
        return ModelFiles(
            str(folder.resolve()), _content_hash(folder, code), local=True, code=code, hashed=True
        )
    if (
        os.path.exists(folder)
        or folder.is_absolute()
        or name.startswith(".")
        or name.partition("@")[0].count("/") > 1
    ):
        raise ModelError(f"{name} is not a folder. Give a hub id (owner/name) or a model's folder.")
    repository, _, pinned = name.partition("@")
    if pinned and revision and pinned != revision:
        raise ModelError(f"{name} also has `revision: {revision}`. Keep one of the two.")
    return _on_hub(Wanted("model", repository, pinned or revision), code)


def hash_ahead(names: Iterable[str]) -> None:
    """Hashes the large files of all these folders in parallel. `locate` then finds their hashes noted."""
    with suppress(OSError):  # `locate` says which model it concerns
        folders = {os.path.expanduser(name) for name in names}
        found = (_matching(Path(folder), _everything(False)) for folder in folders if os.path.isdir(folder))
        _large_file_hashes(path for files in found for path in files.values())


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's JSON files; empty if the model has none."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} cannot be read: {brief(error)}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path} is not a JSON object.")
    return content


def count_parameters(folder: Path) -> int | None:
    """The values in the model's safetensors files, which are its parameters unless it is quantised."""
    from safetensors import safe_open

    total = 0
    for path in model_files(folder):
        if path.suffix == ".safetensors":
            with safe_open(path, framework="numpy") as tensors:
                total += sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118
    return total or None


def _refuse_file_beside_shards(name: str, folder: Path) -> None:
    """Saving shards over a single file, or the reverse, can leave both. The engines would pick by name."""
    for single in ("model.safetensors", "pytorch_model.bin"):
        shards = set(read_json(folder / f"{single}.index.json").get("weight_map", {}).values())
        if shards and single not in shards and (folder / single).exists():
            raise ModelError(
                f"{name} holds two sets of weights: {single}, and the shards in {single}.index.json. "
                "Remove the older one."
            )


def _metadata(code: bool) -> list[str]:
    return [*_METADATA, "*.py"] if code else _METADATA


def _everything(code: bool) -> list[str]:
    return [*_metadata(code), *chain(*_WEIGHTS)]


def _on_hub(wanted: Wanted, code: bool) -> ModelFiles:
    lock = lock_in_force()
    if lock and lock.offline:
        commit = lock.staged(wanted, code=code).commit
        return ModelFiles(wanted.repository, commit, local=False, code=code, offline=True)
    folder = download(wanted.repository, wanted.revision, [*_metadata(code), TOOL_TEMPLATE])
    if lock:
        lock.record(wanted, folder.name, _matching(folder, _metadata(code)), code=code)
    return ModelFiles(wanted.repository, folder.name, local=False, code=code)


def _matching(folder: Path, patterns: list[str]) -> dict[str, Path]:
    paths = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return {path.name: path for path in sorted(paths)}


def _content_hash(folder: Path, code: bool) -> str:
    files = _matching(folder, _everything(code))
    try:
        large = _large_file_hashes(files.values())
        return digest([(name, large.get(path) or _file_hash(path)) for name, path in files.items()]).hex()
    except OSError as error:
        raise ModelError(f"{folder} cannot be read: {brief(error)}") from error


def _large_file_hashes(paths: Iterable[Path]) -> dict[Path, str]:
    large = [path for path in paths if path.stat().st_size > _LARGE_FILE]
    with ThreadPoolExecutor(_HASHED_AT_ONCE) as threads:
        return dict(zip(large, threads.map(_file_hash, large), strict=True))


def _read_into_cache(path: Path) -> None:
    """The kernel copies nothing to the null device, so this takes hardly any time from a model."""
    with path.open("rb") as file, open(os.devnull, "wb") as sink:
        at = 0
        while sent := os.sendfile(sink.fileno(), file.fileno(), at, _LARGE_FILE):
            at += sent


def _identity(path: Path) -> bytes:
    stat = path.stat()
    return digest(str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _file_hash(path: Path) -> str:
    """Hashes of large files are remembered under their change time, which no write leaves alone."""
    note = cache_folder() / "file-hashes" / _identity(path).hex()
    if note.exists():
        return note.read_text()
    with path.open("rb") as file:
        content = file_digest(file, "sha256").hexdigest()
    if path.stat().st_size > _LARGE_FILE:
        try:
            with write_whole(note) as draft:
                draft.write_text(content)
        except OSError as error:
            log.debug("Cannot remember the hash of %s: %s", path, error)
    return content
