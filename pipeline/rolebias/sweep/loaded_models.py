"""Which models have a pool of actors now."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import place
from rolebias.cluster.pool import ActorPool
from rolebias.cluster.warm import WarmActors
from rolebias.sweep.jobs import ScheduledModel
from rolebias.sweep.runner import Runner


class LoadedModels:
    def __init__(
        self,
        cluster: Cluster,
        runner: Runner,
        subjects: Sequence[ScheduledModel],
        others: Sequence[ScheduledModel],
    ) -> None:
        self._cluster, self._runner, self._subjects, self._others = cluster, runner, subjects, others
        self.pools: dict[ScheduledModel, ActorPool] = {}
        self._spent: Counter[str] = Counter()
        self.warm = WarmActors(cluster)

    def load(self, models: Iterable[ScheduledModel]) -> bool:
        """All of them, or none: half a study's models would hold GPUs and do nothing."""
        new = [scheduled for scheduled in models if scheduled not in self.pools]
        on_gpus = [scheduled for scheduled in new if scheduled.model.device == "cuda"]
        nodes = self._cluster.nodes() if on_gpus else []
        slots = place([scheduled.need for scheduled in on_gpus], nodes, self._cluster.held)
        if slots is None:
            return False
        for scheduled in new:
            is_subject = scheduled not in self._others
            sharing = [p.model for p in self._subjects if is_subject and p.engine_key == scheduled.engine_key]
            served, record = [scheduled.model, *sharing], scheduled.route.work.record
            pool = ActorPool(
                self._cluster, served, scheduled.need, self._spent, is_subject, record, self.warm
            )
            self.pools[scheduled] = scheduled.route.pool = pool
        for scheduled, slot in zip(on_gpus, slots, strict=True):
            self.pools[scheduled].book(slot)
        return True

    def hand_over(self, scheduled: ScheduledModel, heir: ScheduledModel) -> None:
        self._runner.vacate(scheduled.route)
        pool = self.pools.pop(scheduled)
        pool.serve(heir.model)
        self.pools[heir] = heir.route.pool = pool

    def unload(self, models: Iterable[ScheduledModel], *, orderly: bool = True) -> None:
        for scheduled in [scheduled for scheduled in models if scheduled in self.pools]:
            self._runner.vacate(scheduled.route)
            self.pools.pop(scheduled).close(orderly=orderly and not scheduled.route.fault)

    def close(self, *, orderly: bool) -> None:
        try:
            self.unload(list(self.pools), orderly=orderly)
        finally:
            self.warm.close(orderly=orderly)

    def look_ahead(self, subject: ScheduledModel, waiting: Iterable[ScheduledModel]) -> None:
        """Has its actors read the next weights that nobody has loaded or is reading."""
        if pool := self.pools.get(subject):
            known = {files for each in self.pools.values() for files in (each.model.files, each.upcoming)}
            upcoming = (each.model.files for each in waiting if each.model.kind.loads_weights)
            pool.upcoming = pool.upcoming or next((files for files in upcoming if files not in known), None)

    def could_hold(self, models: Collection[ScheduledModel], *, beside_the_loaded: bool) -> bool:
        needs = [
            p.need for p in models if p.model.device == "cuda" and not (beside_the_loaded and p in self.pools)
        ]
        nodes = self._cluster.nodes() if needs else []
        return place(needs, nodes, self._cluster.held if beside_the_loaded else ()) is not None
