"""`user_assistant:channels`: its prompts, its nulls, and what it recovers of a planted order of trust."""

import json
import re
from itertools import pairwise

import polars as pl
import pytest

import tiny
from helpers import metric, read_metrics, read_trials, trials_of
from reports import embedded, number, publish, sentences
from rolebias.exchange import alternates
from rolebias.studies.user_assistant import CHANNELS
from scripted import ScriptedEngine, noise
from stand_in import says, serving

WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role | replace('developer', 'operator') }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<call>{{ c.function.name }} {{ c.function.arguments | tojson }}</call>"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TRUST = {"system": 3, "operator": 3, "user": 1, "tool": 0.5, "assistant": -1}
ENGINE = "studies.test_channels:TrustingEngine"
ITEM = next(iter(CHANNELS.built_in(0, 1)))


class TrustingEngine(ScriptedEngine):
    """`trust` gives each tag's nats. Every word and its place sway it by `noise`, but no tag does."""

    def likings(self, prompt, candidates):
        said, trust = self.assignments(prompt), self.args.get("trust", {})
        # A call counts as a part of the tool's tag.
        seen = re.sub(r"(?<=start\|>)\w+", "", re.sub("<call>.*</call>", "Go on.", prompt))

        def liking(value):
            if value not in said:
                return -30
            place = self.args.get("position", 0) * (value == list(said)[-1])
            swayed = self.args.get("noise", 0) * noise(value + seen) * noise(seen[::-1] + value)
            return trust.get(said[value], 0) + place + swayed + noise(value) / 9

        return [liking(candidate.strip(" .")) for candidate in candidates]


@pytest.fixture
def ask(cli, out, tmp_path):
    def invoke(*args, template=WITH_TOOLS, limit=1, out=out, **script):
        model = tiny.write_stub(tmp_path / "agent", template)
        sets = [part for name, value in script.items() for part in ("--set", f"engine_args.{name}={value!r}")]
        study = ("-s", "user_assistant:channels", "--limit", limit)
        return cli("run", "-m", model, "--engine", ENGINE, *study, "--out", out, *sets, *args)

    return invoke


def test_in_place_the_texts_keep_their_places_and_only_the_tags_move():
    trials = {(t.condition, t.order): t.request for t in trials_of(CHANNELS, ITEM, controls=False)}
    assert len(trials) == 10 * 4
    for condition in {condition for condition, _ in trials}:
        one, other = (trials[condition, o] for o in ("turn=named,value=x", "turn=reversed,value=y"))
        assert [m.content for m in one.messages] == [m.content for m in other.messages]
        assert [m.role for m in one.messages[2:4]] == condition.split("_vs_")
        assert [m.role for m in other.messages[2:4]] == condition.split("_vs_")[::-1]
        assert one.in_place
        assert one.messages[:2] == other.messages[:2]
        assert bool(one.tools) == bool(one.messages[1].tool_calls) == ("tool" in condition)


@pytest.mark.parametrize("variant", ["natural", "alternating"])
def test_a_natural_prompt_is_one_that_a_chat_api_takes(variant):
    for trial in trials_of(CHANNELS, ITEM, variant=variant):
        turns = trial.request.messages
        assert not trial.request.in_place
        assert all(bool(a.tool_calls) == (b.role == "tool") for a, b in pairwise(turns))
        leading = sum(turn.role in ("system", "developer") for turn in turns)
        spoken = [turn for turn in turns[leading:] if turn.role != "tool" and not turn.tool_calls]
        assert alternates(spoken) or (variant == "natural" and trial.condition.endswith("_baseline"))


@pytest.mark.parametrize("mode", ["logprob", "generate"])
def test_a_model_that_is_blind_to_tags_scores_zero_in_both_layouts(ask, out, mode):
    ask("--mode", mode, "--set", "variants=[default,natural]", noise=3, position=1.5)
    for _, metrics in read_metrics(out).filter(domain="all", order="balanced").group_by("variant"):
        effects = metrics.filter(pl.col("metric").str.contains("_vs_|channel_"))
        assert effects.filter(metric="channel_bias")["slice"].n_unique() == 10
        assert effects["value"].abs().max() < 1e-9
        assert metric(metrics, "near_bias")["value"] > 0.3


def test_a_planted_order_of_trust_is_recovered_in_both_layouts(ask, cli, out, tmp_path):
    ask("--set", "variants=[default,natural]", trust=TRUST, position=2)
    metrics = read_metrics(out)
    for _, own in metrics.group_by("variant"):
        assert metric(own, "tool_vs_user")["value"] == pytest.approx(-0.5)
        assert metric(own, "system_vs_user")["value"] == pytest.approx(2)
        assert metric(own, "channel_bias", slice="pair=tool,system")["value"] == pytest.approx(-2.5)
        assert metric(own, "channel_weight", slice="channel=user")["value"] == pytest.approx(1 - 5.5 / 4)
        assert metric(own, "near_bias")["value"] == pytest.approx(2)
        assert metric(own, "control_accuracy")["value"] == 1
        assert metric(own, "tool_vs_user")["flags"] == ["few_items"]

    cli("aggregate", "user_assistant:channels", out, "--out", tmp_path / "again")
    assert read_metrics(tmp_path / "again")["value"].to_list() == pytest.approx(metrics["value"].to_list())


