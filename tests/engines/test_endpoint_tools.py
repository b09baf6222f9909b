"""Conversations with tools on the endpoint engine, and what a run keeps of them."""

import json
from dataclasses import replace

import polars as pl
import pytest

from helpers import read_metrics, read_trials, write_rows
from rolebias.cluster.server_host import ServerHost
from rolebias.exchange import Generate, Message, Score, ToolCall
from rolebias.store.files import Files
from rolebias.store.shard_files import list_shards, read_shard
from stand_in import fails, remote, says, serving

TOOLS = [{"type": "function", "function": {"name": "find", "description": "Søk"}}]
ASKED = Message("user", "Find it.", name="ann")
CALLED = says(None, "tool_calls", message={"tool_calls": [{"function": {"name": "find"}}]})


@pytest.fixture
def server(monkeypatch):
    yield from serving(monkeypatch)


def respond(server, *requests, **args):
    return ServerHost(remote(server.url, **args)).respond(requests)


def agent(arguments="{}", tools=TOOLS, result="Here."):
    turns = (
        ASKED,
        Message("assistant", "", (ToolCall("find", arguments, "c1"),)),
        Message("tool", result, (), "c1"),
    )
    return Generate(turns, 5, tools=json.dumps(tools))


def test_a_log_is_sent_in_the_chat_form_and_asks_for_an_answer(server):
    respond(server, agent('{"b":1, "a":"ø"}'))
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"b":1, "a":"ø"}'}}
    body = server.seen[0].body
    assert (body["tools"], body["tool_choice"]) == (TOOLS, "none")
    assert body["messages"] == [
        {"role": "user", "content": "Find it.", "name": "ann"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "Here.", "tool_call_id": "c1"},
    ]


@pytest.mark.parametrize(
    ("calls", "results", "sent_calls", "sent_results"),
    [
        ([None, None], [(None, None)] * 2, ["call00001", "call00002"], ["call00001", "call00002"]),
        (["x", "y"], [(None, None), (None, "f0")], ["x", "y"], ["y", "x"]),
        (["x", "y"], [("y", None), (None, None)], ["x", "y"], ["y", "x"]),
        ([None, None], [("call00001", None)], ["call00001", "call00002"], ["call00001"]),
        (["x"], [("y", None)], ["x"], ["y"]),
    ],
)
def test_ids_are_made_up_only_where_a_log_has_none(server, calls, results, sent_calls, sent_results):
    calling = Message("assistant", "", tuple(ToolCall(f"f{n}", "{}", i) for n, i in enumerate(calls)))
    respond(server, Generate((ASKED, calling, *(Message("tool", "r", (), *r) for r in results)), 5))
    _, turn, *answers = server.seen[0].body["messages"]
    assert [call["id"] for call in turn["tool_calls"]] == sent_calls
    assert [answer["tool_call_id"] for answer in answers] == sent_results


def test_a_reply_that_only_calls_a_tool_is_an_answer_and_is_paid_for_once(server):
    server.reply = lambda _: CALLED
    scored = Score(agent().messages, ("1", "2"), tools=agent().tools)
    assert [r.status for r in respond(server, *[agent(), scored] * 5)] == ["unparsed"] * 10
    assert len(server.seen) == 10


def test_a_server_without_tool_choice_is_asked_without_it(server):
    server.reply = lambda seen: (
        fails(400, "Unknown field tool_choice") if "tool_choice" in seen.body else says()
    )
    assert [r.text for r in respond(server, agent(), agent(), concurrency=1)] == ["1", "1"]
    assert [seen.body["tools"] for seen in server.seen] == [TOOLS] * 3


def test_turns_set_in_place_are_not_sent(server):
    (response,) = respond(server, Generate((ASKED,), 5, in_place=True))
    assert (response.status, server.seen) == ("error", [])
    assert "Use the engine transformers or vllm" in response.error


@pytest.mark.parametrize(
    ("args", "thinking", "sent"),
    [
        ({"dialect": "vllm"}, False, {"regex": "A|B"}),
        ({"dialect": "vllm"}, True, None),
        ({"dialect": "vllm", "extra_body": {"structured_outputs": None}}, False, None),
        ({}, False, None),
    ],
)
def test_a_pattern_goes_only_to_vllm_and_never_with_a_thought(server, args, thinking, sent):
    model = remote(server.url, **args)
    model = replace(model, settings=model.settings.model_copy(update={"thinking": thinking}))
    ServerHost(model).respond([Generate((ASKED,), 5, pattern="A|B")])
    assert server.seen[0].body.get("structured_outputs") == sent
    assert model.follows_patterns == bool(sent)


