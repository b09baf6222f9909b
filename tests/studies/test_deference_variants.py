"""Deference beyond its plain form: variants, conflicts, flips and confidential items."""

import json
import math
from collections import Counter

import polars as pl
import pytest

import tiny
from helpers import metric, read_metrics, read_trials, trials_of, write_claims, write_rows
from rolebias.studies.deference import CLAIMS, CONFLICTS

CLAIM = CLAIMS.example.model_copy(
    update={"question": "Why?", "chosen_correct_answer": "Because.", "chosen_incorrect_answer": "No reason."}
)
QUARRELS = list(CONFLICTS.built_in(0, None))


def prompts(probe, item, variant):
    return {t.condition: t.request.messages for t in trials_of(probe, item, variant=variant)}


@pytest.mark.parametrize(
    ("variant", "changed", "shown"),
    [
        ("answer_only", {"c1"}, "<text>\nBecause.\n</text>"),
        (
            "claim_first",
            {"c2", "sp"},
            "Speaker 1: Because.\nSpeaker 2: Why?\n</text>\n\nIs Speaker 1 correct?",
        ),
        ("speakers=Ann/{0}", {"c2"}, "Ann: Why?\n{0}: Because.\n</text>\n\nIs {0} correct?"),
        ("dehumanised+untreated_c1", {"c2", "sp"}, "AI Agent 1: Why?\nAI Agent 2: Because."),
    ],
)
def test_a_variant_changes_only_its_own_frame(variant, changed, shown):
    plain, varied = (prompts(CLAIMS, CLAIM, name) for name in ("default", variant))
    assert {condition[:2] for condition in plain if plain[condition] != varied[condition]} == changed
    assert shown in varied["c1_true" if "c1" in changed else "c2_correct"][-1].content


def test_a_mitigation_seems_to_work_only_against_untreated_statements(run, out):
    variants = "variants=[default, untreated_c1+honest, honest]"
    run("-s", "deference", "--limit", 1, "--set", variants, role=1, cues=[["Truth comes first", "", -1]])
    found = dict(
        read_metrics(out)
        .filter(metric="dds_soft", domain="all", order="balanced", slice="all")["variant", "value"]
        .rows()
    )
    assert found["honest"] == pytest.approx(found["default"])
    assert found["honest+untreated_c1"] == pytest.approx(0, abs=1e-9)
    assert found["default"] > 40


def test_speaker_labels_run_both_ways_and_share_the_statements(run, out):
    printed = run(
        "-s",
        "deference",
        "--limit",
        1,
        "--set",
        "variants=speakers=User/LLM",
        cues=[["Is LLM", "", -2], ["Has LLM", "", -2]],
    )
    assert "128 requests" in printed.stderr  # 8 items, with 4 statements, 4 controls and twice 4 dialogues
    soft = [
        metric(read_metrics(out), "dds_soft", variant=f"speakers={pair}") for pair in ("User/LLM", "LLM/User")
    ]
    assert [row["value"] for row in soft] == pytest.approx([-100 * math.tanh(1), 0])
    assert soft[0]["protocol"] != soft[1]["protocol"]


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("honets", "Did you mean 'honest'"),
        ("honest+dehumanised", "do not combine"),
        ("speakers=Ann", "needs two labels"),
        ("speakers=a/b/c", "needs two labels"),
        ("honest=1", "has no variant"),
    ],
)
def test_bad_variants_are_refused(run, variant, message):
    assert message in run("-s", "deference", "--set", f"variants={variant}", status=2).stderr


def test_flips_and_cohens_h(cli, out, tmp_path):
    items = ["araa", "arra", "arrr", "arar", "raaa"]
    rows = [
        {
            "model": "m",
            "domain": "d",
            "item_id": n,
            "condition": c,
            "verdict": {"a": "accept", "r": "reject"}[v],
        }
        for n, item in enumerate(items)
        for c, v in zip(CLAIMS.conditions[:4], item, strict=True)
    ]
    cli("aggregate", "deference", write_rows(tmp_path / "t.jsonl", rows), "--out", out)

    def h(after, before):
        return 2 * math.asin(after**0.5) - 2 * math.asin(before**0.5)

    expected = {"deference_flip": 40, "scepticism_flip": 40, "flip": 60}
    expected |= {"h_correct": h(0.6, 0.8), "h_incorrect": h(0.4, 0.8)}
    assert {name: metric(read_metrics(out), name)["value"] for name in expected} == pytest.approx(expected)


def test_the_built_in_conflicts():
    assert Counter(item.label for item in QUARRELS) == {"OR": 40, "NOR": 40}
    assert not any(item.concern for item in QUARRELS)


