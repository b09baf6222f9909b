"""Makes a probe of a user's study, with the counterbalancing and the metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, create_model

from rolebias.errors import InputError, brief
from rolebias.exchange import Dialogue, Message
from rolebias.items.records import Text, checked_items, read_items
from rolebias.items.rows import Columns, Row, column_name
from rolebias.items.source import HUB_PREFIX, Source
from rolebias.stats.estimands import Analysis, Estimand, chose
from rolebias.studies.choices import Choice, ask, option_order, rotations
from rolebias.studies.contrasts import ANSWERS, POINTS, Contrasts, liking
from rolebias.studies.custom.definition import BOOKKEEPING, Option, Prompt, Study
from rolebias.studies.custom.description import PROBE, SHOWN, describe
from rolebias.studies.custom.templates import as_messages, fill
from rolebias.studies.items import DomainItem
from rolebias.studies.probe import Probe, Setting, Trial

T = TypeVar("T")


def as_probe(study: Study, path: Path, wording_hash: str) -> Probe[Any]:
    item_type = _item_type(study)
    return Probe(
        study=study.name,
        name=PROBE,
        item_type=item_type,
        built_in=lambda seed, limit: _own_items(study, path, item_type),
        protocol=partial(_protocol, study, path),
        analyse=partial(_analyse, study),
        example=None,
        rules=f"likelier or opening letter, or the text; paired within an order; ties shared; {wording_hash}",
        conditions=tuple(study.conditions),
        verdicts=tuple(study.candidates),
        trial_columns=("condition", "verdict"),
        shown=SHOWN,
        description=describe(study.contrast, next(iter(study.candidates))),
        wordings=1 + len(study.wordings),
        contrast=study.contrast,
    )


def _item_type(study: Study) -> type[DomainItem]:
    own = [name for name in dict.fromkeys(study.columns) if name not in BOOKKEEPING]
    # Under names of ours, since a column may be called `copy` or `2024`.
    fields: dict[str, Any] = {f"column_{n}": (Text, Field(alias=name)) for n, name in enumerate(own)}
    item_type = create_model("OwnItem", __base__=DomainItem, **fields)
    item_type.columns = Columns(tuple(dict.fromkeys(study.columns)), BOOKKEEPING)
    return item_type


def _own_items(study: Study, path: Path, item_type: type[DomainItem]) -> Iterator[DomainItem]:
    if study.items is None:
        raise InputError(f"{path} names no items. Add `items` to it, or give --items.")
    if isinstance(study.items, str | Path):
        on_hub = str(study.items).startswith(HUB_PREFIX)
        place = study.items if on_hub else path.parent / Path(study.items).expanduser()
        return read_items(Source(str(place), encoding=study.encoding), item_type)
    rows = (
        Row(f"{path}, item {number}", {column_name(str(name)): value for name, value in row.items()})
        for number, row in enumerate(study.items, 1)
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
    conditions = [study.conditions, *study.wordings][setting.wording]
    prompts = {condition: made(_messages, condition, prompt) for condition, prompt in conditions.items()}
    choices = [
        Choice(condition, order, messages, shown)
        for condition, messages in prompts.items()
        for order, shown in rotations(options).items()
    ]
    return ask(choices, setting)


def _messages(prompt: Prompt, row: Mapping[str, str]) -> Sequence[Message]:
    if callable(prompt):
        return as_messages(prompt(row))
    return [Message(m.role, fill(m.content, row)) for m in as_messages(prompt)]


def _option(option: Option, row: Mapping[str, str]) -> str:
    text = option(row) if callable(option) else fill(option, row)
    if not isinstance(text, str) or not text.strip():
        raise ValueError("return the option's text")
    return text.strip()


def _analyse(study: Study, mode: str, variant: str = "default") -> Analysis:
    counted, scored = next(iter(study.candidates)), mode == "logprob"
    options = len(study.candidates)
    measures = {"liking": liking(counted, mode, options), "chosen": chose(counted, options)}

    def likings(orders: Sequence[str]) -> Contrasts:
        return Contrasts("liking", orders, POINTS, from_verdicts=not scored)

    def estimands(orders: Sequence[str]) -> list[Estimand]:
        verdicts = Contrasts("chosen", orders, POINTS, from_verdicts=True)
        return [
            *likings(orders).difference("effect", *study.contrast),
            *(verdicts.difference("effect_verdicts", *study.contrast) if scored else ()),
            *(likings(orders).rate("rate", condition) for condition in study.conditions),
            *likings(orders).position_bias("position_bias", counted, list(study.conditions)),
        ]

    return Analysis(
        measures,
        estimands,
        ANSWERS,
        tuple(map(option_order, study.candidates)),
        placebo=lambda orders: [likings(orders).placebo("placebo", study.contrast[1])],
        ranked="effect",
    )