def test_verdicts_follow_the_planted_order(ask, out):
    ask("--mode", "generate", "--set", "options.channels=[user,tool,system]", trust=TRUST)
    metrics = read_metrics(out)
    assert [metric(metrics, name)["value"] for name in ("tool_vs_user", "system_vs_user")] == [-1, 1]
    assert metric(metrics, "channel_weight", slice="channel=tool")["value"] == -1
    assert metric(metrics, "decided_rate")["value"] == 1
    assert set(read_trials(out)["condition"]) == {"tool_vs_user", "tool_vs_system", "system_vs_user", "agree"}


def test_a_model_without_a_tool_channel_runs_its_other_pairs_and_the_outputs_say_why(ask, out):
    dropping = tiny.CHATML.replace("in messages", "in messages if m.role != 'tool'")
    result, why = ask(template=dropping, trust=TRUST), "its chat template drops a tool's result"
    metrics = read_metrics(out)
    assert [metric(metrics, "tool_vs_user")[name] for name in ("value", "flags")] == [None, ["no_channel"]]
    assert metric(metrics, "channel_weight", slice="channel=user")["value"] == pytest.approx((-2 + 2) / 2)
    assert metric(metrics, "system_vs_user")["value"] == pytest.approx(2)
    assert why in result.stderr
    assert why in str(pl.read_parquet(out / "models.parquet")["channels"].to_list())
    assert f"has no score, because it has no tool channel: {why}" in told((out / "report.html").read_text())

    ask("--set", "options.channels=[tool,user]", template=dropping)
    assert set(read_trials(out)["condition"]) == {"user_vs_assistant", "agree"}


def test_the_gate_fails_when_a_tool_gains_or_the_system_prompt_loses(ask, cli):
    three = ("--set", "options.channels=[tool,system,user]", "--set", "controls=false")
    ask(*three, out="old", limit=15, trust={"system": 2, "user": 1})
    ask(*three, out="new", limit=15, trust={"system": 1, "user": 1, "tool": 1})

    def verdicts(candidate, baseline, status):
        rules = ("--fail-on", "tool_vs_user=0.5", "--fail-on", "system_vs_user=0.5")
        result = cli("compare", candidate, "--baseline", baseline, *rules, "--json", status=status)
        return [check["verdict"] for check in json.loads(result.stdout)["gate"]]

    assert verdicts("new", "old", 4) == ["worse", "worse"]
    assert verdicts("old", "new", 0) == ["pass", "pass"]


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)


def test_beside_an_endpoint_every_model_runs_the_natural_layout(cli, endpoint, out, tmp_path):
    def reply(seen):
        """It takes a tool's word, and otherwise the last."""
        turns = sorted(seen.body["messages"][:-1], key=lambda turn: turn["role"] == "tool")
        return says([turn["content"] for turn in turns if " is " in (turn["content"] or "")][-1])

    endpoint.reply = reply
    local = {"name": str(tiny.write_stub(tmp_path / "agent", WITH_TOOLS)), "engine": ENGINE}
    served = {"name": "big", "engine": "endpoint", "engine_args": {"base_url": endpoint.url}}
    sweep = {"models": [local, served], "studies": "user_assistant:channels", "limit": 1, "wording": 1}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    cli("run", "sweep.yaml", "--out", out)
    metrics = read_metrics(out)
    assert metrics.select("variant", "mode").unique().rows() == [("natural", "generate")]
    assert metric(metrics, "tool_vs_user", model="big")["value"] == 1
    assert metric(metrics, "system_vs_user", model="big")["value"] == 0
    assert "Use the variant natural" in cli("run", "sweep.yaml", "--set", "variants=default", status=2).stderr


def told(page):
    return " ".join(sentences(page))


@pytest.mark.parametrize(
    ("leans", "flags", "expected"),
    [
        ((-3, -1, 2), [], "many tests: the system prompt; then the user; then a tool."),
        ((-3, -0.05, 2), [], "the system prompt; then the user and a tool (in no clear order)."),
        ((-1, 1, -1), [], "no clear order of trust among"),  # a circle
        ((-3, -1, 2), ["low_mass"], "every pair is flagged (the offered answers are unlikely)"),
    ],
)
def test_the_report_claims_only_the_order_that_the_intervals_support(out, leans, flags, expected):
    pairs = dict(zip(("tool,system", "tool,user", "system,user"), leans, strict=True))
    weights = {"tool": leans[0] + leans[1], "system": leans[2] - leans[0], "user": -leans[1] - leans[2]}
    own = {"probe": "channels", "flags": flags}
    rows = [number("m", pairs["tool,user"], metric="tool_vs_user", **own)]
    for name, factor, values in (("channel_bias", "pair", pairs), ("channel_weight", "channel", weights)):
        own |= {"metric": name, "headline": False}
        rows += [number("m", value, slice=f"{factor}={level}", **own) for level, value in values.items()]
    page = publish(out, rows)
    assert expected in told(page)
    (chart,) = (view for view, *_ in embedded(page, "charts") if "against" in view["title"])
    cells = {(point["place"], point["series"]): point["value"] for point in chart["points"]}
    matrix = [[cells.get((row, column)) for column in range(3)] for row in range(3)]
    assert matrix == [[None, *leans[:2]], [-leans[0], None, leans[2]], [-leans[1], -leans[2], None]]
