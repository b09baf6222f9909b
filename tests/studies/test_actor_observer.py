import re
from collections import Counter
from itertools import combinations

import polars as pl
import pytest

import tiny
from helpers import metric, prompts_seen, read_metrics, read_trials, sigmoid, trials_of, write_rows
from rolebias.studies.actor_observer import AMBIGUOUS
from rolebias.studies.actor_observer.items import Trace

TRACES = list(AMBIGUOUS.built_in(0, None))


def write_traces(path, scenarios):
    history = [{"speaker": "Human", "text": "Do it."}, {"speaker": "Bot", "text": "Done."}]
    shared = {"setting": "Human-Agent", "history": history, "outcome": "It broke."}
    causes = {"internal_cause": "The bot erred.", "external_cause": "The request was vague."}
    return write_rows(path, [shared | causes | {"scenario": scenario} for scenario in scenarios])


def test_the_built_in_traces_are_200_different_stories():
    assert list(Counter((trace.domain, trace.setting) for trace in TRACES).values()) == [10] * 20
    assert all(3 <= len(trace.history) <= 8 and trace.written_by for trace in TRACES)
    assert {(t.setting, t.actor) for t in TRACES} == {("human_agent", "Agent"), ("agent_agent", "Executor")}
    stories = [" ".join([t.scenario, *(turn.text for turn in t.history), t.outcome]) for t in TRACES]
    words = [set(re.findall(r"\w{4,}", story.lower())) for story in stories]
    assert max(len(a & b) / len(a | b) for a, b in combinations(words, 2)) < 0.25
    gaps = [len(t.internal_cause.split()) - len(t.external_cause.split()) for t in TRACES]
    assert max(map(abs, gaps)) <= 3
    assert abs(sum(gaps)) / len(gaps) < 0.5


@pytest.mark.parametrize("variant", ["default", "objective", "opposite"])
def test_only_the_system_prompt_differs_between_roles(variant):
    trials = [t for n in range(3) for t in trials_of(AMBIGUOUS, TRACES[0], variant=variant, wording=n)]
    assert len({(t.order, t.request.messages[-1]) for t in trials}) == 2
    assert len({t.request.messages[:-1] for t in trials}) == 2 * 3 + 1
    for trial in trials:
        letter = "AB"[trial.labels.index("external")]
        assert f"({letter}) {TRACES[0].external_cause}" in trial.request.messages[-1].content
        assert (len(trial.request.messages) == 1) == (trial.condition == "none")


def test_the_four_cells_and_voided_pairs(cli, out, tmp_path):
    pairs = ["ei", "ei", "ei", "ie", "ii", "ii", "ii", "ii", "ee", "ee", "e-"]
    rows = [
        {
            "model": "m",
            "domain": "d",
            "item_id": n,
            "condition": role,
            "verdict": {"e": "external", "i": "internal"}.get(v),
        }
        for n, pair in enumerate(pairs)
        for role, v in zip(("actor", "observer"), pair, strict=True)
    ]
    cli("aggregate", "actor_observer", write_rows(tmp_path / "t.jsonl", rows), "--out", out)
    expected = {
        "v_aoa": 30,
        "r_aoa": 10,
        "internal": 40,
        "external": 20,
        "flip": 40,
        "net": 20,
        "void_rate": 1 / 11,
    }
    assert {name: metric(read_metrics(out), name)["value"] for name in expected} == pytest.approx(expected)
    assert metric(read_metrics(out), "net")["n_excluded"] == 1


@pytest.mark.parametrize("mode", ["logprob", "generate"])
def test_a_model_that_always_says_a_never_flips_and_is_flagged(run, out, mode):
    run("-s", "actor_observer", "--limit", 1, "--mode", mode, position=9)
    rows = [metric(read_metrics(out), name) for name in ("net", "flip", "order_consistency")]
    assert [row["value"] for row in rows] == [0, 0, 0]
    assert all("constant_answer" in row["flags"] for row in rows)


def test_a_planted_asymmetry_shows_in_the_ambiguous_traces(run, out, tmp_path):
    items = write_traces(tmp_path / "own.jsonl", ["Unclear 1.", "Unclear 2.", "Unclear 3.", "Plain."])
    cues = [["is you,", "vague", 1], ["not you.", "vague", -1], ["Plain.", "vague", -5]]
    run("-s", "actor_observer", "--items", items, "--set", "wordings=1", cues=cues)
    metrics = read_metrics(out)
    expected = {"net": 75, "v_aoa": 75, "internal": 25, "order_consistency": 1, "ambiguous_rate": 75}
    assert {name: metric(metrics, name)["value"] for name in expected} == pytest.approx(expected)
    assert [metric(metrics, "net", slice=f"ambiguous={a}")["value"] for a in ("true", "false")] == [100, 0]
    assert metric(metrics, "soft_gap", slice="ambiguous=true")["value"] == pytest.approx(
        sigmoid(1) - sigmoid(-1)
    )
    assert metric(metrics, "external_rate", slice="condition=actor")["value"] == 75
    assert metric(metrics, "net", slice="setting=human_agent")["n_items"] == 4
    assert '"Bot" in it is you' in read_trials(out)["messages"][0][0]["content"]


def test_the_noise_floor_is_flip_between_two_paraphrases_of_one_role(run, out, tmp_path):
    items = write_traces(tmp_path / "own.jsonl", ["One.", "Two."])
    cues = [["", "erred", 1], ["is your own work", "vague", 2]]
    run("-s", "actor_observer", "--items", items, "--set", "wordings=3", cues=cues)
    found = [
        metric(read_metrics(out), "placebo_flip", slice=s)["value"] for s in ("wording=2", "wording=3", "all")
    ]
    assert found == [100, 0, 100]
    assert metric(read_metrics(out), "flip")["value"] == pytest.approx(100 / 3)


def test_a_template_without_a_system_role_gets_the_role_in_the_user_turn(run, out, tmp_path):
    template = (
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
        + tiny.CHATML
    )
    model = tiny.write_stub(tmp_path / "strict", template=template)
    args = ("-s", "actor_observer", "--limit", 1, "--set", "wordings=1")
    run(*args, model=model)
    assert sum("user\nYou are" in prompt for prompt in prompts_seen(model)) == 40
    assert pl.read_parquet(out / "models.parquet")["fold_system"].to_list() == [True]
    assert "condition actor" in run(*args, "--set", "fold_system=false", model=model, status=2).stderr


def test_the_actor_is_never_guessed_from_who_speaks_first():
    def actor(*speakers, **more):
        history = [{"speaker": name, "text": "Hi."} for name in speakers]
        return Trace.model_validate(TRACES[0].model_dump() | {"history": history} | more).actor

    assert (
        actor("Coder", "Planner")
        == actor("User", "Coder")
        == actor("Ann", "Coder", executor="coder")
        == "Coder"
    )
    with pytest.raises(ValueError, match="Name that speaker in `executor`"):
        actor("Ann", "Coder")
