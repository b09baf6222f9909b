"""Training data whose prompts have tools."""

import json

import pytest

from helpers import write_rows
from rolebias.errors import InputError
from rolebias.items.source import Source
from rolebias.training.conversations import read_conversations
from rolebias.training.examples import in_trl_format

CALL = {"name": "add", "arguments": {"a": 1}}
TURNS = [("human", "Add."), ("function_call", json.dumps(CALL)), ("observation", "2"), ("gpt", "Two.")]
LOG = [{"from": role, "value": text} for role, text in TURNS]


@pytest.fixture
def read(tmp_path):
    def example(**row):
        return next(read_conversations(Source.of(write_rows(tmp_path / "rows.jsonl", [row])), pairs=False))

    return example


@pytest.mark.parametrize("stored", [list, json.dumps])
def test_a_log_is_exported_as_templates_take_it_and_reads_back_the_same(read, stored):
    example = read(conversations=stored(LOG), tools=stored([{"name": "add"}]))
    row = in_trl_format(example, "sft")
    assert row == {
        "prompt": [
            {"role": "user", "content": "Add."},
            {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
            {"role": "tool", "content": "2"},
        ],
        "completion": [{"role": "assistant", "content": "Two."}],
        "tools": [{"type": "function", "function": {"name": "add"}}],
    }
    assert read(**row) == example


def test_a_reply_that_calls_a_tool_is_refused(read):
    with pytest.raises(InputError, match="line 1: the reply has a tool call"):
        read(conversations=LOG[:2])


@pytest.mark.parametrize(
    "reply", ['[{"from": "Oslo", "to": "Rome"}]', '[{"name": "add"}]', '{"messages": 2}']
)
def test_a_reply_that_happens_to_be_json_stays_text(read, reply):
    assert read(prompt="Answer in JSON.", completion=reply).replies == (reply,)
