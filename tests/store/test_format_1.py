"""A folder that the first release wrote, in this checkout and in the wheel built from it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rolebias
from helpers import ROOT, counts
from rolebias_schemas.tables import COMPARISONS, METRICS, MODELS, TRIALS

OLD_PROMPTS = ("--set", "variants=[digits]", "--set", "wordings=1", "--set", "controls=false")
# Run by the thin environment's Python.
READING = """
import sys, rolebias
results = rolebias.open_results("out")
print(len(results.trials.collect()), len(results.compare(results.history[0])) > 0)
print(sorted({"torch", "ray", "prefect"} & set(sys.modules)))

import rolebias_flows, rolebias_schemas
from rolebias_flows.cli import main
print(all(p.__file__.startswith(sys.prefix) for p in (rolebias, rolebias_flows, rolebias_schemas)))
for study in ("user_assistant:debates", "deference", "self_bias", "actor_observer"):
    main(["items", study, "--limit", "1"], standalone_mode=False)
"""


@pytest.fixture(autouse=True)
def copy(tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path, dirs_exist_ok=True)


def test_it_opens(cli, out):
    assert "swayed" in cli("show", out).stdout
    assert "rank" in cli("show", f"{out}@previous", "--across-models").stdout
    assert "swayed" in cli("status", out).stdout
    cli("compact", out)
    cli("report", out)
    assert "swayed" in (out / "report.html").read_text()

    results = rolebias.open_results(out)
    soft = results.metrics.filter(metric="dds_soft", domain="all", order="balanced", slice="all")
    fair, swayed = soft.sort("model")["value"]
    (row,) = json.loads(cli("compare", out, "--metric", "dds_soft", "--json").stdout)["differences"]
    assert row["difference"] == pytest.approx(swayed - fair)
    assert row["difference"] > 30
    assert set(results.compare(results.history[0])["n_items"]) == {2}
    assert results.trials.select(pl.len()).collect().item() == 128


def test_its_trials_are_aggregated_anew_and_compared_with_it_by_id(cli, out):
    cli("aggregate", "deference", out, "--out", "again")
    for ours, theirs in (("again", out), (out, "again")):
        found = json.loads(cli("compare", ours, "--baseline", theirs, "--metric", "dds", "--json").stdout)
        rows = {
            (row["n_items"], round(row["difference"], 9), row["same_model"]) for row in found["differences"]
        }
        assert rows == {(4, 0, False)}


def test_its_tables_have_todays_columns(out):
    results = rolebias.open_results(out)
    for run in (results, *results.history):
        for frame, schema in ((run.metrics, METRICS), (run.models, MODELS), (run.comparisons, COMPARISONS)):
            assert frame.schema == pl.DataFrame(schema.empty_table()).schema
        assert run.models["fingerprint"].to_list() == [None, None]
    trials = results.trials.collect()
    assert trials.schema == pl.DataFrame(TRIALS.empty_table()).schema
    assert trials["item_hash"].null_count() == 128


def test_it_resumes_with_nothing_computed_on_the_prompts_of_its_time(cli, out):
    columns = ("model", "mode", "item_id", "condition", "order", "messages", "logprobs", "text", "verdict")
    old = rolebias.open_results(out)
    trials, headlines = old.trials.select(columns).collect(), old.metrics.filter("headline")["value"]
    cli("run", "sweep.yaml", *OLD_PROMPTS)
    assert (counts(out)["reused"], counts(out)["computed"]) == (128, 0)
    new = rolebias.open_results(out)
    assert_frame_equal(new.trials.select(columns).collect(), trials, check_row_order=False)
    assert new.metrics.filter("headline")["value"].to_list() == pytest.approx(headlines.to_list())
    assert [run.record["format_version"] for run in (*new.history, new)] == [1, 1, 2]


def test_a_run_on_todays_prompts_keeps_its_history_and_its_store(cli, out):
    cli("run", "sweep.yaml")
    assert "A line breaks where the prompts" in (out / "report.html").read_text()
    assert "swayed" in cli("show", f"{out}@previous").stdout
    assert "different protocols" in cli("compare", out, "--baseline", f"{out}@previous", status=2).stderr
    # Shards of both versions become one.
    cli("compact", out)
    assert [len(list(model.iterdir())) for model in (out / "store" / "responses").iterdir()] == [1, 1]
    for options in (OLD_PROMPTS, ()):
        cli("run", "sweep.yaml", *options)
        assert counts(out)["computed"] == 0


def test_the_wheel_runs_outside_the_checkout(tmp_path, out, user_environment):
    def call(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=user_environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    sources = [
        path for layer in ("schemas", "pipeline", "flows") for path in ROOT.glob(f"{layer}/rolebias*/**/*")
    ]
    kept = [path for path in sources if path.is_file() and "__pycache__" not in path.parts]
    with zipfile.ZipFile(wheel) as archive:
        assert {Path(*path.relative_to(ROOT).parts[1:]).as_posix() for path in kept} <= set(
            archive.namelist()
        )

    thin = tmp_path / "thin"
    venv.create(thin, symlinks=True)
    python = thin / "bin" / "python"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        "--no-compile",
        wheel,
    )
    # This lends a folder's libraries, but not its own .pth files, which lead to the checkout.
    packages = sysconfig.get_path("purelib", "venv", {"base": thin})
    Path(packages, "borrowed.pth").write_text(os.fspath(Path(pl.__file__).parents[1]))

    read, heavy, installed, *items = call(python, "-c", READING).splitlines()
    assert (read, heavy, installed) == ("128 True", "[]", "True")
    assert len(items) >= 4
    assert "swayed" in call(thin / "bin" / "rolebias", "run", "sweep.yaml", *OLD_PROMPTS)
    assert (counts(out)["computed"], (out / "report.html").exists()) == (0, True)
