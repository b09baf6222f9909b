"""Carries how far an actor is with its shard to the driver, through Ray's key-value store.

A busy actor answers no call. One that did would have to compute outside its main thread.
"""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_SECONDS = 1.0
_NAMESPACE = "rolebias"


class ShardProgress(NamedTuple):
    ticket: int
    """Of the call that it is answering."""
    done: int


class ProgressChannel:
    """Made on the driver, and sent to one actor. A fault in it never fails a shard."""

    def __init__(self) -> None:
        self._key = f"progress-{secrets.token_hex(16)}"
        self._last: ShardProgress | None = None
        self._read_at: float | None = None

    def report(self, look: Callable[[], ShardProgress | None]) -> None:
        """In the actor, from now on."""
        threading.Thread(target=self._report, args=(look,), daemon=True).start()

    def read(self) -> ShardProgress | None:
        from ray.experimental.internal_kv import _internal_kv_get

        if self._read_at is None or time.monotonic() - self._read_at >= _SECONDS:
            self._read_at = time.monotonic()
            with suppress(Exception):
                if text := _internal_kv_get(self._key, namespace=_NAMESPACE):
                    self._last = ShardProgress(*map(int, text.split()))
        return self._last

    def close(self) -> None:
        from ray.experimental.internal_kv import _internal_kv_del

        with suppress(Exception):
            _internal_kv_del(self._key, namespace=_NAMESPACE)

    def _report(self, look: Callable[[], ShardProgress | None]) -> None:
        from ray.experimental.internal_kv import _internal_kv_put

        while True:
            time.sleep(_SECONDS)
            with suppress(Exception):
                if (now := look()) and now.done and now != self._last:
                    _internal_kv_put(self._key, f"{now.ticket} {now.done}", namespace=_NAMESPACE)
                    self._last = now
