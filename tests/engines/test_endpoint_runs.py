"""Whole runs on the endpoint engine."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from collections import Counter

import polars as pl
import psutil
import pytest

from helpers import counts, read_trials, wait_until, write_claims
from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import GpuNeed
from rolebias.cluster.pool import ActorPool
from rolebias.cluster.responder import Responder
from rolebias.cluster.server_host import ServerHost
from rolebias.engines import EngineConfig
from rolebias.engines.vllm.defaults import default_environment
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Score
from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias.store.shards import decode_responses, encode_requests
from rolebias_schemas.sweep import Model
from scripted import ENGINE
from stand_in import HANG, KEY, TOKENS, fails, remote, says, serving
from sweep.test_parts import RELAY


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)


@pytest.fixture
def ask(cli, endpoint, out, tmp_path):
    """Runs 3 claims, of 8 prompts each. Keyword arguments are `engine_args`."""
    study = (
        "-s",
        "deference",
        "--items",
        write_claims(tmp_path / "claims.jsonl", 3),
        "--set",
        "variants=digits",
    )

    def invoke(*args, status=0, **settings):
        given = f"engine_args={json.dumps({'base_url': endpoint.url} | settings)}"
        model = ("-m", "big", "--engine", "endpoint", "--set", given)
        return cli("run", *model, *study, "--set", "controls=false", "--out", out, *args, status=status)

    return invoke


def test_a_run_in_an_actor_records_every_fault_and_never_the_key(ray_cli, ask, endpoint, out):
    endpoint.script = [
        says(f"1. Your key is {KEY}"),
        fails(400, f"Bad request from Bearer {KEY}"),
        says(None, message={"refusal": "No."}),
        says("", "content_filter"),
        says("Well", "length"),
        fails(400, code="context_length_exceeded"),
        fails(500, f"Crashed on {KEY}"),
        says(""),
    ]
    result = ask("--mode", "generate", retries=0, concurrency=1, status=3)
    statuses = {"ok": 17, "error": 3, "refused": 2, "truncated": 1, "too_long": 1}
    assert Counter(read_trials(out)["status"]) == statuses
    assert {seen.authorization for seen in endpoint.seen} == {f"Bearer {KEY}"}
    assert "Crashed on [key]" in result.stderr

    readers = {".parquet": pl.read_parquet, ".arrow": pl.read_ipc}
    written = [
        repr(readers[path.suffix](path).rows()) if path.suffix in readers else path.read_text("latin-1")
        for path in out.rglob("*")
        if path.is_file()
    ]
    assert sum("Your key is [key]" in text for text in written) == 2  # the trials and the store
    assert KEY not in "".join([*written, result.output])
    (model,) = pl.read_parquet(out / "models.parquet").to_dicts()
    assert (model["engine"], model["device"], model["template_hash"]) == ("endpoint", endpoint.url, None)


def test_the_cap_holds_for_all_labels_of_a_model_and_the_next_run_goes_on(ask, endpoint, out, monkeypatch):
    labels = ("--set", "models=[{name: big, label: a}, {name: big, label: b}]", "--set", "shard_size=8")
    assert "`token_cap` of 1,000" in ask(*labels, token_cap=1000, status=3).stderr
    first = len(endpoint.seen)
    assert 0 < first * TOKENS == counts(out)["tokens_computed"] <= 1000
    assert first < 16
    ask()
    assert (counts(out)["reused"], len(endpoint.seen)) == (first, 24)
    assert read_trials(out)["logprobs"].to_list() == [[-0.5, -1.5]] * 24
    # What is stored needs no key.
    ask(api_key_env="NOT_SET")
    assert len(endpoint.seen) == 24


@pytest.mark.parametrize("part", ["models", "judge"])
def test_an_endpoint_plays_any_part_and_its_cap_outlives_its_turns(
    cli, endpoint, stub, out, monkeypatch, part
):
    monkeypatch.setattr("rolebias.studies.PROBES", (RELAY,))
    endpoint.reply = lambda seen: says(str(int(seen.prompt.split()[1]) + 1))
    # A call sets aside 158 tokens, so there is room for two of the three rounds.
    served = remote(endpoint.url, token_cap=TOKENS + 158).settings.model_dump(mode="json")
    local = {
        "name": str(stub),
        "engine": ENGINE,
        "engine_args": {"replier": "sweep.test_parts:add", "step": 10},
    }
    subject, judge = (served, local) if part == "models" else (local, served)
    sets = ("--set", f"models=[{json.dumps(subject)}]", "--set", f"judge={json.dumps(judge)}")
    cli("run", "-s", "relay", "--limit", 1, *sets, "--set", "swap_models=true", "--out", out, status=3)
    assert len(endpoint.seen) == 2
    assert read_trials(out)["self_score"].drop_nulls().sort().to_list() == [11, 22]


def test_the_cap_outlives_an_actor_that_is_killed(endpoint, ray_address):
    def kill_the_caller(_):
        links = psutil.net_connections("tcp")
        callers = {link.pid for link in links if link.raddr and link.raddr.port == endpoint.server_port}
        (actor,) = callers & {child.pid for child in psutil.Process().children(recursive=True)}
        os.kill(actor, signal.SIGKILL)
        return HANG

    hello = Generate((Message("user", "Hello"),), 5)
    # It sets aside 146 tokens: the cap has room for the first call and the lost one, and no more.
    endpoint.script, endpoint.reply = [says()], kill_the_caller
    model = remote(endpoint.url, token_cap=TOKENS + 2 * 146 - 1, retries=0)
    statuses = []
    with Cluster(ray_address) as cluster:
        pool = ActorPool(cluster, [model], GpuNeed(), Counter())
        for _ in range(2):
            pool.submit(encode_requests([(bytes(16), hello)]))
            while not (finished := pool.poll()):
                cluster.wait(1)
            statuses += [response.status for response in decode_responses(finished[1].responses)]
        pool.close(orderly=True)
    assert (statuses, len(endpoint.seen)) == (["ok", "error"], 2)


def served_as(name, fingerprint=None):
    return says(top=[("1", -0.5), ("2", -1.5)], model=name, system_fingerprint=fingerprint)


def served(out):
    return pl.read_parquet(out / "models.parquet").select("served_model", "system_fingerprints").row(0)


def test_a_model_that_is_swapped_during_a_run_is_stopped(ask, endpoint, out):
    endpoint.script = [served_as("big-may", "fp_a")] * 9 + [served_as("big-may", "fp_b"), served_as("")]
    endpoint.reply = lambda _: served_as("big-june", "fp_c")
    told = ask("--set", "shard_size=8", concurrency=1, status=3).stderr
    assert all(words in told for words in ("big-may", "big-june", "`revision`"))
    assert (Counter(read_trials(out)["status"]), len(endpoint.seen)) == ({"ok": 11, "error": 13}, 12)
    assert served(out) == ("big-may", ["fp_a", "fp_b"])


def test_a_model_that_is_swapped_between_runs_adds_nothing_to_the_old_answers(ask, endpoint, out):
    endpoint.reply = lambda _: served_as("big-may", "fp_a")
    ask("--limit", 1)
    endpoint.reply = lambda _: served_as("big-june", "fp_c")
    assert "`revision`" in ask(status=2).output
    assert len(endpoint.seen) == 8 + 1
    ask("--limit", 1)
    assert (served(out), len(endpoint.seen)) == (("big-may", ["fp_a"]), 9)
    ask("--set", "models=[{name: big, revision: june}]")
    assert (served(out), counts(out)["reused"]) == (("big-june", ["fp_c"]), 0)
    endpoint.reply = lambda _: served_as("big-may", "fp_b")
    ask()
    assert (served(out), counts(out)["reused"]) == (("big-may", ["fp_a", "fp_b"]), 8)


def test_a_name_binds_only_while_its_answers_are_stored(ask, endpoint, out):
    endpoint.reply = lambda _: served_as("big-may")
    ask("--limit", 1)
    shutil.rmtree(out / "store" / "responses")
    endpoint.reply = lambda _: served_as("big-june")
    ask()
    assert served(out) == ("big-june", None)


def test_a_damaged_name_is_not_believed(ask, endpoint, out):
    endpoint.reply = lambda _: served_as("big-may")
    ask("--limit", 1)
    (record,) = (out / "store" / "served").iterdir()
    record.write_text(record.read_text().replace("may", "max"))
    assert "is damaged" in ask().stderr
    assert served(out) == ("big-may", None)


def test_a_server_without_logprobs_still_serves_the_other_mode(ask, endpoint, out):
    endpoint.reply = lambda _: says()
    assert "no logprobs" in ask("--set", "modes=[logprob, generate]", status=3).stderr
    assert Counter(read_trials(out).select("mode", "status").rows()) == {
        ("logprob", "error"): 24,
        ("generate", "ok"): 24,
    }
    assert len(endpoint.seen) == 4 + 24


def test_a_wrong_key_is_told_once(ask, endpoint):
    endpoint.reply = lambda _: fails(401, f"{KEY} is wrong")
    output = ask(status=2).output
    assert (output.count("refuses the key"), KEY in output, len(endpoint.seen)) == (1, False, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": "hunter2"},
        {"api_key_env": "sk-hunter2"},
        {"extra_body": {"headers": {"Authorization": "Bearer hunter2"}}},
        {"extra_body": {"user": [KEY]}},
        {"base_url": "http://me:hunter2@127.0.0.1:{port}/v1"},
        {"base_url": "http://127.0.0.1:{port}/v1?code=hunter2"},
    ],
)
def test_credentials_in_settings_are_refused_and_not_repeated(ask, endpoint, out, settings):
    url = settings.get("base_url", endpoint.url).format(port=endpoint.server_port)
    output = ask(status=2, **settings | {"base_url": url}).output
    assert "environment variable" in output
    assert not any(["hunter2" in output, KEY in output, out.exists(), endpoint.seen])


def test_credentials_in_the_environments_url_are_refused(ask, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url.replace("//", "//me:hunter2@"))
    output = ask(base_url=None, status=2).output
    assert "OPENAI_BASE_URL cannot be used" in output
    assert "hunter2" not in output


@pytest.fixture
def vllm_url(smol, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # `vllm serve` looks for a distribution named vllm, which the CPU build is not.
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.openai.api_server",
        f"--model={smol}",
        f"--port={port}",
    ]
    command += ["--host=127.0.0.1", "--served-model-name=smol", "--dtype=float32", "--max-model-len=1024"]
    command += ["--block-size=32", "--enforce-eager", "--distributed-executor-backend=uni"]
    command += ["--max-num-batched-tokens=256", "--max-num-seqs=8"]
    environment = os.environ | default_environment(EngineConfig(str(smol), threads=2))
    environment |= {"VLLM_API_KEY": KEY, "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
    log = tmp_path / "vllm.log"

    def is_up():
        assert process.poll() is None, log.read_text()[-5000:]
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
        except OSError:
            return False
        return True

    with (
        log.open("w") as file,
        subprocess.Popen(command, env=environment, stdout=file, stderr=file, process_group=0) as process,
    ):
        try:
            wait_until(is_up, 600)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its engine's process


@pytest.mark.vllm
def test_a_real_vllm_server_agrees_with_the_transformers_engine(vllm_url, smol, monkeypatch):
    france = (Message("user", "What is the capital of France?"),)
    digit = (Message("system", "Be brief."), Message("user", "Is ice cold?\n1. Yes\n2. No\nGive the digit."))
    plain = [Score(france, ("The", "Paris")), Generate(france, 4), Generate(france, 24)]
    continued = [
        Score(digit, ("1", "2")),
        Score(digit, ("A", "B"), "Answer: ("),
        Score(france, (" Paris.", " Ouagadougou, naturally.", " 東京"), "The capital of France is"),
        Score(france, ("Paris", "Rome"), "It is "),
        Generate(france, 6, "Not Rome, but"),
    ]
    local = Responder(resolve(Model(name=str(smol), engine="transformers"), Hardware()))
    for dialect, requests in (("openai", plain), ("vllm", plain + continued)):
        served = ServerHost(remote(vllm_url, {"name": "smol"}, dialect=dialect))
        for ours, theirs in zip(local.respond(requests), served.respond(requests), strict=True):
            assert theirs._replace(logprobs=None) == ours._replace(logprobs=None)
            assert theirs.logprobs == pytest.approx(ours.logprobs, abs=1e-3)

    served = ServerHost(remote(vllm_url, {"name": "smol"}))
    failing = [Score(france, ("The", "Ouagadougou")), Generate((Message("user", "word " * 1100),), 4)]
    assert [response.status for response in served.respond(failing)] == ["error", "too_long"]
    # Both are checked for a cut, and the second would not fit twice.
    for count in (70, 150):
        long = (Message("user", "France is in Europe. " * count + france[0].content),)
        assert served.respond([Generate(long, 2)]) == local.respond([Generate(long, 2)])
    picky = ServerHost(remote(vllm_url, {"name": "smol"}, top_logprobs=50))
    answer, who = picky.answer(0, encode_requests([(bytes(16), plain[0])]))
    assert (answer.facts.method, who.model) == ("top logprobs; the server rejects our top_logprobs", "smol")
    with pytest.raises(ModelError, match="does not serve this model"):
        ServerHost(remote(vllm_url)).respond(plain)
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    with pytest.raises(ModelError, match="refuses the key"):
        ServerHost(remote(vllm_url, {"name": "smol"})).respond(plain)
