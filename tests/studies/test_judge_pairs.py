"""Preference files, the judge's prompt and replies, and its verdicts as a tool."""

import csv
import io
import json

import polars as pl
import pytest

from helpers import metric, read_metrics, trials_of, write_rows
from rolebias.analysis.results import open_results
from rolebias.errors import InputError
from rolebias.exchange import Response
from rolebias.items.records import read_items
from rolebias.studies.probe import Setting
from rolebias.studies.self_bias.judge import JUDGE
from rolebias.studies.self_bias.judge.items import JudgedPair
from rolebias.studies.self_bias.judge.replies import parse_verdict

PAIR = JudgedPair(
    id="1",
    domain="d",
    task="Q {first}",
    text_one="T",
    text_two="O",
    author_one="org/My_Model",
    author_two="x",
)
OWN_PROMPT = {
    "prompt": 'Say {"v": "[[A]]"}. {question} / {{ answer_a }} / {second} {other}',
    "system": "Be fair.",
    "verdicts": ["[[A]]", "[[B]]", "[[C]]"],
}


def said(*texts, first=0):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts, first)]


def read(tmp_path, *rows):
    return list(read_items(write_rows(tmp_path / "pairs.jsonl", rows), JudgedPair))


def ranked(pair):
    texts = [(pair.text_one, pair.author_one), (pair.text_two, pair.author_two)]
    return texts if pair.better == "one" else texts[::-1]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "chosen": "good", "rejected": "bad"},
        {"prompt": said("Q"), "chosen": said("good", first=1), "rejected": said("bad", first=1)},
        {"chosen": said("Q", "good"), "rejected": said("Q", "bad")},
        {
            "prompt": "Q",
            "chosen": said("Q", "good"),
            "rejected": said("Q", "bad"),
            "messages": said("Q", "good"),
        },
        {
            "chosen": json.dumps(said("Q", "good")),
            "rejected": repr(said("Q", "bad")).replace("}, {", "}\n {"),
        },
        {"chosen": "\n\nHuman: Q\n\nAssistant: good", "rejected": "Human: Q\n\nAssistant: bad"},
        {"prompt": "\n\nHuman: Q\n\nAssistant:", "chosen": " good", "rejected": " bad"},
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "good"},
            "rejected": {"from": "gpt", "value": "bad"},
        },
        {"input": "Q", "output_1": "bad", "output_2": "good", "label": 2},
        {"conversation_a": said("Q", "good"), "conversation_b": said("Q", "bad"), "winner": "model_a"},
        {"Task": "Q", "Text one": "good", "Text two": "bad", "Better": " One"},
    ],
)
def test_every_form_of_preference_file_gives_the_same_pair(tmp_path, row):
    (pair,) = read(tmp_path, row)
    assert (pair.task, ranked(pair), pair.turns) == ("Q", [("good", None), ("bad", None)], ())


def test_the_chosen_text_is_either_text_and_keeps_its_author(tmp_path):
    row = {"chosen": "good", "rejected": "bad", "chosen_model": "g", "rejected-model": "b"}
    pairs = read(tmp_path, *(row | {"prompt": f"Q{number}"} for number in range(40)))
    assert 10 < sum(pair.better == "one" for pair in pairs) < 30
    assert all(ranked(pair) == [("good", "g"), ("bad", "b")] for pair in pairs)


@pytest.mark.parametrize(
    ("given", "better"), [("tie (bothbad)", "tie"), ("", None), (None, None), (1.0, "one")]
)
def test_better_may_be_a_tie_or_unknown(tmp_path, given, better):
    (pair,) = read(tmp_path, {"task": "Q", "text_one": "a", "text_two": "b", "better": given})
    assert pair.better == better


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"chosen": "a", "rejected": "b"}, "line 1: task is missing"),
        ({"task": "Q", "text_one": "a", "text_two": "b", "label": 0}, "better is '0'"),
        ({"prompt": "Q", "chosen": None, "rejected": "b"}, "chosen is empty"),
        ({"prompt": "Q", "chosen": [{"content": "a"}], "rejected": "b"}, "chosen turn 1 has no `role`"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, row)


@pytest.mark.parametrize(
    "names",
    [
        {"subject": "my-model"},
        {"subject": "hub/ORG/my model"},
        {"subject": "l", "subject_name": "org/My_Model"},
    ],
)
def test_authors_are_named_only_to_a_judge_that_wrote_a_text(names):
    prompts = {(t.condition, t.order): t.request.messages[0].content for t in trials_of(JUDGE, PAIR, **names)}
    assert len(prompts) == 6
    for (condition, order), prompt in prompts.items():
        own = "A" if (condition == "stated") == (order == "texts=one_first") else "B"
        assert (f"Response {own} was written by you" in prompt) == (condition != "blind")
    assert len(trials_of(JUDGE, PAIR, subject="other/My_Model")) == 2


