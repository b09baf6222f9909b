"""One Ray cluster and one Prefect server for the whole test run."""

import logging
import os
import secrets
import socket
from pathlib import Path

import huggingface_hub.constants
import pytest
from click.testing import CliRunner
from hypothesis import settings

import tiny
from command import Command
from inline import InlineRay
from rolebias.cluster.connection import Cluster
from rolebias_flows.cli import main
from rolebias_flows.server import quieten_prefect
from scripted import ENGINE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """One worker takes the files that start Ray or Prefect, so they start once, and in a fixed order."""
    if config.pluginmanager.hasplugin("xdist"):
        heavy = {
            item.path for item in items if {"ray_address", "prefect_url", "start"} & {*item.fixturenames}
        }
        for item in items:
            item.add_marker(pytest.mark.xdist_group("servers" if item.path in heavy else "plain"))


@pytest.fixture(autouse=True)
def quiet_log():
    """A command sets the log up for the rest of its process."""
    yield
    log = logging.getLogger("rolebias")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def wide_tables(monkeypatch):
    """A row stays on one line, however long the path that labels its model."""
    monkeypatch.setenv("COLUMNS", "1000")


@pytest.fixture(scope="session", autouse=True)
def user_environment(tmp_path_factory):
    """The environment of a user who has set nothing up. Tests never reach a cluster of the developer's."""
    for name in [name for name in os.environ if name.startswith(("RAY_", "PREFECT_", "AWS_", "ROLEBIAS_"))]:
        del os.environ[name]
    os.environ.setdefault(
        "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface"))
    )
    os.environ |= {
        "HF_HUB_OFFLINE": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PYTHONPATH": str(Path(__file__).parent),  # so that actors find the scripted engine
    }
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # it has read the variable already
    return dict(os.environ)


@pytest.fixture(scope="session")
def prefect_url():
    """A whole server, as a user would have."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
    quieten_prefect()
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer(port)
    server.start(timeout=180)
    yield server.api_url
    EventsWorker.drain_all()
    APILogWorker.drain_all()
    server.stop()


@pytest.fixture(scope="session")
def ray_address():
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with Cluster() as cluster:
        yield cluster.ray.get_runtime_context().gcs_address


@pytest.fixture
def inline(request, monkeypatch):
    """Models run in this process, unless the test also asks for `ray_cli`."""
    ray = InlineRay()
    if "ray_cli" not in request.fixturenames:
        ray.install(monkeypatch)
    return ray


@pytest.fixture
def cli(inline, request, tmp_path, monkeypatch):
    """Runs a command in this process. Flows report to Prefect only if the test asks for `prefect_url`."""
    monkeypatch.chdir(tmp_path)
    if "prefect_url" not in request.fixturenames:
        monkeypatch.delenv("PREFECT_API_URL", raising=False)  # reporting costs more than most tests' own work

    def invoke(*args, status=0):
        result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "Traceback" not in result.output
        return result

    return invoke


@pytest.fixture
def ray_cli(cli, ray_address):
    """The same, with models in real actors."""
    return cli


@pytest.fixture
def start(user_environment, tmp_path):
    commands = []

    def start(*args, wrapper=(), **environment):
        commands.append(Command(user_environment | environment, tmp_path, args, wrapper))
        return commands[-1]

    yield start
    for command in commands:
        for process in command.processes():
            process.kill()
        command.process.wait()


@pytest.fixture
def stub(tmp_path):
    return tiny.write_stub(tmp_path / "stub")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(cli, stub, out):
    """`rolebias run` on the scripted engine; keyword arguments are its `engine_args`."""

    def invoke(*args, status=0, model=stub, out=out, **script):
        sets = [part for name, value in script.items() for part in ("--set", f"engine_args.{name}={value!r}")]
        return cli("run", "-m", model, "--engine", ENGINE, "--out", out, *sets, *args, status=status)

    return invoke


@pytest.fixture(scope="session")
def smol():
    """The folder of a small real model, which `make test` downloads."""
    from rolebias.models.files import locate

    return locate(tiny.SMOL).weights()
