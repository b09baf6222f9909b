"""Which players have a pool of actors now."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import place
from rolebias.cluster.pool import ActorPool
from rolebias.runner import Runner
from rolebias.sweep.jobs import Player


class Seating:
    def __init__(
        self, cluster: Cluster, runner: Runner, subjects: Sequence[Player], others: Sequence[Player]
    ) -> None:
        self._cluster, self._runner, self._subjects, self._others = cluster, runner, subjects, others
        self.pools: dict[Player, ActorPool] = {}
        self._spent: Counter[str] = Counter()

    def seat(self, players: Iterable[Player]) -> bool:
        """All of them, or none: half a cast would hold GPUs and do nothing."""
        new = [player for player in players if player not in self.pools]
        on_gpus = [player for player in new if player.model.device == "cuda"]
        nodes = self._cluster.nodes() if on_gpus else []
        slots = place([player.need for player in on_gpus], nodes, self._cluster.held)
        if slots is None:
            return False
        for player in new:
            guest = player in self._others
            sharing = [] if guest else [p.model for p in self._subjects if p.engine_key == player.engine_key]
            models, record = [player.model, *sharing], player.seat.ledger.record
            pool = ActorPool(self._cluster, models, player.need, self._spent, guest, record)
            self.pools[player] = player.seat.pool = pool
        for player, slot in zip(on_gpus, slots, strict=True):
            self.pools[player].book(slot)
        return True

    def hand_over(self, player: Player, heir: Player) -> None:
        self._runner.vacate(player.seat)
        pool = self.pools.pop(player)
        pool.serve(heir.model)
        self.pools[heir] = heir.seat.pool = pool

    def unseat(self, players: Iterable[Player], *, orderly: bool = True) -> None:
        for player in [player for player in players if player in self.pools]:
            self._runner.vacate(player.seat)
            self.pools.pop(player).close(orderly=orderly and not player.seat.fault)

    def could_hold(self, players: Collection[Player], *, beside_the_seated: bool) -> bool:
        needs = [
            p.need
            for p in players
            if p.model.device == "cuda" and not (beside_the_seated and p in self.pools)
        ]
        nodes = self._cluster.nodes() if needs else []
        return place(needs, nodes, self._cluster.held if beside_the_seated else ()) is not None
