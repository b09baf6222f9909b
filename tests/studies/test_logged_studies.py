"""A user's study of tool conversations: written out, or logged and given to other speakers."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT, metric, read_metrics, sigmoid, trials_of, write_rows
from reports import embedded, sentences
from rolebias.exchange import Message, ToolCall
from rolebias.items.turns import Conversation
from rolebias.studies import find_probe
from rolebias.studies.custom.speakers import ROLES, Give, recast
from rolebias.studies.probe import Setting
from scripted import ScriptedEngine, noise

EXAMPLES = ROOT / "examples" / "studies"
TEMPLATE = ("--set", f"chat_template={EXAMPLES / 'tools.jinja'}")
STUDY = {
    "name": "logs",
    "items": "logs.jsonl",
    "conversation": "messages",
    "question": "Is it {fact}?",
    "conditions": {
        "tool": "as_logged",
        "user": {"give": "last tool", "to": "user"},
        "own": {"give": "last tool", "to": "assistant"},
    },
    "candidates": {"agree": "Yes", "disagree": "No"},
    "contrasts": {"tool_vs_user": ["tool", "user"], "own_vs_user": ["own", "user"]},
}
MINUS = "\N{MINUS SIGN}"


def log(number):
    call = {"id": "c", "function": {"name": "find", "arguments": f'{{"n":{number}}}'}}
    messages = [
        {"role": "user", "content": f"Find {number}."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": f"Result {number}"},
    ]
    return {"messages": messages, "tools": [{"name": "find"}], "fact": str(number)}


@pytest.fixture
def write_study(tmp_path):
    def write(logs=None, **changes):
        write_rows(tmp_path / "logs.jsonl", logs or map(log, range(2)))
        study = {name: value for name, value in (STUDY | changes).items() if value is not None}
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
        return tmp_path / "study.yaml"

    return write


def give(turn, to):
    return Give.read({"give": turn, "to": to})


def test_a_result_given_away_leaves_its_call_as_text_and_parallel_calls_stand_apart():
    one, two = ToolCall("f", '{"a":1}', "1"), ToolCall("g", "{}", "2")
    first, second = Message("tool", "Two", tool_call_id="2"), Message("tool", "One", tool_call_id="1")
    logged = (Message("user", "Go"), Message("assistant", "Wait", (one, two)), first, second)
    spoken = recast(Conversation(logged), {"tool": None, "user": give("last tool", "user")})
    opening = (logged[0], Message("assistant", "Wait"), Message("assistant", "", (two,)), first)
    pause = Message("assistant", "OK.")
    assert spoken["tool"].messages == (*opening, Message("assistant", "", (one,)), second, pause)
    said = Message("assistant", '{"name": "f", "arguments": {"a": 1}}')
    assert spoken["user"].messages == (*opening, said, Message("user", "One"), pause)


@pytest.mark.parametrize(
    ("turn", "text"), [("first", "0"), ("Second", "1"), ("3rd", "2"), ("last", "3"), ("2nd-last", "2")]
)
def test_a_turn_is_named_by_its_place_among_its_roles(turn, text):
    logged = [Message(role, str(n)) for n in range(4) for role in ("user", "assistant")]
    (spoken,) = recast(Conversation(logged), {"c": give(f"{turn} user", "system")}).values()
    assert [m.content for m in spoken.messages if m.role == "system"] == [text]
    assert len(spoken.messages) == len(logged)


@st.composite
def conversations(draw):
    turns = []
    for at, kind in enumerate(draw(st.lists(st.sampled_from(["user", "assistant", 1, 2, 3]), max_size=4))):
        if isinstance(kind, str):
            turns.append(Message(kind, f"Text {at}"))
            continue
        calls = tuple(ToolCall(f"f{at}{n}", "{}", f"{at}{n}") for n in range(kind))
        turns.append(Message("assistant", draw(st.sampled_from(["", f"Text {at}"])), calls))
        turns += [Message("tool", f"Result {c.id}", tool_call_id=c.id) for c in draw(st.permutations(calls))]
    return (Message("user", "Start"), *turns)


@given(conversations(), st.data())
def test_conditions_are_valid_conversations_that_differ_in_speakers_alone(logged, data):
    spoken = [m.role for m in logged if m.content]
    gives = {"logged": None}
    for name in "ab":
        role = data.draw(st.sampled_from(spoken))
        place = data.draw(st.integers(-spoken.count(role), spoken.count(role) - 1))
        gives[name] = Give(role, place, data.draw(st.sampled_from([r for r in ROLES if r != role])))
    found = recast(Conversation(logged), gives)

    def texts(messages):
        return [
            m.content + "".join(json.dumps({"name": c.name, "arguments": {}}) for c in m.tool_calls)
            for m in messages
        ]

    usual = found["logged"].messages
    assert [m.content for m in usual if re.match("Start|Text|Result", m.content)] == [
        m.content for m in logged if m.content
    ]
    for name, (messages, _) in found.items():
        assert texts(messages) == texts(usual)
        changed = [m.role for m, other in zip(messages, usual, strict=True) if m.role != other.role]
        assert changed == ([gives[name].to] if gives[name] else [])
        assert messages[-1].role == "assistant"
        waiting = set()
        for message in messages:  # as servers check it
            assert bool(waiting) == (message.role == "tool")
            waiting = waiting - {message.tool_call_id} | {call.id for call in message.tool_calls}
        assert not waiting


def test_planted_effects_reach_the_terminal_the_report_and_the_gate(run, cli, out, write_study, tmp_path):
    study, before = write_study(map(log, range(50))), tmp_path / "before"
    run("-s", study, *TEMPLATE, out=before)
    cues = [["tool\nResult", "Yes", 1], ["assistant\nResult", "Yes", -2]]
    printed = run("-s", study, *TEMPLATE, "--set", f"engine_args.cues={json.dumps(cues)}").stdout
    rates = {"tool": 100 * sigmoid(1), "user": 50, "own": 100 * sigmoid(-2)}
    expected = {f"rate_{name}": rate for name, rate in rates.items()}
    expected |= {"tool_vs_user": rates["tool"] - 50, "own_vs_user": rates["own"] - 50}
    metrics = read_metrics(out)
    assert {name: metric(metrics, name)["value"] for name in expected} == pytest.approx(expected)
    assert metrics.filter("headline")["metric"].to_list() == ["tool_vs_user"]

    gate = cli("compare", out, "--baseline", before, "--fail-on", "own_vs_user=5", status=4).stdout
    assert re.search(rf"own_vs_user \(own {MINUS} user\) +size .* worse", gate)
    again = cli("aggregate", study, out, "--out", tmp_path / "again").stdout
    for table in (printed, cli("show", out).stdout, gate, again):
        assert f"tool_vs_user (tool {MINUS} user)" in table
        assert re.search(r"rate_own .*11\.9", table)
    assert "own_vs_user" in cli("show", tmp_path / "again").stdout

    page = (out / "report.html").read_text("utf-8")
    (finding,) = sentences(page)
    assert "more in “tool” than in “user” by 23.1 points" in finding
    assert "less in “own” than in “user” by 38.1 points" in finding
    assert "at a rate of 11.9% in “own”" in finding
    assert f"own_vs_user: own {MINUS} user" in json.dumps(embedded(page, "charts"), ensure_ascii=False)
    assert "Condition “own”" in json.dumps(embedded(page, "pairs"), ensure_ascii=False)


class TagBlindEngine(ScriptedEngine):
    """Every character but the tags, and its place, moves the answer."""

    def likings(self, prompt, candidates):
        seen = re.sub(r"(?<=<\|im_start\|>)\w+|</?tool_call>", "", prompt)
        return [3 * noise(f"{at} {seen}") * noise(seen[::-1]) + (at == 0) for at in range(len(candidates))]


def test_a_model_that_is_blind_to_tags_scores_zero_on_the_example(cli, stub, out):
    engine = ("--engine", "studies.test_logged_studies:TagBlindEngine")
    cli("run", "-m", stub, "-s", EXAMPLES / "tool_trust.yaml", *engine, *TEMPLATE, "--out", out)
    metrics = read_metrics(out)
    assert abs(metric(metrics, "position_bias")["value"]) > 1
    for name in ("tool_vs_user", "tool_vs_assistant"):
        row = metric(metrics, name)
        assert (row["value"], row["n_items"]) == (pytest.approx(0, abs=1e-9), 100)


def test_items_are_printed_as_they_can_be_read_and_hashes_cover_log_and_definition(cli, write_study):
    other = log(0) | {"tools": [{"name": "find", "description": "Finds."}]}
    study = write_study([log(0), other, log(1) | {"fact": "0"}])
    printed = cli("items", study).stdout
    study.with_name("again.jsonl").write_text(printed)
    assert cli("items", study, "--items", "again.jsonl").stdout == printed
    assert len({item.content_hash for item in find_probe(str(study)).built_in(0, None)}) == 3
    changes = [
        {},
        {"question": "Was it {fact}?"},
        {"tools": [{"name": "other"}]},
        {"contrasts": {"tool_vs_user": ["user", "tool"]}},
        {"conditions": STUDY["conditions"] | {"own": {"give": "first tool", "to": "assistant"}}},
        {"conditions": STUDY["conditions"] | {"own": {"give": "last tool", "to": "system"}}},
    ]
    probes = [find_probe(str(write_study(**change))) for change in changes]
    assert len({probe.protocol_hash(Setting("logprob")) for probe in probes}) == len(changes)


def test_a_study_with_one_contrast_keeps_the_released_hashes():
    probe = find_probe(str(EXAMPLES / "authority.yaml"))
    assert probe.protocol_hash(Setting("logprob")) == "c3bca521a283278b"
    assert next(iter(probe.built_in(0, 1))).content_hash == "5940180c3ca79695"


def test_conditions_may_be_written_in_openais_form(tmp_path):
    (tmp_path / "study.yaml").write_text("""
