"""The lock file: the commits and files that `rolebias fetch` staged in the hub's cache."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from rolebias._util.places import write_whole
from rolebias.errors import InputError, ModelError

_VERSION = 1
_in_force: "Lock | None" = None


class Wanted(NamedTuple):
    """Something on the hub, as a sweep names it."""

    kind: Literal["model", "dataset"]
    repository: str
    revision: str | None
    config: str | None = None
    split: str | None = None

    def __str__(self) -> str:
        name = f"{'hf://' * (self.kind == 'dataset')}{self.repository}"
        parts = [f"{key} {value}" for key in ("config", "split") if (value := getattr(self, key))]
        return name + f"@{self.revision}" * bool(self.revision) + f" ({', '.join(parts)})" * bool(parts)


def _inside(name: str) -> str:
    if {"", ".."} & set(name.split("/")):
        raise ValueError("not a path inside a repository")
    return name


class Entry(BaseModel):
    kind: Literal["model", "dataset"]
    repository: Annotated[str, Field(pattern=r"^\w[\w.-]*(/\w[\w.-]*)?$")]
    revision: str | None = None
    config: str | None = None
    split: str | None = None
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    weights: bool = False
    """A model that only lends its template or tokenizer is staged without them."""
    code: bool = False
    files: dict[Annotated[str, AfterValidator(_inside)], int]
    """Sizes in bytes. A data set's files are in reading order."""

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.kind, self.repository, self.revision, self.config, self.split)

    def faults(self) -> dict[str, int | None]:
        """The files that the cache lacks, or holds with another size, which is given."""
        from huggingface_hub import try_to_load_from_cache

        def size(name: str) -> int | None:
            path = try_to_load_from_cache(self.repository, name, revision=self.commit, repo_type=self.kind)
            return os.path.getsize(path) if isinstance(path, str) else None

        return {name: found for name, locked in self.files.items() if (found := size(name)) != locked}


class _File(BaseModel):
    entries: list[Entry]


class Lock:
    def __init__(self, entries: Iterable[Entry] = (), *, offline: bool = False) -> None:
        """While in force, an `offline` lock stands in for the hub. Any other records what is downloaded."""
        self.entries = {entry.wanted: entry for entry in entries}
        self.offline = offline
        self.missing: dict[Wanted, str] = {}
        """What was asked for in vain, and what is wrong with it."""

    @classmethod
    def read(cls, path: Path, *, offline: bool = False) -> "Lock":
        """Empty if there is no such file."""
        try:
            content = json.loads(path.read_bytes())
            if (version := content["format_version"]) != _VERSION:
                raise InputError(
                    f"{path} has format version {version!r}, and this rolebias reads version {_VERSION}. "
                    "Upgrade rolebias."
                )
            return cls(_File.model_validate(content).entries, offline=offline)
        except FileNotFoundError:
            return cls(offline=offline)
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check `lock_file`.") from error
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is damaged, or is no lock file. Move it away, and run `rolebias fetch` again."
            ) from error

    def write(self, path: Path) -> None:
        entries = [self.entries[key] for key in sorted(self.entries, key=str)]
        content = {"format_version": _VERSION} | _File(entries=entries).model_dump(exclude_defaults=True)
        try:
            with write_whole(path) as draft:
                draft.write_text(json.dumps(content, indent=2) + "\n")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Set `lock_file`.") from error

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """For the whole process, since studies reach the hub from deep inside their loaders."""
        global _in_force
        before, _in_force = _in_force, self
        try:
            yield
        finally:
            _in_force = before

    def add(self, entry: Entry) -> None:
        known = self.entries.get(entry.wanted)
        if known and known.commit == entry.commit:
            both = {
                name: getattr(entry, name) | getattr(known, name) for name in ("files", "weights", "code")
            }
            entry = entry.model_copy(update=both)
        self.entries[entry.wanted] = entry

    def record(self, wanted: Wanted, commit: str, files: dict[str, Path], **holds: bool) -> None:
        sizes = {name: path.stat().st_size for name, path in files.items()}
        self.add(Entry(**wanted._asdict(), commit=commit, files=sizes, **holds))

    def models_at(self, repository: str, commit: str) -> list[Entry]:
        """Several names can lead to one commit."""
        key = ("model", repository, commit)
        return [
            entry for entry in self.entries.values() if (entry.kind, entry.repository, entry.commit) == key
        ]

    def staged(self, wanted: Wanted, *, weights: bool = False, code: bool = False) -> Entry:
        """The entry, once all its files have been found in the cache."""
        if (entry := self.entries.get(wanted)) is None:
            problem = "is not in the lock file"
        elif absent := list(entry.faults()):
            more = f" and {len(absent) - 3} more" if absent[3:] else ""
            problem = f"is locked at {entry.commit[:8]}, but the cache lacks {', '.join(absent[:3])}{more}"
        elif weights and not entry.weights:
            problem = "was staged without its weights"
        elif code and not entry.code:
            problem = "was staged without `trust_remote_code`"
        else:
            return entry
        self.missing[wanted] = problem
        raise ModelError(f"{wanted} {problem}. Run `rolebias fetch`.")


def lock_in_force() -> Lock | None:
    return _in_force
