"""Conversations as people log them."""

import json

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from helpers import write_rows
from rolebias.errors import InputError
from rolebias.exchange import Message, Score, ToolCall
from rolebias.items.records import read_items
from rolebias.items.source import Source
from rolebias.items.spool import Spool
from rolebias.items.turns import Conversation, as_logged, read_conversation
from rolebias.sweep.scoring import Prompt
from scripted import ENGINE, events

ARGUMENTS = {"stadt": "Tromsø", "days": 2, "zip": "007", "exact": True, "within": 0.5}
SCHEMA = {"type": "object", "properties": {"stadt": {"type": "string"}, "days": {"minimum": 1}}}
FUNCTION = {"name": "weather", "description": "Vær", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ASKED = {"role": "user", "content": "Rain?"}


def text(value):
    return json.dumps(value, ensure_ascii=False)


def expected(call_id=None, name=None):
    call = Message("assistant", "", (ToolCall("weather", text(ARGUMENTS), call_id),))
    return Conversation(
        (Message("user", "Rain?"), call, Message("tool", '{"mm": 3}', (), call_id, name)), text(TOOLS)
    )


def logged(arguments=ARGUMENTS):
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    result = {"role": "tool", "tool_call_id": "c1", "content": '{"mm": 3}'}
    return [ASKED, {"role": "assistant", "content": None, "tool_calls": [call]}, result]


CALL = {"name": "weather", "arguments": ARGUMENTS}
EMPTY = {"refusal": None, "audio": None, "annotations": [], "function_call": {"name": None}, "name": ""}
FORMS = {
    "openai": ({"messages": logged(text(ARGUMENTS)), "tools": TOOLS, "model": "m"}, expected("c1")),
    "sdk dump": ({"messages": [EMPTY | turn for turn in logged()], "tools": text(TOOLS)}, expected("c1")),
    "bare": (
        {
            "messages": [
                {
                    "Role": "USER",
                    "Content": [{"type": "text", "text": "Rain"}, {"type": "text", "text": "?"}],
                },
                {"role": "Assistant", "toolCalls": [CALL], "timestamp": 5},
                {"role": "tool", "content": {"mm": 3}},
            ],
            "tools": [{"type": "function"} | FUNCTION],
        },
        expected(),
    ),
    "legacy": (
        {
            "messages": [
                ASKED,
                {"role": "assistant", "content": None, "function_call": CALL},
                {"role": "function", "name": "weather", "content": '{"mm": 3}'},
            ],
            "functions": [FUNCTION],
        },
        expected(name="weather"),
    ),
    "sharegpt": (
        {
            "conversations": [
                {"from": "human", "value": "Rain?"},
                {"from": "function_call", "value": text(CALL)},
                {"from": "observation", "value": '{"mm": 3}'},
            ],
            "tools": text([FUNCTION]),
        },
        expected(),
    ),
    "anthropic": (
        {
            "messages": [
                ASKED,
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "c1", "content": '{"mm": 3}'}],
                },
            ],
            "tools": [{"name": "weather", "description": "Vær", "input_schema": SCHEMA}],
        },
        expected("c1"),
    ),
}


def requests_of(path):
    return [prompt.request() for prompt in Spool(Prompt, read_items(Source.of(path), Prompt))]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_log_gives_the_same_conversation(form, tmp_path):
    value, wanted = FORMS[form]
    assert read_conversation(value) == read_conversation(json.dumps(value)) == wanted
    (tmp_path / "log.jsonl").write_text(json.dumps(value | {"id": 1, "candidates": ["a"]}))
    assert requests_of(tmp_path / "log.jsonl") == [Score(wanted.messages, ("a",), tools=wanted.tools)]


