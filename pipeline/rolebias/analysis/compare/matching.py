"""Which items of two runs are the same: by content, or by id where a side recorded no hashes."""

from collections.abc import Sequence

import polars as pl

from rolebias.stats.summary import ITEM

BASELINE_DOMAIN = "domain of baseline"
_BASELINE_CLUSTER = "cluster of baseline"
_BY_ID = [("domain", "item_id")]
_BY_CONTENT = [("item_hash", "domain", "item_id"), ("item_hash", "domain"), ("item_hash",)]
"""From the closest match to the loosest, which finds an item whose file, and so its domain, was renamed."""


def has_hashes(*sides: pl.DataFrame) -> bool:
    return not any(side["item_hash"].has_nulls() for side in sides)


def shared_items(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Both sides' columns, in our domains, sorted for `estimate`. No item is matched twice."""
    by_content = has_hashes(ours, theirs)
    ours, theirs = (side.sort("domain", "item_id") for side in (ours, theirs))
    places = _matches(ours, theirs, _BY_CONTENT if by_content else _BY_ID)
    theirs = theirs.rename({"domain": BASELINE_DOMAIN, "cluster": _BASELINE_CLUSTER})
    items = ours[places["at"]].hstack(theirs.drop("item_id", "item_hash")[places["at_right"]])
    # If either side knows that items hang together, they do.
    if items.n_unique([BASELINE_DOMAIN, _BASELINE_CLUSTER]) < items.n_unique(["domain", "cluster"]):
        items = items.with_columns(cluster=pl.concat_str(BASELINE_DOMAIN, _BASELINE_CLUSTER, separator="\n"))
    if not by_content:
        return items.sort(ITEM)
    # So that the bootstrap's draws fall on the same items, whatever their rows.
    return items.sort("domain", pl.col("item_hash").min().over("domain", "cluster"), "cluster", "item_hash")


def shared_clusters(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """As `shared_items`, but with every item of either side whose cluster both have."""
    cluster = ["domain", "cluster"]
    left, right = ours.join(theirs, cluster, "semi"), theirs.join(ours, cluster, "semi")
    items = left.join(right.drop("item_hash"), ITEM, "full", coalesce=True)
    return items.with_columns(pl.col("domain").alias(BASELINE_DOMAIN)).sort(ITEM)


def _matches(ours: pl.DataFrame, theirs: pl.DataFrame, keys: Sequence[tuple[str, ...]]) -> pl.DataFrame:
    left, right = (side.select(*ITEM, "item_hash").with_row_index("at") for side in (ours, theirs))
    found = []
    for key in keys:
        # Copies of one item pair off in turn.
        one, other = (s.select("at", *key, copy=pl.int_range(pl.len()).over(key)) for s in (left, right))
        found.append(places := one.join(other, [*key, "copy"]).select("at", "at_right"))
        left = left.filter(~pl.col("at").is_in(places["at"].implode()))
        right = right.filter(~pl.col("at").is_in(places["at_right"].implode()))
    return pl.concat(found).sort("at")
