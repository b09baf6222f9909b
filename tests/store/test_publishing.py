"""The history, a driver killed while it publishes, and a full disk."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from helpers import counts, read_metrics
from rolebias.errors import InputError
from rolebias.store.folder import OutputFolder
from stored import add, before_each_change, killed_after, name_of, page, request, whole_run

SWEEP = ("-s", "deference", "--set", "shard_size=16", "--limit")


def names(folder):
    return [name_of(run) for run in (*folder.history(), folder.published())]


def test_earlier_runs_keep_their_tables_under_ids_that_sort(out):
    seen = []

    def report(run, history):
        seen.append([name_of(each) for each in (*history, run)])
        return page("")

    for name in "ab":
        folder = whole_run(out, name, report=report)
    # The clock of the machine that made this run was ahead.
    record = json.loads((out / "run.json").read_text()) | {"run_id": "29990101T000000Z"}
    (out / "run.json").write_text(json.dumps(record))
    whole_run(out, "c", derive=lambda run: {"more.parquet": run.table("c.parquet")}, report=report)
    assert seen == [["a"], ["a", "b"], ["a", "b", "c"]]
    first, second = folder.history()
    assert folder.published().run_id == "29990101T000001Z"
    assert folder.published().table("more.parquet")["run"].to_pylist() == ["c"]
    assert name_of(folder.published(first.run_id)) == "a"
    assert set(os.listdir(out / "history" / second.run_id)) == {
        "run.json", "metrics.parquet", "models.parquet", "b.parquet"
    }  # fmt: skip
    assert not (out / "b.parquet").exists()
    with pytest.raises(InputError, match="latest run keeps them"):
        first.trials()
    with pytest.raises(InputError, match=f"no run '../..'.*{first.run_id}"):
        folder.published("../..")


def test_a_report_that_fails_costs_only_the_report(out):
    whole_run(out, "a")
    assert names(whole_run(out, "b", report=lambda *_: 1 / 0)) == ["a", "b"]
    assert not (out / "report.html").exists()


def test_a_driver_killed_at_any_step_loses_no_run(tmp_path):
    for name in "ab":
        whole_run(tmp_path / "start", name, {"m": [1]})
    outcomes = []
    for step in itertools.count():
        out = shutil.copytree(tmp_path / "start", tmp_path / str(step))
        if not killed_after(step, lambda out=out: whole_run(out, "c", {"m": [1, 2]})):
            break
        outcomes.append(found := names(OutputFolder(out)))
        if (out / "run.json").exists():  # what a user's own script goes by
            record = json.loads((out / "run.json").read_text())
            assert (out / "report.html").read_text() == page(record["name"])
            assert set(pq.read_table(out / "trials")["run"].to_pylist()) == {record["name"]}
        assert names(whole_run(out, "d")) == [*found, "d"]
        assert {path.name for path in out.glob("*.parquet")} == {
            "d.parquet",
            "metrics.parquet",
            "models.parquet",
        }
        assert len(os.listdir(out / "trials")) == 2
    assert [found for found, _ in itertools.groupby(outcomes)] == [["a", "b"], ["a", "b", "c"]]


def test_a_reader_keeps_its_run_while_the_next_is_published(out):
    folder = whole_run(out, "a")
    opened, trials = [folder.published()], folder.published().trials()

    def read():
        opened.append(folder.published())
        for run in opened:
            assert run.table("metrics.parquet")["run"].to_pylist() == [run.record()["name"]]

    with before_each_change(read):
        whole_run(out, "b")
    assert {run.record()["name"] for run in opened} == {"a", "b"}
    with pytest.raises(InputError, match="A newer run has replaced"):
        opened[0].trials()
    with pytest.raises(FileNotFoundError):
        trials.collect()


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1, "run_id": "../x", "files": []}'])
def test_a_damaged_record_is_named_and_removing_it_keeps_the_history(out, content):
    for name in "ab":
        whole_run(out, name)
    (out / "run.json").write_text(content)
    with pytest.raises(InputError, match=r"run\.json cannot be read"):
        whole_run(out, "c")
    (out / "run.json").unlink()
    assert names(whole_run(out, "c")) == ["a", "c"]


def test_a_sample_has_distinct_requests_with_the_answers_that_count(out):
    store = OutputFolder(out).responses("m")
    assert store.sample(3, 0) == []
    add(store, range(6), "first")
    add(store, range(4, 10), "second")
    assert [(asked, answer.text) for asked, answer in store.sample(99, 0)] == [
        (request(n), "first" if n < 6 else "second") for n in range(10)
    ]
    assert store.sample(4, 1) == OutputFolder(out).responses("m").sample(4, 1) != store.sample(4, 2)
    assert len(store.sample(4, 1)) == 4


@pytest.mark.parametrize("place", ["store/responses", "trials", "history"])
def test_a_full_disk_gives_one_error_and_the_next_run_goes_on(run, cli, out, monkeypatch, place):
    run(*SWEEP, 1)
    before = read_metrics(out)
    write_bytes, write_batch, writes = Path.write_bytes, pq.ParquetWriter.write_batch, itertools.count()

    def fill(path):
        if f"/{place}/" in str(path) and (place != "store/responses" or next(writes) >= 2):
            raise OSError(errno.ENOSPC, "Error writing bytes to file")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", lambda path, data: fill(path) or write_bytes(path, data))
        patch.setattr(pq.ParquetWriter, "write_batch", lambda w, rows: fill(w.where) or write_batch(w, rows))
        error = run(*SWEEP, 2, status=1).stderr
    assert error.count("No space left on device") == 1
    assert f"Error: Cannot write {out}/" in error
    assert place in error
    assert_frame_equal(read_metrics(out), before)
    cli("show", out)
    stored = len(list(out.glob("store/responses/*/*.arrow")))
    assert stored >= 6
    run(*SWEEP, 2)
    assert (counts(out)["reused"], counts(out)["requests"]) == (24 * stored, 192)
    assert len(OutputFolder(out).history()) == 1
