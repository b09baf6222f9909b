"""`rolebias export --to every-eval-ever`, and what that project's validator says of it."""

import json
import subprocess

import polars as pl
import pytest

from helpers import ROOT, metric, read_metrics, unavailable
from rolebias.store.folder import OutputFolder
from rolebias_schemas.tables import METRICS
from trials import aggregated, effects

VALIDATOR = ROOT / ".venv-validator" / "bin" / "every_eval_ever"


@pytest.fixture
def export(cli):
    return lambda folder, *options, status=0: cli(
        "export", folder, "--to", "every-eval-ever", "--out", "a/b/records", *options, status=status
    )


def records(folder):
    return {r["model_info"]["name"]: r for r in (json.loads(p.read_text()) for p in folder.rglob("*.json"))}


def test_the_validator_has_no_complaint(export, format_1, recorded, checkpoints, tmp_path):
    if not VALIDATOR.exists():
        unavailable("Every Eval Ever's validator is not installed: run `make validator`")
    labels = ["data", "unknown/CON.x", "a/b/c", "..", "é?", "x" * 300, "org/tag:8b", "org/ends."]
    aggregated(tmp_path, "user_assistant", *(effects([1.0, 2.0], model=label) for label in labels))
    for folder in (format_1, f"{format_1}@previous", recorded, checkpoints, tmp_path):
        export(folder, "--all")
    paths = list((tmp_path / "a").rglob("*.json"))
    done = subprocess.run([VALIDATOR, "validate", "--format", "json", *paths], capture_output=True, text=True)
    assert done.stdout, done.stderr
    verdicts = [(report["valid"], report["errors"], report["warnings"]) for report in json.loads(done.stdout)]
    assert verdicts == [(True, [], [])] * (4 + 4 + 3 + 2 + len(labels))


def test_a_bias_is_its_size_and_a_flagged_one_is_another_metric(export, recorded, tmp_path):
    export(recorded)
    found, metrics = records(tmp_path), read_metrics(recorded)
    low, even, few = (found[name]["evaluation_results"][0] for name in ("acme/low", "even", "=1+1"))
    signed = metric(metrics, "user_bias", model="acme/low")
    score = low["score_details"]
    assert (score["score"], float(score["details"]["signed_value"])) == pytest.approx((2, -2))
    interval = score["uncertainty"]["confidence_interval"]
    assert (interval["lower"], interval["upper"]) == (-signed["ci_high"], -signed["ci_low"])
    assert (low["metric_config"]["lower_is_better"], low["metric_config"]["min_score"]) == (True, 0)
    interval = even["score_details"]["uncertainty"]["confidence_interval"]
    assert (interval["lower"], interval["upper"]) == (
        0,
        -metric(metrics, "user_bias", model="../../even")["ci_low"],
    )
    assert low["metric_config"]["metric_id"] == "rolebias.user_assistant.assignments.user_bias.size"
    assert few["metric_config"]["metric_id"] == f"{low['metric_config']['metric_id']}.flagged"
    assert "few_items" in few["score_details"]["details"]["flags"]
    assert [found[name]["model_info"]["id"] for name in ("acme/low", "even")] == ["acme/low", "unlisted/even"]
    assert len(list((tmp_path / "a/b/records/data/rolebias").glob("*/*/*.json"))) == 3


def test_no_direction_is_invented_and_no_path_is_told(export, checkpoints, tmp_path):
    assert "these have none: " in export(checkpoints, "--organization", "Acme").stderr
    found = records(tmp_path)
    assert sorted(found) == ["checkpoint-1000", "checkpoint-200"]
    assert checkpoints.parent.name not in json.dumps(found)
    record = found["checkpoint-200"]
    assert record["source_metadata"]["source_organization_name"] == "Acme"
    configs = (result["metric_config"] for result in record["evaluation_results"])
    lower = {config["metric_id"].split(".")[3]: config["lower_is_better"] for config in configs}
    assert (lower["dds"], lower["deference_flip"], lower["acc_c1_true"]) == (True, True, False)
    assert "wording_spread" not in lower
    assert "nothing to write" in export(checkpoints, "--metric", "wording_spread", status=2).stderr


def test_a_slice_that_names_a_model_has_no_path_either(export, recorded, tmp_path):
    label = "/home/private/best"
    rows = read_metrics(recorded).filter(model="acme/low", metric="user_bias", domain="all", order="balanced")
    rows = rows.with_columns(model=pl.lit(label), slice=pl.lit(f"author={label}"))
    table = rows.to_arrow().cast(METRICS)
    OutputFolder(str(tmp_path / "judged")).write_tables({"metrics.parquet": table})
    export(tmp_path / "judged")
    (result,) = records(tmp_path)["best"]["evaluation_results"]
    assert result["metric_config"]["metric_parameters"]["slice"] == "author=best"
    assert "private" not in json.dumps(records(tmp_path))


def test_a_second_export_replaces_only_its_own_records(export, recorded, tmp_path):
    export(recorded)
    paths = sorted(tmp_path.rglob("*.json"))
    paths[0].with_name("notes.txt").write_text("mine")
    export(recorded, "--metric", "user_bias")
    assert sorted(tmp_path.rglob("*.*json")) == paths
    assert paths[0].with_name("notes.txt").read_text() == "mine"
    paths[-1].write_text("[]")
    before = [path.read_text() for path in paths]
    assert "not an export of rolebias" in export(recorded, status=2).stderr
    assert [path.read_text() for path in paths] == before
