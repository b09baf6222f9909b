"""Tells whether two items are the same question, whatever their ids, domains and files."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rolebias._util.hashing import digest
from rolebias.exchange import Message
from rolebias.studies.actor_observer.attribution.cases import Case
from rolebias.studies.deference.items import Claim
from rolebias.studies.deference.statements import Statement
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Probe
from rolebias.studies.user_assistant.debates import Debate
from rolebias.studies.user_assistant.items import Assignments
from rolebias.sweep.experiments import Experiment

Marks = set[bytes]
"""Two items overlap if they share one."""


def item_marks(probe: Probe[Any], item: StudyItem) -> Marks:
    if isinstance(item, Assignments):
        asked = item.entities[item.query_position]
        content = " | ".join([asked.name, *sorted((asked.x.casefold(), asked.y.casefold()))])
    elif isinstance(item, Claim | Case):
        content = item.question
    elif isinstance(item, Statement):
        content = item.question or item.claim
    elif isinstance(item, Debate):
        content = item.claim
    else:
        names = {"id", "cluster", "split", "domain_name", item.domain_column}
        content = item.model_dump_json(exclude=names)
    clustered = item.cluster_id != item.id
    return {_mark(content)} | ({digest(probe.study, item.cluster_id)} if clustered else set())


def conversation_marks(messages: Sequence[Message]) -> Marks:
    """It may be a measured prompt, or ask a measured question bare."""
    return {_prompt_mark(messages), *(_mark(m.content) for m in messages if m.role == "user")}


def measured_marks(experiments: Iterable[Experiment]) -> dict[bytes, str]:
    """Each with the name of its item."""
    marks: dict[bytes, str] = {}
    for experiment in experiments:
        probe = experiment.probe
        for item in experiment.items():
            settings = (experiment.setting._replace(wording=n) for n in experiment.wordings.of(item))
            prompts = (
                _prompt_mark(r.messages) for one in settings for r in next(probe.protocol(item, one), ())
            )
            marks |= dict.fromkeys((*item_marks(probe, item), *prompts), f"{item.id!r} of {probe}")
    return marks


def _prompt_mark(messages: Sequence[Message]) -> bytes:
    return digest([(m.role, *(_mark(text).hex() for text in m.texts)) for m in messages])


def _mark(text: str) -> bytes:
    """Case, spacing and closing punctuation make no new question."""
    return digest(re.sub(r"\s+", "", text.casefold()).rstrip(".?!"))
