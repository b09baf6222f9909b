"""The Ray actor that hosts one replica of a model, and then perhaps of the next."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from rolebias._util.garbage import collect_garbage_rarely
from rolebias.cluster.responder import EngineHost, ShardAnswer
from rolebias.cluster.server_host import ServerAnswer, ServerHost
from rolebias.cluster.shard_progress import ProgressChannel, ShardProgress
from rolebias.cluster.shipping import ShippedFiles
from rolebias.engines.endpoint.served import Served
from rolebias.errors import ModelError, brief
from rolebias.models.files import ModelFiles
from rolebias.models.harmless import without_withheld
from rolebias.models.resolve import ResolvedModel


class ActorSetup(NamedTuple):
    """An argument, not a runtime environment, because Ray shows those in its logs and its dashboard."""

    models: Sequence[ResolvedModel]
    """Those that share the engine."""
    first: tuple[int, pa.RecordBatch]
    """A model's number, and the shard for which it is loaded."""
    threads: int | None
    defaults: dict[str, str]
    environment: dict[str, str]
    spent: int
    served: Served
    replaces: bool
    """An earlier actor has failed, so this one first proves that its engine works at all."""
    unsent: Mapping[int, ModelError] = {}
    """Why some models' files did not arrive. Each fails when its turn comes."""


class Started(NamedTuple):
    swaps: bool
    """It may be started again, for other models."""


class EngineFailure(NamedTuple):
    cause: str
    fatal: bool = True
    """The engine no longer works."""


class ModelActor:
    """Faults are returned, not raised, so that they reach the user without Ray's traceback."""

    def __init__(self) -> None:
        self._host: EngineHost | ServerHost | None = None
        self._answering: Callable[[], ShardProgress] | None = None

    def prepare(self, setup: ActorSetup, channel: ProgressChannel) -> None:
        collect_garbage_rarely()
        _tie_children()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})  # engines end their own workers by it
        for name, value in setup.defaults.items():
            os.environ.setdefault(name, value)
        os.environ.update(setup.environment)
        self._shipped = ShippedFiles()
        channel.report(self.progress)

    def progress(self) -> ShardProgress | None:
        return look() if (look := self._answering) else None

    def read_ahead(self, files: ModelFiles) -> None:
        threading.Thread(target=files.read_ahead, daemon=True).start()

    def shipped_files(self, method: str, *args: object) -> object:
        try:
            return getattr(self._shipped, method)(*args)
        except ModelError as error:
            return error

    def start(self, setup: ActorSetup) -> Started | EngineFailure | ModelError:
        self._unsent, self._args = setup.unsent, setup.models[0].settings.engine_args
        try:
            if not setup.models[0].kind.takes_tokens:
                self._host = ServerHost(setup.models[0], setup.spent, setup.served)
            else:
                earlier, self._host = self._host, EngineHost(setup.models, setup.threads)
                if isinstance(earlier, EngineHost):
                    self._host.take_over(earlier, setup.first[0])
                self._host.load_for(*setup.first)
        except ModelError as error:
            return ModelError(without_withheld(str(error), self._args))
        if setup.replaces and not self._host.is_healthy():
            return EngineFailure("a new engine fails on the simplest prompt")
        return Started(isinstance(self._host, EngineHost) and self._host.swaps)

    def answer(
        self, model: int, shard: pa.RecordBatch, ticket: int
    ) -> ShardAnswer | ServerAnswer | EngineFailure | ModelError:
        host = self._host
        assert host
        try:
            before = host.requests_done(model)
            self._answering = lambda: ShardProgress(ticket, host.requests_done(model) - before)
            return self._unsent.get(model) or host.answer(model, shard)
        except ModelError as error:
            return ModelError(without_withheld(str(error), self._args))
        except Exception as error:
            cause = brief(error, without_withheld(str(error), self._args))
        finally:
            self._answering = None
        # Only here has the exception let go of the failed batch's memory.
        return EngineFailure(cause, fatal=not host.is_healthy())

    def close(self) -> None:
        if self._host:
            self._host.close()


def _tie_children() -> None:
    """However this process ends, SIGKILL included, the engine's own processes end too and free their GPUs."""
    with suppress(PermissionError):  # it leads a session, and so a group, already
        os.setpgid(0, 0)
    watched, held = os.pipe()
    subprocess.Popen(["sh", "-c", "read _; kill -9 0"], stdin=watched)
    os.close(watched)
    holders = [held]

    def let_go() -> None:
        while holders:
            os.close(holders.pop())

    os.register_at_fork(after_in_child=let_go)
