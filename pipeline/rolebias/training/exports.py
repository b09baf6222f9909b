"""Writes training sets into a folder of the user's, and replaces only what an earlier export left there."""

from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from rolebias._util.places import write_whole
from rolebias.errors import InputError

_WRITTEN = ".rolebias-exported"
"""A hash on each line. JSON Lines have no room for a mark, and a set that was edited is the user's."""


def write_sets(folder: Path, sets: Mapping[str, bytes]) -> None:
    """`sets` are by file name."""
    ours = {sha256(content).hexdigest() for content in sets.values()}
    if (folder / _WRITTEN).exists():
        ours.update((folder / _WRITTEN).read_text().split())
    for path in filter(Path.exists, map(folder.joinpath, sets)):
        if path.is_dir() or sha256(path.read_bytes()).hexdigest() not in ours:
            raise InputError(
                f"{path} was edited, or is not from `rolebias train`, and would be replaced. "
                "Move it, or give --export another folder."
            )
    for name, content in {_WRITTEN: "\n".join(sorted(ours)).encode(), **sets}.items():
        with write_whole(folder / name) as draft:
            draft.write_bytes(content)
