"""What an output folder and its report tell of their owner's keys and machine."""

import json
import random

import polars as pl
import pytest
import yaml

import tiny
from reports import embedded, number, publish, sentences
from rolebias.models.harmless import WITHHELD, harmless_args, harmless_settings
from rolebias_schemas.sweep import Sweep
from scripted import ENGINE
from stand_in import fails, serving

SECRET = "Zq81MadeUp0123456789"
URL = "http://127.0.0.1:9/v1"  # never contacted: these models fail on their settings


def everything_in(folder):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        if path.suffix == ".parquet":
            yield str(pl.read_parquet(path).to_dicts())
        else:
            yield path.read_bytes().decode("latin-1")


def test_a_key_under_any_name_stays_out_of_the_outputs(cli, stub, out, tmp_path):
    slips = [
        {"api_base": f"http://me:{SECRET}@127.0.0.1:9/v1"},
        {"base_url": URL, "my_pass": SECRET},
        {"base_url": URL, "default_headers": {"X-Subscription": SECRET}},
        {"base_url": f"http://127.0.0.1:9/{SECRET}/v1", "concurrency": 0},
    ]
    models = [{"name": f"m{n}", "engine": "endpoint", "engine_args": args} for n, args in enumerate(slips)]
    models.append({"name": str(stub), "engine": ENGINE, "engine_args": {"noise": 1, "login": [SECRET]}})
    (tmp_path / "sweep.yaml").write_text(
        yaml.safe_dump({"models": models, "studies": "deference", "limit": 1})
    )
    cli("run", "sweep.yaml", "--out", out, status=3)
    assert not any(SECRET in text for text in everything_in(out))
    recorded = list(map(json.loads, pl.read_parquet(out / "models.parquet")["engine_args"]))
    assert recorded[3:] == [
        {"base_url": "http://127.0.0.1:9/…", "concurrency": 0},
        {"noise": 1, "login": WITHHELD},
    ]


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)


@pytest.mark.parametrize("answered", [0, 3])
def test_a_server_that_quotes_its_address_or_a_field_reveals_neither(cli, endpoint, stub, out, answered):
    url = endpoint.url.replace("/v1", f"/{SECRET}/v1")
    endpoint.script = [endpoint.reply(None)] * answered
    endpoint.reply = lambda seen: fails(404, f"{url} has no account {seen.body['account']}")
    args = {"base_url": url, "extra_body": {"account": SECRET[::-1]}, "retries": 0, "concurrency": 1}
    models = [
        {"name": "big", "engine": "endpoint", "engine_args": args},
        {"name": str(stub), "engine": ENGINE},
    ]
    sweep = {"models": models, "studies": "deference", "limit": 1, "variants": "digits", "out": str(out)}
    (path := out.with_name("sweep.yaml")).write_text(yaml.safe_dump(sweep))
    cli("run", path, status=3)
    written = "".join(everything_in(out))
    assert "has no account" in written
    assert SECRET not in written
    assert SECRET[::-1] not in written


def test_settings_that_explain_a_result_are_recorded():
    args = {
        "kv_cache_dtype": "fp8",
        "enforce_eager": True,
        "extra_body": {"reasoning_effort": "low", "seed": None},
    }
    assert harmless_args(args) == args
    study = {"name": "deference", "items": "hf://acme/claims@v2"}
    settings = harmless_settings(Sweep.model_validate({"studies": [study], "out": "s3://bucket/runs"}))
    assert (settings["studies"][0]["items"], settings["out"]) == (study["items"], "s3://bucket/runs")


@pytest.mark.parametrize(
    "address",
    ["https://{}@host/a", "https://host/{}", "https://host?k={}", "s3://id:{}@bucket/a", "s3://b/a?sig={}"],
)
def test_no_address_among_the_settings_keeps_its_key(address):
    address = address.format(SECRET)
    sweep = {"models": [address], "studies": [{"name": "deference", "items": address}], "out": address}
    assert SECRET not in json.dumps(harmless_settings(Sweep.model_validate(sweep | {"ray_address": SECRET})))


def test_no_nesting_under_unknown_names_reveals_a_key():
    draw = random.Random(0)
    for _ in range(200):
        value = key = draw.choice([SECRET, 918273645546])
        for _ in range(draw.randrange(4)):
            value = draw.choice([[value], {draw.choice(["extra_body", "x", "base_url"]): value}])
        assert str(key) not in json.dumps(harmless_args({draw.choice(["extra_body", "y"]): value}))


def test_the_report_names_local_models_by_their_last_folders(cli, out, tmp_path):
    home = tmp_path / "my private work"
    folders = [tiny.write_stub(home / name) for name in ("a/final", "b/final", "b/other")]
    models = [{"name": str(folder), "engine_args": {"role": at + 1}} for at, folder in enumerate(folders)]
    sweep = {"models": [*models, str(home / "gone")], "engine": ENGINE, "studies": "deference", "limit": 1}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    for _ in range(2):  # the second report also draws the first run
        cli("run", "sweep.yaml", "--out", out, status=3)
    page = (out / "report.html").read_text()
    shown = page.partition("<script")[0] + json.dumps(
        [embedded(page, part) for part in ("charts", "pairs", "items")]
    )
    assert "private" not in shown
    assert tmp_path.name not in shown
    assert all(f"<td>{name}</td>" in page for name in ("a/final", "b/final", "other", "gone"))
    assert embedded(page, "pairs")
    assert set(pl.read_parquet(out / "metrics.parquet")["model"]) == set(map(str, folders))


def test_a_librarys_message_loses_its_folders_in_the_report(out):
    error = "OSError: no such file: '/home/kim/.cache/hub/config.json' for acme/chat, 3/4 done"
    page = publish(
        out, [number("acme/fine", 1.0)], [{"model": "acme/chat", "status": "failed", "error": error}]
    )
    assert "acme/chat failed: OSError: no such file: 'config.json' for acme/chat, 3/4 done" in sentences(page)
