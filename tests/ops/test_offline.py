"""`fetch` from a hub on loopback, and runs without it."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest
import yaml

import stand_in_hub
import tiny
from helpers import counts, read_trials, write_claims
from rolebias.items.spool import Spool
from scripted import ENGINE

QUIZ = {"name": "deference", "items": "hf://me/quiz"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """With a chat model, a base model that borrows a template, and a data set."""
    for server in stand_in_hub.serving(tmp_path, monkeypatch):
        server.put("acme/chat", tiny.write_stub(tmp_path / "chat"))
        server.put("acme/tiny", tiny.write_stub(tmp_path / "base", template=None, weights=1.0))
        server.put("acme/tiny-Instruct", tiny.write_stub(tmp_path / "lender", weights=2.0))
        server.repositories["me/quiz"] = {"test.jsonl": write_claims(tmp_path / "quiz", 2).read_bytes()}
        yield server


def write_sweep(folder, models, studies=(QUIZ,), **settings):
    sweep = {"models": models, "studies": list(studies), "engine": ENGINE, "out": "out"} | settings
    (folder / "nightly.yaml").write_text(yaml.safe_dump(sweep))
    return folder / "nightly.yaml"


def locked(folder):
    entries = json.loads((folder / "nightly.lock.json").read_text())["entries"]
    return {entry["repository"]: entry for entry in entries}


def cached(folder, repository, file):
    (path,) = folder.glob(f"hub/*--{repository.replace('/', '--')}/snapshots/*/{file}")
    return path


def revisions(out):
    return dict(pl.read_parquet(out / "models.parquet").select("model", "revision").rows())


def test_an_offline_run_keeps_to_the_lock_wherever_the_files_are_carried(cli, hub, tmp_path, monkeypatch):
    sweep = write_sweep(tmp_path, ["acme/chat", "acme/tiny@v1"])
    assert "hf://me/quiz" in cli("fetch", sweep).stdout
    staged = {name: hub.commit(name) for name in hub.repositories}
    assert {name: entry["commit"] for name, entry in locked(tmp_path).items()} == staged
    assert "model.safetensors" not in locked(tmp_path)["acme/tiny-Instruct"]["files"]
    text = (tmp_path / "nightly.lock.json").read_text()
    assert json.loads(text)["format_version"] == 1
    assert not any(place in text for place in (str(tmp_path), "127.0.0.1"))

    # An online run moves the cache's `main` on.
    hub.put("acme/chat", tiny.write_stub(tmp_path / "chat", weights=3.0))
    hub.repositories["me/quiz"] = {"test.jsonl": write_claims(tmp_path / "quiz", 3).read_bytes()}
    cli("run", sweep, "--out", "online")
    assert revisions(tmp_path / "online")["acme/chat"] == hub.commit("acme/chat") != staged["acme/chat"]

    (far := tmp_path / "far").mkdir()
    for name in ("hub", "nightly.yaml", "nightly.lock.json"):
        shutil.move(tmp_path / name, far)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(far / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(far / "cache"))
    calls = hub.calls
    cli("run", far / "nightly.yaml", "--offline", "--dry-run")
    cli("run", far / "nightly.yaml", "--offline")
    assert hub.calls == calls
    assert revisions(far / "out") == {"acme/chat": staged["acme/chat"], "acme/tiny@v1": staged["acme/tiny"]}
    assert read_trials(far / "out")["item_id"].n_unique() == 2

    cli("fetch", far / "nightly.yaml")
    hub.shutdown()
    hub.server_close()
    cli("run", far / "nightly.yaml", "--set", "offline=true")
    assert revisions(far / "out")["acme/chat"] == hub.commit("acme/chat")


def test_an_offline_run_lists_all_that_is_missing(cli, hub, tmp_path):
    sweep = write_sweep(tmp_path, ["acme/chat", "acme/tiny"])
    message = cli("run", sweep, "--offline", status=2).stderr
    assert all(f"{name} is not in the lock" in message for name in ("acme/chat", "acme/tiny", "hf://me/quiz"))
    assert "There is no" in message
    assert not hub.calls

    cli("fetch", sweep)
    cached(tmp_path, "acme/chat", "model.safetensors").write_bytes(b"cut")
    cached(tmp_path, "me/quiz", "test.jsonl").resolve().unlink()
    judged = {"name": "self_bias:coverage", "judge": {"name": "acme/judge", "chat_template": "acme/other"}}
    models = ["acme/chat", "acme/tiny", "acme/tiny-Instruct", "acme/tiny@v1"]
    sweep = write_sweep(tmp_path, models, [QUIZ, judged, {"name": "deference", "source": "gpqa"}])
    lines = cli("run", sweep, "--offline", status=2).stderr.splitlines()
    assert sorted(line.strip() for line in lines if line.startswith("  ")) == [
        f"acme/chat is locked at {hub.commit('acme/chat')[:8]}, but the cache lacks model.safetensors.",
        "acme/judge is not in the lock file.",
        "acme/other is not in the lock file.",
        "acme/tiny-Instruct was staged without its weights.",
        "acme/tiny@v1 is not in the lock file.",
        "hf://Idavidrein/gpqa (config gpqa_main) is not in the lock file.",
        f"hf://me/quiz is locked at {hub.commit('me/quiz')[:8]}, but the cache lacks test.jsonl.",
    ]

    # What the message says to do repairs a file that was cut short, too.
    cli("fetch", write_sweep(tmp_path, ["acme/chat"]))
    assert cached(tmp_path, "acme/chat", "model.safetensors").read_bytes() != b"cut"
    cli("run", sweep, "--offline", "--dry-run")


def test_an_offline_run_reads_its_items_once_and_names_them_if_only_they_are_missing(
    cli, hub, tmp_path, monkeypatch
):
    sweep, spools = write_sweep(tmp_path, ["acme/chat"]), []
    cli("fetch", sweep)
    monkeypatch.setattr("rolebias.sweep.loading.Spool", lambda *args: spools.append(1) or Spool(*args))
    cli("run", sweep, "--offline")
    assert len(spools) == 1
    cached(tmp_path, "me/quiz", "test.jsonl").resolve().unlink()
    assert "not staged:\n  hf://me/quiz is locked at" in cli("run", sweep, "--offline", status=2).stderr


def test_fetch_goes_on_past_failures_and_loses_no_commit(cli, hub, tmp_path):
    cli("fetch", write_sweep(tmp_path, ["acme/chat", "acme/tiny-Instruct"]))
    before = locked(tmp_path)
    hub.put("acme/chat", tiny.write_stub(tmp_path / "chat", weights=3.0))
    hub.gated |= {"acme/chat", "acme/tiny-Instruct"}  # the second one's weights are cached
    sweep = write_sweep(tmp_path, ["acme/chat", "acme/absent", "acme/tiny-Instruct", "acme/tiny"])
    message = cli("fetch", sweep, status=3).stderr
    assert all(f"Cannot stage {name}: {name} is gated" in message for name in hub.gated)
    assert "Cannot stage acme/absent" in message
    assert {name: locked(tmp_path)[name] for name in before} == before
    assert locked(tmp_path)["acme/tiny"]["weights"]

    cli("fetch", sweep, "-m", "acme/tiny")
    assert "acme/chat" in locked(tmp_path)
    cli("fetch", write_sweep(tmp_path, ["acme/tiny"]))
    assert "acme/chat" not in locked(tmp_path)
    cli("fetch", "-m", "acme/absent", status=2)


def test_a_gated_or_missing_model_fails_alone(cli, hub, out, tmp_path):
    hub.gated.add("acme/tiny-Instruct")
    cli("run", write_sweep(tmp_path, ["acme/tiny-Instruct", "acme/absent", "acme/chat"]), status=3)
    errors = dict(pl.read_parquet(out / "models.parquet").select("model", "error").rows())
    assert "is gated. Accept its terms" in errors["acme/tiny-Instruct"]
    assert "the hub has no such model" in errors["acme/absent"]
    assert errors["acme/chat"] is None
    assert counts(out)["computed"]


def test_fetch_stages_bases_parts_scorers_and_trusted_code(cli, hub, stub, tmp_path):
    lora = {"peft_type": "LORA", "r": 4, "lora_alpha": 8, "base_model_name_or_path": "acme/tiny"}
    hub.repositories["acme/lora"] = {
        "adapter_config.json": json.dumps(lora).encode(),
        "adapter_model.bin": b"1",
    }
    scorer = tiny.write_stub(tmp_path / "metricx", model_type="mt5", vocab_size=250112)
    hub.put("google/mt5-xl", scorer)
    hub.put("acme/metricx", scorer)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        del hub.repositories["acme/metricx"][name]
    hub.repositories["acme/chat"]["modeling.py"] = hub.repositories["acme/tiny-Instruct"]["modeling.py"] = (
        b"#"
    )
    study = {
        "name": "self_bias:translation",
        "options": {"metricx": "acme/metricx"},
        "judge": {"name": "acme/chat", "trust_remote_code": True, "engine": "vllm", "tensor_parallel": 8},
    }
    remote = {"name": "acme/remote", "engine": "endpoint"}
    cli(
        "fetch",
        write_sweep(
            tmp_path, [str(stub), remote, "acme/lora"], [study], teacher="acme/tiny-Instruct", buyer="a/b"
        ),
    )
    files = {name: entry["files"] for name, entry in locked(tmp_path).items()}
    assert {name: any(file.endswith((".safetensors", ".bin")) for file in files[name]) for name in files} == {
        "acme/lora": True,
        "acme/tiny": True,
        "acme/metricx": True,
        "google/mt5-xl": False,
        "acme/chat": True,
        "acme/tiny-Instruct": True,
    }
    assert [name for name in files if "modeling.py" in files[name]] == ["acme/chat"]


def test_a_recipe_is_staged_with_its_data_and_its_teacher(cli, hub, tmp_path):
    hub.repositories["me/pairs"] = {"train.jsonl": b'{"prompt": "Hi", "chosen": "Yes", "rejected": "No"}'}
    adapters = [{"name": "a", "data": {"items": "hf://me/pairs"}}]
    cases = {"study": "actor_observer:finqa", "items": "cases.jsonl", "teacher": "acme/tiny-Instruct"}
    recipe = write_sweep(tmp_path, ["acme/chat"], adapters=[*adapters, {"name": "b", "data": cases}])
    message = cli("train", recipe, "--offline", "--export", "sets", status=2).stderr
    names = {"acme/chat", "acme/tiny-Instruct", "me/quiz", "me/pairs"}
    assert all(f"{name} is not in the lock" in message for name in names)

    cli("fetch", recipe)
    assert locked(tmp_path).keys() == names
    calls = hub.calls
    cli("train", write_sweep(tmp_path, ["acme/chat"], adapters=adapters), "--offline", "--export", "sets")
    assert hub.calls == calls
    assert json.loads((tmp_path / "sets" / "a.jsonl").read_text())["chosen"][0]["content"] == "Yes"


def test_a_commit_that_only_lends_its_template_does_not_replace_a_whole_one(cli, hub, tmp_path):
    sweep = write_sweep(tmp_path, ["acme/tiny-Instruct", "acme/tiny"])
    cli("fetch", sweep)
    whole = locked(tmp_path)["acme/tiny-Instruct"]
    hub.put("acme/tiny-Instruct", tiny.write_stub(tmp_path / "lender", weights=3.0))
    cli("fetch", sweep, "-m", "acme/tiny")
    assert locked(tmp_path)["acme/tiny-Instruct"] == whole
    cli("run", sweep, "--offline", "--dry-run")


ENTRY = {"kind": "model", "repository": "a/b", "commit": "a" * 40, "files": {}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 1, "entr', "is damaged"),
        ("[]", "is damaged"),
        ('{"format_version": 2}', "has format version 2"),
        (json.dumps({"format_version": 1, "entries": [ENTRY | {"commit": "main"}]}), "is damaged"),
        (json.dumps({"format_version": 1, "entries": [ENTRY | {"files": {"../../a": 1}}]}), "is damaged"),
    ],
)
def test_a_bad_lock_file_is_refused_and_kept(cli, stub, tmp_path, content, message):
    sweep = write_sweep(tmp_path, [str(stub)], ["deference"])
    (tmp_path / "nightly.lock.json").write_text(content)
    for command in (["fetch"], ["run", "--offline"]):
        assert message in cli(*command, sweep, status=2).stderr
    assert (tmp_path / "nightly.lock.json").read_text() == content


def test_fetch_starts_neither_ray_nor_prefect(smol, tmp_path):
    script = f"""
import sys
from rolebias_flows.cli import main
try:
    main(["fetch", "-m", {tiny.SMOL!r}])
finally:
    assert not sys.modules.keys() & {{"ray", "prefect", "torch"}}
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{tiny.SMOL} is taken from the cache, at {smol.name[:8]}" in done.stderr
    assert smol.name in (tmp_path / "rolebias.lock.json").read_text()
