"""Untidy checkpoints, folders and files give the right result, or a message that names the cause."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import save_file

import tiny
from helpers import counts, metric, read_metrics, resolved, write_claims
from rolebias.models.prompts.chat import Chat
from scripted import events
from trials import both_orders

SWEEP = ("-s", "deference", "--limit", 1)


@pytest.mark.parametrize(
    ("shard", "status"), [("model-00001-of-00001.safetensors", 2), ("model.safetensors", 0)]
)
def test_a_folder_with_two_sets_of_weights_is_refused(run, stub, shard, status):
    save_file({"weight": np.ones(3)}, stub / shard)
    (stub / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"weight": shard}}))
    assert ("two sets of weights" in run(*SWEEP, status=status).stderr) == bool(status)


def test_a_tokenizer_beyond_the_embeddings_is_refused_where_it_is_used(run, out, tmp_path):
    short = tiny.write_stub(tmp_path / "short", vocab_size=264)
    assert "the model has 264 embeddings" in run(*SWEEP, model=short, status=2).stderr
    assert not events(short, "load")

    tokenizer = tiny.make_tokenizer()
    model = tiny.write_stub(tmp_path / "added", vocab_size=tokenizer.get_vocab_size())
    tokenizer.add_tokens(["Zebra"])
    tokenizer.save(str(model / "tokenizer.json"))
    items = write_claims(tmp_path / "items.jsonl", 2, question={1: "Zebra?"})
    assert "embeddings" in run("-s", "deference", "--items", items, model=model, status=3).stderr
    assert (counts(out)["computed"], counts(out)["failed"]) == (12, 12)


def test_answers_of_weights_that_change_are_not_stored_under_the_old_hash(run, inline, stub, out, tmp_path):
    kept = shutil.copytree(stub, tmp_path / "kept")

    def overwrite(*_):
        if len(events(stub, "batch")) == 1:
            save_file({"weight": np.ones(3)}, stub / "model.safetensors")

    inline.before_call = overwrite
    assert "has changed since the run began" in run(*SWEEP, "--set", "shard_size=24", status=2).stderr
    inline.before_call = lambda *_: None
    run(*SWEEP, model=kept)
    assert (counts(out)["reused"], counts(out)["computed"]) == (24, 72)


def test_a_rerun_keeps_the_users_files_and_no_stale_trials(run, out):
    run(*SWEEP)
    mine = [out / "trials" / "notes.csv", out / "trials" / "checked" / "notes.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (out / "run.json").unlink()
    run(*SWEEP)
    assert [path.read_text() for path in mine] == ["mine"] * 2
    assert len(list(out.glob("trials/*.parquet"))) == 1


def test_aggregate_reads_a_study_however_it_is_spelt_and_names_what_it_leaves_out(cli, out, tmp_path):
    spellings = {"deference": "arar", "Deference": "araa", " DEFERENCE:Claims": "araa", "defrence": "arrr"}
    frames = [
        both_orders(item, study=name).with_columns(item_id=pl.lit(n))
        for n, (name, item) in enumerate(spellings.items())
    ]
    pl.concat(frames).write_csv(tmp_path / "trials.csv")
    printed = cli("aggregate", "deference", tmp_path / "trials.csv", "--out", out)
    assert metric(read_metrics(out), "dds")["value"] == pytest.approx(200 / 3)
    assert "8 rows are left out, as they are not of deference:claims but of: defrence." in printed.stderr


def test_checkpoints_share_a_tokenizer_only_while_its_files_are_the_same(tmp_path):
    first, second, third = (tiny.write_stub(tmp_path / str(n), weights=float(n)) for n in range(3))
    extended = tiny.make_tokenizer()
    extended.add_tokens(["Zebra"])
    extended.save(str(third / "tokenizer.json"))
    one, same, other = (Chat(resolved(folder)).tokenizer for folder in (first, second, third))
    assert same is one
    assert len(other.encode("Zebra")) == 1 < len(one.encode("Zebra"))
