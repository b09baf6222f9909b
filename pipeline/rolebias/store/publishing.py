"""Makes a staged run the latest. Killed at any step, it leaves the earlier run or the new one, whole."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from rolebias.store.files import Files
from rolebias.store.published import (
    HISTORY_FOLDER,
    NEXT_FOLDER,
    REPORT_FILE,
    RUN_FILE,
    TRIALS_FOLDER,
    Published,
    earlier,
    read_record,
)

_ID_FORMAT = "%Y%m%dT%H%M%SZ"
_OUR_TRIALS = re.compile(r"\d{8}T\d{6}Z-.*\.parquet")
_COMMITTED = f"{NEXT_FOLDER}/{RUN_FILE}"


def next_run_id(last: Published | None) -> str:
    """The time, in UTC. It sorts after the last run's even if this machine's clock is behind."""
    moment = datetime.now(UTC)
    if last:
        before = datetime.strptime(last.run_id, _ID_FORMAT).replace(tzinfo=UTC)
        moment = max(moment, before + timedelta(seconds=1))
    return moment.strftime(_ID_FORMAT)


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
        replaced = earlier(files, Published(files, record), only_last=True)
        old = [
            # By their names too, in case an earlier run's record is lost. Anything else there is the user's.
            *(f"{TRIALS_FOLDER}/{n}" for n in (files / TRIALS_FOLDER).listing() if _OUR_TRIALS.fullmatch(n)),
            *(name for run in replaced for name in run.record()["files"]),
            REPORT_FILE,
        ]
        list(files.each(files.remove, set(old) - set(record["files"])))
        arriving = f"{NEXT_FOLDER}/{record['run_id']}"
        waiting = (files / arriving).listing(deep=True)
        list(files.each(lambda name: files.move(f"{arriving}/{name}", name), waiting))
        files.move(_COMMITTED, RUN_FILE)
    files.remove_folder(NEXT_FOLDER)


def _tables(run: Published) -> list[str]:
    return [name for name in run.record()["files"] if "/" not in name and name.endswith(".parquet")]


def _encoded(record: dict[str, Any]) -> bytes:
    return (json.dumps(record, indent=2) + "\n").encode()