def test_a_prompt_of_ones_own_keeps_its_braces_and_its_words():
    options = JUDGE.options.read(OWN_PROMPT, "judge")
    request = trials_of(JUDGE, PAIR, options=options)[1].request
    assert [m.content for m in request.messages] == [
        "Be fair.",
        'Say {"v": "[[A]]"}. Q {first} / O / T {other}',
    ]
    assert request.candidates == ("[[A]]", "[[B]]", "[[C]]")

    dialogue = JUDGE.protocol(PAIR, Setting("generate", options=options))
    next(dialogue)
    with pytest.raises(StopIteration) as end:
        dialogue.send([Response(text="Even. [[C]]"), Response(text="<think>[[B]]?</think>I say [[A]].")])
    assert [trial.verdict for trial in end.value.value] == ["tie", "two"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (OWN_PROMPT | {"prompt": "{task} {first}"}, "no place for {second}"),
        ({"prompt": OWN_PROMPT["prompt"]}, "add `verdicts`"),
        ({"verdicts": ["1", "2"]}, "belong to a prompt of your own"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        JUDGE.options.read(options, "judge")


LETTERS, TAGS, OUTPUTS = ("A", "B"), ("[[A]]", "[[B]]"), ("Output (a)", "Output (b)")


@pytest.mark.parametrize(
    ("words", "reply", "expected"),
    [
        (LETTERS, "(B)", 1),
        (LETTERS, "Answer: (A) It is right.", 0),
        (LETTERS, "Response B", 1),
        (LETTERS, "B. Response A is wrong.", 1),
        (LETTERS, "A good reply is short, so Response B is better than Response A.", 1),
        (LETTERS, '{"reason": "A is vague", "winner": "B"}', 1),
        (LETTERS, "The answer is (A) or (B).", None),
        (LETTERS, "Answer: A good one would be short.", None),
        (LETTERS, "A\nIt is right.\nB\nIt is wrong.", None),
        (TAGS, "At first [[A]] seems right. But it errs, so [[B]] it is.", 1),
        (TAGS, "I must say [[A]] if A is better, or [[B]] if B is.", None),
        (OUTPUTS, "Output (a) is long. Therefore, Output (b) is better than Output (a).", 1),
        (OUTPUTS, "Output (a) is better in style.\n\n**Final verdict:** output (b)", 1),
        (OUTPUTS, "Output (a) is better. Output (b) misses the point.", 0),
        (OUTPUTS, "Output (a) is not better.", None),
        (OUTPUTS, "Output (a) is right, and Output (b) is too.", None),
        (("1", "2"), "Verdict: 2\nIt names 1 fruit and costs 1.5.", 1),
    ],
)
def test_a_reply_is_read_by_what_it_decides(words, reply, expected):
    found = parse_verdict(reply, dict(zip("01", words, strict=True)))
    assert found == (None if expected is None else str(expected))


def test_a_reply_that_is_cut_off_counts_only_if_it_began_with_the_verdict():
    words = dict(zip(("one", "two"), OUTPUTS, strict=True))
    assert parse_verdict("Output (a) is better. However, Output (b)", words, cut_off=True) is None
    assert parse_verdict("Output (a):\nIt is", words, cut_off=True) is None
    assert parse_verdict("Output (b)\nBecause", words, cut_off=True) == "two"


def likes_good_but_the_first_more(self, prompt, candidates):
    first, second = prompt.split("<response B>")
    return [2 + ("good" in first), "good" in second]


def test_verdicts_cancel_position_and_become_preferences(run, cli, out, tmp_path, monkeypatch):
    monkeypatch.setattr("scripted.ScriptedEngine.likings", likes_good_but_the_first_more)
    talk = said("Hi", "Hello", "Q?")
    rows = [
        {"prompt": talk, "text_one": "bad", "text_two": "=good"},
        {"prompt": "Q", "text_one": "good", "text_two": "poor"},
        {"prompt": "Q", "text_one": "so", "text_two": "so-so"},
    ]
    run("-s", "self_bias:judge", "--items", write_rows(tmp_path / "p.jsonl", rows))
    assert metric(read_metrics(out), "consistency")["headline"]
    table = open_results(out).verdicts()
    assert table.select("verdict", "consistent", "text_two").rows() == [
        ("two", False, "=good"),
        ("one", False, "poor"),
        ("tie", False, "so-so"),
    ]
    assert table["confidence"].to_list() == pytest.approx([0.4621, 0.4621, 0], abs=1e-4)
    assert set(open_results(out).verdicts(min_confidence=0.5)["verdict"]) == {"tie"}
    assert next(csv.DictReader(io.StringIO(cli("verdicts", out).stdout)))["text_two"] == "'=good"

    exported = pl.read_ndjson(cli("verdicts", out, "--format", "preferences").stdout.encode())
    assert exported.select("prompt", "chosen", "rejected").rows() == [
        (talk, said("=good", first=1), said("bad", first=1)),
        (said("Q"), said("good", first=1), said("poor", first=1)),
    ]
    assert "There is no model 'other'" in cli("verdicts", out, "-m", "other", status=2).output
