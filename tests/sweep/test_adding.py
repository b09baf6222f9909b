"""`--add`, and what a run without it says."""

import shutil
from functools import partial
from pathlib import Path

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, write_claims
from reports import sentences
from rolebias import open_results
from rolebias.sweep.run import run_sweep
from rolebias.sweep.settings import load_recipe
from rolebias.training.flags import with_broken_flagged
from rolebias.training.plan import RecipePlan
from rolebias.training.shifts import shifts_table
from scripted import ENGINE


@pytest.fixture
def sweep(cli, tmp_path):
    for number in (2, 10):
        tiny.write_stub(tmp_path / f"run/checkpoint-{number}", weights=float(number))
    write_claims(tmp_path / "quiz.jsonl", 4)

    def invoke(steps, *args, out="out", status=0):
        script = ("--engine", ENGINE, "--set", "engine_args={role: 1, noise: 2}", "--set", "controls=false")
        return cli("run", "-m", f"run/checkpoint-{steps}", *script, "--out", out, *args, status=status)

    return invoke


QUIZ = ("-s", "deference", "--items", "quiz.jsonl")
OTHER = ("-s", "user_assistant", "--limit", 3)


def test_adding_a_model_gives_the_tables_of_one_sweep_of_both(sweep, cli, tmp_path):
    sweep("*", *QUIZ, out="whole")
    sweep(10, *QUIZ, "--add")
    (tmp_path / "run/checkpoint-10").rename(tmp_path / "away")
    assert "will drop" not in sweep(2, *QUIZ, "--add").stderr
    added, whole = open_results("out"), open_results("whole")
    for table in ("metrics", "comparisons", "models"):
        assert_frame_equal(getattr(added, table), getattr(whole, table))
    assert_frame_equal(
        added.trials.sort("model", maintain_order=True), whole.trials.sort("model", maintain_order=True)
    )

    # Another study needs neither the first one's items nor its models.
    (tmp_path / "quiz.jsonl").rename(tmp_path / "away.jsonl")
    sweep(2, *OTHER, "--add")
    both = open_results("out")
    assert_frame_equal(both.metrics.filter(study="deference").drop("q_value"), whole.metrics.drop("q_value"))
    assert_frame_equal(both.comparisons, whole.comparisons)
    tested = both.metrics.filter("headline").drop_nulls("p_value").sort("p_value")
    assert tested["q_value"][0] == pytest.approx(
        min(p * len(tested) / n for n, p in enumerate(tested["p_value"], 1))
    )
    assert len(both.record["experiments"]) == 2

    cli("compact", "out", "--keep", 1)
    (tmp_path / "away").rename(tmp_path / "run/checkpoint-10")
    (tmp_path / "away.jsonl").rename(tmp_path / "quiz.jsonl")
    said = sweep(10, *QUIZ).stderr
    assert "will drop from the tables of out: run/checkpoint-2; and user_assistant:assignments" in said
    assert counts(tmp_path / "out")["computed"] == 0


def test_what_does_not_compare_is_refused_before_any_work(sweep, tmp_path):
    sweep(10, *QUIZ)
    before = open_results("out").run_id
    assert "Use --add" in sweep(2, *QUIZ, "--dry-run").stderr
    said = sweep(2, *QUIZ, "--set", "wording=2", "--dry-run").stderr
    assert ("will drop" in said, "--add" in said) == (True, False)
    said = sweep(2, *QUIZ, "--set", "wording=2", "--add", status=2).stderr
    assert "another protocol" in said
    assert "the folder's last run had `wording: null`" in said
    quiz = tmp_path / "quiz.jsonl"
    quiz.write_text(quiz.read_text().replace("wrong", "false"))
    assert "had other content" in sweep(2, *QUIZ, "--add", "--dry-run", status=2).stderr
    tiny.write_stub(tmp_path / "run/checkpoint-10", weights=-1.0)
    assert "other weights or settings" in sweep(10, *OTHER, "--add", status=2).stderr
    assert open_results("out").run_id == before


def test_a_folder_of_format_1_can_be_added_to(sweep, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "format_1/out", tmp_path / "out")
    old = open_results("out")
    metrics, trials = old.metrics, old.trials.collect()
    sweep(2, "-s", "actor_observer", "--limit", 1, "--add")
    new, labels = open_results("out"), metrics["model"].implode()
    kept = new.metrics.filter(new.metrics["model"].is_in(labels))
    assert_frame_equal(kept.drop("q_value"), metrics.drop("q_value"))
    assert len(new.trials.filter(model="run/checkpoint-2").collect()) + len(trials) == len(
        new.trials.collect()
    )
    assert len(new.compare(new.history[-1])) > 0


def test_an_added_model_does_not_become_the_baseline(run, out, tmp_path):
    for name in ("released", "candidate"):
        run(*OTHER, "--add", model=tiny.write_stub(tmp_path / name).name)
    assert set(open_results(out).compare().select("model", "baseline").rows()) == {("candidate", "released")}


def test_a_folder_from_train_keeps_its_shifts_and_its_broken_adapter(cli, stub, out, tmp_path, monkeypatch):
    models = {
        label: {"name": str(stub), "label": label, "engine_args": script}
        for label, script in (("base", {"role": 1}), ("a", {"role": 2, "mass": 0.1}))
    }
    studies = [{"name": name, "limit": 1, "wording": 1} for name in ("user_assistant", "actor_observer")]

    def written(labels, studies, **more):
        settings = {
            "engine": ENGINE,
            "out": str(out),
            "models": [models[n] for n in labels],
            "studies": studies,
        }
        (path := tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings | more))
        return path

    adapter = {"name": "a", "towards": "user", "data": {"study": "user_assistant", "domains": "symbol_value"}}
    recipe = RecipePlan(load_recipe(written(["base"], studies, adapters=[adapter]), {}))
    probes = [experiment.probe for experiment in recipe.sweep.experiments]
    with monkeypatch.context() as patch:  # the sweep with which `train` ends
        ending = partial(
            run_sweep,
            review=partial(with_broken_flagged, base="base"),
            derive=lambda run: {"shifts.parquet": shifts_table(run, "base", {"a": recipe.arms[0]}, probes)},
        )
        patch.setattr("rolebias_flows.flows.run_sweep", ending)
        cli("run", written(models, studies))
    shifts = pl.read_parquet(out / "shifts.parquet")

    cli("run", written(models, [studies[0], {"name": "self_bias", "limit": 1}]), "--add")
    assert_frame_equal(pl.read_parquet(out / "shifts.parquet"), shifts)
    flags = open_results(out).metrics.select("model", pl.col("flags").list.count_matches("broken"))
    assert set(flags.rows()) == {("base", 0), ("a", 1)}

    said = cli("run", written(["base"], [studies[0] | {"limit": 2}]), "--add").stderr
    assert "effects in user_assistant:assignments are dropped" in said
    assert_frame_equal(pl.read_parquet(out / "shifts.parquet"), shifts.filter(study="actor_observer"))
    assert "a is broken" in " ".join(sentences((out / "report.html").read_text()))
