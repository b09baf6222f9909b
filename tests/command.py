"""A run in a process of its own, as users start it."""

import signal
import subprocess
import sys
import uuid
from pathlib import Path

from benchmarks.nodes import marked
from helpers import wait_until

ROLEBIAS = str(Path(sys.executable).with_name("rolebias"))


class Command:
    """A `rolebias run`, with every process that it ever starts marked in its environment."""

    def __init__(self, environment, folder, args, wrapper=()):
        self.mark = uuid.uuid4().hex
        self.log = folder / f"{self.mark}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, ROLEBIAS, "run", *map(str, args)],
                # Ray's workers would write their titles over their environments.
                env=environment | {"TEST_MARK": self.mark, "SPT_NOENV": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def processes(self):
        return marked("TEST_MARK", self.mark)

    def finish(self, status):
        assert self.process.wait(timeout=600) == status, self.log.read_text()
        wait_until(lambda: not self.processes(), seconds=30)
        assert "Traceback" not in self.log.read_text()
