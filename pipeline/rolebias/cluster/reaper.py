"""Ends what is left of one private cluster once the driver has gone. Ray's agents outlive a killed one."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import psutil

MARK = "ROLEBIAS_PRIVATE_CLUSTER"
"""In the environment of that cluster's processes and their children, and of no others."""


def start_reaper(home: str) -> "subprocess.Popen[bytes]":
    """Leaving its `with` block closes its input and waits for it."""
    command = [sys.executable, "-P", "-m", __name__, home]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def reap(home: str) -> None:
    # The pipe closes however the driver ends, SIGKILL included.
    os.read(sys.stdin.fileno(), 1)
    for _ in range(100):
        left = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == home]
        if not left:
            break
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.05)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    reap(sys.argv[1])
