"""Schedules on a real Prefect server, and the webhook that hears of failures."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

import tiny
from helpers import counts, read_metrics, wait_until, write_claims
from rolebias.store.folder import OutputFolder
from scripted import ENGINE

SECRET = "T0SECRETPATH"
NIGHTLY = ("--cron", "0 2 * * *")
MARKUP = "<!channel> [x](http://x) `a`"
BROKEN = {"name": "stub", "label": MARKUP, "engine_args": {"fault": "load"}}


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.login = self.headers["Authorization"]
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.heard, server.statuses = [], []
        monkeypatch.setenv(
            "ROLEBIAS_FAILURE_WEBHOOK", f"http://me:p%40ss@127.0.0.1:{server.server_port}/{SECRET}"
        )
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(prefect_url):
    from prefect import get_client

    with get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def write_sweep(tmp_path, stub):
    """Named for its test, so that each has a deployment of its own."""
    write_claims(tmp_path / "claims.jsonl", 3)

    def write(*models, **settings):
        path = tmp_path / f"{tmp_path.name}.yaml"
        studies = [{"name": "deference", "items": "claims.jsonl"}]
        sweep = {"models": list(models or ["stub"]), "studies": studies, "engine": ENGINE, "out": "out"}
        path.write_text(yaml.safe_dump(sweep | settings))
        return path

    return write


@pytest.fixture
def schedule(cli, client):
    def register(*args):
        return client.read_deployment_by_name(cli("schedule", *args).stdout.strip())

    return register


def belonging_to(flow_run):
    from prefect.client.schemas.filters import FlowRunFilter

    return FlowRunFilter(id={"any_": [flow_run.id]})


def test_scheduling_again_replaces_the_schedule(cli, schedule, client, write_sweep, tmp_path):
    sweep = write_sweep()
    first = schedule(sweep.name, *NIGHTLY)
    second = schedule(sweep, "--cron", "30 3 * * 1", "--timezone", "Asia/Tokyo", "--pool", "gpus")
    assert (first.id, first.name, first.work_pool_name) == (second.id, sweep.stem, "rolebias")
    assert [(s.schedule.cron, s.schedule.timezone) for s in second.schedules] == [
        ("30 3 * * 1", "Asia/Tokyo")
    ]
    assert client.read_work_pool(second.work_pool_name).type == "process"
    assert first.parameters["file"] == str(sweep)

    said = cli("schedule", sweep, *NIGHTLY, "--name", "other", "--out", "elsewhere").stderr
    assert "02:00 (UTC)" in said
    assert f"paths: {tmp_path}/elsewhere, {tmp_path}/claims.jsonl, {tmp_path}/stub" in said
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--cron", "nightly"), "--cron 'nightly' names no time"),
        (("--cron", "0 25 * * *"), "names no time"),
        (("--cron", "0 2 31 2 *"), "names no time"),
        (("--cron", ""), "names no time"),
        ((*NIGHTLY, "--timezone", "Mars/Olympus"), "no such time zone"),
        ((*NIGHTLY, "--name", "a/b"), "Change --name or --pool"),
        ((*NIGHTLY, "--pool", "a/b"), "Change --name or --pool"),
        ((*NIGHTLY, "--set", "studies=deferance"), "Did you mean 'deference'?"),
        ((*NIGHTLY, "--set", "items=/no/such.csv"), "/no/such.csv"),
        ((*NIGHTLY, "--set", "items=claims.jsonl"), "A worker will not find claims.jsonl"),
    ],
)
def test_a_bad_schedule_registers_nothing(cli, client, write_sweep, args, message):
    before = len(client.read_deployments())
    assert message in cli("schedule", write_sweep(), *args, status=2).stderr
    assert len(client.read_deployments()) == before


@pytest.mark.parametrize(
    ("url", "message"), [(None, "needs a standing Prefect server"), ("http://127.0.0.1:1/api", "not answer")]
)
def test_a_schedule_needs_a_server(cli, write_sweep, url, message):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: url}):
        assert message in cli("schedule", write_sweep(), *NIGHTLY, status=2).stderr


def test_runs_do_not_overlap_and_a_dead_one_does_not_block_for_ever(
    schedule, client, write_sweep, monkeypatch
):
    from prefect.states import Pending

    def starts():
        """As a worker asks. This one then dies, and never ends its run."""
        flow_run = client.create_flow_run_from_deployment(deployment.id)
        return client.set_flow_run_state(flow_run.id, Pending()).state.is_pending()

    deployment = schedule(write_sweep(), *NIGHTLY)
    assert [starts(), starts()] == [True, False]
    monkeypatch.setattr("rolebias_flows.deployment._LONGEST_HOLD_SECONDS", 0.2)
    schedule(write_sweep(), *NIGHTLY)
    wait_until(starts)


def test_each_run_reads_the_file_again_and_scores_what_changed(schedule, write_sweep, out, tmp_path, webhook):
    from rolebias_flows.scheduled import sweep

    parameters = schedule(write_sweep(), *NIGHTLY).parameters

    def computed():
        assert sweep(**parameters, return_state=True).is_completed()
        return counts(out)["computed"]

    assert [computed(), computed()] == [36, 0]
    tiny.write_stub(tmp_path / "new", weights=1.0)
    write_sweep("stub", "new")
    assert computed() == 36
    tiny.write_stub(tmp_path / "stub", weights=2.0)
    assert computed() == 36
    assert len(OutputFolder(out).history()) == 3
    assert webhook.heard == []

    write_sweep(limit=0)
    state = sweep(**parameters, return_state=True)
    assert state.is_failed()
    assert "limit cannot be 0" in state.message
    assert [(body["kind"], body["reason"]) for body in webhook.heard] == [("bad_input", state.message)]


def test_a_worker_without_the_file_runs_the_sweep_and_reports_its_failure(
    schedule, client, write_sweep, out, webhook, ray_address, tmp_path
):
    from prefect.client.schemas.filters import LogFilter

    sweep = write_sweep({"name": "stub", "label": "*good*"}, BROKEN, engine_args={"noise": 1})
    deployment = schedule(sweep, *NIGHTLY, "--pool", "test", "--set", f"ray_address={ray_address}")
    sweep.unlink()
    flow_run = client.create_flow_run_from_deployment(deployment.id)
    command = [Path(sys.executable).with_name("prefect"), "worker", "start", "--pool", "test", "--run-once"]
    worker = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=600, env=os.environ)
    printed = worker.stdout + worker.stderr

    state = client.read_flow_run(flow_run.id).state
    assert state.is_failed(), printed
    assert "these weights are corrupt" in state.message
    (body,) = webhook.heard
    assert (body["kind"], body["out"], list(body["failed_models"])) == ("partly_failed", str(out), [MARKUP])

    (artifact,) = client.read_artifacts(flow_run_filter=belonging_to(flow_run))
    (row,) = json.loads(artifact.data)
    (headline,) = read_metrics(out).filter("headline").to_dicts()
    assert (row["model"], row["metric"], row["n_items"]) == ("` *good* `", "dds", 3)
    assert row["value"] == pytest.approx(headline["value"], abs=1e-4)

    logged = "\n".join(
        line.message for line in client.read_logs(LogFilter(flow_run_id={"any_": [flow_run.id]}))
    )
    assert "Running the copy that was registered" in logged
    assert SECRET not in printed + logged + deployment.model_dump_json()
    assert not [path for path in out.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_a_plain_run_tells_the_webhook_what_failed_and_why(cli, client, write_sweep, webhook, out):
    def told(sweep, *args, status):
        cli("run", sweep, *args, status=status)
        heard, webhook.heard = webhook.heard, []
        return heard

    (body,) = told(write_sweep(time_limit_seconds=1e-9), status=143)
    assert (body["kind"], list(body["failed_models"])) == ("stopped", ["stub"])
    assert told(write_sweep(), status=0) == []
    assert told(write_sweep(limit=0), "--dry-run", status=2) == []

    (body,) = told(write_sweep(limit=0), status=2)
    assert (body["kind"], body["failed_models"]) == ("bad_input", {})
    assert "limit cannot be 0" in body["reason"]
    assert webhook.login == "Basic bWU6cEBzcw=="

    (body,) = told(write_sweep(BROKEN, "no/model"), status=2)
    assert (body["kind"], list(body["failed_models"])) == ("bad_input", [MARKUP, "no/model"])

    (body,) = told(write_sweep("stub", BROKEN), status=3)
    assert (body["kind"], body["out"]) == ("partly_failed", str(out))
    assert "these weights are corrupt" in body["failed_models"][MARKUP]
    assert "&lt;!channel&gt;" in body["text"]
    assert client.read_flow_runs(sort="START_TIME_DESC", limit=1)[0].state.is_failed()

    (body,) = told(write_sweep(engine_args={"poison": ["Question 1", "nan"]}), status=3)
    assert (body["reason"], body["failed_models"]) == ("12 of 36 requests failed. The rest is published.", {})


@pytest.mark.parametrize(
    ("statuses", "calls", "warning"),
    [([503], 2, None), ([503] * 9, 3, "status 503"), ([404], 1, "status 404"), ([302], 1, "status 302")],
)
def test_a_webhook_is_tried_again_only_while_that_may_help(
    cli, webhook, monkeypatch, statuses, calls, warning
):
    monkeypatch.setattr("rolebias_flows.webhook._PAUSE_SECONDS", 0)
    webhook.statuses = list(statuses)
    said = cli("run", "absent.yaml", status=2).stderr
    assert len(webhook.heard) == calls
    assert warning in said if warning else "webhook" not in said
    assert SECRET not in said


@pytest.mark.parametrize(
    "url", ["{}", "file:///{}", "http://127.0.0.1:1/{}", "http://127.0.0.1:1/{} é", "http://[{}"]
)
def test_a_broken_webhook_changes_no_status_and_stays_secret(cli, monkeypatch, url):
    monkeypatch.setattr("rolebias_flows.webhook._PAUSE_SECONDS", 0)
    monkeypatch.setenv("ROLEBIAS_FAILURE_WEBHOOK", url.format(SECRET))
    monkeypatch.setenv("no_proxy", "*")
    said = cli("run", "absent.yaml", status=2).stderr
    assert "The webhook in ROLEBIAS_FAILURE_WEBHOOK was not told" in said
    assert SECRET not in said


def test_a_key_in_an_unexpected_error_reaches_no_state_on_the_server(cli, client, write_sweep, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", SECRET)

    def crash(*_):
        raise ValueError(f"the hub refused {SECRET}")

    monkeypatch.setattr("rolebias.sweep.run.analyse", crash)
    with pytest.raises(RuntimeError, match=r"ValueError: the hub refused \[key\]"):
        cli("run", write_sweep())

    def told():
        runs = (*client.read_flow_runs(), *client.read_task_runs())
        return [
            run.state.message for run in runs if run.state and "the hub refused" in (run.state.message or "")
        ]

    wait_until(lambda: len(told()) == 2)  # the task's and the flow's
    assert SECRET not in str(told())
