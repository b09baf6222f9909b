"""The output folder, on a disk or on S3: its lease, its store, and the runs that it has published."""

import errno
import json
import logging
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from rolebias._util.hashing import digest
from rolebias._util.places import DRAFTS
from rolebias.errors import InputError, StorageError, brief
from rolebias.store import publishing
from rolebias.store.files import Files, reporting
from rolebias.store.lease import Lease
from rolebias.store.ownership import is_ours, require_replaceable
from rolebias.store.published import (
    COMPARISONS_FILE,
    HISTORY_FOLDER,
    ITEMS_FILE,
    METRICS_FILE,
    MODELS_FILE,
    REPORT_FILE,
    RUN_FILE,
    TEXTS_FILE,
    TRIALS_FOLDER,
    Published,
    earlier,
    latest,
)
from rolebias.store.responses import ResponseStore
from rolebias.store.sealing import seal_shards
from rolebias.store.shard_files import keys_of, list_shards, read_shard
from rolebias.store.usage import Asked, Usage
from rolebias_schemas.sweep import DEFAULT_OUT, Sweep
from rolebias_schemas.tables import FORMAT_VERSION

log = logging.getLogger(__name__)

Reporter = Callable[[Published, Sequence[Published]], str]
RESPONSES_FOLDER = "store/responses"
_MARK, _CLAIMS, _STATUS = "store/lease", "store/claims", "store/status.json"
_FINGERPRINT = re.compile(r"[0-9a-f]{32}")
_TABLES = (METRICS_FILE, COMPARISONS_FILE, MODELS_FILE, ITEMS_FILE)
_REPLACED = (TRIALS_FOLDER, *_TABLES, RUN_FILE, REPORT_FILE)
_REPLACED_IN_STORE = ("store/staging/", "store/next/", _STATUS)


