"""An output folder on a real S3 server."""

import itertools
import os
import socket
import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tiny
from helpers import read_metrics, read_trials
from rolebias import open_results
from rolebias.errors import InputError, StorageError
from rolebias.ops.compaction import compact
from rolebias.store import lease
from rolebias.store.files import Files
from rolebias.store.folder import OutputFolder
from rolebias.store.shard_files import list_shards
from s3_server import BUCKET, s3_server
from stored import add, answers, fingerprint, flipped, killed_after, name_of, whole_run

SWEEP = ("-s", "deference", "--set", "shard_size=16", "--limit", 2)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def url(server, monkeypatch, tmp_path):
    for name, value in server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{tmp_path.name}/café runs"


def test_every_command_works_on_s3_as_on_a_disk(run, cli, url, out, server, tmp_path):
    run(*SWEEP, noise=1)
    said = run(*SWEEP, noise=1, out=f"{url}/").output
    assert f"Results are in {url}." in said
    folder = OutputFolder(url)
    assert_frame_equal(pl.DataFrame(folder.published().table("metrics.parquet")), read_metrics(out))
    trials = folder.published().trials().filter(study="deference").collect()
    assert_frame_equal(trials, read_trials(out), check_row_order=False)
    assert cli("show", url).stdout == cli("show", out).stdout
    assert "Models: 1 finished. 192 requests done." in cli("status", url).stdout
    assert "Shards: 8 to 1" in cli("compact", url).stdout
    assert "192 reused, 0 computed" in run(*SWEEP, noise=1, out=url).stderr
    assert [earlier.record()["counts"]["computed"] for earlier in folder.history()] == [192]

    local = cli("aggregate", "deference", out, "--out", tmp_path / "again").stdout
    assert cli("aggregate", "deference", url, "--out", f"{url}-again").stdout == local
    assert cli("show", f"{url}-again").stdout == local
    assert "holds a run" in cli("aggregate", "deference", out, "--out", url, status=2).stderr
    assert "would replace it" in run(*SWEEP, out=f"{url}-again", status=2).stderr
    assert "has no trials of" in cli("items", "actor_observer:writing", "--from", url, status=2).stderr

    everything = said.encode() + b"".join(map(folder.files.read, folder.files.listing(deep=True)))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"):
        assert server[name].encode() not in everything


def test_adding_keeps_the_earlier_models_numbers_and_trials(run, stub, url, tmp_path):
    study = ("-s", "user_assistant", "--limit", 1, "--add")
    run(*study, noise=1, out=url)
    first = open_results(url)
    metrics, trials = first.metrics.drop("q_value"), first.trials.collect()
    run(*study, noise=2, out=url, model=tiny.write_stub(tmp_path / "other", weights=1.0))
    both = open_results(url)
    assert_frame_equal(both.metrics.filter(model=str(stub)).drop("q_value"), metrics)
    assert_frame_equal(both.trials.filter(model=str(stub)).collect(), trials)
    assert len(both.comparisons.filter(kind="rank")) == 2


@pytest.mark.parametrize("row", ["m,d,1,c1_true,maybe", "m,d,1,c1_true,accept,extra"])
def test_a_mistake_in_a_file_on_s3_is_named_by_its_url(cli, url, out, row):
    Files.at(url).write("trials.csv", f"model,domain,item_id,condition,verdict\n{row}\n".encode())
    error = cli("aggregate", "deference", f"{url}/trials.csv", "--out", out, status=2).stderr
    assert f"Error: {url}/trials.csv, " in error


def test_shards_are_fetched_side_by_side_and_large_ones_without_prompts(url, monkeypatch):
    store = OutputFolder(url).responses(fingerprint("m"))
    for number in range(4):
        add(store, [number], str(number))
    together, opened = threading.Barrier(4, timeout=60), Files.open
    monkeypatch.setattr(Files, "open", lambda *args: (together.wait(), opened(*args))[1])
    assert answers(url, "m", range(4)) == list("0123")
    monkeypatch.setattr("rolebias.store.shard_files._FETCHED_WHOLE", 0)
    assert answers(url, "m", range(4)) == list("0123")


