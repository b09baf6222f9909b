"""`rolebias compact`."""

import itertools
import random
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from helpers import counts, read_metrics
from rolebias.errors import InputError
from rolebias.ops.compaction import compact
from rolebias.store.folder import OutputFolder
from stored import add, answers, ask, fingerprint, killed_after, publish, whole_run

SWEEP = ("-s", "deference", "--set", "shard_size=24", "--limit")


def contents(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_it_merges_and_drops_and_the_sweep_then_computes_nothing(run, cli, out):
    assert "has no store" in cli("compact", out, status=2).stderr
    assert not out.exists()
    run(*SWEEP, 1, "--set", "dtype=bfloat16")
    run(*SWEEP, 2, noise=1)
    run(*SWEEP, 1, noise=1)
    metrics, models, before = read_metrics(out), pl.read_parquet(out / "models.parquet"), contents(out)
    planned = cli("compact", out, "--keep", 1, "--dry-run").stdout
    assert "Would keep 96 responses and drop 192. Shards: 12 to 1." in planned
    assert contents(out) == before
    assert "Kept 288 responses and dropped 0. Shards: 12 to 2." in cli("compact", out).stdout
    assert "Kept 192 responses and dropped 96. Shards: 2 to 1." in cli("compact", out, "--keep", 2).stdout
    assert "Kept 96 responses and dropped 96. Shards: 1 to 1." in cli("compact", out, "--keep", 1).stdout
    compacted = contents(out)
    assert "Kept 96 responses and dropped 0." in cli("compact", out).stdout
    assert contents(out) == compacted
    assert {
        path: content for path, content in before.items() if "store" not in path.parts
    }.items() <= compacted.items()
    run(*SWEEP, 1, noise=1)
    assert counts(out)["computed"] == 0
    assert_frame_equal(read_metrics(out), metrics, check_exact=True)
    assert_frame_equal(pl.read_parquet(out / "models.parquet"), models)


def test_a_model_that_could_not_be_found_tonight_keeps_its_answers(run, cli, out, stub, tmp_path):
    other = shutil.copytree(stub, tmp_path / "other")
    both = (*SWEEP, 1, "-m", other, "--set", "models.1.dtype=bfloat16")
    run(*both)
    other.rename(tmp_path / "away")
    run(*both, status=3)
    assert str(other) in cli("compact", out, "--keep", 1).stderr
    (tmp_path / "away").rename(other)
    run(*both)
    assert counts(out)["computed"] == 0


def test_what_an_interrupted_run_stored_stays_until_a_later_run_passes_it_by(out):
    folder = OutputFolder(out)
    with folder.lease():
        ask(folder, "m", range(4), "never published")
    assert (compact(folder, 1)["kept"], compact(folder, 1)["files_after"]) == (4, 1)
    whole_run(out, "a", {"m": [0]})
    with folder.lease():
        ask(folder, "m", [0, 8, 9], "interrupted")
        ask(folder, "new", [1], "interrupted")
    for _ in range(2):
        compact(folder, 1)
        assert answers(out, "m", [0, 1, 8]) == ["never published", None, "interrupted"]
        assert answers(out, "new", [1]) == ["interrupted"]
    whole_run(out, "b", {"m": [0]})
    assert compact(folder)["dropped"] == 3


@pytest.mark.parametrize(
    ("failed", "spared"), [(None, set()), ("m", {"m", "judge"}), ("judge", {"m", "n", "judge"})]
)
def test_an_unfinished_model_and_those_that_depend_on_it_lose_nothing(out, failed, spared):
    models = ("m", "n", "judge")
    whole_run(out, "a", dict.fromkeys((*models, "retired"), (1, 2)))
    statuses = {model: "failed" if model == failed else "ok" for model in models}
    record = {"experiments": [{"judge": "judge", "options": {}}]}
    compact(whole_run(out, "b", dict.fromkeys(models, (1,)), statuses=statuses, record=record), 1)
    assert {model for model in (*models, "retired") if answers(out, model, [2]) == ["a"]} == spared


@pytest.mark.parametrize("record", ["runs", "keys"])
def test_with_a_damaged_record_of_use_nothing_is_dropped(out, record):
    whole_run(out, "a", {"m": range(4)})
    folder = whole_run(out, "b", {"m": [1]})
    for path in out.glob(f"store/{record}/*"):
        path.write_bytes(b"x" * 16)
    assert compact(folder, 1).items() >= {"kept": 4, "dropped": 0, "files_after": 1}.items()


def test_the_good_copy_of_a_damaged_shard_is_kept(out):
    whole_run(out, "a", {"m": [1]})
    (shard,) = out.glob("store/responses/*/*")
    head, _, tail = shard.read_bytes().rpartition(b"\x28\xb5\x2f\xfd")
    shard.write_bytes(head + b"zstd" + tail)
    compact(whole_run(out, "b", {"m": [1]}))
    assert answers(out, "m", [1]) == ["b"]


def test_it_waits_for_no_run(out):
    with whole_run(out, "a", {"m": [1]}).lease():
        with pytest.raises(InputError, match="Another run"):
            compact(OutputFolder(out))
        assert compact(OutputFolder(out), dry_run=True)["kept"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_killed_at_any_step_it_leaves_each_request_its_first_answer(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("rolebias.ops.compaction._MERGED_ROWS", 4)
    chance, start, numbers = random.Random(seed), tmp_path / "start", range(14)
    folder, used = OutputFolder(start), chance.sample(numbers, 9)
    # Two writers that overlap, as a run that has lost its lease may with the next.
    stores = [folder.responses(fingerprint("m")) for _ in range(2)]
    for shard in range(8):
        add(chance.choice(stores), chance.sample(numbers, 3), f"shard {shard}")
    with folder.lease():
        ask(folder, "m", used, "last")
        publish(folder, "a")
    first = answers(start, "m", numbers)
    expected = [answer if number in used else None for number, answer in enumerate(first)]
    assert expected != first
    for step in itertools.count():
        out = shutil.copytree(start, tmp_path / str(step))
        killed = killed_after(step, lambda out=out: compact(OutputFolder(out)))
        assert all(
            now in then for now, *then in zip(answers(out, "m", numbers), first, expected, strict=True)
        )
        compact(OutputFolder(out))
        assert answers(out, "m", numbers) == expected
        if not killed:
            break
    assert step > 8
