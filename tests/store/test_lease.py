"""One run at a time. A run on another machine is one whose process cannot be looked up."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rolebias.errors import InputError, StorageError
from rolebias.store import lease
from rolebias.store.folder import OutputFolder
from stored import add, answers, before_each_change, fingerprint, name_of, publish, whole_run

HOLD = """
import sys
from rolebias.store.folder import OutputFolder
with OutputFolder(sys.argv[1]).lease():
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def far_apart(monkeypatch):
    monkeypatch.setattr(lease._Run, "alive", lambda _: None)
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)


@pytest.fixture
def silent(far_apart, monkeypatch):
    """No run beats, and the others wait only a moment for it."""
    monkeypatch.setattr(lease.Lease, "_beat", lambda _: None)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.1)


def test_a_killed_run_on_this_machine_is_replaced_with_no_wait(out, monkeypatch):
    folder = OutputFolder(out)
    command = [sys.executable, "-c", HOLD, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        assert folder.holder().startswith(f"process {holder.pid} on ")
        with pytest.raises(InputError, match=f"Another run .process {holder.pid} "):
            whole_run(out, "a")
        holder.kill()
        os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # dead, but not yet collected
        monkeypatch.setattr("time.sleep", lambda _: pytest.fail("waited"))
        assert folder.holder() is None
        whole_run(out, "a")
    assert not [*out.glob("store/claims/*"), *out.glob("store/staging/*")]


@pytest.mark.parametrize("skew", [-86400, 86400])
def test_a_run_that_beats_keeps_its_lease_whatever_the_clocks_say(out, far_apart, monkeypatch, skew):
    now, folder = time.time, OutputFolder(out)
    monkeypatch.setattr("time.time", lambda: now() + skew)
    with folder.lease():
        with pytest.raises(InputError, match="Another run"):
            whole_run(out, "b")
        publish(folder, "a")
    assert name_of(folder.published()) == "a"


def test_of_runs_that_start_together_exactly_one_goes_on(out, far_apart):
    start, end = threading.Barrier(6), threading.Barrier(6, timeout=120)

    def contend(_):
        start.wait()
        try:
            with OutputFolder(out).lease():
                end.wait()
                return True
        except InputError:
            end.wait()
            return False

    with ThreadPoolExecutor(6) as threads:
        for _ in range(5):
            assert sum(threads.map(contend, range(6))) == 1


def test_a_silent_run_is_replaced_and_then_changes_nothing(out, silent):
    folder = OutputFolder(out)
    with folder.lease():
        store = folder.responses(fingerprint("m"))
        add(store, [1], "a")
        whole_run(out, "b", {"m": [1, 2]})
        for change in (
            lambda: add(store, [3], "a"),
            lambda: folder.publish({}, {}),
            lambda: folder.write_status({}),
        ):
            with pytest.raises(StorageError, match="lost its lease"):
                change()
    assert (name_of(folder.published()), answers(out, "m", [1, 2, 3])) == ("b", ["a", "b", None])


@pytest.mark.parametrize("moment", ["history", "store/next/run.json"])
def test_a_run_that_falls_silent_while_it_publishes_stops_there(out, silent, moment):
    whole_run(out, "a")
    folder, taken = OutputFolder(out), []

    def take_over():
        if (out / moment).exists() and not taken:
            taken.append(whole_run(out, "c"))

    with pytest.raises(StorageError, match="lost its lease"), folder.lease(), before_each_change(take_over):
        publish(folder, "b")
    earlier = ["a"] if moment == "history" else ["a", "b"]
    assert [name_of(run) for run in (*folder.history(), folder.published())] == [*earlier, "c"]


def test_a_silent_run_that_nobody_replaced_goes_on(out, silent):
    folder = OutputFolder(out)
    with folder.lease():
        time.sleep(2 * lease.EXPIRY_SECONDS)
        publish(folder, "a")
    assert name_of(folder.published()) == "a"
