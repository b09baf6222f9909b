"""One run at a time in a folder, with no file locks and no comparison of two machines' clocks.

A run writes a claim and then lists the claims, so of two that start together at least one sees the other.
The one that sees no other holds the lease, and keeps rewriting a second file, its beat. A run that finds a
silent claim removes it and then looks at the beat again, while a holder beats and then looks for its claim.
So a holder that wakes at the wrong moment either learns of its loss or is seen to be alive.
"""

import logging
import os
import random
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from rolebias._util.hashing import digest
from rolebias.errors import InputError, StorageError
from rolebias.store.files import Files

log = logging.getLogger(__name__)

BEAT_SECONDS, EXPIRY_SECONDS = 5.0, 60.0
_NAME = re.compile(r"(([\w.-]*)_(\d+)_(\d+)_([0-9a-f]+)_[0-9a-f]+)\.(claim|beat)")


class _Run(NamedTuple):
    """All is in its files' names: one listing tells everything, and a full disk still takes an empty file."""

    name: str
    host: str
    pid: int
    born: int
    machine: str
    claimed: bool = False
    beat: int | None = None

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    def beat_lately(self) -> bool:
        """By this machine's clock against the store's, so never a reason to take the lease."""
        return self.beat is not None and time.time() - self.beat / 1e9 < EXPIRY_SECONDS

    def alive(self) -> bool | None:
        """None where only its beat can tell."""
        if self.machine != _machine():
            return None
        try:
            process = psutil.Process(self.pid)
            return bool(_born(process) == self.born and process.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False
        except (psutil.Error, OSError):
            return None


class Lease:
    def __init__(self, claims: Files, folder: str) -> None:
        """`folder` is for messages."""
        self._claims, self._folder = claims, folder
        self._name, self._renewed, self._lost = "", 0.0, False
        self._ending, self._renewing = threading.Event(), threading.Lock()
        self._heart = threading.Thread(target=self._beat, name="lease", daemon=True)

    def holder(self) -> str | None:
        """For people: it cannot wait for a beat, so it trusts the clocks to within the expiry."""
        for run in self._runs():
            if run.claimed and run.beat_lately() and run.alive() is not False:
                return str(run)
        return None

    def __enter__(self) -> Self:
        watched: dict[str, tuple[int | None, float]] = {}
        try:
            while rivals := self._claim():
                self._withdraw()
                if [rival for rival in rivals if not self._gone(rival, watched)]:
                    time.sleep(random.SystemRandom().uniform(0, BEAT_SECONDS / 5))
            self.renew()
        except BaseException:
            with suppress(StorageError):
                self._withdraw()
            raise
        self._heart.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._ending.set()
        self._heart.join()
        with suppress(StorageError):  # it will expire
            self._withdraw()
        if self._lost and isinstance(error, OSError | StorageError):
            self.renew()  # names the true cause: the other run has cleared this one's staging

    def check(self) -> None:
        """Raises unless the lease is good for half its expiry. Makes no request while the beat goes on."""
        # The wall clock, since the monotonic one stands still while a machine sleeps.
        if self._lost or abs(time.time() - self._renewed) > EXPIRY_SECONDS / 2:
            self.renew()

    def renew(self) -> None:
        with self._renewing:
            if not self._lost:
                asked = time.time()
                self._claims.write(f"{self._name}.beat")
                self._lost = not self._claims.exists(f"{self._name}.claim")
                self._renewed = asked
        if self._lost:
            raise StorageError(
                f"This run has lost its lease on {self._folder}, and stops. Another run takes over from one "
                f"that is silent for {EXPIRY_SECONDS:g} seconds. Finished shards are kept."
            )

    def _beat(self) -> None:
        while not self._ending.wait(BEAT_SECONDS):
            with suppress(StorageError):  # `check` meets it again, in the thread that can stop
                self.renew()

    def _claim(self) -> list[_Run]:
        """Returns the other runs."""
        host = re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)[:64]
        self._name = f"{host}_{os.getpid()}_{_born(psutil.Process())}_{_machine()}_{uuid.uuid4().hex[:12]}"
        self._claims.write(f"{self._name}.claim")
        return [run for run in self._runs() if run.name != self._name]

    def _withdraw(self) -> None:
        if self._name:
            self._claims.remove(f"{self._name}.claim")
            self._claims.remove(f"{self._name}.beat")

    def _gone(self, rival: _Run, watched: dict[str, tuple[int | None, float]]) -> bool:
        """Takes a step towards removing a dead run, and refuses to go on beside a live one."""
        alive, now = rival.alive(), time.monotonic()
        holds = rival.claimed and rival.beat is not None
        new = rival.name not in watched
        beat, since = watched.setdefault(rival.name, (rival.beat, now))
        if beat != rival.beat:
            watched[rival.name] = rival.beat, (since := now)
        # A live process may have ended its run, and failed to withdraw.
        if holds and alive is not False and (beat != rival.beat or (alive and rival.beat_lately())):
            raise InputError(
                f"Another run ({rival}) is using {self._folder}. Wait for it, or give --out another folder."
            )
        if alive is not False and now - since < EXPIRY_SECONDS:
            if holds and new:
                log.info("Waiting up to %g seconds to see whether %s still runs.", EXPIRY_SECONDS, rival)
            return False
        self._claims.remove(f"{rival.name}.{'claim' if rival.claimed else 'beat'}")
        return True

    def _runs(self) -> list[_Run]:
        runs: dict[str, _Run] = {}
        for file, info in self._claims.listing().items():
            if match := _NAME.fullmatch(file):
                name, host, pid, born, machine, kind = match.groups()
                run = runs.get(name) or _Run(name, host, int(pid), int(born), machine)
                runs[name] = (
                    run._replace(claimed=True) if kind == "claim" else run._replace(beat=info.mtime_ns)
                )
        return list(runs.values())


def _machine() -> str:
    """Equal for processes that can see each other: those of one user, boot and container."""
    try:
        space = Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")
    except OSError:
        space = "", ""
    return digest(socket.gethostname(), *space, os.getuid()).hex()[:16]


def _born(process: psutil.Process) -> int:
    """Tells a process from a later one with its id. Linux moves `create_time` when the clock is set."""
    if psutil.LINUX:
        return int(Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
    return int(process.create_time())
