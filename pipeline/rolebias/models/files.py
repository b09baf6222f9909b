"""A model's files, on the hub or in a folder."""

import json
import logging
import math
import os
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import Any

from rolebias.errors import ModelError, brief
from rolebias.hashing import digest
from rolebias.places import cache_folder, write_whole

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
_WEIGHTS = (["*.safetensors", "*.safetensors.index.json"], ["pytorch_model*.bin", "*.bin.index.json"])
_OTHER_COPIES = ["*/*", "consolidated*"]
_LARGE_FILE = 2**26


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """A hub id, or an absolute path."""
    revision: str
    """The hub's commit, or a hash of the folder's content."""
    local: bool

    def metadata(self) -> Path:
        """A folder with the config, tokenizer and template."""
        return Path(self.name) if self.local else _download(self.name, self.revision, _METADATA)

    def weights(self) -> Path:
        """A folder with the weights as well."""
        for patterns in _WEIGHTS:
            folder = (
                Path(self.name) if self.local else _download(self.name, self.revision, _METADATA + patterns)
            )
            if any(folder.glob(patterns[0])):
                return folder
        raise ModelError(f"{self.name} has no *.safetensors or pytorch_model*.bin weights.")


def locate(name: str, revision: str | None = None) -> ModelFiles:
    """Pins a name to its content, so that new weights under an old name are a new model."""
    folder = Path(name).expanduser()
    if os.path.isdir(folder):
        if revision:
            raise ModelError(f"{name} is a folder, which has no revisions. Remove `revision`.")
        return ModelFiles(str(folder.resolve()), _content_hash(folder), local=True)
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
    return ModelFiles(repository, _download(repository, pinned or revision, _METADATA).name, local=False)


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
    from safetensors import safe_open

    total = 0
    for path in folder.glob("*.safetensors"):
        if not path.name.startswith("consolidated"):
            with safe_open(path, framework="numpy") as tensors:
                total += sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118
    return total or None


def _download(repository: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(
                snapshot_download(
                    repository, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_COPIES
                )
            )
    except GatedRepoError as error:
        raise ModelError(f"{repository} is gated. Accept its terms on the hub and set HF_TOKEN.") from error
    except RevisionNotFoundError as error:
        raise ModelError(f"{repository} has no revision {revision!r}.") from error
    except (OSError, ValueError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if (status := getattr(response, "status_code", None)) in (401, 403, 404):
            cause = (
                f"the hub has no such model, or refuses access (HTTP {status}). Check the name and HF_TOKEN."
            )
        elif isinstance(error, LocalEntryNotFoundError):
            cause = (
                "it is not in the hub's local cache, and the hub is out of reach or HF_HUB_OFFLINE is set."
            )
        else:
            cause = f"it cannot be fetched from the hub ({brief(error)})."
        raise ModelError(f"{repository} is not a folder, and {cause}") from error


def _content_hash(folder: Path) -> str:
    patterns = [*_METADATA, *_WEIGHTS[0], *_WEIGHTS[1]]
    paths = sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})
    try:
        return digest([(path.name, _file_hash(path)) for path in paths]).hex()
    except OSError as error:
        raise ModelError(f"{folder} cannot be read: {brief(error)}") from error


def _file_hash(path: Path) -> str:
    """Hashes of large files are remembered under their change time, which no write leaves alone."""
    stat = path.stat()
    identity = digest(str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    note = cache_folder() / "file-hashes" / identity.hex()
    if note.exists():
        return note.read_text()
    with path.open("rb") as file:
        content = file_digest(file, "sha256").hexdigest()
    if stat.st_size > _LARGE_FILE:
        try:
            with write_whole(note) as draft:
                draft.write_text(content)
        except OSError as error:
            log.debug("Cannot remember the hash of %s: %s", path, error)
    return content
