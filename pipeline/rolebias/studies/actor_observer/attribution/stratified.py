"""A run's cases as new items: split by cluster, with equal numbers per label in each split."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from rolebias._util.hashing import derive_seed
from rolebias.errors import InputError
from rolebias.items.sample import stratified_sample
from rolebias.stats.estimands import named
from rolebias.studies.actor_observer.attribution.cases import LABELS, Case

log = logging.getLogger(__name__)

_SPLITS = ("train", "train", "train", "dev", "test")


def export(case_type: type[Case], trials: pl.DataFrame, seed: int) -> list[Case]:
    # Every method and wording has the same cases.
    recorded = (
        trials.select("domain", "item_id", "variant", "wording", case=named("attributes", "case"))
        .drop_nulls("case")
        .sort("domain", "item_id", "variant", "wording")
        .unique(["domain", "item_id"], keep="first", maintain_order=True)
    )
    splits: dict[str, list[Case]] = defaultdict(list)
    for case in map(case_type.model_validate_json, recorded["case"]):
        # By the cluster alone, so that it keeps its split when items are added, and for every model.
        split = case.split or _SPLITS[derive_seed(seed, "split", case.cluster_id) % len(_SPLITS)]
        splits[split].append(case.model_copy(update={"split": split}))
    if chosen := [case for split in sorted(splits) for case in _balanced(split, splits[split], seed)]:
        return chosen
    raise InputError(
        f"No split of the run's {len(recorded):,} answered questions has all of {', '.join(LABELS)}. "
        "Run more items, or a model that answers some rightly and some wrongly."
    )


def _balanced(split: str, cases: Sequence[Case], seed: int) -> Iterator[Case]:
    counts = Counter(case.label for case in cases)
    each = min(counts[label] for label in LABELS)
    shares = ", ".join(f"{label} {counts[label] / len(cases):.1%}" for label in LABELS)
    message = f"%s: kept %s per label of {len(cases):,} cases. Natural shares: %s."
    log.log(logging.INFO if each else logging.WARNING, message, split, f"{each:,}", shares)
    if each:
        yield from stratified_sample(((str(case.label), case) for case in cases), each * len(LABELS), seed)
