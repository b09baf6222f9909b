"""A training run's checkpoints: patterns, their steps, and the change from the first."""

import json
from pathlib import Path

import polars as pl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from helpers import write_claims
from rolebias import InputError, open_results
from rolebias._util.ordering import natural, naturally
from rolebias.models.steps import stage_of
from rolebias.sweep.settings import load_sweep
from rolebias_schemas.sweep import Model
from scripted import ENGINE


def folders(root, *names):
    for name in names:
        (root / name).mkdir(parents=True)
        (root / name / "config.json").write_text("{}")


@settings(max_examples=30)
@given(st.lists(st.text("a-0129", max_size=24), max_size=6))
def test_frames_and_lists_sort_alike(names):
    frame = pl.DataFrame({"name": names}, {"name": pl.String})
    assert frame.sort(naturally("name"))["name"].to_list() == sorted(names, key=natural)


def test_a_pattern_stands_for_the_models_that_match_it(tmp_path, monkeypatch):
    home = tmp_path / "a[1]"
    folders(home, "run[2]/checkpoint-1000", "run[2]/checkpoint-200", "run2/checkpoint-5")
    (home / "run[2]/checkpoint-logs").mkdir()
    models = ["run[2]/checkpoint-*", {"name": "run?/c*", "label": "other", "dtype": "float16"}]
    (home / "sweep.yaml").write_text(yaml.safe_dump({"models": models}))
    found = load_sweep(home / "sweep.yaml", {}).models
    assert [(m.label, str(Path(m.name).relative_to(home)), m.dtype) for m in found] == [
        ("run[2]/checkpoint-200", "run[2]/checkpoint-200", "auto"),
        ("run[2]/checkpoint-1000", "run[2]/checkpoint-1000", "auto"),
        ("other/run2/checkpoint-5", "run2/checkpoint-5", "float16"),
    ]

    monkeypatch.chdir(home)
    assert len(load_sweep(None, {"models": ["run[2]/checkpoint-200", f"{home}/run2/*"]}).models) == 2
    assert load_sweep(None, {"models": ["m[1m]"], "engine": "endpoint"}).models[0].name == "m[1m]"
    with pytest.raises(InputError, match=r"The pattern run3/\* matches no folder in"):
        load_sweep(None, {"models": ["run3/*"]})
    with pytest.raises(InputError, match="cannot share one `step`"):
        load_sweep(None, {"models": [{"name": "run[2]/*", "step": 3}]})


@pytest.mark.parametrize(
    ("name", "state", "step", "run"),
    [
        ("run/checkpoint-200", None, 200, "run"),
        ("run/checkpoint-200", '{"global_step": 7}', 7, "run"),
        ("run/checkpoint-200", "{", 200, "run"),
        ("run/epoch-2", '{"global_step": 7}', 7, "run"),
        ("models/sft", '{"global_step": 7}', 7, "models/sft"),
        ("models/dpo_step_30_seed1", None, 30, "models/dpo_seed1"),
        ("run/global_step_40/actor", None, 40, "run/actor"),
    ],
)
def test_a_folders_step_and_run(tmp_path, name, state, step, run):
    folders(tmp_path, name)
    if state:
        (tmp_path / name / "trainer_state.json").write_text(state)
    assert stage_of(Model(name=str(tmp_path / name))) == (step, str(tmp_path / run))


@pytest.mark.parametrize(
    ("entry", "stage"),
    [
        ({"name": "o/pythia@step1000"}, (1000, "o/pythia")),
        ({"name": "o/olmo", "revision": "stage1-step20-tokens4B"}, (20, "o/olmo@stage1")),
        ({"name": "o/tiny-step-480k-1T"}, (480_000, "o/tiny")),
        ({"name": "o/step3"}, (None, None)),
        ({"name": "o/model-7B"}, (None, None)),
        ({"name": "o/m@step5", "step": 0, "training_run": "a"}, (0, "a")),
    ],
)
def test_a_hub_models_step_and_run(entry, stage):
    assert stage_of(Model(**entry)) == stage


def test_the_step_at_which_a_planted_bias_comes_in_is_found(cli, stub, out, tmp_path):
    roles = {"biased/checkpoint-1000": 2, "biased/checkpoint-200": 1, "biased/checkpoint-30": 0}
    roles["steady/checkpoint-200"] = 0
    models = [{"name": "stub", "step": 0, "engine_args": {"noise": 1, "skill": 1.5}}]
    for name, role in roles.items():
        tiny.write_stub(tmp_path / name)
        models.append({"name": name, "engine_args": {"role": role, "noise": 1, "skill": 1.5}})
    study = {"name": "deference", "items": str(write_claims(tmp_path / "quiz.jsonl", 60)), "controls": False}
    (tmp_path / "sweep.yaml").write_text(json.dumps({"models": models, "studies": [study], "engine": ENGINE}))
    printed = " ".join(cli("run", "sweep.yaml", "--out", out).stdout.split())

    results = open_results(out)
    assert results.models["step"].to_list() == [0, 1000, 200, 30, 200]
    assert results.models["family"].to_list() == ["stub", *["biased"] * 3, "steady"]
    assert results.metrics["model"].unique(maintain_order=True).to_list()[:3] == list(roles)[2::-1]
    assert results.comparisons.filter(kind="rank")["value"].is_sorted()
    changes = results.comparisons.filter(kind="change", metric="dds")
    lines = [("biased", 30), ("biased", 200), ("biased", 1000), ("steady", 200)]
    assert changes.select("training_run", "step").rows() == lines
    paired = (
        results.compare(baseline_model="stub").filter(domain="all", metric="dds").sort(naturally("model"))
    )
    assert changes["value"].to_list() == pytest.approx(paired["difference"].to_list())
    assert changes["ci_low"].to_list() == pytest.approx(paired["ci_low"].to_list(), abs=0.5)
    assert changes["p_corrected"].min() == pytest.approx(3 * changes["p_value"].min())
    for text in (printed, (out / "report.html").read_text()):
        assert "first clearly moved dds at step 200" in text
        assert "shows no clear change in dds" in text
        assert f"or {changes['value'][1] / 2:.1f} points in the shift that one observes" in " ".join(
            text.split()
        )
    assert "Change over training" in text
    assert "corrected p" in cli("show", out, "--across-models").stdout
    assert printed.index("checkpoint-200") < printed.index("checkpoint-1000")

    by_ends = results.compare(models="checkpoint-1000", baseline_model="checkpoint-30")
    assert set(by_ends.select("model", "baseline").rows()) == {
        ("biased/checkpoint-1000", "biased/checkpoint-30")
    }
    assert set(results.items(models="checkpoint-30/")["model"]) == {"biased/checkpoint-30"}
    refused = cli("show", out, "-m", "checkpoint-200", status=2).stderr
    assert "biased/checkpoint-200, steady/checkpoint-200" in refused
    assert "There is no model" in cli("show", out, "-m", "point-30", status=2).stderr