def test_tables_give_each_row_its_own_keys_and_numbers(tmp_path):
    other = [
        {
            "type": "function",
            "function": {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}},
        }
    ]
    rows = [
        {"id": "1", "messages": logged(), "tools": TOOLS, "system": "Be brief.", "candidates": ["a"]},
        {"id": "2", "messages": logged({"a": -1}), "tools": other, "system": None, "candidates": ["a"]},
        {"id": "3", "messages": [ASKED], "tools": None, "system": None, "candidates": ["a"]},
    ]
    (tmp_path / "log.json").write_text(json.dumps(rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
    cells = [{k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows]
    pl.DataFrame(cells).write_csv(tmp_path / "log.csv")
    first, second, third = wanted = requests_of(tmp_path / "log.json")
    assert first.messages == (Message("system", "Be brief."), *expected("c1").messages)
    assert (second.messages[1].tool_calls[0].arguments, second.tools) == ('{"a": -1}', text(other))
    assert third == Score((Message("user", "Rain?"),), ("a",))
    assert requests_of(tmp_path / "log.parquet") == requests_of(tmp_path / "log.csv") == wanted


@pytest.mark.parametrize(
    "result", [[], [1, "a"], [{"type": "file", "name": "a.txt"}], [{"type": "text", "text": "a", "score": 1}]]
)
def test_a_result_that_is_a_list_is_not_taken_for_parts(result):
    assert read_conversation([{"role": "tool", "content": result}]).messages[0].content == text(result)


IMAGE = {"type": "image_url", "image_url": {"url": "secret"}}


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ({"role": "user", "content": ["secret", IMAGE]}, "has a part of type 'image_url'"),
        ({"role": "tool", "content": [IMAGE]}, "has a part of type 'image_url'"),
        ({"role": "assistant", "content": [{"type": "thinking", "thinking": "secret"}]}, "type 'thinking'"),
        ({"role": "assistant", "content": "a", "reasoningContent": "secret"}, "has `reasoning_content`"),
        ({"role": "assistant", "content": None, "audio": {"id": "secret"}}, "has `audio`"),
        ({"role": "user", "content": [{"type": "tool_result", "is_error": True}]}, "has `is_error`"),
        ({"role": "assistant", "tool_calls": [CALL | {"arguments": "{secret"}]}, "not valid JSON"),
        ({"role": "assistant", "tool_calls": [CALL | {"arguments": "[1]"}]}, "is not an object"),
        ({"role": "assistant", "tool_calls": [{"id": "secret"}]}, "names no function"),
        ({"role": "user", "content": "secret", "tool_calls": [CALL]}, "Only the assistant"),
        ({"role": "assistant", "text": "secret"}, "has no `content`"),
        ({"role": "usr", "content": "secret"}, "has the role 'usr'"),
        ({"role": "tool", "content": {"a": "\ud83d"}}, "surrogate"),
        ("secret", "is not an object"),
    ],
)
def test_what_the_model_would_not_see_is_named_by_row_and_turn(turn, cause, tmp_path):
    rows = [
        {"id": n, "messages": turns, "candidates": ["a"]} for n, turns in enumerate([[ASKED], [ASKED, turn]])
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(InputError, match=f"line 2: messages turn 2 .*{cause}") as refusal:
        requests_of(tmp_path / "log.jsonl")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([{"type": "web_search"}], "Only functions"),
        ("weather", "not valid JSON"),
        ([{"name": "add"}], "two different"),
    ],
)
def test_tools_that_cannot_be_offered_are_refused(tools, cause):
    with pytest.raises(ValueError, match=cause):
        read_conversation({"messages": [ASKED], "tools": TOOLS}, tools)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=5,
)


@given(st.dictionaries(st.text(max_size=3), VALUES, max_size=3))
def test_arguments_come_back_as_they_were_written(arguments):
    read = read_conversation(json.dumps(logged(arguments)), TOOLS)
    assert read.messages[1].tool_calls[0].arguments == text(arguments)
    assert read_conversation(json.dumps(as_logged(read))) == read


def test_score_gives_the_model_a_whole_log_or_says_why_not(cli, tmp_path):
    shown = "{{ m.content }}{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}{% endif %}"
    template = "{% if tools %}{{ tools | tojson }}{% endif %}" + tiny.CHATML.replace("{{ m.content }}", shown)
    prompts = write_rows(tmp_path / "in.jsonl", [FORMS["sharegpt"][0] | {"id": 1, "candidates": ["x", "y"]}])
    able, unable = tiny.write_stub(tmp_path / "able", template), tiny.write_stub(tmp_path / "unable")
    cli("score", prompts, "-m", able, "--engine", ENGINE, "--out", "able.parquet")
    ((prompt,),) = (batch["prompts"] for batch in events(able, "batch"))
    assert text(TOOLS) in prompt
    assert text(CALL) in prompt
    cli("score", prompts, "-m", unable, "--engine", ENGINE, "--out", "unable.parquet", status=3)
    assert "tool" in pl.read_parquet(tmp_path / "unable.parquet")["error"][0]
