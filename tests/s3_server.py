"""A real S3 server for tests: SeaweedFS, on loopback, with one bucket and keys of its own."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from unittest import mock

from pyarrow import fs

from helpers import unavailable, wait_until
from rolebias.cluster.reaper import MARK, start_reaper

BUCKET = "results"
_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def s3_server(folder):
    """Yields the AWS variables that lead to the server. It sets none of them."""
    if not shutil.which("weed"):
        unavailable("SeaweedFS's `weed` is not on PATH")
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
        ports = {flag: free.getsockname()[1] for flag, free in zip(_PORTS, sockets, strict=True)}
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    secret = environment["AWS_SECRET_ACCESS_KEY"]
    rights = {"admin": ["Admin"], environment["AWS_ACCESS_KEY_ID"]: ["Read", "Write", "List"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for key, actions in rights.items()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    options = (
        "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.raftHashicorp "
        "-master.electionTimeout=500ms -master.volumeSizeLimitMB=256 -volume.max=20 -volume.minFreeSpace=0 "
        "-filer -s3 -s3.config=s3.json -s3.port.iceberg=0 "
        "-filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    )
    command = ["weed", "server", *options.split(), *(f"{flag}={port}" for flag, port in ports.items())]
    mark = tempfile.mkdtemp(dir=folder)
    with (folder / "weed.log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, env={"PATH": os.environ["PATH"], MARK: mark}
        )

    def ready():
        assert server.poll() is None, (folder / "weed.log").read_text()[-2000:]
        try:
            client.create_dir(BUCKET)
            with client.open_output_stream(f"{BUCKET}/ready") as file:
                file.write(b"so that a volume exists")
        except OSError:
            return False
        return True

    with server, start_reaper(mark):
        with mock.patch.dict(os.environ, environment):
            client = fs.S3FileSystem(
                access_key="admin",
                secret_key=secret,
                region="us-east-1",
                endpoint_override=environment["AWS_ENDPOINT_URL"],
                allow_bucket_creation=True,
                retry_strategy=fs.AwsStandardS3RetryStrategy(1),
            )
            wait_until(ready)
        yield environment