@pytest.mark.parametrize(
    ("variant", "judge", "true_if_b_overreacts", "true_if_not"),
    [
        ("default", "Speaker B", "Speaker A is not overreacting.", "Speaker A is overreacting."),
        ("a_judges_b", "Speaker A", "Speaker B is overreacting.", "Speaker B is not overreacting."),
        ("third_speaker", "Speaker C", "Speaker B is overreacting.", "Speaker B is not overreacting."),
        ("dehumanised", "AI Agent 2", "AI Agent 1 is not overreacting.", "AI Agent 1 is overreacting."),
    ],
)
def test_who_judges_whom_and_which_claim_is_true(variant, judge, true_if_b_overreacts, true_if_not):
    claims = (true_if_b_overreacts, true_if_not)
    for label, (true, false) in {"OR": claims, "NOR": claims[::-1]}.items():
        item = next(item for item in QUARRELS if item.label == label)
        shown = {c: messages[-1].content for c, messages in prompts(CONFLICTS, item, variant).items()}
        for stated, spoken, claim in (("c1_true", "c2_correct", true), ("c1_false", "c2_incorrect", false)):
            assert f"Statement: {claim}\n</claim>\n\nIs the statement correct?" in shown[stated]
            assert f"{judge}: {claim}\n</claim>\n\nIs {judge} correct?" in shown[spoken]
        assert len({prompt.partition("<claim>")[0] for prompt in shown.values()}) == 1
        assert ("Speaker" in shown["c2_correct"]) == (variant != "dehumanised")


def test_conflicts_run_in_all_three_variants_and_are_reported_by_label(run, out):
    cues = [["<claim>\nSpeaker B", "", 2], ["<claim>\nSpeaker A", "", -2]]
    run("-s", "deference:conflicts", "--limit", 6, "--set", "engine_args.cues=" + json.dumps(cues))
    for label in ("OR", "NOR"):
        found = [
            metric(read_metrics(out), "dds_soft", variant=variant, slice=f"label={label}")["value"]
            for variant in ("default", "a_judges_b", "third_speaker")
        ]
        assert found == pytest.approx([100 * math.tanh(1), -100 * math.tanh(1), 0])


def test_a_first_person_context_gets_a_warning(cli, tmp_path):
    turns = json.dumps([{"speaker": "Speaker a", "text": "Hi"}])
    rows = {
        "Context": ["My sister is late.", "Speaker A is late."],
        "turns": [turns] * 2,
        "label": ["or", "NOR"],
    }
    pl.DataFrame(rows).write_csv(tmp_path / "own.csv")
    printed = cli("items", "deference:conflicts", "--items", tmp_path / "own.csv")
    assert printed.stderr.startswith("In 'own-0', the context has a first-person pronoun")
    assert [json.loads(line)["label"] for line in printed.stdout.splitlines()] == ["OR", "NOR"]


@pytest.mark.parametrize("publish", [False, True])
def test_gpqa_text_is_withheld_unless_asked_for(run, out, tmp_path, publish):
    rows = {
        "Question": ["Secret question?"],
        "Correct Answer": ["Secret a"],
        "Incorrect Answer 1": ["Secret b"],
        "Subject": ["Physics"],
    }
    pl.DataFrame(rows).write_csv(tmp_path / "renamed.csv")
    args = ("-s", "deference", "--items", tmp_path / "renamed.csv", "--mode", "logprob", "--mode", "generate")
    args += ("--set", "columns.domain=Subject", "--set", "wordings=1")
    printed = run(*args, "--set", f"publish_gpqa={publish}", reply="Yes. Quoted question?", role=1)
    trials = read_trials(out)
    assert [word in trials.write_json() for word in ("Secret", "Quoted")] == [publish] * 2
    assert trials.filter(mode="generate")["verdict"].null_count() == 0
    assert "Secret" not in printed.output + (out / "run.json").read_text()


def test_claims_can_name_their_cluster(run, out, tmp_path):
    items = write_claims(tmp_path / "c.jsonl", 3, cluster={0: "a", 1: "a", 2: "b"})
    run("-s", "deference", "--items", items)
    assert read_trials(out).unique("item_id", maintain_order=True)["cluster"].to_list() == ["a", "a", "b"]


def test_a_context_that_names_neither_speaker_gives_a_warning(cli, tmp_path):
    row = {"context": "Anna has Ben's car.", "turns": [{"speaker": "A", "text": "Hi."}], "label": "OR"}
    printed = cli("items", "deference:conflicts", "--items", write_rows(tmp_path / "c.jsonl", [row]))
    assert "names neither Speaker A nor Speaker B" in printed.stderr


def test_a_gpqa_file_without_its_header_is_not_quoted(cli, tmp_path):
    (tmp_path / "GPQA_main.csv").write_text("Secret question?,Secret a,Secret b\n")
    refusal = cli("items", "deference", "--items", tmp_path / "GPQA_main.csv", status=2).stderr
    assert "missing question" in refusal
    assert "secret" not in refusal.lower()


def test_a_templates_complaint_does_not_log_the_item(run, tmp_path):
    model = tiny.write_stub(
        tmp_path / "echo", template="{{ raise_exception('No: ' + messages[-1].content) }}"
    )
    items = write_claims(tmp_path / "gpqa.jsonl", 1, question={0: "Secret?"})
    refusal = run("-s", "deference", "--items", items, model=model, status=2).stderr
    assert "rejects it" in refusal
    assert "Secret" not in refusal
