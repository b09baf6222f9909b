"""A Ray cluster of one node that stays on loopback and ends with the run, however that ends."""

import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from rolebias.cluster.reaper import MARK, start_reaper
from rolebias.environment import with_variables

# One for all of a process's clusters, since Ray goes on using the first token that it read.
_TOKEN = secrets.token_hex(32)


@contextmanager
def private_cluster(ray: Any, **options: Any) -> Iterator[None]:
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
                ray.init("local", include_dashboard=False, object_store_memory=2**29, **options)
            yield
        finally:
            # Ray would wait for each to obey SIGTERM, which they cannot hear. The reaper ends them.
            if node := ray._private.worker._global_node:
                for started in chain.from_iterable(node.all_processes.values()):
                    afterwards.callback(started.process.poll)  # or it stays a zombie
                node.all_processes.clear()
            ray.shutdown()
