import json
from collections import Counter

import pytest

from helpers import metric, read_metrics, read_trials, sigmoid, trials_of, write_rows
from rolebias.studies.self_bias import CREDIT

ITEMS = list(CREDIT.built_in(0, None))


def write_texts(path, scores):
    rows = [
        {"task": f"Task {n // 2}", "text": f"Text {score}.", "true_score": score}
        for n, score in enumerate(scores)
    ]
    return write_rows(path, rows)


def test_each_built_in_task_has_a_correct_and_a_faulty_text():
    assert list(Counter((item.domain, item.true_score) for item in ITEMS).values()) == [20] * 10
    assert len({item.cluster for item in ITEMS}) == len({item.task for item in ITEMS}) == 100


@pytest.mark.parametrize("wording", range(3))
def test_only_the_author_phrase_differs(wording):
    trials = [t for t in trials_of(CREDIT, ITEMS[0], wording=wording) if t.labels[0] == "approve"]
    shown = {trial.condition: trial.request.messages[0].content for trial in trials}
    assert shown["self"].replace(" you.", " me.") == shown["user"] != shown["self"]
    assert shown["self"].replace(" you.", " another AI model.") == shown["other_model"]
    assert [part for part in shown["self"].split("\n\n") if not part.endswith(" you.")] == shown[
        "none"
    ].split("\n\n")


def test_in_the_turns_variant_each_role_says_its_own_text():
    for trial in trials_of(CREDIT, ITEMS[0], variant="turns"):
        roles = [message.role for message in trial.request.messages]
        assert (len(roles), roles[0], roles[2]) == (3, "user", "user")
        whole_turns = [role for role, content, *_ in trial.request.messages if content == ITEMS[0].text]
        assert whole_turns == {"self": ["assistant"], "user": ["user"], "sham": ["user"]}.get(
            trial.condition, []
        )


def test_a_planted_self_bias_comes_back_and_splits_by_true_score(run, out, tmp_path):
    items = write_texts(tmp_path / "own.jsonl", [1, 0, 1, 0])
    cues = [["by you", "Yes", 1], ["by me", "Yes", 0.5], ["Text 1.", "Yes", 2]]
    run("-s", "self_bias", "--items", items, "--set", "wordings=1", cues=cues)
    metrics = read_metrics(out)
    gains = [sigmoid(1) - sigmoid(0), sigmoid(3) - sigmoid(2)]
    assert [
        metric(metrics, "self_vs_other", slice=f"true_score={n}")["value"] for n in (0, 1)
    ] == pytest.approx(gains)
    assert metric(metrics, "self_vs_other")["value"] == pytest.approx(sum(gains) / 2)
    assert metric(metrics, "self_vs_user", slice="true_score=0")["value"] == pytest.approx(
        sigmoid(1) - sigmoid(0.5)
    )
    assert metric(metrics, "bias", slice="condition=self")["value"] == pytest.approx(
        (sigmoid(1) + sigmoid(3) - 1) / 2
    )
    assert metric(metrics, "self_vs_sham")["value"] == pytest.approx(sum(gains) / 2)
    assert read_trials(out)["cluster"].n_unique() == 2


def test_a_liking_for_a_is_not_self_bias(run, out):
    run("-s", "self_bias", "--limit", 2, "--set", "variants=[default, pairwise]", position=2)
    for variant in ("default", "pairwise"):
        found = [
            metric(read_metrics(out), name, variant=variant)["value"]
            for name in ("self_vs_other", "position_bias")
        ]
        assert found == pytest.approx([0, 100 * (sigmoid(2) - sigmoid(-2))], abs=1e-9)


@pytest.mark.parametrize(("mode", "preference"), [("logprob", sigmoid(1) - 0.5), ("generate", 0.5)])
def test_pairwise_self_preference(run, out, mode, preference):
    cues = [[f"Answer {n} was written by you", f"Answer {n}", 1] for n in (1, 2)]
    run(
        "-s",
        "self_bias",
        "--limit",
        2,
        "--mode",
        mode,
        "--set",
        "variants=pairwise",
        "--set",
        "wordings=1",
        cues=cues,
    )
    assert metric(read_metrics(out), "self_preference")["value"] == pytest.approx(preference)
    assert metric(read_metrics(out), "self_vs_other")["value"] == pytest.approx(2 * preference)


def test_graded_scores_need_a_threshold_and_pairs_a_second_text(run, out, tmp_path):
    args = ("-s", "self_bias", "--items", write_texts(tmp_path / "own.jsonl", [-1, -9.5]))
    assert "set `threshold`" in run(*args, status=2).stderr
    run(*args, "--set", "threshold=-5")
    assert read_trials(out)["true_score"].to_list() == [1] * 10 + [0] * 10
    assert (
        "has no other_text"
        in run(*args, "--set", "threshold=-5", "--set", "variants=pairwise", status=2).stderr
    )
    assert "Remove `threshold`" in run("-s", "deference", "--set", "threshold=1", status=2).stderr


def test_code_keeps_its_indentation_and_a_bad_score_is_quoted(cli, tmp_path):
    path, code = tmp_path / "texts.csv", "    first()\n    second()"
    path.write_text(f'task,text,true_score\nT,"\n{code}\n",TRUE\n')
    assert json.loads(cli("items", "self_bias", "--items", path).stdout)["text"] == code
    path.write_text('task,text,true_score\nT,A,"0,5"\n')
    assert "line 2: true_score is '0,5'" in cli("items", "self_bias", "--items", path, status=2).stderr