def test_damage_is_found_in_the_part_of_a_large_shard_that_is_fetched(url, monkeypatch):
    monkeypatch.setattr("rolebias.store.shard_files._FETCHED_WHOLE", 0)
    folder = whole_run(url, "a", {"m": [1]})
    files = folder.files / "store/responses" / fingerprint("m")
    (shard,) = list_shards(files)
    clean, start = files.read(shard.name), int(shard.part("start_size"))
    for at, expected in ((0, None), (start - 1, None), (start, "a")):
        files.write(shard.name, flipped(clean, 8 * at))
        assert answers(url, "m", [1]) == [expected]
    # Only its prompts are damaged, which a merge would copy.
    assert compact(whole_run(url, "b", {"m": [1, 2, 3, 4]}))["kept"] == 3
    assert files.read(shard.name) == flipped(clean, 8 * start)


def test_a_users_objects_stay_and_a_prefix_without_its_store_is_ours(url):
    files = whole_run(url, "a", {"m": [1]}).files
    files.remove_folder("store")
    mine = ("trials/notes.csv", "history/notes.txt", "store/next/notes.txt", "store/keys/notes.txt")
    whole_run(url, "b", {"m": [1]})
    for name in mine:
        files.write(name, b"mine")
    folder = whole_run(url, "c", {"m": [2]})
    compact(folder, 1)
    assert [name_of(run) for run in (*folder.history(), folder.published())] == ["a", "b", "c"]
    files.write("report.html", b"mine")
    with pytest.raises(InputError, match="did not write"):
        whole_run(url, "d")
    assert {files.read(name) for name in (*mine, "report.html")} == {b"mine"}


def test_a_driver_killed_while_it_publishes_loses_no_run(url):
    folder, published = whole_run(url, "first"), ["first"]
    # Each run is killed later than the last, and starts by finishing what that one left.
    for step in itertools.count(8, 5):
        killed = killed_after(step, lambda step=step: whole_run(url, f"run{step}"))
        names = [name_of(run) for run in (*folder.history(), folder.published())]
        assert names in (published, [*published, f"run{step}"])
        published = names
        if not killed:
            break
    assert len(published) > 2
    assert len((folder.files / "trials").listing()) == 2


def test_the_lease_holds_while_it_beats_and_passes_on_when_silent(url, monkeypatch):
    monkeypatch.setattr(lease._Run, "alive", lambda _: None)  # as from another machine
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.2)
    folder = OutputFolder(url)
    with folder.lease():
        assert OutputFolder(url).holder().startswith(f"process {os.getpid()} ")
        with pytest.raises(InputError, match="Another run"):
            whole_run(url, "b")
    assert folder.holder() is None
    monkeypatch.setattr(lease.Lease, "_beat", lambda _: None)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    with folder.lease():
        whole_run(url, "b")
        with pytest.raises(StorageError, match="lost its lease"):
            folder.publish({}, {})
    assert name_of(folder.published()) == "b"


def test_a_store_that_fails_is_named_with_the_cause(run, url, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    error = run(*SWEEP, out="s3://absent/run", status=1).stderr
    assert "Cannot write s3://absent/run/" in error
    assert "bucket" in error
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    error = run(*SWEEP, out=url, status=1).stderr
    assert (url in error, "Check AWS_ACCESS_KEY_ID" in error, "a-wrong-secret" in error) == (
        True,
        True,
        False,
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "Check the server and AWS_ENDPOINT_URL" in run(*SWEEP, out=url, status=1).stderr


@pytest.mark.parametrize(
    "bad",
    [
        "s3://key:hunter2@results/run",
        "s3://key:a/hunter2@results",
        "s3://results/run?secret_key=hunter2",
        "s3://key:hunter2",
        "s3://results/a/../hunter2",
    ],
)
def test_a_url_with_credentials_is_refused_and_not_quoted(run, cli, url, out, bad):
    for result in (
        run(*SWEEP, out=bad, status=2),
        cli("show", bad, status=2),
        cli("aggregate", "deference", bad, "--out", out, status=2),
    ):
        assert "hunter2" not in result.output
        assert "AWS_ENDPOINT_URL" in result.stderr


@pytest.mark.parametrize("given", [{"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}, {"AWS_ACCESS_KEY_ID": "key"}])
def test_keys_or_an_endpoint_turn_off_the_metadata_address_before_a_client_is_made(monkeypatch, given):
    monkeypatch.setattr("os.environ", given | {"AWS_REGION": "eu-west-1"})
    monkeypatch.setattr("pyarrow.fs.S3FileSystem", lambda **_: dict(os.environ))
    assert Files.at("s3://results/run").system["AWS_EC2_METADATA_DISABLED"] == "true"
