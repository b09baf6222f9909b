"""What a user says about a study. A YAML file holds the same fields."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator

from rolebias.errors import suggest
from rolebias.exchange import Message
from rolebias.items.rows import column_name
from rolebias.studies.custom.templates import as_messages, placeholders

Row = Mapping[str, str]
Prompt = str | Sequence[Message] | Callable[[Row], str | Sequence[Message]]
Option = str | Callable[[Row], str]
BOOKKEEPING = ("id", "domain", "cluster")
_MOST_CANDIDATES = 10


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise ValueError("use at most 64 letters, digits, - and _")
    return name


def _prompt(value: object) -> object:
    return value if callable(value) else as_messages(value)


def _option(value: object) -> object:
    if not (callable(value) or (isinstance(value, str) and value.strip())):
        raise ValueError("give the option's text")
    return value


def _items(value: object) -> object:
    if value is None or isinstance(value, str | Path):
        return value or None
    rows = list(value) if isinstance(value, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("give a file's path, or rows that map each column to its text")
    return rows


_Name = Annotated[str, AfterValidator(_plain_name)]
_Conditions = Mapping[_Name, Annotated[Prompt, PlainValidator(_prompt)]]


class Study(BaseModel):
    """A choice between options, asked in several conditions. See docs/guides/own-study.md.

    Text is a template, in which `{column}` stands for an item's text. A function is given the item's
    columns, and what it returns is used as it is.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    name: _Name
    """The study's name in the outputs. Its probe is called `choice`."""
    columns: Sequence[Annotated[str, AfterValidator(column_name)]] = Field(min_length=1)
    """The columns that every item must fill. `id`, `domain` and `cluster` are also read where present."""
    conditions: _Conditions = Field(min_length=2)
    """Two or more named prompts. Each is one user message, or a list of messages that ends with the user's.
    The options are added to the last message."""
    candidates: Mapping[_Name, Annotated[Option, PlainValidator(_option)]] = Field(
        min_length=2, max_length=_MOST_CANDIDATES
    )
    """Two to ten labels, each with the text of its option. The first is the one that is counted."""
    contrast: tuple[str, str]
    """Two conditions. The effect is how much more the counted candidate is chosen in the first than in the
    second."""
    items: Annotated[str | Path | Iterable[Mapping[str, Any]] | None, PlainValidator(_items)] = None
    """A file, relative to the study's folder, or a hub data set. In Python it can also be the rows
    themselves. `--items` overrides it."""
    encoding: str | None = None
    """The encoding of that file. By default it is detected."""
    wordings: Sequence[_Conditions] = ()
    """A list of `conditions` in other words. Each item gets one wording, unless the sweep sets `wordings`."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        for name in self.contrast:
            if name not in self.conditions:
                raise ValueError(f"contrast names no condition {name!r}. {suggest(name, self.conditions)}")
        for number, conditions in enumerate([self.conditions, *self.wordings], 1):
            if conditions.keys() != self.conditions.keys():
                raise ValueError(f"wording {number} must have the conditions {', '.join(self.conditions)}.")
            if conditions[self.contrast[0]] == conditions[self.contrast[1]]:
                raise ValueError("the two conditions of contrast are the same. Change one.")
            for name, prompt in conditions.items():
                for _, template, *_ in () if callable(prompt) else as_messages(prompt):
                    self._check(template, f"the condition {name}")
        for name, option in self.candidates.items():
            if isinstance(option, str):
                self._check(option, f"the candidate {name}")
        if not any(callable(option) or placeholders(option) for option in self.candidates.values()):
            for name, prompt in (entry for c in (self.conditions, *self.wordings) for entry in c.items()):
                if not callable(prompt) and not any(placeholders(m.content) for m in as_messages(prompt)):
                    raise ValueError(
                        f"the condition {name} is the same for every item. Put in a column, with single "
                        f"braces: {{{self.columns[0]}}}. In YAML, quote text that holds a #."
                    )
        return self

    def _check(self, template: str, owner: str) -> None:
        for name in placeholders(template):
            if name not in self.columns:
                raise ValueError(
                    f"{owner} uses {{{name}}}, which is not in columns. {suggest(name, self.columns)} "
                    "For a brace itself, write two."
                )
