"""JSON logs, and keys that must reach neither logs nor outputs."""

import json
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolebias._util.redaction import redact
from rolebias.errors import brief
from scripted import ScriptedEngine

TOKEN = "hf_" + "Zq7" * 11
ODD_TOKEN = "of no known shape 5521"
SWEEP = ("-s", "deference", "--limit", 1)


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


@given(st.text("aZ_ .\né", max_size=9), st.integers(0, 400), st.sampled_from(" \n\"'=:/"))
def test_no_piece_of_a_token_survives_wherever_a_message_is_cut(text, padding, separator):
    message = brief(ValueError(f"{text}{'.' * padding}{separator}{TOKEN}{text}"))
    assert "Zq7" not in message


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("{'authorization': 'Bearer abc.123-def'}", "{'authorization': 'Bearer [key]'}"),
        ("https://me:pw@example.org/a@v1", "https://[key]@example.org/a@v1"),
        ("/a?X-Amz-Signature=f00&Expires=1&token=t", "/a?X-Amz-Signature=[key]&Expires=1&token=[key]"),
        ("hf://me/quiz@v1, hf_hub_download, false, Bearer authentication", None),
        ("me/task-specific-model-with-a-name-that-goes-on-and-on", None),
    ],
)
def test_keys_are_known_by_their_shape_and_other_text_stays(monkeypatch, text, safe):
    monkeypatch.setenv("SOME_API_KEY", "false")
    assert redact(text) == (safe or text)


@pytest.mark.parametrize("place", ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "file"])
def test_a_key_that_an_engine_quotes_reaches_no_output(run, stub, out, tmp_path, monkeypatch, place):
    if place == "file":
        (tmp_path / "token").write_text(ODD_TOKEN + "\n")
        monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    else:
        monkeypatch.setenv(place, ODD_TOKEN)
    load = ScriptedEngine.__init__

    def refuse(engine, config):
        if config.dtype == "float16":
            raise RuntimeError(f"refused {ODD_TOKEN} and {TOKEN}")
        load(engine, config)

    monkeypatch.setattr(ScriptedEngine, "__init__", refuse)
    sets = ("--set", "models.1.label=bad", "--set", "models.1.dtype=float16")
    said = run("-m", stub, *SWEEP, *sets, status=3).output
    error = pl.read_parquet(out / "models.parquet")["error"].drop_nulls().item()
    assert all("refused [key] and [key]" in text for text in (said, error))
    written = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    assert not [key for key in (TOKEN, ODD_TOKEN) for data in written if key.encode() in data]


def test_json_logs_hold_errors_too(run, cli, monkeypatch):
    result = run(*SWEEP, "--log-format", "json")
    assert "dds" in result.stdout
    assert all(line.keys() >= {"time", "level", "logger", "message"} for line in objects(result.stderr))
    assert "Results are in" in objects(result.stderr)[-1]["message"]
    monkeypatch.setenv("ROLEBIAS_LOG_FORMAT", "json")
    for args, cause in ((["-s", "no\nsuch", "-m", "a/b"], "such"), (["--limit", "0"], "--limit")):
        (line,) = (each for each in objects(cli("run", *args, status=2).stderr) if each["level"] != "info")
        assert (line["level"], cause in line["message"]) == ("error", True)


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_crash_and_other_libraries_keep_to_the_format_and_show_no_key(form):
    script = f"""
import logging, sys, warnings
from rolebias._util import logs
logs.set_up({form!r})
token = sys.argv[1]
logging.getLogger("other").warning("sent %s", token)
warnings.warn("old")
print("\\r 50%|##  |", end="", file=sys.stderr)
print("\\r100%|####|", file=sys.stderr)
raise RuntimeError("outer") from ValueError(token)
"""
    done = subprocess.run([sys.executable, "-c", script, TOKEN], capture_output=True, text=True)
    assert (done.returncode, TOKEN in done.stderr) == (1, False)
    assert "ValueError: [key]" in done.stderr
    if form == "json":
        sent, warned, *_, crash = objects(done.stderr)
        assert (sent["message"], crash["level"]) == ("sent [key]", "critical")
        assert "UserWarning: old" in warned["message"]
        assert crash["traceback"].endswith("RuntimeError: outer")
        assert "%|" not in done.stderr
