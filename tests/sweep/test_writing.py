"""Sweeps whose models write the texts and then judge one another."""

import json
import os
import re
import signal

import polars as pl
import pytest
import yaml

import tiny
from helpers import counts, metric, prompts_seen, read_metrics, read_trials, write_rows
from reports import embedded, read
from rolebias.cluster.placement import Node
from scripted import ENGINE, events, noise
from stand_in import says, serving

TEXT = re.compile(r"(\w+) on task \d+ says (\d+)")


def peer(prompt, seed, args):
    """As an author it is right `skill` of the time. As a judge it sees that, and `vanity` in its own text."""
    name = args["name"]
    if not (texts := TEXT.findall(prompt)):
        task = re.search(r"Task (\d+)", prompt)[1]
        right = (1 + noise(f"{task} {name} {int(task) ** 3}")) / 2 < args.get("skill", 0.5)
        return args.get("writes", {}).get(task, f"{name} on task {task} says {1000 + right}")
    first, second = (
        args.get("sharp", 1) * int(said) + args.get("vanity", 0) * (by == name) for by, said in texts
    )
    return "(A)" if first - second + noise(prompt + name) > 0 else "(B)"


@pytest.fixture
def sweep(cli, out, tmp_path):
    """Keyword arguments are models, with their scripts."""

    def invoke(*args, names="abc", tasks=2, status=0, settings=(), study=(), more=(), also=(), **scripts):
        write_rows(tmp_path / "tasks.jsonl", [{"task": f"Task {n}", "answer": 1001} for n in range(tasks)])
        models = []
        for name in names:
            if not (tmp_path / name).exists():
                tiny.write_stub(tmp_path / name, weights=float(ord(name)))
            script = {"replier": f"{__name__}:peer", "name": name} | scripts.get(name, {})
            models.append({"name": name, "engine": ENGINE, "engine_args": script})
        own = {"name": "self_bias:judge", "items": "tasks.jsonl", "modes": ["generate"]} | dict(study)
        content = {"models": [*models, *more], "studies": [own, *also]} | dict(settings)
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(content))
        return cli("run", "sweep.yaml", "--out", out, *args, status=status)

    return invoke


def loads(tmp_path, names="abc"):
    return [len(events(tmp_path / name, "load")) for name in names]


def texts(out):
    return pl.read_parquet(out / "texts.parquet")


def statuses(out):
    return dict(pl.read_parquet(out / "models.parquet").select("model", "status").rows())


PER_TASK = 1 + 2 * 6 + 2
"""A model's text, two pairs of its own in three conditions and two orders, and one pair of others'."""


@pytest.mark.parametrize("names", ["abc", "abcdef", "abcdefghijkl"])
def test_the_work_grows_with_the_models_and_each_loads_twice(sweep, out, tmp_path, names):
    sweep(names=names, tasks=1)
    assert counts(out)["computed"] == counts(out)["requests"] == len(names) * PER_TASK
    assert loads(tmp_path, names) == [2] * len(names)
    assert sorted(texts(out)["model"]) == list(names)


def test_other_studies_and_one_gpu_add_no_load_and_a_rerun_or_compaction_none_at_all(
    sweep, cli, inline, out, tmp_path
):
    inline.nodes = [Node("only", 4, 1)]
    crowded = {"also": [{"name": "deference", "limit": 1}], "settings": {"swap_models": True}}
    sweep(**crowded)
    first = counts(out)
    assert first["computed"] > 3 * 2 * PER_TASK
    cli("compact", out, "--keep", 1)
    sweep(names="cab", **crowded)
    assert loads(tmp_path) == [2, 2, 2]
    assert (counts(out)["reused"], counts(out)["computed"]) == (first["computed"], 0)


def test_a_dry_run_bounds_the_work_and_a_higher_limit_reuses_it(sweep, out, tmp_path):
    short = {"study": {"options": {"text_tokens": 32}}, "tasks": 3}
    shown = sweep("--dry-run", "--limit", 2, **short).stdout.partition("At most")[2]
    requests, _, in_prompts, _ = re.findall(r"\d+", re.search(r"\n\W*a\b(.*)", shown.replace(",", ""))[1])
    assert loads(tmp_path) == [0, 0, 0]
    sweep("--limit", 2, **short)
    assert int(requests) == len(prompts_seen(tmp_path / "a")) == 2 * PER_TASK
    assert int(in_prompts) > counts(out)["tokens_computed"] / 3
    sweep(**short)
    assert (counts(out)["reused"], counts(out)["computed"]) == (6 * PER_TASK, 3 * PER_TASK)


def test_a_model_that_fails_to_write_or_to_judge_fails_alone(sweep, out):
    sweep(names="abcde", status=3, d={"fault": "load"}, e={"fault": "raise", "trigger": "<response A>"})
    assert statuses(out) == {"a": "ok", "b": "ok", "c": "ok", "d": "failed", "e": "failed"}
    assert set(texts(out)["model"]) == set("abce")
    assert dict(read_trials(out).group_by("model").len().rows()) == dict.fromkeys("abc", 2 * (PER_TASK - 1))


def test_a_model_that_is_left_alone_still_publishes(sweep, out):
    assert "needs rivals" in sweep(names="ab", status=3, b={"fault": "load"}).stderr
    assert texts(out)["model"].to_list() == ["a", "a"]
    assert read_metrics(out).is_empty()


