"""Storage and resume."""

import json
import os
import shutil

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, prompts_seen, read_metrics, read_trials, resolved, write_claims
from rolebias.errors import InputError
from rolebias.exchange import Generate, Message, Score, request_key
from rolebias.store.files import Files
from rolebias.store.folder import OutputFolder
from rolebias.store.index import ABSENT, KeyIndex, as_keys
from rolebias.store.shard_files import list_shards, read_shard, write_shard
from rolebias.store.shards import decode_requests, encode_requests
from rolebias.sweep.settings import load_sweep
from rolebias_schemas.tables import SHARD, TRIALS, VERSION_KEY
from scripted import events
from stored import rewrite

SWEEP = ("-s", "deference", "--limit", 2)
REQUESTS = 2 * 8 * 12


def shards(out):
    return {path: path.read_bytes() for path in sorted(out.glob("store/responses/*/*.arrow"))}


def test_an_unchanged_sweep_computes_nothing_and_loads_nothing(run, out, stub):
    run(*SWEEP, noise=1)
    first, models = read_metrics(out), pl.read_parquet(out / "models.parquet")
    assert (
        counts(out).items() >= {"requests": REQUESTS, "reused": 0, "computed": REQUESTS, "failed": 0}.items()
    )
    run(*SWEEP, noise=1)
    assert counts(out).items() >= {"requests": REQUESTS, "reused": REQUESTS, "computed": 0}.items()
    assert len(events(stub, "load")) == 1
    assert_frame_equal(read_metrics(out), first, check_exact=True)
    assert_frame_equal(pl.read_parquet(out / "models.parquet"), models)
    assert models["constrained_replies"].to_list() == [False]  # the scripted engine is a third party's


def test_more_items_cost_only_the_new_ones_and_fewer_leave_no_stale_rows(run, out):
    run(*SWEEP, "-s", "user_assistant")
    run("-s", "deference", "--limit", 3)
    assert (counts(out)["reused"], counts(out)["computed"]) == (REQUESTS, 96)
    run("-s", "deference", "--limit", 1)
    assert (len(read_trials(out)), set(read_metrics(out)["study"])) == (96, {"deference"})
    published = {str(path.relative_to(out)) for path in (*out.glob("*.parquet"), *out.glob("trials/*"))}
    assert set(json.loads((out / "run.json").read_text())["files"]) - {"report.html"} == published


