"""Makes a staged run the latest. Killed at any step, it leaves the earlier run or the new one, whole."""

import json
import re
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from rolebias._util.places import DRAFTS
from rolebias.store.files import Files
from rolebias.store.ownership import is_ours
from rolebias.store.published import (
    HISTORY_FOLDER,
    NEXT_FOLDER,
    REPORT_FILE,
    RUN_FILE,
    RUN_ID,
    RUN_ID_FORMAT,
    TRIALS_FOLDER,
    Published,
    earlier,
    read_record,
)

_OUR_TRIALS = re.compile(rf"({RUN_ID.pattern})-\d{{3,}}-[^/]+-\d+\.parquet")
_COMMITTED = f"{NEXT_FOLDER}/{RUN_FILE}"


def next_run_id(last: Published | None) -> str:
    """The time, in UTC. It sorts after the last run's even if this machine's clock is behind."""
    moment = datetime.now(UTC)
    if last:
        before = datetime.strptime(last.run_id, RUN_ID_FORMAT).replace(tzinfo=UTC)
        moment = max(moment, before + timedelta(seconds=1))
    return moment.strftime(RUN_ID_FORMAT)


def archive(files: Files, run: Published) -> None:
    kept = files / HISTORY_FOLDER / run.run_id
    for name in _tables(run):
        if (content := run.content(name)) is not None:
            kept.write(name, content)
    kept.write(RUN_FILE, _encoded(run.record()))


def upload(files: Files, staging: Path, record: dict[str, Any]) -> None:
    arriving = files / NEXT_FOLDER / record["run_id"]
    list(files.each(lambda name: arriving.take(staging / name, name), record["files"]))


def commit(files: Files, record: dict[str, Any]) -> None:
    """From here on, readers get the new run."""
    files.write(_COMMITTED, _encoded(record))


def settle(files: Files) -> None:
    """Moves a committed run to the top, where `run.json` is only while all is of one run. Can be repeated."""
    if record := read_record(files, _COMMITTED):
        files.remove(RUN_FILE)
        list(files.each(files.remove, _outdated(files, record)))
        arriving = f"{NEXT_FOLDER}/{record['run_id']}"
        waiting = (files / arriving).listing(deep=True)
        list(files.each(lambda name: files.move(f"{arriving}/{name}", name), waiting))
        files.move(_COMMITTED, RUN_FILE)
    left = (files / NEXT_FOLDER).listing()
    if all(RUN_ID.fullmatch(name) or fnmatch(name, DRAFTS) for name in left):
        files.remove_folder(NEXT_FOLDER)
    else:
        for name in filter(RUN_ID.fullmatch, left):
            files.remove_folder(f"{NEXT_FOLDER}/{name}")


def _outdated(files: Files, record: dict[str, Any]) -> list[str]:
    """The files of earlier runs that this one does not overwrite."""
    replaced = earlier(files, Published(files, record), only_last=True)
    listed = {name for run in replaced for name in run.record()["files"]}
    trials = {f"{TRIALS_FOLDER}/{name}" for name in (files / TRIALS_FOLDER).listing()}
    # Those of a run whose record is lost can only be told by their names.
    recorded = {record["run_id"], *(files / HISTORY_FOLDER).listing()}
    named = (_OUR_TRIALS.fullmatch(name.partition("/")[2]) for name in trials)
    lost = {f"{TRIALS_FOLDER}/{match[0]}" for match in named if match and match[1] not in recorded}
    certain = {name for name in listed & trials if any(f"/{run.run_id}-" in name for run in replaced)}
    return [
        name
        for name in (listed | lost | {REPORT_FILE}) - set(record["files"])
        if name in certain or is_ours(files, name)
    ]


def _tables(run: Published) -> list[str]:
    return [name for name in run.record()["files"] if "/" not in name and name.endswith(".parquet")]


def _encoded(record: dict[str, Any]) -> bytes:
    return (json.dumps(record, indent=2) + "\n").encode()
