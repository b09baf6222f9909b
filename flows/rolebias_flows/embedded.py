"""The embedded Prefect server's process. It serves on an inherited socket until its input closes."""

import os
import shutil
import socket
import sys
import threading

from rolebias.memory import collect_garbage_rarely


def _end_with_parent() -> None:
    # The pipe closes however the parent ends, SIGKILL included.
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)
    os._exit(0)


def serve(listener: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Flows here use no blocks, and registering their types takes seconds.
    os.environ |= {"PREFECT_SERVER_UI_ENABLED": "false", "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
    collect_garbage_rarely()
    import uvicorn
    from prefect.server.api.server import create_app

    # Background services would only take CPU time from the model.
    app = create_app(webserver_only=True, ephemeral=True, final=True)
    config = uvicorn.Config(app, log_level="error", lifespan="on")
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=listener)])


if __name__ == "__main__":
    serve(int(sys.argv[1]))