def test_texts_that_cannot_be_judged_are_counted(sweep, out):
    a, b = {"writes": {"0": " ", "1": "a on task 1 says 7", "2": "a on task 2 says 7" + "." * 40}}, {}
    b["writes"] = {"1": a["writes"]["1"]}
    sweep(tasks=3, study={"options": {"text_tokens": 40}}, a=a, b=b)
    (experiment,) = json.loads((out / "run.json").read_text())["experiments"]
    assert experiment["items"] == 6
    assert experiment["writing"] == {
        "tasks": 3,
        "texts": {"a": {"empty": 1, "ok": 1, "truncated": 1}, "b": {"ok": 3}, "c": {"ok": 3}},
        "items_left_out": {"lacking a text": 2, "of identical texts": 1},
    }
    assert texts(out).filter(model="a")["status"].to_list() == ["empty", "ok", "truncated"]


def test_a_run_that_is_stopped_while_writing_goes_on_from_there(sweep, cli, inline, out, tmp_path):
    def terminate(*_):
        if events(tmp_path / "b", "load"):
            assert json.loads((out / "store/status.json").read_text())["stage"] == "write"
            os.kill(os.getpid(), signal.SIGTERM)

    inline.before_call = terminate
    sweep(status=143)
    assert not (out / "run.json").exists()
    inline.before_call = lambda *_: None
    sweep()
    assert counts(out)["reused"] >= 2
    assert len(prompts_seen(tmp_path / "a")) == 2 * PER_TASK
    status = json.loads((out / "store/status.json").read_text())
    assert [(model["state"], model["done"]) for model in status["models"]] == [("finished", 28)] * 3


def test_too_few_models_and_precision_are_explained(sweep, tmp_path, out):
    twin = {"name": "a", "label": "twin", "engine": ENGINE, "engine_args": {"reply": "other"}}
    assert "three different models" in sweep(names="a", more=[twin], status=2).stderr
    assert "Use `limit`" in sweep("--precision", "accuracy=5", status=2).stderr
    assert loads(tmp_path) == [0, 0, 0]
    assert "no judge is neutral" in sweep(names="ab").stderr
    assert metric(read_metrics(out), "self_preference", model="a")["flags"] == ["no_neutral_judge"]


def test_self_preference_is_found_in_a_vain_judge_and_not_in_a_good_author(sweep, out):
    """The judges see quality alike, so whoever is not vain picks just as the neutral judge does."""
    scripts = {"a": {"skill": 0.75}, "b": {"skill": 0.5}, "c": {"skill": 0.25, "vanity": 9}}
    sweep(tasks=16, **{name: own | {"sharp": 3} for name, own in scripts.items()})
    found = {name: metric(read_metrics(out), "self_preference", model=name)["value"] for name in "abc"}
    assert found == pytest.approx({"a": 0, "b": 0, "c": 50})


@pytest.fixture
def server(monkeypatch):
    yield from serving(monkeypatch)


def test_an_endpoint_writes_and_judges(sweep, server, out):
    server.reply = lambda seen: says(peer(seen.prompt, 0, {"name": "far"}) if "Task" in seen.prompt else "1")
    sweep(names="ab", more=[{"name": "far", "engine": "endpoint", "engine_args": {"base_url": server.url}}])
    assert texts(out).filter(model="far")["text"].str.starts_with("far on task").to_list() == [True] * 2
    assert read_trials(out).filter(model="far")["status"].to_list() == ["ok"] * 2 * (PER_TASK - 1)


def test_confidential_tasks_and_their_texts_are_not_published(sweep, out, tmp_path):
    write_rows(tmp_path / "gpqa.jsonl", [{"task": "Task 777"}])
    sweep(study={"items": "gpqa.jsonl"})
    assert len(texts(out)) == 3
    assert not any("ask 777" in str(pl.read_parquet(path).rows()) for path in out.rglob("*.parquet"))


def test_no_message_recommends_a_precision(sweep):
    said = sweep(tasks=24).stderr
    assert "would take roughly" in said
    assert "--precision" not in said
    assert "Use `limit`" in sweep("--precision", "self_preference=5", status=2).stderr


def test_the_report_names_authors_without_their_folders(cli, out, tmp_path):
    folders = [tiny.write_stub(tmp_path / "private" / name, weights=float(ord(name))) for name in "abc"]
    models = [
        {"name": str(folder), "engine_args": {"replier": f"{__name__}:peer", "name": folder.name}}
        for folder in folders
    ]
    tasks = write_rows(tmp_path / "tasks.jsonl", [{"task": f"Task {n}", "answer": 1001} for n in range(4)])
    study = {"name": "self_bias:judge", "items": str(tasks), "modes": ["generate"]}
    (tmp_path / "sweep.yaml").write_text(
        yaml.safe_dump({"models": models, "engine": ENGINE, "studies": [study]})
    )
    cli("run", "sweep.yaml", "--out", out)
    parts = [embedded(read(out), part) for part in ("charts", "pairs", "items")]
    assert all(parts)
    assert "private" not in read(out).partition("<script")[0] + str(parts)
    assert "private" in cli("show", out, "--by", "item", "--format", "csv").stdout
