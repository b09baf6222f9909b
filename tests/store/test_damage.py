"""A flipped bit, in each kind of file that an output folder holds."""

import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from helpers import ROOT, counts, read_metrics, read_trials
from rolebias.errors import InputError
from rolebias.ops.compaction import compact
from rolebias.store.files import Files
from rolebias.store.folder import OutputFolder
from rolebias.store.responses import ResponseStore
from rolebias.store.shard_files import keys_of, list_shards, read_shard
from rolebias.store.status import read_status
from stored import add, answers, flipped, keys, name_of, whole_run

SWEEP = ("-s", "deference", "--limit", 1, "--set", "shard_size=48")
FORMAT_1 = ROOT / "tests" / "format_1"


def flips(path, count):
    """Leaves the file with one bit flipped each time, and whole at the end."""
    clean = path.read_bytes()
    for bit in random.Random(0).sample(range(8 * len(clean)), count):
        path.write_bytes(flipped(clean, bit))
        yield
    path.write_bytes(clean)


def all_keys(folder):
    files = Files.at(folder)
    return keys_of(read_shard(files, list_shards(files)[0])).copy()


def test_no_flip_in_a_shard_is_believed_and_the_run_computes_it_again(run, out):
    run(*SWEEP, noise=2)
    metrics, trials = read_metrics(out), read_trials(out)
    shard = min(out.glob("store/responses/*/*"))
    asked = all_keys(shard.parent)
    for _ in flips(shard, 100):
        assert ResponseStore(shard.parent).find(asked) == [None] * len(asked)

    shard.write_bytes(damaged := flipped(shard.read_bytes(), 4 * shard.stat().st_size))
    assert f"{shard} is damaged" in run(*SWEEP, noise=2).stderr
    assert counts(out)["computed"] == len(asked)
    assert_frame_equal(read_metrics(out), metrics, check_exact=True)
    assert_frame_equal(read_trials(out), trials, check_exact=True)
    assert compact(OutputFolder(out))["kept"] == len(trials)
    assert shard.read_bytes() == damaged


def test_a_shard_that_is_damaged_during_a_run_is_computed_again(tmp_path):
    store = ResponseStore(tmp_path)
    add(store, [1], "first")
    (shard,) = tmp_path.iterdir()
    add(store, [2], "sound")
    shard.write_bytes(flipped(shard.read_bytes(), 99))
    assert [found and found.text for found in store.find(keys([1, 2]))] == [None, "sound"]
    add(store, [1], "again")
    assert [found.text for found in store.find(keys([1, 2]))] == ["again", "sound"]


def test_no_flip_in_a_shard_of_format_1_is_an_error(tmp_path):
    shard = Path(shutil.copy(min(FORMAT_1.glob("out/store/responses/*/*")), tmp_path))
    asked = all_keys(tmp_path)
    found = [sum(map(bool, ResponseStore(tmp_path).find(asked))) for _ in flips(shard, 300)]
    assert {0, len(asked)} <= set(found)


@pytest.mark.parametrize(
    "change", [{"logprobs": [1e300, -1.0]}, {"logprobs": [None, -1.0]}, {"status": "oj"}]
)
def test_an_impossible_value_in_format_1_is_damage(tmp_path, change):
    shard = min(FORMAT_1.glob("out/store/responses/*/*"))
    asked, rows = all_keys(shard.parent), pa.ipc.open_file(shard.read_bytes()).read_all()
    with pa.ipc.new_file(tmp_path / shard.name, rows.schema) as writer:
        writer.write_table(pa.Table.from_pylist([row | change for row in rows.to_pylist()], rows.schema))
    assert ResponseStore(tmp_path).count_missing(asked) == len(asked)


def test_compacting_gives_format_1_its_checksums(tmp_path):
    out = shutil.copytree(FORMAT_1 / "out", tmp_path / "out")
    for store in out.glob("store/responses/*"):
        max(store.iterdir()).unlink()  # so that there is nothing to merge
    compact(OutputFolder(out))
    shards = [shard for store in out.glob("store/responses/*") for shard in list_shards(Files.at(store))]
    assert [shard.has_checksum for shard in shards] == [True, True]


@pytest.mark.parametrize("record", ["runs", "keys"])
def test_no_flip_in_a_record_of_use_drops_an_answer(out, record):
    folder = whole_run(out, "a", {"m": [1, 2]})
    (path,) = out.glob(f"store/{record}/*")
    assert {compact(folder, dry_run=True)["dropped"] for _ in flips(path, 100)} == {0}


def test_the_next_run_mends_a_damaged_set_of_keys(out):
    whole_run(out, "a", {"m": [1, 2]})
    whole_run(out, "b", {"m": [1]})
    for path in out.glob("store/keys/*"):
        path.write_bytes(flipped(path.read_bytes(), 0))
    compact(whole_run(out, "c", {"m": [1]}), 1)
    assert answers(out, "m", [1, 2]) == ["a", None]


@pytest.mark.parametrize("pattern", ["metrics.parquet", "trials/*", "history/*/metrics.parquet"])
def test_no_flip_in_a_published_file_is_believed_and_the_next_run_goes_on(out, pattern):
    for name in "ab":
        folder = whole_run(out, name)
    path = min(out.glob(pattern))
    for _ in flips(path, 100):
        with pytest.raises(InputError, match=f"{path} is damaged"):
            list(map(name_of, (*folder.history(), folder.published())))
    path.write_bytes(b"")
    assert name_of(whole_run(out, "c").published()) == "c"


def test_no_flip_in_the_status_is_a_traceback(run, out):
    run(*SWEEP)
    outcomes = set()
    for _ in flips(out / "store/status.json", 100):
        try:
            outcomes.add(read_status(OutputFolder(out)).state)
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"finished", "refused"}


def test_a_record_whose_id_is_no_date_is_named(out):
    whole_run(out, "a")
    record = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(record | {"run_id": "20269231T000000Z"}))
    with pytest.raises(InputError, match=r"run\.json cannot be read"):
        whole_run(out, "b")
