"""The embedded Prefect server's process. It serves on an inherited socket until its input closes."""

import asyncio
import os
import shutil
import socket
import sys
import threading

from rolebias._util.garbage import collect_garbage_rarely


def _end_with_parent() -> None:
    # The pipe closes however the parent ends, SIGKILL included.
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(0)


def serve(listener: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ["PREFECT_SERVER_UI_ENABLED"] = "false"
    collect_garbage_rarely()
    asyncio.run(_serve(socket.socket(fileno=listener)))


async def _serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    # Whatever wakes up while a model computes stalls all its threads. So this server has no timer,
    # and skips the app's own start, which sets background services polling.
    class QuietServer(uvicorn.Server):
        async def main_loop(self) -> None:
            await asyncio.Event().wait()

    if not os.path.exists("prefect.db"):  # else it is a copy of this version's empty one
        await provide_database_interface().create_db()
    app = create_app(webserver_only=True, ephemeral=True, final=True)
    await QuietServer(uvicorn.Config(app, log_level="error", lifespan="off")).serve([listener])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
