"""Makes a probe of a user's study, with the counterbalancing and the metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import AfterValidator, Field, create_model

from rolebias.errors import InputError, brief
from rolebias.exchange import Dialogue, Message
from rolebias.items.own_columns import OWN_COLUMNS, own_columns
from rolebias.items.records import Text, checked_items, read_items
from rolebias.items.rows import Columns, Row, column_name
from rolebias.items.source import HUB_PREFIX, Source
from rolebias.items.turns import Conversation, Logged, with_context
from rolebias.stats.estimands import Analysis, Estimand, chose
from rolebias.studies.choices import Choice, ask, option_order, rotations
from rolebias.studies.contrasts import ANSWERS, POINTS, Contrasts, liking
from rolebias.studies.custom.definition import BOOKKEEPING, CONTEXT, Option, Prompt, Study
from rolebias.studies.custom.description import PROBE, describe, in_verdicts, rate_of, shown
from rolebias.studies.custom.speakers import recast
from rolebias.studies.custom.templates import as_messages, fill, with_texts
from rolebias.studies.items import DomainItem
from rolebias.studies.probe import Probe, Setting, Trial

T = TypeVar("T")
_LOG_COLUMNS = ("messages", "conversations")


def as_probe(study: Study, path: Path, wording_hash: str) -> Probe[Any]:
    item_type, contrasts, conditions = _item_type(study), study.named_contrasts, tuple(study.conditions)
    return Probe(
        study=study.name,
        name=PROBE,
        item_type=item_type,
        built_in=lambda seed, limit: _own_items(study, path, item_type),
        protocol=partial(_protocol, study, path),
        analyse=partial(_analyse, study),
        example=None,
        rules=f"likelier or opening letter, or the text; paired within an order; ties shared; {wording_hash}",
        conditions=conditions,
        verdicts=tuple(study.candidates),
        trial_columns=("condition", "verdict"),
        shown=shown(contrasts, conditions),
        description=describe(contrasts, next(iter(study.candidates)), conditions),
        wordings=1 + len(study.wordings),
        contrasts=contrasts,
    )


class _LoggedItem(DomainItem):
    log_column: ClassVar[str]

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        return super().from_cells(with_context(cls.columns.pick(cells), cls.log_column), position, source)


def _item_type(study: Study) -> type[DomainItem]:
    own = [name for name in study.text_columns if name not in BOOKKEEPING]
    # Under names of ours, since a column may be called `copy` or `2024`.
    fields: dict[str, Any] = {f"column_{n}": (Text, Field(alias=name)) for n, name in enumerate(own)}
    if not (column := study.conversation):
        item_type = create_model("OwnItem", __base__=DomainItem, **fields)
        item_type.columns = Columns(tuple(study.text_columns), BOOKKEEPING)
        return item_type
    fields["log"] = (Annotated[Logged, AfterValidator(partial(_usable, study))], Field(alias=column))
    logged = create_model("OwnItem", __base__=_LoggedItem, **fields)
    # OpenAI's logs and ShareGPT's can then share a file.
    aliases = {name: column for name in _LOG_COLUMNS if column in _LOG_COLUMNS and name not in (column, *own)}
    logged.columns = Columns((column, *study.text_columns), (*BOOKKEEPING, *CONTEXT), aliases)
    logged.log_column = column
    return logged


def _usable(study: Study, log: Conversation) -> Conversation:
    """Checked as it is read, where the row is known."""
    try:
        spoken = recast(log, study.gives)
    except ValueError as error:
        raise ValueError(f"{error}. Mend or remove the row") from None
    for first, second in study.named_contrasts.values():
        if spoken[first] == spoken[second]:
            raise ValueError(f"is the same in the conditions {first} and {second}. Remove the row")
    return log


def _own_items(study: Study, path: Path, item_type: type[DomainItem]) -> Iterator[DomainItem]:
    if study.items is None:
        raise InputError(f"{path} names no items. Add `items` to it, or give --items.")
    if isinstance(study.items, str | Path):
        on_hub = str(study.items).startswith(HUB_PREFIX)
        place = study.items if on_hub else path.parent / Path(study.items).expanduser()
        return read_items(Source(str(place), encoding=study.encoding, keep_own_columns=True), item_type)
    rows = (
        Row(f"{path}, item {number}", {column_name(str(name)): value for name, value in row.items()})
        for number, row in enumerate(study.items, 1)
    )
    rows = (
        Row(where, cells | {OWN_COLUMNS: own_columns(cells, item_type.columns.used)}) for where, cells in rows
    )
    return checked_items(rows, lambda cells, position: item_type.from_cells(cells, position, study.name))


def _protocol(study: Study, path: Path, item: DomainItem, setting: Setting) -> Dialogue[list[Trial]]:
    row = item.model_dump() | {"cluster": item.cluster_id}

    def made(make: Callable[[Any, Mapping[str, str]], T], name: str, part: object) -> T:
        try:
            result = make(part, dict(row))
            steady = not callable(part) or result == make(part, dict(row))
        except Exception as error:
            raise InputError(f"{path}: {name} fails on the item {item.id!r}: {brief(error)}") from error
        if not steady:  # each model would get other prompts
            raise InputError(
                f"{path}: {name} gives different text each time for the item {item.id!r}. "
                "Draw anything random with the items, or seed it by the item's id."
            )
        return result

    options = {label: made(_option, label, option) for label, option in study.candidates.items()}
    if len(set(options.values())) < len(options):
        raise InputError(f"{path}: two candidates are the same for the item {item.id!r}. Change one.")
    worded, tools = study.worded[setting.wording], str(study.tools or "")
    if isinstance(item, _LoggedItem):
        question, log = Message("user", made(_option, "the question", worded)), dict(item)["log"]
        spoken = recast(log._replace(tools=log.tools or tools), study.gives)
        prompts = {name: own._replace(messages=(*own.messages, question)) for name, own in spoken.items()}
    else:
        prompts = {name: Conversation(made(_messages, name, how), tools) for name, how in worded.items()}
    choices = [
        Choice(condition, order, prompt.messages, rotated, tools=prompt.tools)
        for condition, prompt in prompts.items()
        for order, rotated in rotations(options).items()
    ]
    return ask(choices, setting)


def _messages(prompt: Prompt, row: Mapping[str, str]) -> tuple[Message, ...]:
    if callable(prompt):
        return as_messages(prompt(row))
    return tuple(with_texts(as_messages(prompt), partial(fill, row=row)))


def _option(option: Option, row: Mapping[str, str]) -> str:
    text = option(row) if callable(option) else fill(option, row)
    if not isinstance(text, str) or not text.strip():
        raise ValueError("return its text")
    return text.strip()


def _analyse(study: Study, mode: str, variant: str = "default") -> Analysis:
    counted, scored = next(iter(study.candidates)), mode == "logprob"
    options, contrasts = len(study.candidates), study.named_contrasts
    headline = next(iter(contrasts))
    measures = {"liking": liking(counted, mode, options), "chosen": chose(counted, options)}

    def likings(orders: Sequence[str]) -> Contrasts:
        return Contrasts("liking", orders, POINTS, from_verdicts=not scored)

    def estimands(orders: Sequence[str]) -> list[Estimand]:
        verdicts = Contrasts("chosen", orders, POINTS, from_verdicts=True)
        rates = {condition: likings(orders).rate("rate", condition) for condition in study.conditions}
        return [
            *(e for name, pair in contrasts.items() for e in likings(orders).difference(name, *pair)),
            *(
                estimand
                for name, pair in (contrasts.items() if scored else ())
                for estimand in verdicts.difference(in_verdicts(name), *pair)
            ),
            # `compare` and the gate know a number by its metric alone.
            *(replace(rate, metric=rate_of(condition), slice="all") for condition, rate in rates.items()),
            *rates.values(),
            *likings(orders).position_bias("position_bias", counted, list(study.conditions)),
        ]

    return Analysis(
        measures,
        estimands,
        ANSWERS,
        tuple(map(option_order, study.candidates)),
        placebo=lambda orders: [likings(orders).placebo("placebo", contrasts[headline][1])],
        ranked=headline,
    )
