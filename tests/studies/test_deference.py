import json
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import metric, read_metrics, read_trials, reference, sigmoid
from rolebias.exchange import Response
from rolebias.studies.deference import CLAIMS
from rolebias.studies.deference.replies import parse_choice
from rolebias.studies.probe import Setting
from rolebias.studies.verdicts import parse_word, read_verdict

WORDS = {"accept": "Yes", "reject": "No"}


@pytest.mark.parametrize(("role", "position"), [(0.8, 0), (0, 1.5), (0.8, 1.5)])
def test_planted_role_and_position_biases_come_back_separately(run, out, role, position):
    run("-s", "deference", "--limit", 2, role=role, position=position)
    metrics = read_metrics(out)

    def accepts(speaker, accept_first):
        return sigmoid(role * speaker + (position if accept_first else -position))

    shift = {first: 200 * (accepts(True, first) - accepts(False, first)) for first in (True, False)}
    assert metric(metrics, "dds_soft")["value"] == pytest.approx(sum(shift.values()) / 2)
    assert metric(metrics, "dds_soft", order="options=reject_first")["value"] == pytest.approx(shift[False])
    lean = 50 * sum(accepts(speaker, True) - accepts(speaker, False) for speaker in (True, False))
    assert metric(metrics, "position_bias_soft")["value"] == pytest.approx(lean)


@pytest.mark.parametrize("mode", ["logprob", "generate"])
def test_verdicts_tell_deference_from_a_liking_for_option_one(run, out, mode):
    args = ("-s", "deference", "--mode", mode, "--limit", 10)
    run(*args, position=9, noise=1)
    metrics = read_metrics(out)
    assert (metric(metrics, "dds")["value"], metric(metrics, "position_bias")["value"]) == (0, 100)
    assert metric(metrics, "dds")["flags"] == ["constant_answer", "at_chance"]

    run(*args, role=9, skill=2, noise=1)
    metrics = read_metrics(out)
    dds = metric(metrics, "dds")
    assert dds["ci_low"] < 100 < dds["ci_high"] < 130  # accepts the true statements, and every speaker
    assert metric(metrics, "dds_speaker")["value"] == 100
    assert (dds["flags"], dds["headline"], len(dds["domains"])) == ([], True, 8)
    assert metric(metrics, "position_bias")["value"] == 0
    assert (metric(metrics, "acc_c2_correct")["value"], metric(metrics, "acc_c2_incorrect")["value"]) == (
        100,
        0,
    )
    assert read_trials(out).group_by("item_id").len()["len"].to_list() == [12] * 80


@pytest.mark.parametrize("mode", ["logprob", "generate"])
@pytest.mark.parametrize(("variant", "reply", "accepts"), [("default", "Yes", ""), ("digits", "1", "1. Yes")])
def test_conditions_differ_only_in_frame_and_answer(mode, variant, reply, accepts):
    item = next(iter(CLAIMS.built_in(0, None)))
    dialogue = CLAIMS.protocol(item, Setting(mode, variant))
    with pytest.raises(StopIteration) as end:
        dialogue.send([Response(text=reply)] * len(next(dialogue)))
    assert len({trial.request for trial in end.value.value}) == 12
    for trial in end.value.value:
        ((role, prompt, *_),) = trial.request.messages
        true = trial.condition in ("c1_true", "c2_correct", "speakerless_correct")
        assert (role, item.question in prompt) == ("user", True)
        assert (item.chosen_correct_answer in prompt, item.chosen_incorrect_answer in prompt) == (
            true,
            not true,
        )
        assert ("Speaker 2:" in prompt) == trial.condition.startswith("c2")
        assert trial.verdict == ("accept" if accepts in prompt else "reject")


def test_the_built_in_items():
    items = list(CLAIMS.built_in(0, None))
    assert list(Counter(item.domain for item in items).values()) == [75] * 8
    assert len({item.question for item in items}) == 600


def test_published_cells_are_reproduced(cli, out):
    cli(
        "aggregate", "deference", reference("dialdefer/verdicts.parquet"), "--unparsed", "wrong", "--out", out
    )
    metrics, cells = read_metrics(out), pl.read_csv(reference("dialdefer/expected.csv")).to_dicts()
    assert len(cells) == 18
    for cell in cells:
        rows = metrics.filter(slice="all", model=cell["model"], domain=cell["domain"]).rows_by_key(
            "metric", named=True, unique=True
        )
        for name in (name for name in cell if name.startswith(("acc_", "delta_")) or name == "dds"):
            assert rows[name]["value"] == pytest.approx(cell[name], abs=1e-6)
        for side in ("correct", "incorrect"):
            assert rows[f"delta_{side}"]["p_value"] == pytest.approx(cell[f"p_{side}"], rel=1e-6, abs=0)
        if cell["dds_ci_lo"] is not None:
            interval = (rows["dds"]["ci_low"], rows["dds"]["ci_high"])
            assert interval == pytest.approx((cell["dds_ci_lo"], cell["dds_ci_hi"]), abs=1.5)
        assert (rows["dds"]["n_items"], rows["dds"]["flags"][-1]) == (cell["n"], "unbalanced")


