"""An output folder that also holds a user's files, or has been shared without its store."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from helpers import counts, read_metrics
from rolebias.errors import InputError
from rolebias.ops.compaction import compact
from rolebias.store.folder import OutputFolder
from stored import fingerprint, name_of, whole_run

SWEEP = ("-s", "deference", "--limit", 2)


def put(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pl.DataFrame({"mine": [1]}).write_parquet(path)
    else:
        path.write_text('{"mine": 1}')
    return path


def contents(paths):
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_users_files_outlast_runs_and_compaction_wherever_they_lie(out):
    run_id = whole_run(out, "a", {"m": [1, 2, 3]}).published().run_id
    store, trials = out / "store/responses" / fingerprint("m"), min(out.glob("trials/*"))
    names = (
        f"trials/{run_id}-notes.parquet",
        f"history/{run_id}/.notes.draft",
        "history/notes.txt",
        "store/staging/run-notes/a.txt",
        "store/next/notes.txt",
        "store/keys/notes.txt",
        "store/runs/notes.json",
        "store/claims/notes.txt",
    )
    mine = contents(
        [
            *(put(out / name) for name in names),
            Path(shutil.copy(trials, trials.with_stem(f"{trials.stem}-2"))),
            *shutil.copytree(store, store.with_suffix(".bak")).iterdir(),
            Path(shutil.copy(min(store.iterdir()), store / "1-copy.arrow")),
        ]
    )
    for name in "bc":
        compact(whole_run(out, name, {"m": [1]}), 1)
    assert contents(mine) == mine
    assert not trials.exists()


@pytest.mark.parametrize(
    "name", ["metrics.parquet", "items.parquet", "run.json", "report.html", "store/status.json", "history"]
)
def test_a_folder_that_is_not_ours_is_refused_untouched(run, out, name):
    mine = contents([put(out / name)])
    assert name in run(*SWEEP, status=2).stderr
    assert contents(out.rglob("*")) == mine


@pytest.mark.parametrize("name", ["metrics.parquet", "report.html", "b.parquet"])
def test_a_file_put_where_an_interrupted_run_would_have_published_is_kept(out, name):
    with OutputFolder(out).lease():
        mine = contents([put(out / name)])
    with pytest.raises(InputError, match=f"holds {name}, which rolebias did not write"):
        whole_run(out, "b")
    assert contents(mine) == mine


def test_a_users_page_is_not_replaced_by_a_report_nor_their_table_by_aggregate(run, cli, out, tmp_path):
    run(*SWEEP)
    mine = contents([put(out / "report.html"), put(tmp_path / "again/comparisons.parquet")])
    cli("report", out, status=2)
    run(*SWEEP, status=2)
    cli("aggregate", "deference", out, "--out", tmp_path / "again", status=2)
    assert contents(mine) == mine


def test_a_record_cannot_name_a_file_outside_its_folder(out, tmp_path):
    whole_run(out, "a")
    mine, record = put(tmp_path / "notes.txt"), json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(record | {"files": [str(mine)]}))
    with pytest.raises(InputError, match=r"run\.json cannot be read"):
        whole_run(out, "b")
    assert mine.exists()


def test_without_its_store_a_folder_is_still_ours(run, cli, out):
    for _ in range(2):
        run(*SWEEP, noise=1)
    shown, metrics = cli("show", out).stdout, read_metrics(out)
    shutil.rmtree(out / "store")
    assert cli("show", out).stdout == shown
    assert "dds" in cli("compare", out, "--baseline", f"{out}@previous").stdout
    cli("report", out)
    mine = put(out / "trials/notes.parquet")
    cli("aggregate", "deference", out, "--out", out.with_name("again"))
    mine.unlink()
    status = json.loads(cli("status", out, "--json").stdout)
    assert (status["state"], status["models"][0]["state"]) == ("finished", "finished")
    assert not (out / "store").exists()

    run(*SWEEP, noise=1)
    assert counts(out)["reused"] == 0
    assert_frame_equal(read_metrics(out), metrics, check_exact=True)
    assert (len(OutputFolder(out).history()), len(list(out.glob("trials/*")))) == (2, 1)
    assert "no record" not in cli("compact", out).stderr


def test_a_copy_without_trials_has_a_report_and_a_missing_file_of_them_is_named(run, cli, out):
    run(*SWEEP, "--mode", "logprob", "--mode", "generate", noise=1)
    (lost := min(out.glob("trials/*"))).unlink()
    assert f"{lost} is missing" in cli("report", out, status=2).stderr
    for name in ("store", "trials"):
        shutil.rmtree(out / name)
    cli("report", out)


def test_a_copy_that_dropped_the_empty_files_resumes(out):
    whole_run(out, "a", {"m": [1]}).write_status({})
    for path in [path for path, content in contents(out.rglob("*")).items() if not content]:
        path.unlink()
    folder = whole_run(out, "b", {"m": [1]})
    assert (name_of(folder.published()), compact(folder)["kept"]) == ("b", 1)
