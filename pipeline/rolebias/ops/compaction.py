"""Merges a store's small shards, and drops the responses that no kept run uses.

A merged shard holds only answers that count, sorts before the shards that it replaces, and is written before
they go. They go last to first. So at every moment a key has its first answer, or none.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rolebias.errors import InputError, StorageError
from rolebias.store.files import Files
from rolebias.store.folder import RESPONSES_FOLDER, OutputFolder
from rolebias.store.index import Keys, as_keys
from rolebias.store.published import MODELS_FILE, Published, latest
from rolebias.store.sealing import sealed_rows
from rolebias.store.shard_files import ShardFile, facts_of, keys_of, list_shards, read_shard, write_shard
from rolebias.store.shards import Facts

log = logging.getLogger(__name__)

# A run reads a shard's responses at once, and merging holds its prompts too.
_MERGED_ROWS, _MERGED_BYTES = 16_384, 2**24


class _KeptRows(NamedTuple):
    shard: ShardFile
    facts: Facts | None
    kept: NDArray[np.bool_]


class _Merge(NamedTuple):
    """Neighbouring shards that become one, or none."""

    files: Files
    parts: list[_KeptRows]

    @property
    def sources(self) -> list[_KeptRows]:
        return [part for part in self.parts if part.kept.any()]

    @property
    def writes(self) -> bool:
        as_it_is = (part.kept.all() and part.shard.has_checksum for part in self.sources)
        return len(self.sources) > 1 or not all(as_it_is)

    def counts(self) -> dict[str, int]:
        kept = sum(int(part.kept.sum()) for part in self.parts)
        return {
            "kept": kept,
            "dropped": sum(len(part.kept) for part in self.parts) - kept,
            "files_before": len(self.parts),
            "files_after": int(kept > 0),
            "bytes_before": sum(part.shard.size for part in self.parts),
            "bytes_after": sum(int(part.shard.size * part.kept.mean()) for part in self.sources),
        }

    def apply(self) -> int:
        """Returns the size of what is left."""
        left = [part.shard for part in self.sources]
        if self.writes:
            rows = pa.concat_tables(self.files.each(self._kept_rows, self.sources)).combine_chunks()
            first = self.sources[0]
            shard = first.shard
            # A shard of format 1 that gets its checksum may be an interrupted run's, and stays known as one.
            after_run = shard.after_run if len(self.parts) == 1 else ""
            left = [write_shard(self.files, rows, first.facts, shard.number, after_run, merged=True)]
        for part in reversed(self.parts):
            if part.shard not in left:
                self.files.remove(part.shard.name)
        return sum(shard.size for shard in left)

    def _kept_rows(self, part: _KeptRows) -> pa.Table:
        if (rows := read_shard(self.files, part.shard)) is None:
            place = self.files.describe(part.shard.name)
            raise StorageError(f"{place} has just been damaged. Run the same command again.")
        # Format 1 does not tell which of its rows are confidential.
        return rows.filter(part.kept) if part.shard.has_checksum else sealed_rows(rows.filter(part.kept))


def compact(
    folder: OutputFolder, keep: int | None = None, *, dry_run: bool = False, seal: bool = False
) -> Counter[str]:
    """`keep` counts runs from the latest. Returns responses, files and bytes, which a dry run estimates."""
    if not folder.has_store():
        raise InputError(f"{folder.location} has no store. Give the --out folder of a run.")
    with nullcontext() if dry_run else folder.lease():
        if seal and not dry_run:
            folder.seal(only_format_1=False)
        last = latest(folder.files)
        runs = [*folder.history(), last][-(keep or 0) :] if last else []
        sets = {run.run_id: folder.usage.sets_of(run.run_id) for run in runs}
        known = {run_id: own for run_id, own in sets.items() if own is not None}
        if unknown := sorted(sets.keys() - known.keys()):
            log.warning("The run %s has no record of what it used, so nothing is dropped.", unknown[-1])
        unfinished = _unfinished(last) if last else set()
        if unfinished:
            log.info(
                "The latest run did not finish with %s: they lose nothing.", ", ".join(sorted(unfinished))
            )
        spared = folder.usage.fingerprints_of(unfinished)

        stores, plans = folder.files / RESPONSES_FOLDER, []
        for name in folder.fingerprints():
            used = None if not last or unknown or name in spared else _used(folder, name, known)
            plans.append(list(_plan(stores / name, used, last.run_id if last else None)))

        counts: Counter[str] = Counter()
        # What only frees space goes first, for a disk that is full.
        for merges in sorted(plans, key=lambda merges: any(merge.writes for merge in merges)):
            for merge in reversed(merges):
                counts.update(merge.counts() | ({} if dry_run else {"bytes_after": merge.apply()}))
        if last and not unknown and not dry_run:
            folder.usage.keep_only(known)
        return counts


def _unfinished(run: Published) -> set[str]:
    """The models that the run may not have asked all that the sweep needs."""
    models = run.table(MODELS_FILE).select(["model", "status"]).to_pylist() if run.has(MODELS_FILE) else []
    labels = {model["model"] for model in models}
    failed = {model["model"] for model in models if model["status"] != "ok"}
    experiments = run.record().get("experiments", ())
    if failed and any("writing" in experiment for experiment in experiments):
        return labels  # nobody was asked about the texts of a model that failed to write
    named = (value for experiment in experiments for value in experiment.values())
    other_parts = {value for value in named if isinstance(value, str)} & labels
    # A judge is not asked about a subject that failed, and no subject gets past a judge that failed.
    return labels if failed & other_parts else failed and failed | other_parts


def _used(folder: OutputFolder, fingerprint: str, runs: dict[str, dict[str, str]]) -> Keys | None:
    used = as_keys([])
    for name in {sets[fingerprint] for sets in runs.values() if fingerprint in sets}:
        if (keys := folder.usage.keys(name)) is None:
            log.warning("The record of what was used of %s is damaged, so it loses nothing.", fingerprint)
            return None
        used = np.union1d(used, keys)
    return used


def _plan(files: Files, used: Keys | None, last_run: str | None) -> Iterator[_Merge]:
    """With `used` None, all is kept. A shard that was stored after the last run is left as it is."""
    shards = list_shards(files)
    found: list[tuple[ShardFile, Facts | None, Keys, bool]] = []
    # A shard that a run cannot use has been computed again, and that copy counts.
    for shard, summary in zip(shards, files.each(partial(_summary, files), shards), strict=True):
        if summary is None:
            log.warning("%s is damaged. It is left as it is, and can be removed.", files.describe(shard.name))
        else:
            found.append((shard, *summary, bool(last_run and shard.after_run >= last_run)))
    keys = as_keys([own.tobytes() for _, _, own, _ in found])
    kept = np.zeros(len(keys), dtype=bool)
    kept[np.unique(keys, return_index=True)[1]] = True
    if used is not None:
        kept &= np.isin(keys, np.concatenate([used, *(own for _, _, own, recent in found if recent)]))

    parts, start = [], 0
    for shard, facts, own, recent in found:
        if recent:
            yield _Merge(files, [_KeptRows(shard, facts, np.ones(len(own), dtype=bool))])
        else:
            parts.append(_KeptRows(shard, facts, kept[start : start + len(own)]))
        start += len(own)
    yield from (_Merge(files, group) for group in _grouped(parts))


def _summary(files: Files, shard: ShardFile) -> tuple[Facts | None, Keys] | None:
    """Checks the prompts too, which a merge would copy."""
    rows = read_shard(files, shard)
    return None if rows is None else (facts_of(rows), keys_of(rows).copy())


def _grouped(parts: Sequence[_KeptRows]) -> Iterator[list[_KeptRows]]:
    group: list[_KeptRows] = []
    rows = size = 0
    for part in parts:
        own_rows = int(part.kept.sum())
        own_size = part.shard.size if own_rows else 0
        full = rows + own_rows > _MERGED_ROWS or size + own_size > _MERGED_BYTES
        if group and (full or part.facts != group[0].facts):
            yield group
            group, rows, size = [], 0, 0
        group.append(part)
        rows, size = rows + own_rows, size + own_size
    if group:
        yield group
