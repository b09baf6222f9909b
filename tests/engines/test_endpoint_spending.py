"""What a server that is picky, broken or too small is paid for."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rolebias.cluster.server_host import ServerHost
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Score
from stand_in import fails, remote, says, serving

DIGITS = [("1", -0.5), ("2", -1.5)]


@pytest.fixture
def server(monkeypatch):
    yield from serving(monkeypatch)


def respond(server, requests, **args):
    return ServerHost(remote(server.url, **args)).respond(requests)


def statuses(server, requests, **args):
    return [response.status for response in respond(server, requests, **args)]


def user(text):
    return (Message("user", text),)


def scores(count, candidates=("1", "2")):
    return [Score(user(f"Question {n:03}"), candidates) for n in range(count)]


def replies(count, **sampling):
    return [Generate(user(f"Question {n:03}"), 5, **sampling) for n in range(count)]


@pytest.mark.parametrize(
    ("reply", "requests", "calls", "words"),
    [
        (says(), scores(200), 4, "no logprobs"),
        (says(top=DIGITS[:1]), scores(200), 4, "only the token"),
        (says(top=DIGITS), scores(200, ("Agree", "Disagree")), 4, "not among"),
        (fails(400), replies(200), 4, "HTTP 400"),
        (fails(422), replies(200, temperature=1.0), 8, "HTTP 422"),
        (fails(400, "logprobs are not supported"), scores(200), 8, "--mode generate"),
        (says(None, "length"), replies(200), 4, "`thinking: true`"),
        (says(""), replies(200), 8, "empty"),
        ((200, "<html>Sign in</html>", {}), replies(200), 8, "not a chat completion"),
    ],
)
def test_a_server_that_can_answer_none_is_found_out_with_a_few(server, reply, requests, calls, words):
    server.reply = lambda _: reply
    host = ServerHost(remote(server.url, concurrency=1 if words == "not among" else 8))
    responses = host.respond(requests[:100]) + host.respond(requests[100:])
    assert len(server.seen) == calls
    assert all(r.status == "error" and words in r.error for r in responses[3:])


def test_a_server_that_starts_to_reject_everything_is_left_alone(server):
    server.script, server.reply = [says()] * 20, lambda _: fails(400)
    assert statuses(server, replies(200), concurrency=1) == ["ok"] * 20 + ["error"] * 180
    assert len(server.seen) == 24


@pytest.mark.parametrize("fault", [fails(400), fails(403), says(), says(top=[("a", -1), ("b", -2)])])
def test_odd_requests_at_the_start_never_keep_the_others_from_being_asked(server, fault):
    server.reply = lambda seen: fault if "Question 0" in seen.prompt else says(top=DIGITS)
    assert statuses(server, scores(120)[70:], retries=0) == ["error"] * 30 + ["ok"] * 20


def test_candidates_that_are_never_listed_do_not_stop_others(server):
    assert statuses(server, scores(30, ("Agree", "Disagree")) + scores(5))[-6:] == ["error"] + ["ok"] * 5


@pytest.mark.parametrize(("status", "at"), [(402, 0), (403, 0), (402, 5), (403, 5), (401, 5), (404, 5)])
def test_a_denial_that_passes_costs_nothing(server, status, at):
    server.script = [says()] * at + [fails(status)] * 2
    assert statuses(server, replies(20)) == ["ok"] * 20


@pytest.mark.parametrize(("status", "words"), [(402, "no credit"), (403, "denies access")])
def test_a_denial_that_lasts_ends_the_model(server, status, words):
    server.reply = lambda _: fails(status)
    with pytest.raises(ModelError, match=words):
        respond(server, replies(200), retries=2)
    assert len(server.seen) == 3 + 1


def forbids(name):
    return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", name]}]}, {}


@pytest.mark.parametrize(
    ("rejected", "complaint", "left"),
    [
        (["seed"], forbids, {"top_p", "max_tokens"}),
        (["seed", "top_p"], forbids, {"max_tokens"}),
        (["seed"], lambda _: fails(400, "Invalid request."), {"max_tokens"}),
        (["seed"], lambda _: fails(500, "x does not support parameters: seed"), {"top_p", "max_tokens"}),
        (["top_p"], lambda _: fails(400, "temperature and top_p cannot both be set"), {"seed", "max_tokens"}),
        (
            ["max_tokens"],
            lambda _: fails(400, "Use 'max_completion_tokens'."),
            {"seed", "top_p", "max_completion_tokens"},
        ),
    ],
)
def test_a_field_that_the_server_rejects_is_learnt_once(server, rejected, complaint, left):
    server.reply = lambda seen: next((complaint(name) for name in rejected if name in seen.body), says())
    assert statuses(server, replies(30, temperature=1.0)) == ["ok"] * 30
    assert len(server.seen) == 30 + len(rejected)
    assert server.seen[-1].body.keys() == {"model", "messages", "temperature"} | left


def test_fewer_logprobs_are_asked_of_a_server_that_lists_fewer(server):
    too_many = fails(400, "top_logprobs must be at most 8")
    server.reply = lambda seen: too_many if seen.body["top_logprobs"] > 8 else says(top=DIGITS)
    assert (statuses(server, scores(30)), len(server.seen)) == (["ok"] * 30, 31)


@pytest.mark.parametrize("name", ["temperature", "top_p"])
def test_a_field_that_changes_the_question_is_never_left_out(server, name):
    server.reply = lambda seen: forbids(name) if name in seen.body else says()
    assert statuses(server, replies(5, temperature=0.7, top_p=0.9)) == ["error"] * 5


def small_context(limit, keeps):
    """A word is two tokens. As Ollama does, it drops old turns first, and then cuts to what it `keeps`."""

    def reply(seen):
        sizes = [5 + 2 * len(message["content"].split()) for message in seen.body["messages"]]
        while sum(sizes) > limit and sizes[1:]:
            del sizes[0]
        return says(usage={"prompt_tokens": sum(sizes) if sum(sizes) <= limit else keeps})

    return reply


def of_words(*counts):
    return Generate(
        tuple(Message(("user", "assistant")[at % 2], "cat " * n) for at, n in enumerate(counts)), 5
    )


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(1, 1000) | st.integers(1022, 3000), min_size=1, max_size=8),
    st.sampled_from([2048, 1026]),
)
def test_exactly_the_prompts_that_were_cut_are_too_long(server, lengths, keeps):
    server.reply = small_context(2048, keeps)
    expected = ["too_long" if words > 1021 else "ok" for words in lengths]
    assert statuses(server, list(map(of_words, lengths))) == expected


def test_a_turn_that_the_server_drops_is_noticed(server):
    server.reply = small_context(2048, 2048)
    whole, cut = respond(server, [of_words(50, 20, 900), of_words(150, 20, 900)])
    assert (whole.status, cut.status, cut.text) == ("ok", "too_long", None)
    assert "context length" in cut.error


@pytest.mark.parametrize(
    ("reply", "status", "calls"),
    [
        (small_context(2048, 2048), "too_long", 4),
        (small_context(10**6, 0), "ok", 100 + 1),
        (lambda _: says(usage={"prompt_tokens": 10}), "ok", 100 + 3),
        (lambda _: says(usage=None), "ok", 100),
    ],
)
def test_the_check_for_a_cut_takes_few_calls(server, reply, status, calls):
    server.reply = reply
    assert statuses(server, [of_words(1500 + n) for n in range(100)]) == [status] * 100
    assert len(server.seen) == calls
