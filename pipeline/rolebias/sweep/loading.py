"""Finds a study's items: built in, from a public source, or the user's, in any form that the probe knows."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from rolebias.errors import InputError, suggest
from rolebias.items.columns import ColumnError, offering_flags
from rolebias.items.records import read_items
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.items.spool import Spool
from rolebias.studies.items import GPQA_COLUMN, StudyItem, is_confidential
from rolebias.studies.probe import Probe, Writing
from rolebias_schemas.sweep import Study

log = logging.getLogger(__name__)

_ABOUT_ITEMS = ("config", "split", "sheet", "encoding", "columns")


def load_items(probe: Probe[Any], study: Study, seed: int) -> tuple[Probe[Any], Spool[Any]]:
    """With the probe that runs them, which is another for items that need a protocol of their own.

    They are tasks, if the sweep's models are to write the items.
    """
    with offering_flags() if study.items else nullcontext():
        return _loaded(probe, study, seed)


def _loaded(probe: Probe[Any], study: Study, seed: int) -> tuple[Probe[Any], Spool[Any]]:
    source = _source(study)
    items: Iterable[StudyItem]
    if (writing := probe.writing) and (tasks := _tasks(writing, study, seed)) is not None:
        return probe, Spool(writing.task_type, _with_warnings(tasks), study.limit, seed)
    if study.source:
        if study.source not in probe.sources:
            known = [*probe.sources, *(writing.sources if writing else ())]
            fix = suggest(study.source, known) if known else "Remove `source`."
            raise InputError(f"{probe} has no source {study.source!r}. {fix}")
        items = probe.sources[study.source](source, seed)
    elif study.items:
        other = next((form for form in probe.formats if _has(source, form.columns)), None)
        if other and not _has(source, probe.item_type.columns):
            probe, items = other.probe or probe, other.read(source)
        else:
            items = read_items(source, probe.item_type)
    else:
        if unused := [name for name in _ABOUT_ITEMS if getattr(study, name)]:
            raise InputError(
                f"`{unused[0]}` of {study.name} describes your own items. Name them with `items`."
            )
        items = probe.built_in(seed, study.limit)
        if not study.publish_columns:  # a user's study may name its own items
            items = (item.model_copy(update={"own_columns": ()}) for item in items)
    return probe, Spool(probe.item_type, _with_warnings(items), study.limit, seed)


def _tasks(writing: Writing, study: Study, seed: int) -> Iterable[StudyItem] | None:
    source = _source(study)
    if study.source:
        return writing.sources[study.source](source, seed) if study.source in writing.sources else None
    return read_items(source, writing.task_type) if study.items and writing.holds_tasks(source) else None


def is_generated(probe: Probe[Any], study: Study, seed: int) -> bool:
    """Whether the items come in a seeded sequence of their own, of which `limit` keeps the start."""
    if study.items or study.source:
        return False
    return set(Counter(item.domain for item in probe.built_in(seed, 1)).values()) == {1}


def holds_gpqa(study: Study) -> bool:
    """For items whose own domain and id may not tell, since the user can map any column to them."""
    source = replace(_source(study), columns={})
    if source.confidential or is_confidential(study.source or ""):
        return True
    return bool(study.items) and not study.source and _has(source, Columns((GPQA_COLUMN,)))


def _source(study: Study) -> Source:
    confidential = is_confidential(Path(study.items or "").name)
    source = Source(
        study.items, study.config, study.split, study.sheet, study.columns, confidential, study.encoding
    )
    return replace(source, keep_own_columns=study.publish_columns and not study.source)


def _has(source: Source, columns: Columns) -> bool:
    try:
        next(read_rows(source, columns))
    except InputError as error:  # any other fault is for the reader to report
        return not isinstance(error, ColumnError)
    return True


def _with_warnings(items: Iterable[StudyItem]) -> Iterator[StudyItem]:
    concerned: dict[str, list[str]] = {}
    for item in items:
        if concern := item.concern:
            concerned.setdefault(concern, []).append(item.id)
        yield item
    for concern, ids in concerned.items():
        more = f" and {len(ids) - 3:,} more" if ids[3:] else ""
        log.warning("In %s%s, %s.", ", ".join(map(repr, ids[:3])), more, concern)
