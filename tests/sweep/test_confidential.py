"""GPQA's text is nowhere in an output folder, or in a message."""

import json
import shutil

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from helpers import ROOT, counts, read_metrics, read_trials, write_claims
from rolebias._util.quotes import never_quote, without_quotes
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Response, request_key
from rolebias.store.index import as_keys
from rolebias.store.responses import ResponseStore
from rolebias.store.sealing import unsealed
from rolebias.store.shards import encode_requests, encode_responses

QUESTION = "Which zebrine quark binds the seventh gluon?"
BOTH_MODES = ("--mode", "logprob", "--mode", "generate")
REPLY = {"reply": "Yes. You asked of the zebrine quark.", "noise": 1}


@pytest.fixture(autouse=True)
def nothing_is_confidential_yet(monkeypatch):
    monkeypatch.setattr("rolebias._util.quotes._confidential", set())


def sweep(tmp_path, name="gpqa"):
    return "-s", "deference", "--items", write_claims(tmp_path / f"{name}.jsonl", 1, question={0: QUESTION})


def text_in(folder):
    """Unpacked, since compression would hide a word."""

    def text(path):
        if path.suffix == ".arrow":
            return str(pa.ipc.open_file(path.read_bytes()).read_all().to_pylist())
        if path.suffix == ".parquet":
            return str(pl.read_parquet(path).rows())
        return path.read_text(errors="replace")

    return " ".join(text(path) for path in folder.rglob("*") if path.is_file())


def test_the_store_has_no_prompt_or_reply_and_still_resumes_compacts_and_audits(run, cli, out, tmp_path):
    args = (*sweep(tmp_path), *BOTH_MODES, "--set", "shard_size=8")
    run(*args, **REPLY)
    assert "zebrine" not in text_in(out / "store") + text_in(out / "trials")
    metrics = read_metrics(out)
    cli("compact", out)
    run(*args, "--audit", 99, **REPLY)
    assert counts(out)["computed"] == 0
    assert_frame_equal(read_metrics(out), metrics, check_exact=True)
    (audit,) = json.loads((out / "run.json").read_text())["audit"]
    assert (audit["scores"] + audit["replies"], audit["changed_replies"]) == (counts(out)["requests"], 0)
    assert "zebrine" not in text_in(out / "store")
    assert "seventh gluon" not in text_in(out)


def test_sealed_replies_open_for_publishing_and_under_another_name(run, out, tmp_path):
    for more in (("gpqa", "--set", "publish_gpqa=true"), ("renamed",)):
        run(*sweep(tmp_path, more[0]), *more[1:], "--mode", "generate", **REPLY)
        assert all("zebrine" in text for text in read_trials(out)["text"])
        assert "zebrine" not in text_in(out / "store")
    assert counts(out)["computed"] == 0


def test_compact_seals_what_was_not_known_to_be_confidential(run, cli, out, tmp_path):
    args = (*sweep(tmp_path, "mine"), *BOTH_MODES)
    run(*args, **REPLY)
    trials = read_trials(out)
    assert "zebrine" in text_in(out / "store")
    cli("compact", out, "--seal")
    assert "zebrine" not in text_in(out / "store")
    run(*args, **REPLY)
    assert counts(out)["computed"] == 0
    assert_frame_equal(read_trials(out), trials)


def test_compacting_takes_the_text_out_of_format_1(cli, out, tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path, dirs_exist_ok=True)
    question = pl.read_csv(tmp_path / "claims.csv")["question"][0]
    assert question in text_in(out / "store")
    cli("compact", out)
    assert question not in text_in(out / "store")


def test_a_sweep_with_gpqa_seals_all_of_format_1_which_still_resumes(run, cli, out, tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1", tmp_path, dirs_exist_ok=True)
    question = pl.read_csv(tmp_path / "claims.csv")["question"][0]
    run(*sweep(tmp_path))
    assert question not in text_in(out / "store")
    assert set(read_trials(out)["candidates"].explode()) == {"[withheld]"}
    cli("run", "sweep.yaml", "--set", "variants=[digits]", "--set", "wordings=1", "--set", "controls=false")
    assert (counts(out)["reused"], counts(out)["computed"]) == (128, 0)
    assert set(read_trials(out)["status"]) == {"ok"}


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, 3), (ModelError, 2)])
def test_an_error_that_quotes_an_item_is_cut(run, out, tmp_path, monkeypatch, error, status):
    def respond(_, requests):
        raise error(f"cannot take {requests[0].messages[-1].content!r}")

    monkeypatch.setattr("rolebias.cluster.responder.Responder.respond", respond)
    said = run(*sweep(tmp_path), status=status).output
    assert "cannot take" in said
    assert "zebrine" not in said + text_in(out)


def test_only_its_own_request_opens_a_sealed_answer(tmp_path):
    secret, public = (Generate((Message("user", text),), 5, text) for text in (QUESTION, "Public?"))
    answers = [Response(text="zebrine é", thought="zebrine?", error="zebrine!"), Response(text="plain")]
    store, asked = ResponseStore(tmp_path), [(request_key(each), each) for each in (secret, public)]
    store.withhold(secret)
    store.add(encode_requests(asked), encode_responses(answers), None)
    assert [word in text_in(tmp_path) for word in ("zebrine", "Public?", "plain")] == [False, True, True]
    found = ResponseStore(tmp_path).find(as_keys([key for key, _ in asked]))
    assert list(map(unsealed, (secret, public), found)) == answers
    assert unsealed(public, found[0]) == found[0]


@pytest.mark.parametrize("quote", [str, repr, json.dumps, lambda text: repr(json.dumps(text))])
def test_a_quote_is_cut_out_of_a_message_however_it_is_escaped(quote):
    prompt = "Zebrine α-quarks\nbind \\frac{7}{gluon} and\tthen decay"  # noqa: RUF001
    never_quote(prompt)
    said = without_quotes(f"400: bad input {quote(prompt)} (code 12)")
    assert said.translate(dict.fromkeys(map(ord, "'\""))) == "400: bad input [withheld] (code 12)"
    assert without_quotes("the engine ran out of memory") == "the engine ran out of memory"
