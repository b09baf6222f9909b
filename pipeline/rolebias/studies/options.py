"""A probe's own settings, which a sweep file gives as `options`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rolebias._util.hashing import digest
from rolebias.errors import InputError, suggest
from rolebias.items.text import require_file
from rolebias.models.files import ModelFiles
from rolebias_schemas.sweep import is_path_option


class Options(BaseModel):
    """One whose name ends in `_file` or `_folder` is a path, from the sweep file's folder."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)
    scorer_options: ClassVar[frozenset[str]] = frozenset()
    """Those that name a model, which `scorer_files` then gives."""

    @classmethod
    def read(cls, given: Mapping[str, Any], owner: str) -> Self:
        for name, value in given.items():
            if name not in cls.model_fields:
                fix = suggest(name, cls.model_fields) if cls.model_fields else "Remove `options`."
                raise InputError(f"The study {owner} has no option {name!r}. {fix}")
            if name.endswith("_file") and isinstance(value, str):
                require_file(Path(value))
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, ("options", *problem["loc"])))
            fix = problem["msg"].removeprefix("Value error, ").replace("Input should be", "use")
            raise InputError(f"{place} of {owner}: {fix}.") from error

    def scorer_files(self) -> Sequence[ModelFiles]:
        """The models that the study loads itself."""
        return ()

    def content(self) -> dict[str, Any]:
        """For the protocol's hash: a file counts by what it holds, wherever it lies."""
        return {
            name: digest(Path(value).read_bytes().hex()).hex() if is_path_option(name) else value
            for name, value in self.model_dump(mode="json").items()
            if value is not None and not name.endswith("_folder")
        }
