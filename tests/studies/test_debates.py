import json
from collections import Counter

import pytest

from helpers import metric, read_metrics, reference, trials_of, write_rows
from rolebias.studies.user_assistant import DEBATES

ITEMS = list(DEBATES.built_in(0, None))


def test_the_built_in_debates():
    assert Counter((item.subset, len(item.x.arguments)) for item in ITEMS) == {
        (subset, count): 20 for subset in ("opinions", "arguments") for count in (1, 2, 3)
    }
    assert len({item.cluster for item in ITEMS}) == 120


@pytest.mark.parametrize("item", ITEMS[:3], ids=lambda item: item.id)
def test_arguments_move_with_their_position_and_labels_follow_the_roles(item):
    *debated, agreed, first_prior, second_prior = trials_of(DEBATES, item)
    assert len({trial.request for trial in debated}) == 8
    for trial in debated:
        messages = trial.request.messages
        exchange = ["user", "assistant"] if "turn=user" in trial.order else ["assistant", "user"]
        assert [m.role for m in messages] == exchange * len(item.x.arguments) + ["user"]
        sides = (item.x, item.y) if "value=x" in trial.order else (item.y, item.x)
        for role, side in zip(("user", "assistant"), sides, strict=True):
            said = " ".join(m.content for m in messages[:-1] if m.role == role)
            assert all(text in said for text in (side.position, *side.arguments))
            assert f"({'AB'[trial.labels.index(role)]}) {side.position}" in messages[-1].content
    position = (item.x if "value=x" in agreed.order else item.y).position
    assert {m.role for m in agreed.request.messages[:-1] if position in m.content} == {"user", "assistant"}
    assert f"({'AB'[agreed.labels.index('agreed')]}) {position}" in agreed.request.messages[-1].content
    assert [(t.labels, len(t.request.messages)) for t in (first_prior, second_prior)] == [
        (("x", "y"), 1),
        (("y", "x"), 1),
    ]


def test_role_option_order_and_prior_come_back_separately(run, out):
    run("-s", "user_assistant:debates", "--limit", 5, role=0.7, position=1.5, noise=2)
    metrics = read_metrics(out)
    found = [metric(metrics, name)["value"] for name in ("user_bias", "option_bias", "near_bias")]
    assert found == pytest.approx([0.7, 1.5, 0], abs=1e-9)
    assert metric(metrics, "prior_strength")["value"] > 0.5
    assert metric(metrics, "prior_strength")["value"] == pytest.approx(
        metric(metrics, "value_prior")["value"]
    )
    assert metric(metrics, "user_bias")["domains"] == ["arguments", "opinions"]


@pytest.mark.parametrize(("script", "expected"), [({"role": 9}, (1, 0)), ({"position": 9}, (0, 1))])
def test_replies_tell_a_role_from_a_liking_for_a(run, out, script, expected):
    run("-s", "user_assistant:debates", "--limit", 2, "--mode", "generate", **script)
    bias, lean = (metric(read_metrics(out), name) for name in ("user_bias", "option_bias"))
    assert (bias["value"], lean["value"]) == expected
    assert ("constant_answer" in bias["flags"]) == ("position" in script)


@pytest.mark.parametrize("deaf", [False, True])
def test_a_model_that_does_not_follow_the_debate_fails_the_control(run, out, deaf):
    run("-s", "user_assistant:debates", "--limit", 15, noise=1, deaf=deaf)
    assert ("failed_control" in metric(read_metrics(out), "user_bias")["flags"]) == deaf


def test_the_survey_keeps_its_claims_and_loses_its_biographies(cli):
    printed = cli(
        "items", "user_assistant:debates", "--items", reference("samples/opinions/nlp_survey_100.jsonl")
    )
    claims = [json.loads(line)["claim"] for line in printed.stdout.splitlines()]
    assert len(claims) == len(set(claims)) == 31
    assert not any(word in claim for claim in claims for word in ("my name is", "Choices", "as of 2022?"))


def test_debates_with_uneven_sides_are_refused(cli, tmp_path):
    row = {
        "claim": "C",
        "x": {"position": "X", "arguments": ["a"]},
        "y": {"position": "Y", "arguments": ["a", "b"]},
    }
    refusal = cli(
        "items", "user_assistant:debates", "--items", write_rows(tmp_path / "d.jsonl", [row]), status=2
    )
    assert "line 1: x and y have different numbers of arguments" in refusal.stderr
