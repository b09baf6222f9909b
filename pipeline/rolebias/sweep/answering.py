"""Runs dialogues to their end on one model's actors, and tells the user how it goes."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable

from tqdm import tqdm

from rolebias.cluster.connection import Cluster
from rolebias.cluster.pool import ActorPool
from rolebias.exchange import Dialogue
from rolebias.models.resolve import ResolvedModel
from rolebias.runner import Ledger, Runner

log = logging.getLogger(__name__)


def answer_all(
    dialogues: Iterable[Dialogue[None]],
    model: ResolvedModel,
    ledger: Ledger,
    cluster: Cluster,
    shard_size: int,
    expected: int,
) -> None:
    """`expected` is how many requests the store is known to lack."""
    todo = f"{expected:,} requests to compute" if expected else "nothing new to compute"
    log.info("%s: %s (%s engine, %s, %s).", model.label, todo, model.engine, model.device, model.dtype)
    live = sys.stderr.isatty()
    bar = tqdm(
        desc=model.label,
        total=expected,
        unit=" requests",
        disable=not expected,
        dynamic_ncols=live,
        # In a log file, a line now and then instead of a redrawn bar.
        mininterval=0.2 if live else 30,
        miniters=1,
        bar_format=None if live else "{l_bar}{r_bar}\n",
    )
    warned = False

    def on_shard(requests: int) -> None:
        nonlocal warned
        if (facts := ledger.store.facts) and facts.slow and not warned:
            warned = True
            log.warning("%s: scoring %s.", model.label, facts.method)
        bar.total = max(bar.total or 0, bar.n + requests)  # later rounds were not counted
        bar.update(requests)

    with bar, ActorPool(cluster, model) as pool:
        Runner(ledger, pool, shard_size, on_shard).run(dialogues)
    for cause, count in Counter(failure.error for failure in ledger.failures.values()).most_common(5):
        log.warning("%s: %s requests failed: %s.", model.label, f"{count:,}", cause)
