"""The driver's hold on one actor, and on the placement group that reserves its GPUs together."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cache
from typing import Any

from rolebias._util.environment import NO_GPUS
from rolebias.cluster.actor import ActorSetup, ModelActor
from rolebias.cluster.placement import Slot
from rolebias.cluster.shard_progress import ProgressChannel, ShardProgress
from rolebias.cluster.shipping import chunks
from rolebias.cluster.survey import pinned
from rolebias.errors import ModelError
from rolebias.models.files import ModelFiles


class ModelActorHandle:
    def __init__(self, ray: Any, slot: Slot, notify: Callable[[], None], *, shared_disk: bool) -> None:
        """`notify` is called, on another thread, whenever a call returns."""
        self._ray, self._notify, self._shared_disk = ray, notify, shared_disk
        self.slot, self.killed = slot, False
        self._channel, self._prepared = ProgressChannel(), False
        self._group = self._reserved = None
        where = slot.node and pinned(ray, slot.node)
        if bundle := {name: count for name, count in (("CPU", slot.cpus), ("GPU", slot.gpus)) if count}:
            self._group = ray.util.placement_group(
                [bundle], "STRICT_PACK", bundle_label_selector=[{"ray.io/node-id": slot.node}]
            )
            self._reserved = self._group.ready().future()
            where = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(self._group)
        options = {"num_cpus": slot.cpus, "num_gpus": slot.gpus, "scheduling_strategy": where}
        self._actor = ray.remote(ModelActor).options(**options).remote()

    @property
    def placed(self) -> bool:
        return self._reserved is None or self._reserved.done()

    def start(self, setup: ActorSetup) -> Future[Any]:
        if not self.slot.gpus:
            setup = setup._replace(environment=setup.environment | NO_GPUS)
        if not self._prepared:
            self._prepared = True
            self.call("prepare", setup, self._channel)
        if self._shared_disk or not setup.models[0].kind.loads_weights:
            return self.call("start", setup)
        started: Future[Any] = Future()
        threading.Thread(target=self._ship_and_start, args=(setup, started), daemon=True).start()
        return started

    def call(self, method: str, *args: object) -> Future[Any]:
        future: Future[Any] = getattr(self._actor, method).remote(*args).future()
        future.add_done_callback(lambda _: self._notify())
        return future

    def progress(self) -> ShardProgress | None:
        return self._channel.read()

    def read_ahead(self, files: ModelFiles) -> None:
        # On a cluster the model may go to another node, so nothing is downloaded for it here.
        self.call("read_ahead", files if self._shared_disk else replace(files, offline=True))

    def _ship_and_start(self, setup: ActorSetup, started: Future[Any]) -> None:
        """In a thread, since weights take minutes to send, and other models are being served."""
        try:
            deliver, models, unsent = cache(self._deliver), list(setup.models), {}
            for number, model in enumerate(models):
                try:
                    adapter = model.adapter and deliver(model.adapter)
                    models[number] = replace(model, files=deliver(model.files), adapter=adapter)
                except ModelError as error:
                    if number == setup.first[0]:
                        raise
                    unsent[number] = error
            started.set_result(self._result("start", setup._replace(models=models, unsent=unsent)))
        except ModelError as error:
            started.set_result(error)
        except Exception as error:
            started.set_exception(error)
        self._notify()

    def _deliver(self, files: ModelFiles) -> ModelFiles:
        found: ModelFiles | None = self._result("shipped_files", "find", files)
        if not found:
            for name, chunk in chunks(files):
                self._result("shipped_files", "receive", name, chunk)
            found = self._result("shipped_files", "keep", files)
        return found or files

    def _result(self, method: str, *args: object) -> Any:
        if isinstance(result := self.call(method, *args).result(), ModelError):
            raise result
        return result

    def kill(self) -> None:
        self.killed = True
        self._ray.kill(self._actor)
        self._channel.close()
        if self._group:
            self._ray.util.remove_placement_group(self._group)
