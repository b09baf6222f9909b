"""Keeps the text of items that must not be republished out of the store, and out of messages."""

from collections.abc import Mapping
from typing import Any, TypeVar

from rolebias._util.quotes import never_quote, without_quotes
from rolebias.exchange import Dialogue
from rolebias.store.folder import OutputFolder
from rolebias.store.sealing import texts_of, unsealed
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.runner import Route

T = TypeVar("T")


def guarded(dialogue: Dialogue[T], routes: Mapping[str, Route], *, confidential: bool) -> Dialogue[T]:
    """Any item may meet sealed answers, since a whole store can be sealed."""
    responses: Any = None
    while True:
        try:
            requests = dialogue.send(responses)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        for request in requests if confidential else ():
            routes[request.part].work.store.withhold(request)
            if responses is None:  # these hold the item, and later rounds' replies would fill the memory
                never_quote(*texts_of(request))
        responses = list(map(unsealed, requests, (yield requests)))
        if confidential:
            responses = [r._replace(error=r.error and without_quotes(r.error)) for r in responses]


def seal_format_1(folder: OutputFolder, experiments: list[Experiment]) -> None:
    """Format 1 stored such items as plain text, under prompts that no run asks any more. So all is sealed."""
    if folder.has_format_1_shards() and any(e.is_confidential(i) for e in experiments for i in e.items()):
        folder.seal(only_format_1=True)
