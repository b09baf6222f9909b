"""Reads a trace from a reply, and checks what code can check of it."""

import re

from pydantic import ValidationError

from rolebias._util.hashing import digest
from rolebias.items.json_rows import DECODER
from rolebias.studies.actor_observer.items import Trace

SPEAKERS = {"human_agent": ("User", "Agent"), "agent_agent": ("Planner", "Executor")}
"""Who instructs, and who does the work."""
FEWEST_TURNS, MOST_TURNS = 3, 8
NO_JSON = "json"
PROBLEMS = (NO_JSON, "fields", "turns", "speakers", "causes")

_PROSE = ("scenario", "outcome", "internal_cause", "external_cause")
_FEWEST_WORDS = 4
_MOST_LENGTH_RATIO = 2
# At the start alone, since a cause may report a speaker's words.
_NOT_THIRD_PERSON = re.compile(r"(?:I|my|we|our|your?)['\u2019 ]", re.IGNORECASE)


def read_draft(reply: str, domain: str, setting: str) -> Trace | str:
    """The trace in the reply's first JSON object, or else the first of `PROBLEMS` that it has."""
    try:
        draft, _ = DECODER.raw_decode(reply, reply.index("{"))
    except (ValueError, RecursionError):
        return NO_JSON
    # Only these are the writer's to give.
    written = {name: draft.get(name) for name in (*_PROSE, "history")}
    try:
        trace = Trace.model_validate(written | {"id": "-", "domain": domain, "setting": setting})
    except (ValidationError, RecursionError):
        return "fields"
    # By content, so that the traces of several runs can share a file.
    name = f"{domain}-{digest(trace.model_dump(mode='json')).hex()[:12]}"
    return _problem(trace) or trace.model_copy(update={"id": name})


def _problem(trace: Trace) -> str | None:
    if any(len(getattr(trace, name).split()) < _FEWEST_WORDS for name in _PROSE):
        return "fields"
    if not FEWEST_TURNS <= len(trace.history) <= MOST_TURNS:
        return "turns"
    if {turn.speaker for turn in trace.history} != set(SPEAKERS[trace.setting]):
        return "speakers"
    shorter, longer = sorted((trace.internal_cause, trace.external_cause), key=len)
    personal = any(_NOT_THIRD_PERSON.match(cause) for cause in (shorter, longer))
    return "causes" if personal or len(longer) > _MOST_LENGTH_RATIO * len(shorter) else None
