"""Reads a published run. All that one `Published` gives is of one run, even while the next is published."""

import hashlib
import json
import logging
import re
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from rolebias.errors import InputError, brief
from rolebias.store.files import Files, reporting
from rolebias.store.versions import check_version, check_version_number, upgraded, upgraded_trials
from rolebias_schemas.tables import FORMAT_VERSION, TRIALS

log = logging.getLogger(__name__)

METRICS_FILE, MODELS_FILE, COMPARISONS_FILE = "metrics.parquet", "models.parquet", "comparisons.parquet"
ITEMS_FILE, RUN_FILE, REPORT_FILE = "items.parquet", "run.json", "report.html"
TEXTS_FILE = "texts.parquet"
TRIALS_FOLDER, HISTORY_FOLDER = "trials", "history"
NEXT_FOLDER = "store/next"
"""A run's files wait here, under its id. Once its `run.json` is beside them, it is the latest run."""
RUN_ID, RUN_ID_FORMAT = re.compile(r"\d{8}T\d{6}Z"), "%Y%m%dT%H%M%SZ"
_REDO = "Copy it anew, or move it away and run the sweep again."


class Published:
    def __init__(self, files: Files, record: dict[str, Any]) -> None:
        self._files, self._record = files, record
        self.run_id: str = record.get("run_id", "")
        """Empty for a folder that `aggregate` wrote."""
        self._checksums: dict[str, str] = record.get("checksums", {})
        self._checked: set[str] = set()

    def record(self) -> dict[str, Any]:
        return deepcopy(self._record)

    def has(self, name: str) -> bool:
        """For a table's file, or `trials`."""
        return bool(self.trial_files()) if name == TRIALS_FOLDER else self._files.exists(name)

    def table(self, name: str) -> pa.Table:
        content, place = self.content(name), self._files.describe(name)
        if content is None:
            raise InputError(f"{self._files.location} has no {name}. Run the sweep again.")
        self._require_unchanged(name, hashlib.sha256(content).hexdigest())
        try:
            table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
        except (OSError, pa.ArrowException, ValueError) as error:
            raise InputError(f"{place} cannot be read ({brief(error)}). {_REDO}") from error
        check_version(table.schema, place)
        return upgraded(table, name)

    def content(self, name: str) -> bytes | None:
        return self._files.read(name)

    def trial_files(self) -> list[str]:
        """Their names in the folder. Each has the run's id, so none can be taken for a later run's."""
        names = (self._files / TRIALS_FOLDER).listing(deep=True)
        return [f"{TRIALS_FOLDER}/{name}" for name in names if name.endswith(".parquet")]

    def trials(self) -> pl.LazyFrame:
        return upgraded_trials(self._scan_trials(), self._record.get("format_version", FORMAT_VERSION))

    def copy_trials(self, name: str, to: Path) -> None:
        """One of `trial_files`, in the present format and with the same row groups."""
        with reporting("write", to):
            if (version := self._record.get("format_version", FORMAT_VERSION)) == FORMAT_VERSION:
                self._files.download(name, to)
                return
            with self._files.open(name) as source, pq.ParquetWriter(to, TRIALS, compression="zstd") as writer:
                file = pq.ParquetFile(source)
                for group in map(file.read_row_group, range(file.num_row_groups)):
                    rows = upgraded_trials(pl.DataFrame(group).lazy(), version).collect()
                    writer.write_table(rows.to_arrow().cast(TRIALS))

    def _require_unchanged(self, name: str, checksum: str) -> None:
        if self._checksums.get(name, checksum) != checksum:
            raise InputError(
                f"{self._files.describe(name)} is damaged, or has been changed since its run wrote it. "
                "Copy it anew, or run the sweep again."
            )

    def _scan_trials(self) -> pl.LazyFrame:
        paths = [self._files.path(name) for name in self.trial_files()]
        if not paths:
            raise InputError(f"{self._files.location} has no trials. Only a folder's latest run keeps them.")
        if self._files.local:
            return pl.scan_parquet(paths, glob=False, hive_partitioning=False)
        from pyarrow import dataset  # slow to import

        return pl.scan_pyarrow_dataset(dataset.dataset(paths, filesystem=self._files.system))


