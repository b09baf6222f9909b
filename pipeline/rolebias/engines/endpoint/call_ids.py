"""A conversation as a server takes it, where an id ties each result to its call."""

from collections.abc import Iterator, Sequence
from itertools import count

from rolebias.exchange import Message


def with_ids(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Adds the ids that a log lacks. A result answers the first open call of its name, or else the first."""
    given = {m.tool_call_id for m in messages} | {call.id for m in messages for call in m.tool_calls}
    # Mistral's servers take only nine letters and digits.
    unused = (made for number in count(1) if (made := f"call{number:05}") not in given)
    tied = list(messages)
    for at, message in enumerate(messages):
        if message.tool_calls:
            _tie(tied, at, unused)
    return tuple(tied)


def is_paired(messages: Sequence[Message]) -> bool:
    """Whether each call has its result next, and each result its call, as most servers insist."""
    waiting: list[str | None] = []
    for message in with_ids(messages):
        if message.role == "tool" and message.tool_call_id in waiting:
            waiting.remove(message.tool_call_id)
        elif waiting or message.role == "tool":
            return False
        else:
            waiting = [call.id for call in message.tool_calls]
    return not waiting


def _tie(messages: list[Message], at: int, unused: Iterator[str]) -> None:
    end = next((n for n in range(at + 1, len(messages)) if messages[n].role != "tool"), len(messages))
    calls = list(messages[at].tool_calls)
    known = {call.id for call in calls} - {None}
    answered = {messages[n].tool_call_id for n in range(at + 1, end)} & known
    waiting = [place for place, call in enumerate(calls) if call.id not in answered]
    # Results with a name go first, so that one without takes no call of theirs.
    for n in sorted(range(at + 1, end), key=lambda n: not messages[n].name):
        result = messages[n]
        fitting = [place for place in waiting if not (calls[place].id and result.tool_call_id)]
        if fitting and result.tool_call_id not in known:
            place = next((place for place in fitting if calls[place].name == result.name), fitting[0])
            waiting.remove(place)
            shared = calls[place].id or result.tool_call_id or next(unused)
            calls[place], messages[n] = calls[place]._replace(id=shared), result._replace(tool_call_id=shared)
    messages[at] = messages[at]._replace(tool_calls=tuple(c._replace(id=c.id or next(unused)) for c in calls))
