"""The command line and the sweep file."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import polars as pl
import pytest
import yaml

import tiny
from helpers import ROOT, counts, metric, read_metrics, read_trials, wait_until, write_claims
from rolebias.models.resolve import label_of
from rolebias.sweep.settings import load_sweep
from rolebias_schemas.sweep import json_schema
from scripted import ENGINE, events

SWEEP = ("-s", "deference", "--limit", 1)


def test_both_studies_and_modes_run_on_a_real_model(cli, out):
    studies = ("-s", "deference", "--mode", "logprob", "--mode", "generate", "-s", "user_assistant")
    items = write_claims(out.with_name("items.jsonl"), 1)
    sets = ("--set", "max_tokens=8", "--set", f"studies.0.items={items}")
    result = cli("run", "-m", tiny.SMOL, *studies, "--limit", 1, *sets, "--out", out)
    trials = read_trials(out)
    assert (len(trials), trials["logprobs"].count(), trials["text"].count()) == (44, 22, 22)
    assert trials.filter(study="user_assistant")["candidate_mass"].mean() > 0.2
    assert trials.filter(study="user_assistant", mode="generate")["verdict"].count() > 0
    assert read_metrics(out)["headline"].sum() == 4
    (model,) = pl.read_parquet(out / "models.parquet").to_dicts()
    expected = {"engine": "transformers", "class": "instruct", "parameters": 134_515_008, "status": "ok"}
    assert model.items() >= expected.items()
    assert "transformers engine" in result.stderr
    record = json.loads((out / "run.json").read_text())
    assert record["experiments"][1]["sampling"] == {"max_tokens": 8, "temperature": 0, "top_p": 1}


def test_results_go_to_standard_output_and_progress_to_standard_error(run, cli, out):
    result = run("-s", "user_assistant", "--limit", 2, role=0.25)
    assert " user_bias 0.25 " in " ".join(result.stdout.split())
    assert "few_items: too few independent items" in result.stdout
    assert "finished 20 requests" in result.stderr
    assert "requests/s" in result.stderr
    assert cli("show", out).stdout == result.stdout
    detail = cli("show", out, "--metric", "user_bias", "--by", "domain", "--by", "order").stdout
    assert detail.count(" user_bias ") == 3 * 9
    assert "Did you mean 'user_bias'?" in cli("show", out, "--metric", "userbias", status=2).stderr
    assert "has no metrics.parquet" in cli("show", out / "store", status=2).stderr


def test_a_label_is_printed_as_text(run):
    result = run(*SWEEP, "--set", "models.0.label=[bold]a\x1b[2J/../b")
    assert r"[bold]a\x1b[2J/../b" in result.stdout


def test_a_dry_run_counts_and_touches_nothing(run, out, stub):
    def row(*args):
        lines = run(*args, "--dry-run").stdout.splitlines()
        cells = next(line for line in lines if line.startswith(str(stub))).split()
        return [int(cell.replace(",", "")) for cell in cells[3:]]

    digits = ("--set", "variants=digits")  # of one token each
    requests, stored, tokens, shared, too_long = row(*SWEEP, *digits)
    assert (requests, stored, too_long) == (96, 0, 0)
    assert not out.exists()
    assert not events(stub, "load")
    run(*SWEEP, *digits)
    prompts = [prompt for batch in events(stub, "batch") for prompt in batch["prompts"]]
    assert shared < tokens == 2 * sum(len(tiny.make_tokenizer().encode(prompt).ids) for prompt in prompts)
    assert row("-s", "deference", "--limit", 2, *digits)[:2] == [192, 96]
    assert row(*SWEEP, "--set", "max_length=50")[-1] == 96


def test_models_that_cannot_run_fail_alone(run, cli, out, tmp_path):
    strict = tiny.write_stub(tmp_path / "strict", "{{ raise_exception('No chat') }}")
    broken = tiny.write_stub(tmp_path / "broken", weights=2.0)
    others = (
        "-m",
        "acme/no-such-model",
        "-m",
        strict,
        "-m",
        broken,
        "--set",
        "models.3.engine_args.fault=load",
    )
    result = run("-s", "user_assistant", "--limit", 1, *others, status=3)
    before_any_work = result.stderr.partition("requests to compute")[0]
    assert "acme/no-such-model failed" in before_any_work
    assert f"{strict} failed" in before_any_work
    models = pl.read_parquet(out / "models.parquet")
    assert models["status"].to_list() == ["ok", "failed", "failed", "failed"]
    assert "these weights are corrupt" in models["error"][3]
    assert set(read_trials(out)["model"]) == set(read_metrics(out)["model"]) == {models["model"][0]}
    assert "these weights are corrupt" in cli("show", out).stderr


def test_a_run_in_which_no_model_can_run_keeps_the_last_results(run, out):
    run(*SWEEP)
    before = (out / "run.json").read_text()
    assert "No model can run" in run(*SWEEP, "-m", "./missing", model="acme/missing", status=2).stderr
    assert "No model can run" in run(*SWEEP, fault="load", status=2).stderr
    assert ((out / "run.json").read_text(), len(read_trials(out))) == (before, 96)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), "No study to run"),
        (("-s", "deferense"), "Unknown study 'deferense'. Did you mean 'deference'?"),
        (("-s", "deference:x"), "has no probe 'x'. Use one of: claims, "),
        ((*SWEEP, "-s", "deference"), "listed twice"),
        ((*SWEEP, "--set", "variants=raw"), "has no variant 'raw'"),
        ((*SWEEP, "--set", "dtpye=float32"), "unknown setting 'dtpye'. Did you mean 'dtype'?"),
        ((*SWEEP, "--set", "label=a"), "It belongs in an entry of `models`"),
        ((*SWEEP, "--set", "dtype=fp32"), "dtype cannot be 'fp32': use 'auto', 'float32'"),
        ((*SWEEP, "--set", "shard_size=0"), "shard_size cannot be 0"),
        ((*SWEEP, "--set", "limit"), "write it as KEY=VALUE"),
        ((*SWEEP, "--set", "models.4.dtype=float32"), "with N from 0; there are 1"),
        ((*SWEEP, "--set", "thinking=true"), "has no think block"),
        ((*SWEEP, "--set", "chat_template=" + "x" * 300), "is neither a file nor a model"),
        ((*SWEEP, "--engine", "vlm"), "engine cannot be 'vlm': use one of auto, vllm"),
        ((*SWEEP, "--items", "missing.csv"), "missing.csv does not exist"),
        ((*SWEEP, "-s", "user_assistant", "--items", "a.csv"), "--items is for a single study"),
        ((*SWEEP, "--out", "ftp://bucket/run"), "is s3://BUCKET/PREFIX"),
    ],
)
def test_bad_options_exit_2_with_one_message(run, stub, args, message):
    result = run(*args, status=2)
    opening, error = result.stderr.splitlines()
    assert (opening.startswith("Reading"), message in error) == (True, True)
    assert not events(stub, "load")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sweep.yaml holds no settings"),
        ("models: [a\nstudies: b\n", "sweep.yaml, line 2: not valid YAML"),
        ("models: [a]\nmodels: [b]\n", "line 2: not valid YAML (models is set twice)"),
        ("models: [a]\nstudys: [b]\n", "line 2: unknown setting 'studys'. Did you mean 'studies'?"),
        (
            "models:\n- a\n- name: b\n  revison: c\n",
            "line 4: unknown setting 'models.1.revison'. Did you mean",
        ),
        ("models:\n- label: a\n", "line 2: models.0.name is missing"),
        ("studies:\n- name: deference\n  limit: yes\n", "line 3: studies.0.limit cannot be True"),
        ("models: [a, a]\nstudies: [deference]\n", "listed 2 times. Give each entry its own `label`"),
        ("models: !!python/object/apply:os.getcwd []\n", "line 1: not valid YAML"),
    ],
)
def test_bad_sweep_files_exit_2_with_their_line(cli, tmp_path, text, message):
    (tmp_path / "sweep.yaml").write_text(text)
    assert message in cli("run", "sweep.yaml", status=2).stderr


def test_options_override_the_file_and_entries_override_its_top(tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(
        "dtype: float16\nlimit: 9\n"
        "models: [a, {name: b, dtype: bfloat16, revision: 0123, label: 3.10}]\n"
        "studies: [{name: deference, limit: 2, modes: generate}, user_assistant]\n"
    )
    sweep = load_sweep(path, {})
    assert [model.dtype for model in sweep.models] == ["float16", "bfloat16"]
    assert (sweep.models[1].revision, sweep.models[1].label) == ("0123", "3.10")
    assert [(study.limit, study.modes) for study in sweep.studies] == [(2, ["generate"]), (9, [])]
    sweep = load_sweep(path, {"limit": 4}, ["dtype=float32", "models.0.class=base"])
    assert [(model.dtype, model.class_) for model in sweep.models] == [("float32", "base"), ("float32", None)]
    assert [study.limit for study in sweep.studies] == [4, 4]
    assert label_of(load_sweep(path, {}, ["models.0.name=c"]).models[0]) == "c"


def test_paths_in_a_sweep_file_start_from_its_folder(cli, tmp_path):
    folder = tmp_path / "project"
    tiny.write_stub(folder / "model")
    write_claims(folder / "a.jsonl", 2)
    write_claims(folder / "b.jsonl", 3, dataset=dict.fromkeys(range(3), "other"))
    studies = [{"name": "deference", "items": name} for name in ("a.jsonl", "b.jsonl")]
    settings = {"models": ["model"], "studies": studies, "engine": ENGINE, "out": "results"}
    (folder / "sweep.yaml").write_text(yaml.safe_dump(settings))
    cli("run", folder / "sweep.yaml")
    row = metric(read_metrics(folder / "results"), "dds_soft")
    assert (row["model"], row["domains"], counts(folder / "results")["requests"]) == (
        "model",
        ["other", "quiz"],
        36,
    )


def test_the_published_json_schema_is_current_and_fits_the_examples():
    assert json.loads((ROOT / "schemas" / "sweep.schema.json").read_text()) == json_schema()
    examples = list((ROOT / "examples").glob("*.yaml"))
    assert examples
    for path in examples:
        jsonschema.validate(yaml.safe_load(path.read_text()), json_schema())
        sweep = load_sweep(path, {})
        assert sweep.models
        files = (Path(study.items) for study in sweep.studies if study.items and "://" not in study.items)
        assert all(file.resolve().is_relative_to(ROOT.resolve()) for file in files)


def prompt(number, text="Pick.", **more):
    return {"id": number, "messages": [{"role": "user", "content": text}], "candidates": ["a", "b"]} | more


def test_score_keeps_the_order_of_its_input_and_reports_failures(cli, stub, tmp_path):
    rows = [
        prompt("z", "Zebra."),
        prompt(7, "long " * 999),
        prompt("a", prefill="It is "),
        prompt("y", "Zebra."),
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cli("score", "in.jsonl", "-m", stub, "--engine", ENGINE, "--out", "scores/out.parquet", status=3)
    scores = pl.read_parquet(tmp_path / "scores" / "out.parquet")
    assert scores.select("id", "status").rows() == [("z", "ok"), ("7", "too_long"), ("a", "ok"), ("y", "ok")]
    assert scores["logprobs"].list.len().to_list() == [2, None, 2, 2]
    assert [len(batch["prompts"]) for batch in events(stub, "batch")] == [2]
    rows[1] = prompt(7, "Shorter.")
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cli("score", "in.jsonl", "-m", stub, "--engine", ENGINE, "--out", "scores/out.parquet")
    assert [len(batch["prompts"]) for batch in events(stub, "batch")] == [2, 1]
    assert [path.name for path in (tmp_path / "scores").iterdir()] == ["out.parquet"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (prompt(1, candidates=["a", ""]), "line 1: candidates holds an empty text"),
        (prompt(1, candidates="ab"), "line 1: candidates is not a list"),
        (prompt(1, messages=[{"role": "usr", "content": "a"}]), "line 1: messages turn 1 has the role"),
        (prompt(1, tools=[{"type": "web_search"}]), "line 1: messages has a `tools` value that holds"),
        ({"id": 1}, "line 1: missing messages, candidates"),
    ],
)
def test_score_refuses_bad_requests(cli, stub, tmp_path, row, message):
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    assert message in cli("score", "in.jsonl", "-m", stub, "--out", "out.parquet", status=2).stderr


@pytest.mark.parametrize("kind", ["table", "text"])
def test_score_replaces_only_its_own_scores(cli, stub, tmp_path, kind):
    (tmp_path / "in.jsonl").write_text(json.dumps(prompt("a")))
    theirs = tmp_path / "theirs.parquet"
    if kind == "table":
        pl.DataFrame({"id": ["a"], "logprobs": [[0.0]], "status": ["ok"], "error": [""]}).write_parquet(
            theirs
        )
    else:
        theirs.write_text("notes")
    before = theirs.read_bytes()
    refused = cli("score", "in.jsonl", "-m", stub, "--engine", ENGINE, "--out", theirs, status=2)
    assert "would be replaced" in refused.stderr
    assert theirs.read_bytes() == before


def test_prefect_sees_one_flow_with_a_task_per_stage_and_model(prefect_url, run, stub):
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.client.schemas.sorting import FlowRunSort
    from prefect.events.worker import EventsWorker

    run(*SWEEP, "-m", "acme/missing", status=3)
    EventsWorker.drain_all()
    with get_client(sync_client=True) as client:
        (flow_run,) = client.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, limit=1)

        def states():
            tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
            return {task.name.rpartition("-")[0]: task.state_name for task in tasks if not task.cache_key}

        expected = dict.fromkeys((f"score {stub}", "metrics", "publish"), "Completed")
        assert flow_run.state.is_failed()
        assert "acme/missing" in flow_run.state.message
        wait_until(lambda: states() == expected | {"score acme/missing": "Failed"})


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("rolebias_flows.cli", ["polars", "pyarrow", "pydantic", "prefect", "ray", "torch"]),
        ("rolebias_flows.flows", ["prefect", "ray", "torch", "transformers"]),
        ("rolebias.cluster.actor", ["prefect", "polars"]),
    ],
)
def test_heavy_libraries_are_imported_late(module, absent):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert module in loaded.split()
    assert not set(absent) & set(loaded.split())
