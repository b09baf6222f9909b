"""The stores that one stage of a sweep has open, and the sum of the work that was done in them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from rolebias.engines.endpoint.served import Served
from rolebias.models.resolve import ResolvedModel
from rolebias.store.shards import Facts
from rolebias.sweep.jobs import ScheduledModel, open_work
from rolebias.sweep.plan import Plan, PlannedModel, shard_size
from rolebias.sweep.runner import ModelWork, Route

_COUNTS = ("requests", "reused", "computed", "failed", "too_long", "tokens_computed")


@dataclass
class Tally:
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COUNTS, 0))
    facts: dict[str, Facts | None] = field(default_factory=dict)
    """Like `served`, by label."""
    served: dict[str, Served] = field(default_factory=dict)


class OpenStores:
    """Opens a model's store when it is first needed. After its last user, adds up its work and frees it."""

    def __init__(self, plan: Plan, users: Iterable[PlannedModel], tally: Tally) -> None:
        self._plan, self._tally = plan, tally
        self._work: dict[str, ModelWork] = {}
        self._users = Counter(planned.model.fingerprint for planned in users)

    def scheduled(self, planned: PlannedModel) -> ScheduledModel:
        return ScheduledModel(planned.model, planned.need, partial(self._route, planned.model))

    def let_go(self, planned: PlannedModel) -> None:
        fingerprint, tally = planned.model.fingerprint, self._tally
        self._users[fingerprint] -= 1
        if work := self._work.get(fingerprint):
            tally.facts[planned.label] = work.store.facts
            tally.served[planned.label] = work.record.served
            if not self._users[fingerprint]:
                for name, count in self._work.pop(fingerprint).counts().items():
                    tally.counts[name] += count

    def _route(self, model: ResolvedModel) -> Route:
        if model.fingerprint not in self._work:
            self._work[model.fingerprint] = open_work(self._plan.folder, model)
        return Route(model.label, self._work[model.fingerprint], shard_size(self._plan.sweep, model))
