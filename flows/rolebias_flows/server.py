"""The Prefect API that flows report to: the user's, or an embedded server for this run."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Self

from rolebias._util.places import cache_folder, write_whole
from rolebias.errors import InputError, brief

_START_SECONDS = 180
_QUIET = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    # Our own messages say the same in the terminal. The API still gets Prefect's.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}


def quieten_prefect() -> None:
    """Must precede Prefect's import."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


class PrefectApi:
    """Starts a server in the background where one is needed; `connected` then waits for it."""

    def __init__(self) -> None:
        self.standing = False
        """Whether the server is the user's, and so outlasts the run."""
        self._server: _EmbeddedServer | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        quieten_prefect()
        self.standing = bool(os.environ.get("PREFECT_API_URL"))
        if not self.standing:
            self._server = _EmbeddedServer(self._cleanup)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def connected(self) -> Iterator[None]:
        from prefect.settings import PREFECT_API_URL, temporary_settings

        with ExitStack() as stack:
            if self._server:
                stack.enter_context(temporary_settings({PREFECT_API_URL: self._server.wait()}))
                stack.callback(_flush_reports)
            else:
                check_users_server("Start it, or unset PREFECT_API_URL to use an embedded one.")
            yield


class _EmbeddedServer:
    """Each run has a database of its own, so runs cannot lock or damage one another's."""

    def __init__(self, cleanup: ExitStack) -> None:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rolebias-prefect-")))
        self._database, self._log = home / "prefect.db", home / "server.log"
        # Creating the tables is most of a first start, so an empty database is kept.
        self._empty_database = cache_folder() / f"prefect-{version('prefect')}.db"
        with suppress(OSError):
            shutil.copyfile(self._empty_database, self._database)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        with socket.create_server(("127.0.0.1", 0)) as listener, self._log.open("w") as log:
            self._url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rolebias_flows.embedded", str(listener.fileno())],
                env=environment | _QUIET | {"PREFECT_HOME": str(home)},
                cwd=home,
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # it must outlast a Ctrl-C, to hear how the flow ended
            )
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.kill)

    def wait(self) -> str:
        """The API's address, once it answers."""
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if exempt != "*":
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{exempt},127.0.0.1".lstrip(",")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            # The socket is already listening, so this blocks until the server takes it up.
            direct.open(f"{self._url}/health", timeout=_START_SECONDS).close()
        except OSError as error:
            self._empty_database.unlink(missing_ok=True)
            raise InputError(
                f"Prefect's embedded server did not start ({brief(error)}). Run the command again, or set "
                f"PREFECT_API_URL to a server of your own. Its log ends: {self._log.read_text()[-400:]}"
            ) from error
        if not self._empty_database.exists():
            with (
                suppress(OSError, sqlite3.Error),
                write_whole(self._empty_database) as draft,
                closing(sqlite3.connect(self._database)) as source,
                closing(sqlite3.connect(draft)) as copy,
            ):
                source.backup(copy)
        return self._url


def check_users_server(fix: str) -> None:
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    try:
        with get_client(sync_client=True) as client:
            client.hello()  # unlike the health check, this needs the password
    except Exception as error:
        if isinstance(error, PrefectHTTPStatusError) and error.response.status_code in (401, 403):
            raise InputError(
                "The Prefect server at PREFECT_API_URL wants a password. Set PREFECT_API_AUTH_STRING to its "
                "USER:PASSWORD, or PREFECT_API_KEY for Prefect Cloud."
            ) from error
        raise InputError(
            f"The Prefect server at PREFECT_API_URL does not answer ({brief(error)}). {fix}"
        ) from error


def _flush_reports() -> None:
    """Left until exit, Prefect's workers would find the server gone and print a traceback."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # In a thread, since under a notebook's event loop these would not wait.
    with ThreadPoolExecutor() as threads:
        for worker in (EventsWorker, APILogWorker):
            threads.submit(worker.drain_all, timeout=10)
