"""A Ray cluster of one node that stays on loopback and ends with the run, however that ends."""

import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any
from unittest import mock

from rolebias._util.environment import with_variables
from rolebias.cluster.reaper import MARK, start_reaper
from rolebias.errors import InputError, brief

# One for all of a process's clusters, since Ray goes on using the first token that it read.
_TOKEN = secrets.token_hex(32)
# The autoscaler, the server of usage reports and the forwarder of logs have nothing to do here, and take a
# third of Ray's start. `ray.init` has no arguments that leave them out.
_IDLE_SERVICES = ("start_monitor", "start_api_server", "start_log_monitor")


@contextmanager
def private_cluster(ray: Any, **options: Any) -> Iterator[None]:
    """Tries twice. Ray's deadlines for its start are fixed, and a cold or busy disk can miss them."""
    with ExitStack() as running:
        try:
            running.enter_context(_attempt(ray, options))
        except InputError:
            running.enter_context(_attempt(ray, options))
        yield


@contextmanager
def _attempt(ray: Any, options: dict[str, Any]) -> Iterator[None]:
    home = tempfile.mkdtemp(prefix="rolebias-ray-")
    with ExitStack() as afterwards, start_reaper(home):
        # A Ray head asks cloud metadata addresses where it runs, unless this file is in its home.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Ray would make a token itself, and announce it.
        token = Path(home, ".ray", "auth_token")
        token.parent.mkdir(mode=0o700)
        token.touch(mode=0o600)
        token.write_text(_TOKEN)
        inherited = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            MARK: home,
            "SPT_NOENV": "1",  # or workers write their titles over the mark
        }
        try:
            with with_variables(inherited):
                _start(ray, options)
            yield
        finally:
            # Ray would wait for each to obey SIGTERM, which they cannot hear. The reaper ends them.
            if node := ray._private.worker._global_node:
                for started in chain.from_iterable(node.all_processes.values()):
                    afterwards.callback(started.process.poll)  # or it stays a zombie
                node.all_processes.clear()
            ray.shutdown()


def _start(ray: Any, options: dict[str, Any]) -> None:
    node = ray._private.node.Node
    try:
        with ExitStack() as skipped:
            for name in _IDLE_SERVICES:
                skipped.enter_context(mock.patch.object(node, name, create=True))
            ray.init("local", include_dashboard=False, object_store_memory=2**29, **options)
    except Exception as error:  # its timeout is a plain Exception
        raise InputError(
            f"Ray did not start on this machine ({brief(error)}). If the machine is busy, run again. "
            "If its disk is slow or full, set RAY_TMPDIR to a short path on another."
        ) from error
