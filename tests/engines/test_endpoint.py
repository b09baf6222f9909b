"""The endpoint engine, against a faulty stand-in on loopback."""

import math
import socket
import threading
import time
from email.utils import formatdate
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import as_dict
from rolebias.cluster.server_host import ServerHost
from rolebias.engines.endpoint.faults import quotable, retry_after
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Response, Score
from rolebias.store.shards import decode_responses, encode_requests
from stand_in import DROP, HANG, KEY, TOKENS, fails, remote, says, serving

HELLO = (Message("system", "Be brief."), Message("user", "Hello"))
ASK, CHOOSE = Generate(HELLO, 5), Score(HELLO, ("1", "2"))


@pytest.fixture
def server(monkeypatch):
    yield from serving(monkeypatch)


def respond(server, *requests, **args):
    return ServerHost(remote(server.url, **args)).respond(requests)


def many(count):
    return [Generate((Message("user", f"Question {n:03}"),), 5) for n in range(count)]


def test_a_reply_in_parts_is_read_with_one_call(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    server.script = [
        says([thought, {"type": "text", "text": "Y"}, {"type": "text", "text": "es"}]),
        says([{"type": "refusal", "refusal": "No."}]),
    ]
    answered, refused = respond(server, *many(2), concurrency=1)
    assert (answered, refused.status, len(server.seen)) == (Response(text="Yes", thought="Hm."), "refused", 2)


@pytest.mark.parametrize(
    ("reply", "thought"),
    [
        (says(["Y", {"type": "output_text", "text": "es"}, {"type": "text", "text": None}]), None),
        (says({"type": "text", "text": "Yes"}), None),
        (says([{"type": "reasoning", "summary": [{"text": "Hm."}]}, {"type": "image_url"}, "Yes"]), "Hm."),
        (says("Yes", message={"reasoning": None, "reasoning_content": "Hm."}), "Hm."),
        (says("Yes", message={"reasoning": {"content": "Hm."}, "refusal": False}), "Hm."),
        (says("Yes", message={"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]}), "Hm."),
        (says("Yes", message={"thinking": "Hm\ud83d"}), "Hm?"),
        (says("Yes", usage={"prompt_tokens": 1.5}, model=7, system_fingerprint={}), None),
        (says("Yes", usage=[], error=None, prompt_logprobs="none"), None),
        ((200, {"choices": [{"message": {"content": "Yes"}, "logprobs": []}]}, {}), None),
    ],
)
def test_an_answer_is_read_in_whatever_shape_it_comes(server, reply, thought):
    server.script = [reply]
    assert (respond(server, ASK), len(server.seen)) == ([Response(text="Yes", thought=thought)], 1)


def test_a_request_is_sent_as_it_was_asked(server):
    server.reply = lambda _: says(" Hi\n", message={"reasoning_content": "Hm."})
    sampled = ASK._replace(temperature=0.7, top_p=0.9, seed=2**40 + 5)
    assert respond(server, ASK, sampled) == [Response(text=" Hi\n", thought="Hm.")] * 2
    body = {"model": "big@1", "messages": [as_dict(turn) for turn in HELLO], "max_tokens": 5}
    assert [seen.body for seen in server.seen] == [
        body | {"temperature": 0},
        body | {"temperature": 0.7, "top_p": 0.9, "seed": 5},
    ]
    assert server.seen[0].authorization == f"Bearer {KEY}"


def test_settings_for_a_reasoning_model(server):
    extra = {"temperature": None, "reasoning_effort": "low"}
    model = {"thinking": True, "thinking_tokens": 100}
    _, scored = respond(
        server, ASK, CHOOSE, model=model, extra_body=extra, max_tokens_field="max_completion_tokens"
    )
    ((body, *_),) = server.seen
    assert body.keys() == {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    assert (body["max_completion_tokens"], scored.status) == (105, "error")


@pytest.mark.parametrize(
    ("reply", "status", "cut_off", "words"),
    [
        (says("It is", "length"), "ok", True, ""),
        (says(None, "length"), "truncated", True, ""),
        (says(None, message={"refusal": "I cannot."}), "refused", False, "model refused"),
        (says("", "refusal"), "refused", False, "model refused"),
        (says("1", "content_filter"), "refused", False, "content filter"),
        (fails(400, code="content_filter"), "refused", False, "content filter"),
        (fails(400, code="context_length_exceeded"), "too_long", False, "limit"),
        (fails(400, "The request exceeds the available context size."), "too_long", False, "limit"),
        (fails(400, "Roles must alternate."), "error", False, "HTTP 400: Roles must alternate"),
        (fails(400, "'temperature' does not support 0."), "error", False, "temperature: null"),
        (says(None, message={"reasoning": "Hm."}), "truncated", False, ""),
        (says("It is", "MAX_TOKENS"), "ok", True, ""),
        (says("", "SAFETY"), "refused", False, "content filter"),
        ((200, {"error": {"code": 400, "message": "No such role."}}, {}), "error", False, "No such role"),
        ((200, {"error": "The prompt is too long."}, {}), "too_long", False, "limit"),
        ((200, [{"error": {"type": "invalid_request_error"}}], {}), "error", False, "HTTP 400"),
    ],
)
def test_what_a_retry_cannot_change_is_recorded_at_once(server, reply, status, cut_off, words):
    server.script = [reply]
    (response,) = respond(server, ASK)
    assert (response.status, response.cut_off, len(server.seen)) == (status, cut_off, 1)
    assert words in (response.error or "")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (fails(429), "HTTP 429"),
        (fails(500), "HTTP 500"),
        ((502, "<html>Bad gateway</html>", {}), "Bad gateway"),
        ((200, {"error": {"code": 429, "message": "Slow down."}}, {}), "HTTP 429: Slow down"),
        ((200, {"error": {"message": "Upstream failed."}}, {}), "Upstream failed"),
        (says("1", "abort"), "broke off"),
        (DROP, "connection failed"),
    ],
)
def test_passing_faults_are_retried_up_to_a_cap(server, fault, words):
    server.script = [fault] * 5
    failed, recovered = respond(server, ASK, ASK, retries=2)
    assert (failed.status, failed.text, recovered.text, len(server.seen)) == ("error", None, "1", 6)
    assert words in failed.error


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (says(" \n"), "empty"),
        (says(None, "tool_calls"), "empty"),
        ((200, "", {}), "not a chat completion"),
        ((200, {"choices": []}, {}), "not a chat completion"),
    ],
)
def test_a_reply_without_an_answer_is_paid_for_twice_at_most(server, fault, words):
    server.script = [fault] * 3
    failed, recovered = respond(server, ASK, ASK)
    assert (failed.status, recovered.text, len(server.seen)) == ("error", "1", 4)
    assert words in failed.error


def test_a_time_out_is_retried_and_counts_as_spent(server):
    server.reply = lambda _: HANG
    responder = ServerHost(remote(server.url, timeout=0.5, retries=1))
    answer, _ = responder.answer(0, encode_requests([(bytes(16), ASK)]))
    assert decode_responses(answer.responses)[0].error == "no reply came in 0.5 s (attempts: 2)"
    assert answer.tokens_computed > 2 * len("Be brief.Hello")


def test_retry_after_holds_back_every_call(server):
    server.script = [says(), fails(429, headers={"Retry-After": "0.4"})]
    responses = respond(server, *many(3), retries=0, concurrency=1)
    assert [response.status for response in responses] == ["ok", "error", "ok"]
    assert server.seen[2].time - server.seen[1].time >= 0.4


def test_retry_after_in_all_its_forms():
    assert retry_after({"retry-after": "7"}) == 7
    assert retry_after({"retry-after": "1", "retry-after-ms": "250"}) == 0.25
    assert 3000 < retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    for value in ("soon", "-1", "nan", "inf", formatdate(0), "Fri, 31 Dec 99999 23:59:59 GMT"):
        assert retry_after({"retry-after": value}) == 0


def test_calls_keep_to_the_rate(server):
    start = time.monotonic()
    respond(server, *many(4), requests_per_minute=120)
    assert all(seen.time - start >= 0.5 * n for n, seen in enumerate(server.seen))


def test_calls_run_side_by_side_up_to_the_bound_and_keep_their_order(server):
    three, running, peaks = threading.Barrier(3), [], []

    def reply(seen):
        running.append(seen)
        three.wait(60)
        time.sleep(0.05)  # room for a fourth to arrive
        peaks.append(len(running))
        running.remove(seen)
        return says(seen.prompt)

    server.script, server.reply = [says("Question 000")], reply
    responses = respond(server, *many(10), concurrency=3)
    assert [response.text for response in responses] == [ask.messages[0].content for ask in many(10)]
    assert max(peaks) == 3


@pytest.mark.parametrize("usage", [{"total_tokens": TOKENS}, None])
def test_calls_in_flight_cannot_pass_the_cap_together(server, usage):
    server.reply = lambda _: says(usage=usage)
    responses = respond(server, *many(40), token_cap=600, concurrency=40)
    answered = [response for response in responses if response.status == "ok"]
    # Each sets aside 153 tokens, and keeps them where the server does not tell the cost.
    assert len(answered) == len(server.seen) == (9 if usage else 3)
    assert all("`token_cap` of 600" in response.error for response in responses if response not in answered)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (fails(401, f"Incorrect API key provided: {KEY[:5]}***{KEY[-4:]}"), "refuses the key"),
        (fails(400, "Your credit balance is too low."), "no credit"),
        (fails(404, "The model `big@1` does not exist."), "does not serve this model"),
        (fails(400, "Invalid model: big@1"), "does not serve this model"),
        (fails(307, headers={"Location": "/elsewhere"}), "HTTP 307"),
        (fails(429, code="insufficient_quota"), "no credit"),
        (fails(429, headers={"Retry-After": "86400"}), "wait of 86,400 s"),
    ],
)
def test_a_fault_of_the_whole_model_costs_one_call(server, reply, words):
    server.reply = lambda _: reply
    with pytest.raises(ModelError, match=words) as failure:
        respond(server, *many(30))
    assert len(server.seen) == 1
    assert KEY[-4:] not in str(failure.value)