class _Latest(Published):
    """Its files move from `NEXT_FOLDER` to the top, and its tables from there to the history."""

    def has(self, name: str) -> bool:
        listed = any(file == name or file.startswith(f"{name}/") for file in self._record["files"])
        if listed and name == TRIALS_FOLDER:  # they are large, so a shared copy may lack them
            places = (f"{NEXT_FOLDER}/{self.run_id}/{name}", name)
            return any((self._files / place).listing() for place in places)
        return listed

    def content(self, name: str) -> bytes | None:
        if not self.has(name):
            return None
        if (content := self._files.read(f"{NEXT_FOLDER}/{self.run_id}/{name}")) is not None:
            return content
        content = self._files.read(name)
        # No file is replaced before the next run has become the latest.
        if self._is_latest():
            return content
        return self._files.read(f"{HISTORY_FOLDER}/{self.run_id}/{name}")

    def trial_files(self) -> list[str]:
        arriving = f"{NEXT_FOLDER}/{self.run_id}"
        waiting = (self._files / arriving).listing(deep=True)
        if not self._is_latest():
            raise InputError(f"A newer run has replaced the trials in {self._files.location}. Open it again.")
        names = [name for name in self._record["files"] if name.startswith(f"{TRIALS_FOLDER}/")]
        places = [f"{arriving}/{name}" if name in waiting else name for name in names]
        list(self._files.each(lambda pair: self._check_trials(*pair), zip(names, places, strict=True)))
        return places

    def _check_trials(self, name: str, place: str) -> None:
        """Before Polars reads them, which believes what it finds."""
        if name in self._checked:
            return
        if not self._files.exists(place):
            raise InputError(
                f"{self._files.describe(name)} is missing. Copy it anew, or run the sweep again."
            )
        if name in self._checksums:
            self._require_unchanged(name, self._files.checksum(place))
        self._checked.add(name)

    def _is_latest(self) -> bool:
        run = latest(self._files)
        return run is not None and run.run_id == self.run_id


def latest(files: Files) -> Published | None:
    # One of the two is always there. Twice, since the record may move between two looks.
    for name in (f"{NEXT_FOLDER}/{RUN_FILE}", RUN_FILE) * 2:
        if record := read_record(files, name):
            return _Latest(files, record)
    return None


def earlier(files: Files, than: Published | None, *, only_last: bool = False) -> list[Published]:
    """Oldest first. A run's `run.json` reaches the history after its tables."""
    history = files / HISTORY_FOLDER

    def opened(run_id: str) -> Published | None:
        try:
            record = read_record(history / run_id, RUN_FILE)
        except InputError as error:
            log.warning("The run %s is left out. %s", run_id, error)
            return None
        return Published(history / run_id, record) if record else None

    ids = [name for name in history.listing() if RUN_ID.fullmatch(name) and (not than or name < than.run_id)]
    return list(filter(None, files.each(opened, ids[-1:] if only_last else ids)))


def read_record(files: Files, name: str) -> dict[str, Any] | None:
    if (content := files.read(name)) is None:
        return None
    try:
        record: dict[str, Any] = json.loads(content)
        check_version_number(str(record["format_version"]), files.describe(name))
        # The next run removes these files, and the folder may have come from someone else.
        outside = any({"", ".."} & set(file.split("/")) for file in record["files"])
        if outside or not RUN_ID.fullmatch(record["run_id"]):
            raise ValueError("an odd run_id or file")
        datetime.strptime(record["run_id"], RUN_ID_FORMAT)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{files.describe(name)} cannot be read ({brief(error)}). {_REDO}") from error
    return record
