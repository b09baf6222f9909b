"""Stands in for Ray, whose actors take seconds to start. The pools and the scheduler are the real ones."""

import pickle
from collections import deque
from concurrent.futures import Future
from types import SimpleNamespace

from rolebias.cluster.actor import ModelActor
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import Node
from rolebias.engines.machine import has_vllm
from rolebias.errors import ModelError
from rolebias.models.hardware import Hardware
from scripted import Died, Hung


class InlineRay:
    """Runs one actor's call each time the driver waits. Like Ray's, its actors get only pickles."""

    def __init__(self):
        self.nodes = [Node("only", 4, 0)]
        self.actors = []
        """Those that are alive."""
        self.launched = []
        self.clock = 0
        """Deadlines run on this, which moves only while no actor can work."""
        self.before_call = lambda actor, method: None
        self.on_wait = lambda: None

    def install(self, patch):
        def hardware(cluster):
            return Hardware(max(node.gpus for node in cluster.possible_nodes()), has_vllm())

        patch.setattr(Cluster, "nodes", lambda _: list(self.nodes))
        patch.setattr(Cluster, "hardware", property(hardware))
        patch.setattr(Cluster, "launch", lambda _, slot: InlineActor(self, slot))
        patch.setattr(Cluster, "wait", lambda _, seconds: self.work())
        patch.setattr("gc.collect", lambda: 0)  # an actor's heap is small, but this one takes a second
        patch.setattr("rolebias.sweep.scheduler._TICK_SECONDS", 0)
        for module in ("cluster.pool", "cluster.warm", "sweep.scheduler"):
            patch.setattr(f"rolebias.{module}.time", SimpleNamespace(monotonic=lambda: self.clock))

    def work(self):
        self.on_wait()
        if actor := next((actor for actor in self.actors if actor.calls and not actor.hung), None):
            self.actors.append(self.actors.pop(self.actors.index(actor)))  # the others go first next time
            actor.work()
        else:
            self.clock += 60


class InlineActor:
    placed = True

    def __init__(self, ray, slot):
        self.ray, self.slot, self.actor = ray, slot, ModelActor()
        self.calls, self.hung, self.model = deque(), False, None
        self.upcoming = []
        """The files that it was told to read ahead."""
        ray.actors.append(self)
        ray.launched.append(self)
        gpus = sum(actor.slot.gpus for actor in ray.actors if actor.slot.node == slot.node)
        assert all(gpus <= node.gpus for node in ray.nodes if node.id == slot.node), "a GPU is booked twice"

    def start(self, setup):
        self.model = setup.models[setup.first[0]]
        return self.call("start", setup)

    def call(self, method, *args):
        self.calls.append((Future(), method, pickle.loads(pickle.dumps(args))))
        return self.calls[-1][0]

    def progress(self):
        return self.actor.progress()

    def read_ahead(self, files):
        self.upcoming.append(files)

    def kill(self):
        self.ray.actors.remove(self)

    def work(self):
        future, method, args = self.calls.popleft()
        try:
            self.ray.before_call(self, method)
            future.set_result(pickle.loads(pickle.dumps(getattr(self.actor, method)(*args))))
        except ModelError as error:
            future.set_result(error)
        except Hung:
            self.hung = True
        except (Exception, Died) as error:
            future.set_exception(error)