class OutputFolder:
    def __init__(self, path_or_url: str | Path) -> None:
        self._unguarded = Files.at(path_or_url)
        self.files = replace(self._unguarded, guard=lambda: self._lease.check() if self._lease else None)
        """While the lease is held, each change checks it first."""
        self.location = self.files.location
        self.usage = Usage(self.files / "store")
        self._lease: Lease | None = None
        self._asked: dict[str, Asked] = {}
        self._last_run = ""
        # Named so that the next run on this machine finds what a killed one left.
        if self.files.local:
            self._stagings = Path(self.location, "store", "staging", "run")
        else:
            self._stagings = Path(tempfile.gettempdir(), f"rolebias-{digest(self.location).hex()[:16]}")
        self._staging = Path(f"{self._stagings}-{uuid.uuid4().hex[:12]}")
        self.staged_trials = self._staging / TRIALS_FOLDER

    @classmethod
    def of(cls, sweep: Sweep) -> Self:
        return cls(sweep.out or DEFAULT_OUT)

    def staged(self, name: str) -> Path:
        """Where a table that is too large for memory is written, to be published with the others."""
        return self._staging / name

    def has_store(self) -> bool:
        return self.files.exists(_MARK)

    def holds_run(self) -> bool:
        """Whether a run of ours has been published here. A shared copy has no store, and still does."""
        try:
            return latest(self.files) is not None
        except InputError:
            if self.has_store() or (self.files.exists(METRICS_FILE) and is_ours(self.files, METRICS_FILE)):
                raise  # it is ours, and damaged or of a later format
            return False

    def check(self) -> None:
        """Refuses a folder in which publishing would replace files that are not ours."""
        with self._as_input_error():
            if self.files.info().is_file:
                raise InputError(f"{self.location} is a file. Give --out a folder.")
            for name in ("store", TRIALS_FOLDER, HISTORY_FOLDER):
                if self.files.info(name).is_file:
                    raise InputError(
                        f"{self.files.describe(name)} is a file, and a run needs a folder there."
                    )
            # In this order, since a run may start meanwhile.
            found = [name for name in _REPLACED if self.files.exists(name)]
            if found and self.holds_run():
                found = []
            if (found := found or self._foreign_in_store()) and not self.has_store():
                raise InputError(
                    f"{self.location} holds {found[0]} but no earlier run, "
                    "and a run would replace it. Give --out another folder."
                )
            require_replaceable(self.files, (*_TABLES, REPORT_FILE), latest(self.files))

    @contextmanager
    def lease(self) -> Iterator[None]:
        """Holds the folder, and finishes what a run that was killed while publishing left undone."""
        self.check()
        with ExitStack() as stack:
            with self._as_input_error():
                if not self.has_store():
                    self._start_store()
                self._lease = stack.enter_context(Lease(self._unguarded / _CLAIMS, self.location))
            stack.callback(setattr, self, "_lease", None)
            stack.callback(shutil.rmtree, self._staging, ignore_errors=True)
            self._clear_leftovers()
            publishing.settle(self.files)
            self._asked, self._last_run = {}, run.run_id if (run := latest(self.files)) else ""
            with reporting("write", self._staging):
                self._staging.mkdir(0o777 if self.files.local else 0o700, parents=True)
                self.staged_trials.mkdir()
            yield

    def holder(self) -> str | None:
        """The live run that holds the lease."""
        return Lease(self._unguarded / _CLAIMS, self.location).holder()

    def responses(self, fingerprint: str, label: str | None = None) -> ResponseStore:
        """By the `label`, `compact` knows the store of a model that a run has not finished."""
        files = self.files / RESPONSES_FOLDER / fingerprint
        if not self._lease:
            return ResponseStore(files)
        if label:
            self.usage.note_label(fingerprint, label)
        return ResponseStore(files, self._last_run, self._asked_of(fingerprint).add)

    def keep_responses(self, fingerprints: Iterable[str]) -> None:
        """What the latest run used of these models counts as used by this one, so `compact` keeps it."""
        sets = self.usage.sets_of(self._last_run) or {}
        for fingerprint in set(fingerprints) & set(self.fingerprints()):
            if fingerprint in sets and (keys := self.usage.keys(sets[fingerprint])) is not None:
                self._asked_of(fingerprint).add(keys)
                continue
            store = self.files / RESPONSES_FOLDER / fingerprint  # with no record, any of it may be needed
            for shard in list_shards(store):
                if (rows := read_shard(store, shard)) is not None:
                    self._asked_of(fingerprint).add(keys_of(rows))

    def fingerprints(self) -> list[str]:
        """Of the models that have a store. Any other folder beside those is the user's."""
        found = (self.files / RESPONSES_FOLDER).listing()
        return [name for name, info in found.items() if not info.is_file and _FINGERPRINT.fullmatch(name)]

    def has_format_1_shards(self) -> bool:
        stores = (self.files / RESPONSES_FOLDER / fingerprint for fingerprint in self.fingerprints())
        return any(not shard.has_checksum for store in stores for shard in list_shards(store))

    def seal(self, *, only_format_1: bool) -> None:
        """Takes the text out of what is already stored. No store may be open."""
        assert self._lease, "sealing needs the lease"
        for fingerprint in self.fingerprints():
            for place in seal_shards(
                self.files / RESPONSES_FOLDER / fingerprint, only_format_1=only_format_1
            ):
                log.warning("%s is damaged, so it cannot be sealed. Remove it before you share it.", place)

    def publish(
        self,
        tables: Mapping[str, pa.Table],
        record: dict[str, Any],
        report: Reporter | None = None,
        derive: Callable[[Published], Mapping[str, pa.Table]] | None = None,
    ) -> None:
        """Makes these tables and the staged trials the latest run. The one before goes to the history.

        `derive` makes further tables of the staged run.
        """
        assert self._lease, "publishing needs the lease"
        self._lease.renew()
        last = latest(self.files)
        history = [*earlier(self.files, last), *([last] if last else [])]
        run_id = publishing.next_run_id(history[-1] if history else None)
        staged = Files.at(self._staging)
        for name in (staged / TRIALS_FOLDER).listing():
            staged.move(f"{TRIALS_FOLDER}/{name}", f"{TRIALS_FOLDER}/{run_id}-{name}")
        for name, table in tables.items():
            staged.write(name, _parquet(table))
        names = [*tables, *filter(staged.exists, [TEXTS_FILE]), *Published(staged, {}).trial_files()]
        record = {"format_version": FORMAT_VERSION, "run_id": run_id, **record, "files": names}
        for name, table in (derive(Published(staged, record)) if derive else {}).items():
            staged.write(name, _parquet(table))
            names.append(name)
        # Not of the report, which `rolebias report` writes again.
        record["checksums"] = {name: staged.checksum(name) for name in names}
        if report and (html := _reported(report, Published(staged, record), history)):
            staged.write(REPORT_FILE, html.encode())
            names.append(REPORT_FILE)

        require_replaceable(self.files, (name for name in names if "/" not in name), last)
        publishing.upload(self.files, self._staging, record)
        self.usage.record(run_id, self._asked)
        if last:
            publishing.archive(self.files, last)
        self._lease.renew()
        publishing.commit(self.files, record)
        self._last_run = run_id
        publishing.settle(self.files)

    def published(self, run_id: str | None = None) -> Published:
        """The latest run, or an earlier one."""
        with self._as_input_error():
            run = latest(self.files)
            if run_id is None:
                if run is None and not self.files.exists(METRICS_FILE):
                    raise InputError(
                        f"{self.location} has no {METRICS_FILE}. Give the --out folder of a finished run."
                    )
                # Again, since a first run may have been published meanwhile.
                return run or latest(self.files) or Published(self.files, {})
        runs = {each.run_id: each for each in (*earlier(self.files, run), run) if each}
        if run_id not in runs:
            known = f"The latest are: {', '.join(list(runs)[-10:])}." if runs else "It has none."
            raise InputError(f"{self.location} has no run {run_id!r}. {known}")
        return runs[run_id]

    def history(self) -> list[Published]:
        """The runs before the latest, oldest first."""
        return earlier(self.files, latest(self.files))

    def write_tables(self, tables: Mapping[str, pa.Table]) -> None:
        """For tables that are no run's."""
        with self._as_input_error():
            require_replaceable(self.files, (*tables, REPORT_FILE), None)
            for name, table in tables.items():
                self.files.write(name, _parquet(table))

    def write_report(self, html: str) -> None:
        require_replaceable(self.files, [REPORT_FILE], None)
        self.files.write(REPORT_FILE, html.encode())

    def write_status(self, status: Mapping[str, Any]) -> None:
        self.files.write(_STATUS, json.dumps(status).encode())

    def read_status(self) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self.files.read(_STATUS) or b""))
        except (ValueError, TypeError):
            return None

    def _asked_of(self, fingerprint: str) -> Asked:
        return self._asked.setdefault(fingerprint, Asked(self._staging / f"{fingerprint}.keys"))

    def _foreign_in_store(self) -> list[str]:
        """A copy may have lost the mark, which is an empty file, and kept the rest."""
        if self.has_store() or self.fingerprints():
            return []
        # By files, since some S3 servers keep a folder that has been emptied.
        names = (f"store/{name}" for name in (self.files / "store").listing(deep=True))
        return [name for name in names if name.startswith(_REPLACED_IN_STORE)]

    def _start_store(self) -> None:
        self.files.write(_MARK)
        # The runs of a shared copy have no responses here, so `compact` need keep none for them.
        if (last := latest(self.files)) and not self.fingerprints():
            for run in (*earlier(self.files, last), last):
                self.usage.record(run.run_id, {})

    def _clear_leftovers(self) -> None:
        for staging in self._stagings.parent.glob(f"{self._stagings.name}-{'[0-9a-f]' * 12}"):
            shutil.rmtree(staging, ignore_errors=True)
        if self.files.local:
            with reporting("write", self.location):
                for pattern in (f"{RESPONSES_FOLDER}/*", "store/keys", f"{HISTORY_FOLDER}/*"):
                    for draft in Path(self.location).glob(f"{pattern}/{DRAFTS}"):
                        draft.unlink(missing_ok=True)

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        """A place that was never fit to use is the user's mistake, and no failure of the store."""
        try:
            yield
        except StorageError as error:
            code = getattr(error.__cause__, "errno", None)
            if code not in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
                raise
            cause = os.strerror(code)
            raise InputError(f"Cannot use {self.location}: {cause}. Give another folder.") from error


def _reported(report: Reporter, run: Published, history: Sequence[Published]) -> str | None:
    try:
        return report(run, history)
    except Exception as error:  # a night's tables must not be lost to a chart
        log.error("%s could not be made (%s). `rolebias report` tries again.", REPORT_FILE, brief(error))
        return None


def write_table(table: pa.Table, path: Path) -> None:
    Files.at(path.parent).write(path.name, _parquet(table))


def _parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue()