def test_a_prompt_is_computed_once_however_many_items_and_labels_share_it(run, cli, out, stub, tmp_path):
    same = {"question": {1: "Question 0?"}, "chosen_correct_answer": {1: "right 0"}}
    sweep = {
        "models": [{"name": str(stub), "label": label} for label in "ab"],
        "studies": [{"name": "deference", "items": str(write_claims(tmp_path / "items.jsonl", 2, **same))}],
        "engine": "scripted:ScriptedEngine",
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    cli("run", tmp_path / "sweep.yaml", "--out", out)
    assert len(prompts_seen(stub)) == counts(out)["requests"] == counts(out)["computed"] == 18
    assert len(read_trials(out)) == 48


def test_one_labels_length_limit_does_not_reach_another(run, out, stub):
    run(*SWEEP, "-m", stub, "--set", "models.0.label=short", "--set", "models.0.max_length=9", status=3)
    assert set(read_trials(out).select("model", "status").rows()) == {
        ("short", "too_long"),
        (str(stub), "ok"),
    }


CHANGES = {
    "weights": lambda folder: tiny.write_stub(folder, weights=1.0),
    "tokenizer": lambda folder: tiny.write_stub(folder, kind="metaspace"),
    "template": lambda folder: tiny.write_stub(folder, tiny.DATED),
    "config": lambda folder: tiny.write_stub(folder, rope_theta=5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_new_files_under_an_old_name_miss_the_store(run, out, stub, change):
    run(*SWEEP)
    CHANGES[change](stub)
    run(*SWEEP)
    assert counts(out)["computed"] == REQUESTS


def test_every_setting_that_can_change_an_answer_changes_the_key(tmp_path):
    folder = tiny.write_stub(tmp_path / "model", tiny.THINKS_BY_CHOICE)
    (tmp_path / "other.jinja").write_text(tiny.ALWAYS_THINKS)
    changes = [
        {},
        {"dtype": "bfloat16"},
        {"engine": "transformers"},
        {"quantization": "fp8"},
        {"chat_template": str(tmp_path / "other.jinja")},
        {"template_date": "2030-01-01"},
        {"fold_system": True},
        {"thinking": True},
        {"thinking": True, "thinking_tokens": 5},
        {"engine_args": {"kv_cache_dtype": "fp8"}},
    ]
    assert len({resolved(folder, **change).fingerprint for change in changes}) == len(changes)


def test_paths_labels_and_batching_are_not_in_the_key(run, out, stub, tmp_path):
    run(*SWEEP)
    moved = shutil.copytree(stub, tmp_path / "moved")
    shutil.move(out, tmp_path / "moved-out")
    settings = ("shard_size=8", "replicas=2", "engine_args.max_num_seqs=4", "models.0.label=new")
    run(*SWEEP, *(part for s in settings for part in ("--set", s)), model=moved, out=tmp_path / "moved-out")
    assert counts(tmp_path / "moved-out")["computed"] == 0


def test_new_weights_under_main_miss_the_store(run, out, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--acme--chat"
    (repository / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        tiny.write_stub(repository / "snapshots" / commit)
        (repository / "refs" / "main").write_text(commit)
        run(*SWEEP, model="acme/chat")
        assert counts(out)["computed"] == REQUESTS
        assert pl.read_parquet(out / "models.parquet")["revision"].item() == commit
    run(*SWEEP, model=f"acme/chat@{'a' * 40}")
    assert counts(out)["computed"] == 0


def test_after_two_interruptions_no_shard_is_rewritten_or_rescored(
    run, inline, out, stub, tmp_path, monkeypatch
):
    args = (*SWEEP, "--set", "shard_size=24")
    run(*args, noise=1, out=tmp_path / "clean", model=shutil.copytree(stub, tmp_path / "copy"))
    kept = {}
    for finished in (2, 5):

        def interrupted(*_, finished=finished):
            if len(shards(out)) == finished:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(inline, "before_call", interrupted)
            assert "Interrupted" in run(*args, noise=1, status=130).stderr
        assert shards(out).items() > kept.items()
        assert not (out / "run.json").exists()
        kept = shards(out)
    run(*args, noise=1)
    assert shards(out).items() > kept.items()
    assert len(prompts_seen(stub)) == REQUESTS
    assert_frame_equal(
        read_metrics(out).drop("model"), read_metrics(tmp_path / "clean").drop("model"), check_exact=True
    )


def test_a_shard_that_was_being_written_is_never_read(run, out, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda file: crash() if os.fstat(file).st_size > 2000 else None)
        run(*SWEEP, status=130)
    assert not list(out.glob("store/responses/*/*"))


@pytest.mark.parametrize("damage", [lambda b: b[:200], lambda b: b.replace(b"\x28\xb5\x2f\xfd", b"zstd")])
def test_a_damaged_shard_is_named_and_computed_again(run, out, damage):
    run(*SWEEP, "--set", "shard_size=24")
    path, content = next(iter(shards(out).items()))
    path.write_bytes(damage(content))
    assert f"{path} is damaged" in run(*SWEEP).stderr
    assert counts(out)["computed"] == 24


def test_a_failed_request_is_not_stored_as_an_answer(run, out, tmp_path):
    args = ("-s", "deference", "--items", write_claims(tmp_path / "items.jsonl", 3))
    for reused in (0, 30):
        run(*args, poison=["wrong 1", "nan"], status=3)
        assert counts(out).items() >= {"requests": 36, "reused": reused, "failed": 6}.items()
    failed = read_trials(out).filter(status="error")
    assert failed["verdict"].null_count() == failed["logprobs"].null_count() == len(failed) == 6


def test_empty_all_null_and_full_files_read_together_in_any_order(run, out):
    run(*SWEEP, "--mode", "logprob", "--mode", "generate")
    pq.write_table(TRIALS.empty_table(), out / "trials" / "empty.parquet")
    paths = sorted((out / "trials").iterdir())
    assert pl.read_parquet(paths[0])["text"].is_null().all()
    assert pl.read_parquet(paths[1])["logprobs"].is_null().all()
    for order in (paths, paths[::-1]):
        for joined in (pl.read_parquet(order), pl.DataFrame(pq.read_table(order))):
            assert (joined["text"].count(), joined["logprobs"].count()) == (REQUESTS, REQUESTS)
    assert all(pq.read_schema(path).equals(TRIALS) for path in paths)


def test_every_file_carries_its_version_and_a_newer_one_is_refused_by_name(
    run, cli, out, tmp_path, monkeypatch
):
    run(*SWEEP)
    assert json.loads((out / "run.json").read_text())["format_version"] == 2
    assert {pq.read_schema(path).metadata[VERSION_KEY] for path in out.rglob("*.parquet")} == {b"2"}

    def newer(table):
        return table.append_column("added", pa.nulls(len(table))).replace_schema_metadata({VERSION_KEY: "3"})

    files = Files.at(next(iter(shards(out))).parent)
    with monkeypatch.context() as patch:
        rows = read_shard(files, list_shards(files)[0])
        patch.setattr("rolebias.store.shard_files.SHARD", SHARD.with_metadata({VERSION_KEY: "3"}))
        shard = write_shard(files, rows, None, 9)
    assert f"{files.path(shard.name)} has format version 3" in run(*SWEEP, status=2).stderr
    trials = next((out / "trials").iterdir())
    for path, command in (
        (trials, ("aggregate", "deference", out, "--out", tmp_path / "again")),
        (out / "metrics.parquet", ("show", out)),
    ):
        rewrite(out, path, newer(pq.read_table(path)))
        assert f"{path} has format version 3" in cli(*command, status=2).stderr


def test_one_run_at_a_time_holds_a_folder(run, out):
    with OutputFolder(out).lease():
        assert "Another run (process" in run(*SWEEP, status=2).stderr
    run(*SWEEP)


def test_a_url_with_credentials_is_refused_as_the_sweep_is_read():
    with pytest.raises(InputError, match="takes no credentials") as refusal:
        load_sweep(None, {"out": "s3://key:a/hunter2@bucket"})
    assert "hunter2" not in str(refusal.value)


def test_a_users_own_files_are_never_replaced(run, cli, out, tmp_path):
    (tmp_path / "items.parquet").write_text("mine")
    assert "would replace it" in cli("aggregate", "deference", "items.parquet", "--out", ".", status=2).stderr
    (out / "trials").mkdir(parents=True)
    (out / "trials" / "notes.txt").write_text("mine")
    assert "would replace it" in run(*SWEEP, status=2).stderr
    assert [path.name for path in out.rglob("*")] == ["trials", "notes.txt"]


def test_stored_keys_never_change():
    messages = (Message("user", "é"),)
    assert request_key(Score(messages, ("1", "2"), "a")).hex() == "06fd282fcef75c60f7595e52c4a40d1f"
    assert request_key(Generate(messages, 5, "a", 1, 0.5, 7)).hex() == "1e78ed1a9ffbc93a083792b8d815ec57"


words = st.text('a",\\é', max_size=2)
messages = st.lists(st.builds(Message, words, words), min_size=1, max_size=2).map(tuple)
subject = st.just("subject")  # a part chooses the store, so it is in no key
requests = st.builds(
    Score, messages, st.lists(words, min_size=1, max_size=2).map(tuple), words, subject
) | st.builds(
    Generate,
    messages,
    st.integers(1, 2),
    words,
    st.sampled_from([0.5, 1]),
    st.just(1.0),
    st.integers(0, 2),
    subject,
)


@given(st.lists(requests, max_size=30))
def test_requests_have_their_own_keys_and_survive_a_shard(requests):
    assert len(set(map(request_key, requests))) == len(set(requests))
    assert decode_requests(encode_requests([(request_key(r), r) for r in requests])) == requests


keys = st.lists(st.sampled_from([0, 1, 255]), min_size=3, max_size=3).map(lambda b: bytes(b[:1] * 14 + b[1:]))


@given(st.lists(st.lists(keys, max_size=8), max_size=8), st.lists(keys, max_size=20))
def test_the_index_finds_the_first_answer_stored(batches, wanted):
    index, added = KeyIndex(), []
    for batch in batches:
        index.add(as_keys(batch), np.arange(len(added), len(added) + len(batch)))
        added += batch
    assert index.find(as_keys(wanted)).tolist() == [added.index(k) if k in added else ABSENT for k in wanted]
