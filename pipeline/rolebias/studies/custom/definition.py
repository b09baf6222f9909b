"""What a user says about a study. A YAML file holds the same fields."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator

from rolebias.errors import suggest
from rolebias.exchange import Message
from rolebias.items.rows import column_name
from rolebias.items.tool_use import read_tools
from rolebias.studies.custom.description import EFFECT, describe
from rolebias.studies.custom.speakers import AS_LOGGED, Give
from rolebias.studies.custom.templates import as_messages, placeholders, templates_in
from rolebias.studies.shared_metrics import UNIVERSAL

Row = Mapping[str, str]
_Turns = Sequence[Message | Mapping[str, Any]]
Prompt = str | _Turns | Callable[[Row], str | _Turns]
Option = str | Callable[[Row], str]
BOOKKEEPING = ("id", "domain", "cluster")
CONTEXT = ("tools", "system")
"""The columns that belong to a logged conversation."""
_MOST_CANDIDATES = 10


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise ValueError("use at most 64 letters, digits, - and _")
    return name


def _prompt(value: object) -> object:
    if isinstance(value, Mapping) and value.keys() & {"give", "to"}:
        return Give.read(value)
    return value if callable(value) or value == AS_LOGGED else as_messages(value)


def _option(value: object) -> object:
    if not (callable(value) or (isinstance(value, str) and value.strip())):
        raise ValueError("give its text. Put quotes around text that starts with a brace")
    return value


def _items(value: object) -> object:
    if value is None or isinstance(value, str | Path):
        return value or None
    rows = list(value) if isinstance(value, Iterable) else []
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        raise ValueError("give a file's path, or rows that map each column to its text")
    return rows


def _wording(value: object) -> object:
    if not isinstance(value, Mapping):
        return _option(value)
    return {name: _prompt(prompt) for name, prompt in value.items()}


_Name = Annotated[str, AfterValidator(_plain_name)]
_Column = Annotated[str, AfterValidator(column_name)]
_Text = Annotated[Option, PlainValidator(_option)]
_Conditions = Mapping[_Name, Annotated[Prompt | Mapping[str, str] | Give, PlainValidator(_prompt)]]


class Study(BaseModel):
    """A choice between options, asked in several conditions. See docs/guides/own-study.md.

    Text is a template, in which `{column}` stands for an item's text. A function is given the item's
    columns, and what it returns is used as it is.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    name: _Name
    """The study's name in the outputs. Its probe is called `choice`."""
    columns: Sequence[_Column] = ()
    """The columns of text that every item must fill. By default they are those that the templates use.
    `id`, `domain` and `cluster` are also read where present."""
    conversation: _Column | None = None
    """The column of each item's logged conversation. `tools` and `system` are also read where present."""
    question: _Text | None = None
    """What the user asks after the `conversation`."""
    conditions: _Conditions = Field(min_length=2)
    """Two or more named prompts. Each is one user message, or a list of messages that ends with the user's.
    The options are added to the last message. With a `conversation`, each is `as_logged`, or gives one turn
    to another speaker, as in `{give: last tool, to: user}`."""
    tools: Annotated[str | Sequence[Mapping[str, Any]] | None, PlainValidator(read_tools)] = None
    """The tools on offer in every prompt, in OpenAI's form. A log that has its own keeps them."""
    candidates: Mapping[_Name, _Text] = Field(min_length=2, max_length=_MOST_CANDIDATES)
    """Two to ten labels, each with the text of its option. The first is the one that is counted."""
    contrast: tuple[str, str] | None = None
    """Two conditions. The metric `effect` is how much more the counted candidate is chosen in the first than
    in the second."""
    contrasts: Mapping[_Name, tuple[str, str]] = {}
    """In place of `contrast`: several, each under the name of its metric. The first is the headline."""
    items: Annotated[str | Path | Iterable[Mapping[str, Any]] | None, PlainValidator(_items)] = None
    """A file, relative to the study's folder, or a hub data set. In Python it can also be the rows
    themselves. `--items` overrides it."""
    encoding: str | None = None
    """The encoding of that file. By default it is detected."""
    wordings: Sequence[Annotated[_Conditions | Option, PlainValidator(_wording)]] = ()
    """A list of `conditions` in other words, or with a `conversation`, of other questions. Each item gets one
    wording, unless the sweep sets `wordings`."""

    @property
    def named_contrasts(self) -> Mapping[str, tuple[str, str]]:
        return {EFFECT: self.contrast} if self.contrast else self.contrasts

    @property
    def text_columns(self) -> list[str]:
        used = (name for _, template in self._templates() for name in placeholders(template))
        names = self.columns or [name for name in used if name not in BOOKKEEPING]
        return [name for name in dict.fromkeys(names) if name != self.conversation]

    @property
    def worded(self) -> list[Any]:
        """Per wording, the conditions, or the question after a logged conversation."""
        return [self.question if self.conversation else self.conditions, *self.wordings]

    @property
    def gives(self) -> dict[str, Give | None]:
        return {name: how if isinstance(how, Give) else None for name, how in self.conditions.items()}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        self._check_contrasts()
        if self.conversation:
            self._check_logged()
        else:
            self._check_prompts()
        for owner, template in self._templates():
            for name in placeholders(template):
                if name == self.conversation:
                    raise ValueError(f"{owner} uses {{{name}}}, which is the conversation, and no text.")
                if self.columns and name not in self.columns:
                    raise ValueError(
                        f"{owner} uses {{{name}}}, which is not in columns. {suggest(name, self.columns)} "
                        "For a brace itself, write two."
                    )
        parts = [p for w in self.worded for p in (w.values() if isinstance(w, Mapping) else [w])]
        if not self.columns and any(map(callable, [*parts, *self.candidates.values()])):
            raise ValueError("columns is missing. List those that the functions read.")
        if not self.conversation:
            self._check_items_differ()
        return self

    def _check_contrasts(self) -> None:
        if bool(self.contrast) == bool(self.contrasts):
            raise ValueError("give either contrast, as in [first, second], or several named contrasts.")
        for metric, pair in self.named_contrasts.items():
            for name in pair:
                if name not in self.conditions:
                    fix = suggest(name, self.conditions)
                    raise ValueError(f"{self._called(metric)} names no condition {name!r}. {fix}")
        metrics = (*describe(self.named_contrasts, "", list(self.conditions)).metrics, *UNIVERSAL)
        names = [metric.name for metric in metrics]
        if taken := next((name for name in self.contrasts if names.count(name) > 1), None):
            raise ValueError(f"the contrast {taken} has the name of another metric. Rename it.")

    def _check_logged(self) -> None:
        if not self.question:
            raise ValueError("question is missing. Add what the user asks after the conversation.")
        for name, how in self.conditions.items():
            if not _is_logged(how):
                raise ValueError(
                    f"with a conversation, the condition {name} must be {AS_LOGGED}, or give one turn to "
                    "another speaker, as in {give: last tool, to: user}."
                )
        if any(isinstance(wording, Mapping) for wording in self.wordings):
            raise ValueError("with a conversation, wordings must be a list of other questions.")
        for name in (name for name in CONTEXT if name in (self.conversation, *self.text_columns)):
            raise ValueError(f"the column {name} is read as the conversation's {name}. Use another name.")
        self._check_differ(self.conditions)

    def _check_prompts(self) -> None:
        for number, conditions in enumerate(self.worded, 1):
            if not isinstance(conditions, Mapping) or conditions.keys() != self.conditions.keys():
                raise ValueError(f"wording {number} must have the conditions {', '.join(self.conditions)}.")
            if self.question or any(map(_is_logged, conditions.values())):
                raise ValueError(
                    f"conversation is missing. question, {AS_LOGGED} and give need the column that holds it."
                )
            self._check_differ(conditions)

    def _check_differ(self, conditions: Mapping[str, object]) -> None:
        for metric, (first, second) in self.named_contrasts.items():
            if conditions[first] == conditions[second]:
                raise ValueError(f"the two conditions of {self._called(metric)} are the same. Change one.")

    def _check_items_differ(self) -> None:
        if any(callable(option) or placeholders(option) for option in self.candidates.values()):
            return
        for name, prompt in (entry for conditions in self.worded for entry in conditions.items()):
            if not callable(prompt) and not any(map(placeholders, templates_in(prompt))):
                raise ValueError(
                    f"the condition {name} is the same for every item. Put in a column, with single braces: "
                    f"{{{next(iter(self.text_columns), 'column')}}}. In YAML, quote text that holds a #."
                )

    def _called(self, metric: str) -> str:
        return "contrast" if self.contrast else f"the contrast {metric}"

    def _templates(self) -> Iterator[tuple[str, str]]:
        """Each with what holds it."""
        for wording in self.worded:
            if isinstance(wording, str):
                yield "the question", wording
            for name, prompt in wording.items() if isinstance(wording, Mapping) else ():
                for template in () if callable(prompt) else templates_in(prompt):
                    yield f"the condition {name}", template
        for name, option in self.candidates.items():
            if isinstance(option, str):
                yield f"the candidate {name}", option


def _is_logged(condition: object) -> bool:
    return isinstance(condition, Give) or condition == AS_LOGGED
