"""Files under a folder or an S3 prefix, behind one interface. Each appears whole, or not at all."""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

import pyarrow as pa
from pyarrow import fs

from rolebias._util.places import write_whole
from rolebias.errors import StorageError
from rolebias.store import s3

_AT_ONCE = 16
_LARGEST_S3_COPY = 5 * 10**9
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Files:
    system: fs.FileSystem
    root: str
    location: str
    """As the user wrote it, for messages."""
    guard: Callable[[], None] = lambda: None
    """Called before each change."""

    @classmethod
    def at(cls, location: str | Path) -> Self:
        if "://" in str(location):
            root = s3.parse(str(location))
            return cls(s3.connect(root), root, f"s3://{root}")
        path = Path(location).expanduser()
        return cls(fs.LocalFileSystem(), str(path.absolute()), str(path))

    @property
    def local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    def __truediv__(self, name: str) -> Self:
        return replace(self, root=self.path(name), location=self.describe(name))

    def path(self, name: str) -> str:
        return os.path.join(self.root, name) if name else self.root

    def describe(self, name: str) -> str:
        return os.path.join(self.location, name) if name else self.location

    def info(self, name: str = "") -> fs.FileInfo:
        with reporting("read", self.describe(name)):
            return self.system.get_file_info(self.path(name))

    def exists(self, name: str) -> bool:
        return bool(self.info(name).type != fs.FileType.NotFound)

    def listing(self, *, deep: bool = False) -> dict[str, fs.FileInfo]:
        """Sorted. A deep one has only files."""
        with reporting("read", self.location):
            found = self.system.get_file_info(fs.FileSelector(self.root, True, deep))
        named = {info.path[len(self.root) :].lstrip("/"): info for info in found if info.is_file or not deep}
        return dict(sorted(named.items()))

    @contextmanager
    def open(self, name: str) -> Iterator[pa.NativeFile]:
        with reporting("read", self.describe(name)), self.system.open_input_file(self.path(name)) as file:
            yield file

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""
        with reporting("read", self.describe(name)):
            try:
                with self.system.open_input_file(self.path(name)) as file:
                    content = bytes(file.read())
            except (FileNotFoundError, NotADirectoryError):
                return None
            except OSError as error:
                if (
                    "RESOURCE_NOT_FOUND" in str(error)
                    or "NO_SUCH_KEY" in str(error)
                    or error.errno == errno.ESTALE
                ):
                    return None  # removed while it was open
                raise
        # S3 is asked for the size first, so a file that was replaced just then comes cut short.
        return content if self.local or self.info(name).size == len(content) else self.read(name)

    def checksum(self, name: str) -> str:
        """SHA-256, as `sha256sum` prints it."""
        found = hashlib.sha256()
        with self.open(name) as file:
            while piece := file.read(2**23):
                found.update(piece)
        return found.hexdigest()

    def download(self, name: str, to: Path) -> None:
        with self.open(name) as file, to.open("wb") as copy:
            shutil.copyfileobj(file, copy, 2**23)

    def write(self, name: str, content: bytes | pa.Buffer = b"") -> None:
        with self._changing(name):
            if self.local:
                with write_whole(Path(self.path(name))) as draft:
                    draft.write_bytes(content)
            else:
                with self.system.open_output_stream(self.path(name), compression=None) as stream:
                    stream.write(content)

    def take(self, source: Path, name: str) -> None:
        """Moves a file in. For a local folder it must be on the same disk."""
        with self._changing(name):
            if self.local:
                with source.open("rb") as file:
                    os.fsync(file.fileno())
                Path(self.path(name)).parent.mkdir(parents=True, exist_ok=True)
                source.replace(self.path(name))
            else:
                fs.copy_files(str(source.absolute()), self.path(name), fs.LocalFileSystem(), self.system)

    def move(self, name: str, to: str) -> None:
        """On S3 the file is in both places for a moment."""
        with self._changing(to):
            if self.local:
                Path(self.path(to)).parent.mkdir(parents=True, exist_ok=True)
            elif self.info(name).size > _LARGEST_S3_COPY:
                fs.copy_files(self.path(name), self.path(to), self.system, self.system)
                self.remove(name)
                return
            self.system.move(self.path(name), self.path(to))

    def remove(self, name: str) -> None:
        with self._changing(name), suppress(FileNotFoundError):
            self.system.delete_file(self.path(name))

    def remove_folder(self, name: str) -> None:
        if self.exists(name):
            with self._changing(name), suppress(FileNotFoundError):
                self.system.delete_dir(self.path(name))

    def each(self, act: Callable[[T], R], things: Iterable[T]) -> Iterator[R]:
        """Results in order. Requests to S3 overlap, since their time is mostly latency."""
        if self.local:
            yield from map(act, things)
            return
        remaining = iter(things)
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            while some := list(islice(remaining, 4 * _AT_ONCE)):
                yield from threads.map(act, some)

    @contextmanager
    def _changing(self, name: str) -> Iterator[None]:
        self.guard()
        with reporting("write", self.describe(name)):
            yield


@contextmanager
def reporting(verb: str, place: str | Path) -> Iterator[None]:
    """Turns the system's error into one that names the place, the cause and the fix."""
    try:
        yield
    except OSError as error:
        if "AWS Error" in str(error):
            cause, fix = s3.explain(error)
        else:
            cause = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
            fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        raise StorageError(
            f"Cannot {verb} {place}: {cause.rstrip('.')}. {fix}, and run the same command again: "
            "what is stored is kept."
        ) from error
