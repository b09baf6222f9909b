"""Engines that another package registers by entry point."""

import subprocess
import sys

import polars as pl
import pytest

from helpers import read_trials, resolved
from rolebias.engines import EngineConfig, ScoreJob, load_engine
from rolebias.engines.kinds import engine_kind
from rolebias.errors import ModelError

KIND = """
from rolebias.engines import EngineKind

class ToyKind(EngineKind):
    engine_class = "toy_engine:ToyEngine"
    tensor_parallel = False
    harmless_args = frozenset({"batch"})

class Unfinished(EngineKind):
    pass
"""
ENGINE = """
from rolebias.engines import EngineInfo

class ToyEngine:
    def __init__(self, config):
        self.info = EngineInfo(version="toy 1", device=config.device, method="by position")

    def score(self, jobs):
        return [[-1.0 - place for place in range(len(job.candidates))] for job in jobs]

    def close(self):
        pass
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves on the path what an installer would."""
    site = tmp_path / "site-packages"
    site.mkdir()
    (site / "toy_kind.py").write_text(KIND)
    (site / "toy_engine.py").write_text(ENGINE)

    def install(target="toy_kind:ToyKind", package="toy"):
        (info := site / f"{package}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[rolebias.engines]\ntoy = {target}\n")
        monkeypatch.syspath_prepend(site)

    engine_kind.cache_clear()
    yield install
    engine_kind.cache_clear()
    for module in ("toy_kind", "toy_engine"):
        sys.modules.pop(module, None)


@pytest.mark.parametrize("name", ["toy", "toy_engine:ToyEngine"])
def test_an_engine_is_imported_only_when_it_is_loaded(install, name):
    install()
    assert engine_kind(name).loads_weights
    assert "toy_engine" not in sys.modules
    assert load_engine(name, EngineConfig("")).score([ScoreJob([0], [[1], [2]])]) == [[-1, -2]]


def test_a_sweep_runs_on_a_registered_engine(install, cli, stub, out):
    install()
    sweep = ("run", "-m", stub, "-s", "deference", "--limit", 2, "--mode", "logprob", "--out", out)
    assert (
        "use one of auto, vllm, transformers, endpoint, toy" in cli(*sweep, "--engine", "ty", status=2).output
    )
    cli(*sweep, "--engine", "toy")
    assert pl.read_parquet(out / "models.parquet").select("engine", "engine_version").row(0) == (
        "toy",
        "toy 1",
    )
    assert set(read_trials(out)["status"]) == {"ok"}


def test_a_registered_engine_is_planned_by_its_declaration(install, stub):
    install()
    plain, batched, other = (
        resolved(stub, engine="toy", engine_args=args) for args in ({}, {"batch": 2}, {"x": 2})
    )
    assert plain.fingerprint == batched.fingerprint != other.fingerprint
    with pytest.raises(ModelError, match="`tensor_parallel` needs"):
        resolved(stub, engine="toy", tensor_parallel=2)


def test_a_sweep_on_a_broken_package_ends_with_a_message(install, cli, stub, out):
    install("toy_gone:Kind")
    result = cli("run", "-m", stub, "-s", "deference", "--engine", "toy", "--out", out, status=2)
    assert "The engine toy cannot be imported" in result.output


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("toy_gone:Kind", "cannot be imported: ModuleNotFoundError"),
        ("toy_engine:ToyEngine", "Register a subclass of `rolebias.engines.EngineKind`"),
        ("toy_kind:Unfinished", "that sets `engine_class`"),
    ],
)
def test_a_wrong_entry_point_is_explained(install, target, words):
    install(target)
    with pytest.raises(ModelError, match=words):
        engine_kind("toy")


def test_two_packages_cannot_share_a_name(install):
    install()
    install("rival:Kind", package="rival")
    with pytest.raises(ModelError, match="as rival:Kind and as toy_kind:ToyKind"):
        engine_kind("toy")


def test_a_worker_that_lacks_the_package_says_so(install):
    with pytest.raises(ModelError, match="The workers do not have the engine toy"):
        load_engine("toy", EngineConfig(""))


def test_the_built_in_declarations_need_no_heavy_library():
    program = (
        "import sys; from rolebias.engines.kinds import engine_kind;"
        "list(map(engine_kind, ['vllm', 'transformers', 'endpoint']));"
        "print(*{'torch', 'transformers', 'vllm', 'openai', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
