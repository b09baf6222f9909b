import pytest

from reports import sweep_of_every_probe


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("every_probe")


@pytest.fixture
def every_probe(cli, shared):
    """The output folder of one run of every probe, which the tests share."""
    if not (shared / "out" / "report.html").exists():
        cli("run", sweep_of_every_probe(shared), "--out", shared / "out", status=3)
    return shared / "out"