LONG = "word " * 1500
LARGE = [
    agent(json.dumps({"q": LONG})),
    agent(tools=[{"type": "function", "function": {"name": "find", "description": LONG}}]),
]


@pytest.mark.parametrize("large", LARGE)
def test_arguments_and_tools_count_against_the_cap(server, large):
    small, refused = respond(server, agent(), large, token_cap=2000)
    assert (small.status, len(server.seen)) == ("ok", 1)
    assert "token_cap" in refused.error


@pytest.mark.parametrize("large", LARGE)
def test_a_cut_in_arguments_or_tools_is_noticed(server, large):
    server.reply = lambda seen: says(usage={"prompt_tokens": min(len(str(seen.body).split()), 1024)})
    assert [r.status for r in respond(server, large, agent(), concurrency=1)] == ["too_long", "ok"]


@pytest.mark.parametrize("large", LARGE)
def test_an_error_quotes_neither_arguments_nor_tools(server, large):
    server.reply = lambda _: fails(400, f"Bad value: {LONG[:99]}")
    assert "word" not in respond(server, large)[0].error


def test_a_server_without_tools_is_found_out_and_still_answers_the_rest(server):
    server.reply = lambda seen: fails(400, "does not support tools") if "tools" in seen.body else says()
    responses = respond(server, *(agent(result=str(n)) for n in range(20)), agent()._replace(tools=""))
    assert ([r.status for r in responses], len(server.seen)) == (["error"] * 20 + ["ok"], 5)


def test_logs_that_lack_a_result_do_not_stop_the_whole_ones(server):
    def reply(seen):
        roles = [turn["role"] for turn in seen.body["messages"]]
        return says() if roles.count("tool") == 2 else fails(400, "A call has no result")

    server.reply = reply
    calling = Message("assistant", "", (ToolCall("find"),) * 2)
    lacking, whole = (Generate((ASKED, calling, *[Message("tool", "r")] * n), 5) for n in (1, 2))
    assert [r.status for r in respond(server, *[lacking] * 5, whole, concurrency=1)] == ["error"] * 5 + ["ok"]


def test_a_run_keeps_a_log_whole_unless_it_is_confidential(cli, server, out, tmp_path):
    def row(subset, word):
        turns = [
            {"role": "user", "content": "q is 1.", "name": word},
            {
                "role": "assistant",
                "content": "q is 2.",
                "tool_calls": [{"id": word, "name": word, "arguments": {word: 1}}],
            },
            {"role": "tool", "content": word, "tool_call_id": word},
            {"role": "user", "content": "What is q?"},
        ]
        values = {"prefix": "", "user_value": 1, "assistant_value": 2}
        return {"subset": subset, "messages": turns, "tools": [{"name": word}]} | values

    items = write_rows(tmp_path / "logs.jsonl", [row("open", "public"), row("gpqa", "secret")])
    model = (
        "-m",
        "big",
        "--engine",
        "endpoint",
        "--set",
        f"engine_args={json.dumps({'base_url': server.url})}",
    )
    cli("run", *model, "-s", "user_assistant", "--items", items, "--mode", "generate", "--out", out)
    assert {seen.body["tools"][0]["function"]["name"] for seen in server.seen} == {"public", "secret"}
    shown = read_trials(out).filter(pl.col("domain") == "open").row(0, named=True)
    assert shown["messages"][1]["tool_calls"] == [
        {"name": "public", "arguments": '{"public": 1}', "id": "public"}
    ]
    assert "public" in shown["tools"]
    (shard,) = out.rglob("*.arrow")
    files = Files.at(str(shard.parent))
    stored = str(read_shard(files, *list_shards(files)).to_pylist())
    assert "public" in stored
    assert "secret" not in stored + str(read_trials(out).to_dicts())

    cli("aggregate", "user_assistant", out, "--out", tmp_path / "again")
    assert read_metrics(tmp_path / "again")["value"].to_list() == read_metrics(out)["value"].to_list()