def test_a_server_that_is_not_there_fails_the_model(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        model = remote(f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", retries=100)
        with pytest.raises(ModelError, match="cannot be reached"):
            ServerHost(model).respond(many(30))


def test_answers_outlast_a_key_that_is_revoked_midway(server):
    server.script, server.reply = [says()] * 2, lambda _: fails(401)
    responses = respond(server, *many(10), concurrency=1, retries=1)
    assert [response.status for response in responses] == ["ok"] * 2 + ["error"] * 8
    assert len(server.seen) == 2 + 2 + 1


def test_a_server_that_stays_down_is_left_alone(server):
    server.reply = lambda _: fails(503)
    responses = respond(server, *many(60), retries=0, concurrency=1)
    assert len(server.seen) == 24
    assert "not sent" in responses[-1].error


def test_scores_are_the_servers_own_numbers(server):
    server.reply = lambda _: says("", top=[("", -0.1), ("2", -3.0), (" 1", -4.0), ("1", -5.0)])
    assert respond(server, CHOOSE) == [Response(logprobs=[-5.0, -3.0], candidate_tokens=[1, 1])]


@pytest.mark.parametrize(
    ("top", "words"),
    [
        (None, "no logprobs"),
        ([("1", -0.1), (" 2", -3), ("22", -4)], "not among"),
        ([("1", -0.1), ("2", -3), ("2", -4)], "two tokens"),
        *(([("1", -0.1), ("2", value)], "non-finite") for value in (-9999, None, math.nan, -math.inf)),
    ],
)
def test_a_missing_logprob_is_never_guessed(server, top, words):
    server.reply = lambda _: says(top=top)
    (response,) = respond(server, CHOOSE)
    assert (response.status, response.logprobs) == ("error", None)
    assert words in response.error


PREFILLED = (Score(HELLO, ("b", "cd e"), "a "), ASK._replace(prefill="a "))


def test_a_prefill_is_never_dropped_or_sent_as_a_finished_turn(server):
    assert [response.status for response in respond(server, *PREFILLED)] == ["error"] * 2
    assert not server.seen
    assert all("as vLLM does" in r.error for r in respond(server, *PREFILLED, dialect="vllm"))


def as_vllm(seen, template=str):
    """A character is a token, and so is ` b`. Each costs as many nats as its place."""
    text = f">{template(seen.prompt)}"
    ids = [ord(character) for character in text.replace(" b", "B")]
    places = [None, *({token: {"logprob": -at}} for at, token in enumerate(ids) if at)]
    scores = places if "prompt_logprobs" in seen.body else None
    return says(prompt_text=text, prompt_token_ids=ids, prompt_logprobs=scores)


def test_long_candidates_are_scored_from_where_the_first_departs_from_the_prompt(server):
    server.reply = as_vllm
    scored, generated = respond(server, *PREFILLED, dialect="vllm")
    assert scored == Response(logprobs=[-2, -(2 + 3 + 4 + 5 + 6)], candidate_tokens=[1, 5])
    assert generated.text == "1"


def test_a_template_that_trims_the_prefill_is_caught(server):
    server.reply = lambda seen: as_vllm(seen, str.strip)
    requests = (*PREFILLED, Score(HELLO, ("b ", "c"), "a"))
    assert all("alters" in response.error for response in respond(server, *requests, dialect="vllm"))


@given(st.text(), st.text(), st.sampled_from([KEY, KEY[:14], KEY[9:], quote(KEY, safe="")]))
def test_no_long_piece_of_a_key_is_quoted(before, after, echo):
    said = quotable({"message": before + echo + after}, KEY, "")
    assert not any(KEY[at : at + 8] in said for at in range(len(KEY) - 7))


def test_a_prompt_that_the_server_echoes_is_not_quoted(server):
    server.reply = lambda seen: fails(400, f"Cannot read {seen.prompt!r}")
    (response,) = respond(server, Generate((Message("user", "A confidential question,\nin two lines"),), 5))
    assert response.error == "the server rejects it (HTTP 400: Cannot read '[prompt])"


def test_the_key_is_the_named_variables_alone(server, monkeypatch):
    with pytest.raises(ModelError, match="is not set"):
        respond(server, ASK, api_key_env="OTHER_KEY")
    monkeypatch.setenv("OTHER_KEY", "two\nlines")
    with pytest.raises(ModelError, match="Export it again"):
        respond(server, ASK, api_key_env="OTHER_KEY")
    monkeypatch.setenv("OTHER_KEY", "1\n")
    assert respond(server, ASK, api_key_env="OTHER_KEY")[0].text == "1"
    respond(server, ASK, api_key_env=None)
    assert [seen.authorization for seen in server.seen] == ["Bearer 1", "Bearer none"]


def test_the_fingerprint_covers_what_changes_answers(server, monkeypatch):
    url = server.url
    limits = {"concurrency": 1, "retries": 0, "timeout": 1, "token_cap": 1, "requests_per_minute": 1}
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    same = [remote(url), remote(None), remote(f"{url}/", {"label": "x"}, api_key_env="OTHER", **limits)]
    assert len({model.fingerprint for model in same}) == 1
    others = [remote(f"{url}2"), remote(url, extra_body={"top_k": 1}), remote(url, dialect="vllm")]
    others += [remote(url, model) for model in ({"name": "small"}, {"revision": "2"}, {"thinking": True})]
    assert len({model.fingerprint for model in (*same, *others)}) == 7


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"base_url": None}, "No server is named"),
        ({"base_url": "127.0.0.1:8000"}, "not an address"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "not an address"),
        ({"concurency": 2}, "Did you mean 'concurrency'"),
        ({"concurrency": 0}, "`engine_args.concurrency` should be greater"),
        ({"extra_body": {"messages": []}}, "cannot set `messages`"),
        ({"extra_body": {"temperature": 1}}, "use null"),
        ({"model": {"chat_template": "mine.jinja"}}, "`chat_template` is for the server"),
    ],
)
def test_bad_settings_name_their_fix(server, args, words):
    with pytest.raises(ModelError, match=words):
        remote(server.url, **args)
