"""A model's files on their way to a worker that cannot see the driver's folder."""

import shutil

import pytest

from rolebias.cluster.shipping import ShippedFiles, chunks
from rolebias.errors import ModelError
from rolebias.models.files import locate


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setattr("rolebias.cluster.shipping.cache_folder", lambda: tmp_path / "worker")
    return ShippedFiles()


def send(files, worker):
    for name, chunk in chunks(files):
        worker.receive(name, chunk)
    return worker.keep(files)


def test_a_worker_keeps_a_copy_that_outlives_the_folder(worker, stub):
    files = locate(str(stub))
    assert worker.find(files) == files
    copy = send(files, worker)
    shutil.rmtree(stub)
    assert worker.find(files) == copy
    assert locate(copy.name).revision == files.revision


def test_files_that_have_changed_are_neither_found_nor_kept(worker, stub):
    files = locate(str(stub))
    (stub / "chat_template.jinja").write_text("another")
    with pytest.raises(ModelError, match=f"{stub.name} has changed since the run began"):
        send(files, worker)
    assert worker.find(files) is None
