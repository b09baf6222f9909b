"""`rolebias export --to mlflow`, into a local store."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import metric, read_metrics
from rolebias.report.export.mlflow_keys import PLACE, keys_of
from rolebias_flows.cli import main

BIAS = "user_assistant/assignments/logprob/user_bias"
NAME = st.lists(st.sampled_from([*"aA=,./ :é😀", "..", "ci_low", "x" * 55]), max_size=4).map("".join)


@pytest.fixture(scope="module")
def store(tmp_path_factory, recorded):
    """Making its tables takes seconds, so the tests share it. The command is the first to import MLflow."""
    folder = tmp_path_factory.mktemp("stores") / "my store"
    done = CliRunner().invoke(main, ["export", str(recorded), "--to", "mlflow", "--out", str(folder)])
    assert (done.exit_code, done.stdout) == (0, f"sqlite:///{folder}/mlflow.db\n"), done.output
    assert [path.name for path in folder.parent.rglob("*")] == ["my store", "mlflow.db"]
    return folder


@pytest.fixture
def client(store):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{store}/mlflow.db")


def runs(client, experiment):
    found = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert len({run.info.run_name for run in found}) == len(found)
    return {run.info.run_name: run for run in found}


def test_each_model_is_a_run_and_a_flagged_number_has_its_own_key(client, recorded):
    found = runs(client, "rolebias")
    assert {name: run.info.status for name, run in found.items()} == dict.fromkeys(
        ("acme/low", "even", "=1+1"), "FINISHED"
    )
    numbers, row = (
        found["acme/low"].data.metrics,
        metric(read_metrics(recorded), "user_bias", model="acme/low"),
    )
    assert [numbers[BIAS + end] for end in ("", ".ci_low", ".ci_high")] == [
        row[name] for name in ("value", "ci_low", "ci_high")
    ]
    by_domain = [value for key, value in numbers.items() if "/domain." in key and key.endswith("/user_bias")]
    assert sorted(by_domain) == pytest.approx([-2.05, -1.95])
    flagged = found["=1+1"].data.metrics
    assert BIAS not in flagged
    assert (flagged[f"{BIAS}.flagged"], flagged[f"{BIAS}.flagged.few_items"]) == (pytest.approx(2), 1)


def test_checkpoints_make_a_curve_and_exporting_again_adds_only_what_is_missing(
    cli, client, store, checkpoints, monkeypatch
):
    def export(*options, status=0):
        place = ("--out", f"sqlite:///{store}/mlflow.db", "--experiment", "steps", "--domain", "all")
        return cli("export", checkpoints, "--to", "mlflow", *place, *options, status=status).stderr

    def fail_on_numbers(self, run_id, metrics=(), **rest):
        if metrics:
            raise ConnectionError("gone")

    with monkeypatch.context() as patch:
        patch.setattr(type(client), "log_batch", fail_on_numbers)
        assert "completes the export" in export("--metric", "dds", status=1)
    assert [run.info.status for run in runs(client, "steps").values()] == ["FAILED"]
    export("--metric", "dds")
    assert "It had 3 of them already" in export("--metric", "dds", "--metric", "dds_soft")
    found = runs(client, "steps")
    assert sorted(found) == ["checkpoint-1000", "checkpoint-200", "run"]
    assert {run.info.status for run in found.values()} == {"FINISHED"}
    for name in ("dds", "dds_soft"):
        curve = client.get_metric_history(
            found["run"].info.run_id, f"deference/claims/logprob/{name}.flagged"
        )
        rows = [
            metric(read_metrics(checkpoints), name, model=str(checkpoints.parent / f"run/checkpoint-{step}"))
            for step in (200, 1000)
        ]
        assert sorted((p.step, p.value) for p in curve) == [(200, rows[0]["value"]), (1000, rows[1]["value"])]
    assert found["checkpoint-200"].data.params["step"] == "200"
    assert checkpoints.parent.name.encode() not in (store / "mlflow.db").read_bytes()


@settings(max_examples=40)
@given(st.lists(st.tuples(NAME, NAME, NAME, NAME), min_size=1, max_size=4))
def test_every_number_has_a_key_of_its_own_that_mlflow_takes(store, drawn):
    from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, _validate_metric_name

    rows = {
        ("s", "p", "logprob", variant, None, change(domain), "balanced", change(level), name)
        for variant, domain, level, name in drawn
        for change in (str, str.upper, lambda text: text.replace("=", "."), lambda text: f"{text} ")
    }
    keys = keys_of(pl.DataFrame(list(rows), PLACE, orient="row")).values()
    assert len({key.casefold() for key in keys}) == len(rows)
    for key in keys:
        _validate_metric_name(key)
        assert len(f"{key}.flagged.no_neutral_judge") <= MAX_ENTITY_KEY_LENGTH
        assert not [other for other in keys if other.startswith(f"{key}/")]


def test_what_is_not_a_present_store_is_left_alone(cli, store, recorded, tmp_path):
    shutil.copy(store / "mlflow.db", "older.db")
    for name, change in {
        "older.db": "drop table spans; update alembic_version set version_num = '451aebb31d03'",
        "other.db": "create table mine (x)",
    }.items():
        with closing(sqlite3.connect(name)) as database:
            database.executescript(change)
    Path("text.db").write_text("mine, and no database")
    Path("mlruns/0").mkdir(parents=True)
    Path("mlruns/0/meta.yaml").touch()
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for out, cause in {
        "older.db": "out-of-date database schema",
        "other.db": "not MLflow's",
        "text.db": "not a database",
        "text.db/below": "is not a folder",
        "mlruns": "old file stores",
        "127.0.0.1:5000": "Start it with http://",
        "what?": "would misread",
        "nonsense://x": "Check --out",
    }.items():
        assert cause in cli("export", recorded, "--to", "mlflow", "--out", out, status=2).stderr
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_refusal_shows_no_password_and_telemetry_is_off(cli, store, recorded):
    telemetry_off = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            telemetry_off.append(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))
            self.send_error(401, "hunter@2 is wrong")

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        host = f"127.0.0.1:{server.server_port}"
        try:
            done = cli(
                "export", recorded, "--to", "mlflow", "--out", f"http://me:hunter%402@{host}", status=2
            )
        finally:
            server.shutdown()
    assert f"cannot open http://{host}" in done.stderr
    assert "401" in done.stderr
    assert "hunter" not in done.output
    assert set(telemetry_off) == {"true"}


def test_a_missing_extra_is_named(cli, recorded, monkeypatch):
    monkeypatch.setattr("rolebias.report.export.mlflow_store.find_spec", lambda name: None)
    refusal = cli("export", recorded, "--to", "mlflow", "--out", "store", status=2)
    assert "pip install 'rolebias[mlflow]'" in refusal.stderr
