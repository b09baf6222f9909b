"""Tells the user how the models' work goes."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from rolebias.cluster.pool import PoolState
from rolebias.runner import Ledger
from rolebias.sweep.plan import PlannedModel

log = logging.getLogger(__name__)


@dataclass
class _Going:
    ledger: Ledger
    before: int
    bar: Any
    warned: bool = False


class Progress:
    def __init__(self, rounds: bool = False) -> None:
        """Later `rounds` cannot be counted ahead."""
        self._rounds = rounds
        self._going: dict[str, _Going] = {}

    def begin(self, planned: PlannedModel, ledger: Ledger) -> None:
        model, expected = planned.resolved, planned.missing
        assert model
        todo = f"{expected:,} requests to compute" if expected else "nothing new to compute"
        todo += " in the first round" if self._rounds else ""
        log.info("%s: %s (%s engine, %s, %s).", model.label, todo, model.engine, model.device, model.dtype)
        live = sys.stderr.isatty()
        bar = tqdm(
            desc=model.label,
            total=expected,
            unit=" requests",
            disable=not (expected or self._rounds),
            dynamic_ncols=live,
            # In a log file, a line now and then instead of a redrawn bar.
            mininterval=0.2 if live else 30,
            miniters=1,
            bar_format=None if live else "{l_bar}{r_bar}\n",
        )
        self._going[planned.label] = _Going(ledger, _done(ledger), bar)

    def tick(self, pools: Mapping[str, PoolState]) -> None:
        """Called a few times a second, with each loaded model's actors by its label."""
        for label in self._going:
            self._update(label)

    def end(self, planned: PlannedModel) -> None:
        """It has finished, failed or been stopped, perhaps without having begun."""
        if planned.label in self._going:
            self._update(planned.label)
            going = self._going.pop(planned.label)
            going.bar.close()
            report_failures(planned.label, going.ledger)

    def _update(self, label: str) -> None:
        going = self._going[label]
        if (facts := going.ledger.store.facts) and facts.slow and going.ledger.computed and not going.warned:
            going.warned = True
            log.warning("%s: scoring %s.", label, facts.method)
        done = _done(going.ledger) - going.before
        going.bar.total = max(going.bar.total or 0, done)
        going.bar.update(done - going.bar.n)


def _done(ledger: Ledger) -> int:
    return ledger.computed + len(ledger.failures)


def report_failures(label: str, ledger: Ledger) -> None:
    for cause, count in Counter(failure.error for failure in ledger.failures.values()).most_common(5):
        log.warning("%s: %s requests failed: %s.", label, f"{count:,}", cause)