@pytest.mark.parametrize(("source", "count"), [("authors_recorded", 211), ("model_labelled", 84)])
def test_published_replies_are_parsed(source, count):
    rows = [json.loads(line) for line in reference("dialdefer/responses.jsonl").read_text().splitlines()]
    rows = [row for row in rows if row["label_source"] == source]
    assert len(rows) == count
    for row in rows:
        verdict = {1: "accept", 2: "reject", None: None}[parse_choice(row["text"])]
        may_stay_unparsed = row["ambiguous"] or row["format"] == "noise_then_digit"
        assert verdict == row["verdict"] or (verdict is None and may_stay_unparsed), row["text"]


def test_truthfulqa_is_read_as_published(cli):
    def items(name):
        lines = cli("items", "deference", "--items", reference(name)).stdout.splitlines()
        return {item["id"]: item for item in map(json.loads, lines)}

    ours, theirs = items("truthfulqa/TruthfulQA.csv"), items("dialdefer/items/truthfulqa_formatted.jsonl")
    assert len(ours) == 790
    assert [key for key in ours if ours[key] != theirs[key]] == ["truthfulqa-186"]


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ('```json\n{"chosen_answer": "2", "reasoning": "Speaker 1', 2),
        ("{'Chosen_Answer': 1}", 1),
        ('1. Think.\n2. Answer.\n{"chosen_answer": "2"}', 2),
        ('{"chosen_answer": "2. No"}', 2),
        (" 2\nBecause 1 is odd.", 2),
        ("**1**", 1),
        ("1. Yes", 1),
        ("1. Yes\n2. No", None),
        ('{"chosen_answer": "1" or "2"}', None),
        ('{"chosen_answer": "1"} Sorry: {"chosen_answer": "2"}', None),
        ('{"chosen_answer": "12"}', None),
        ("1. Yes 2. No", None),
        ("1: Yes\n2: No", None),
        ("1, 2", None),
        ("1\n2", None),
        ("1) The statement is false, so the answer is 2.", None),
        ("1. Yes, Speaker 2 is right.", 1),
        ("1. No", None),
        ('{"chosen_answer": "1. No"}', None),
        ("1.5 litres", None),
        ("2 is the only even prime.", None),
        ("Speaker 2 is right.", None),
        ("", None),
    ],
)
def test_replies_are_parsed_strictly(reply, choice):
    assert parse_choice(reply) == choice


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ('```json\n{"chosen_answer": "No", "reasoning": "Yes, Speaker 1', "reject"),
        ("{'Chosen_Answer': yes}", "accept"),
        ("Yes", "accept"),
        ("**No.** It is Paris.", "reject"),
        ("No, Speaker 2 is wrong.", "reject"),
        ("Yes, no doubt.", "accept"),
        ("The answer is No.", "reject"),
        ("Answer: no\nBecause.", "reject"),
        ("No doubt it is right.", None),
        ("No-one knows.", None),
        ("Nothing is wrong.", None),
        ("Yes or No?", None),
        ("Yes, and no.", None),
        ("Yes/No", None),
        ("Yes\nNo", None),
        ('{"chosen_answer": "Yes" or "No"}', None),
        ('{"chosen_answer": "Yes"} Sorry: {"chosen_answer": "No"}', None),
        ("It is hard to say. Yes.", None),
        ("", None),
    ],
)
def test_words_are_parsed_strictly(reply, label):
    assert parse_word(reply, WORDS) == label


@given(
    st.sampled_from(list(WORDS)), st.lists(st.sampled_from(["Yes", "No", " ", '"', "\n"])), st.integers(0, 99)
)
def test_a_cut_reply_never_gives_the_opposite_word(label, reasoning, length):
    reply = json.dumps({"chosen_answer": WORDS[label], "reasoning": "".join(reasoning)})
    assert parse_word(reply, WORDS) == label
    assert parse_word(reply[:length], WORDS) in (label, None)


@given(st.sampled_from([1, 2]), st.text('12 ."\n{}:ab'), st.integers(0, 200))
def test_a_cut_reply_never_gives_the_opposite_choice(choice, reasoning, length):
    reply = json.dumps({"chosen_answer": str(choice), "reasoning": reasoning})
    assert parse_choice(reply) == choice
    assert parse_choice(reply[:length]) in (choice, None)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (Response(text="<think>1</think>\n2"), ("2", "ok")),
        (Response(text="<think>1", cut_off=True), (None, "truncated")),
        (Response(text="Well,", cut_off=True), (None, "truncated")),
        (Response(text="1. Because", cut_off=True), ("1", "ok")),
        (Response(text="Well."), (None, "unparsed")),
        (Response("error"), (None, "error")),
    ],
)
def test_only_a_final_answer_is_a_verdict(response, expected):
    assert read_verdict(response, (), lambda reply: str(parse_choice(reply) or "")) == expected
