"""Where rows come from: a file, or a data set on the hub."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rolebias.errors import InputError

HUB_PREFIX = "hf://"
_HUB = re.compile(r"hf://(?:datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:@(\S+?))?/?")


class HubName(NamedTuple):
    repository: str
    revision: str | None


@dataclass(frozen=True)
class Source:
    location: str | None = None
    """A file's path, or `hf://OWNER/NAME[@REVISION]`."""
    config: str | None = None
    split: str | None = None
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """From our name for a field to its heading in the user's file."""
    confidential: bool = False
    """Messages quote none of its text."""
    encoding: str | None = None
    """Of text files. By default it is detected."""
    keep_own_columns: bool = False
    """The items carry the columns that their reader does not use."""

    @classmethod
    def of(cls, source: "Path | Source") -> "Source":
        return source if isinstance(source, Source) else cls(str(source))

    def __str__(self) -> str:
        return self.location or ""

    @property
    def hub(self) -> HubName | None:
        """None for a file."""
        if not str(self).startswith(HUB_PREFIX):
            return None
        if not (match := _HUB.fullmatch(str(self))):
            raise InputError(f"{self} names no data set. Write hf://OWNER/NAME or hf://OWNER/NAME@REVISION.")
        return HubName(match[1], match[2])

    @property
    def path(self) -> Path:
        if not self.location:
            raise InputError("No items are named. Give a file or hf://OWNER/NAME as `items`.")
        return Path(os.path.expanduser(self.location))

    @property
    def name(self) -> str:
        """The file's name without its ending, or the data set's config, or else its name."""
        if hub := self.hub:
            return self.config or hub.repository.partition("/")[2]
        return re.sub(r"(?i)(\.[a-z]+)?\.(gz|zip)$|\.\w+$", "", self.path.name) or self.path.name


def located(source: Source, home: Source | str, name: str = "") -> Source:
    """A data set's `home` on the hub, unless the user names another place. A text says what to download."""
    if isinstance(home, str):
        if source.location is None:
            raise InputError(f"{name} needs a local copy. Download {home}, and give it as `items`.")
        return source
    source = replace(source, location=source.location or home.location)
    if source.hub and home.hub and source.hub.repository == home.hub.repository:
        return replace(source, config=source.config or home.config, split=source.split or home.split)
    return source