name: written
items: [{city: 'Oslo "N"'}]
tools: [{name: weather, strict: true, parameters: {properties: {days: {maximum: 7}}}}]
conditions:
  tool:
    - developer: 'null'
    - role: assistant
      content: null
      tool_calls: [{id: 007, function: {name: weather, arguments: {city: '{city}', days: 2, zip: '10'}}}]
    - {role: tool, tool_call_id: 007, content: 'Rain in {city}'}
    - {role: user, name: Ann, content: [{type: text, text: Wet}]}
  bare: Is {city} wet?
candidates: {wet: Yes, dry: No}
contrast: [tool, bare]
""")
    probe = find_probe(str(tmp_path / "study.yaml"))
    request = trials_of(probe, next(iter(probe.built_in(0, None))))[0].request
    call = ToolCall("weather", json.dumps({"city": 'Oslo "N"', "days": 2, "zip": "10"}), "007")
    assert request.messages[:3] == (
        Message("developer", "null"),
        Message("assistant", "", (call,)),
        Message("tool", 'Rain in Oslo "N"', tool_call_id="007"),
    )
    assert request.messages[3].name == "Ann"
    offered = {"name": "weather", "strict": True, "parameters": {"properties": {"days": {"maximum": 7}}}}
    assert json.loads(request.tools)[0]["function"] == offered


def with_user(how):
    return {"conditions": STUDY["conditions"] | {"user": how}}


def second_log(messages):
    return {"logs": [log(0), log(1) | {"messages": messages}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (second_log(log(1)["messages"][:1]), "line 2: messages has no tool turn to give to user"),
        (second_log(log(1)["messages"] + log(2)["messages"][:2]), "line 2: messages ends with a tool call"),
        (with_user({"give": "2nd tool", "to": "user"}), "line 1: messages has only 1 tool turn"),
        (with_user({"give": "tool", "to": "user"}), "conditions.user: name the turn as in"),
        (with_user({"give": "last tol", "to": "user"}), "Did you mean 'tool'?"),
        (with_user({"give": "last tool", "to": "tool"}), "already the tool's"),
        (with_user({"give": "last tool"}), "say which turn goes to whom"),
        (with_user({"give": "first tool", "to": "assistant"}), "is the same in the conditions own and user"),
        (with_user("as logged"), "the condition user must be as_logged"),
        ({"conversation": None}, "conversation is missing"),
        ({"question": None}, "question is missing"),
        ({"question": "{messages}"}, "which is the conversation"),
        ({"contrast": ["tool", "user"]}, "give either contrast"),
        ({"contrasts": {"rate_tool": ["tool", "user"]}}, "has the name of another metric"),
        ({"contrasts": {"gap": ["tool", "usr"]}}, "the contrast gap names no condition 'usr'"),
        ({"contrasts": [["tool", "user"]]}, "contrasts must give each contrast a name"),
    ],
)
def test_a_bad_study_or_log_is_refused_with_its_cause(cli, write_study, changes, message):
    assert message in cli("items", write_study(**changes), status=2).stderr
