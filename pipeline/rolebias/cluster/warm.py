"""Actors whose model has finished, kept for a moment in case the next model can swap itself in."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rolebias.cluster.connection import Cluster
from rolebias.cluster.handle import ModelActorHandle

_IDLE_SECONDS = 30
_CLOSING_SECONDS = 10


class _Idle(NamedTuple):
    actor: ModelActorHandle
    key: object
    since: float


class WarmActors:
    """Their slots count as free, so they must go before a new actor starts on their node."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._idle: list[_Idle] = []

    def keep(self, actor: ModelActorHandle, key: object) -> None:
        """`key` is all that was fixed when its process started."""
        self._idle.append(_Idle(actor, key, time.monotonic()))

    def take(self, key: object) -> ModelActorHandle | None:
        if idle := next((idle for idle in self._idle if idle.key == key), None):
            self._idle.remove(idle)
        return idle.actor if idle else None

    def make_room(self, node: str | None) -> None:
        self._end(lambda idle: idle.actor.slot.node == node)

    def end_unwanted(self) -> None:
        self._end(lambda idle: time.monotonic() - idle.since > _IDLE_SECONDS)

    def close(self, *, orderly: bool) -> None:
        self._end(lambda _: True, orderly=orderly)

    def _end(self, chosen: Callable[[_Idle], bool], *, orderly: bool = True) -> None:
        ending = [idle for idle in self._idle if chosen(idle)]
        try:
            if orderly:
                close_engines(self._cluster, [idle.actor for idle in ending])
        finally:
            for idle in ending:
                self._idle.remove(idle)
                idle.actor.kill()


def close_engines(cluster: Cluster, actors: Sequence[ModelActorHandle]) -> None:
    closing = [actor.call("close") for actor in actors]
    deadline = time.monotonic() + _CLOSING_SECONDS
    while not all(call.done() for call in closing) and time.monotonic() < deadline:
        cluster.wait(0.1)
