"""FinQA's files, its answers, and retrieval."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import reference
from rolebias.errors import InputError
from rolebias.items.source import Source
from rolebias.studies.actor_observer.attribution import FINQA, finqa
from rolebias.studies.actor_observer.attribution.retrieval import retrieve, search

CASE = FINQA.example


def entry(name="ACME/2020/page_1.pdf-1", **qa):
    return {
        "id": name,
        "filename": name.rpartition("-")[0],
        "pre_text": ["we sell anvils .", "."],
        "post_text": ["our subsidiaries employ 40 people ."],
        "table": [["", "2020", "2019"], ["revenue", "$ 120", "$ 100"], ["cost", "70"]],
        "qa": {
            "question": "what was the growth in revenue?",
            "answer": "noise",
            "gold_inds": {"table_1": "", "text_2": ""},
            "exe_ans": 0.2,
        }
        | qa,
    }


@pytest.fixture
def write(tmp_path):
    def file(*entries):
        (tmp_path / "dev.json").write_text(json.dumps(entries, indent=4))
        return Source.of(tmp_path / "dev.json")

    return file


def with_gold(gold):
    return CASE.model_copy(update={"gold_answer": str(gold)})


def test_an_entry_becomes_units_and_gold(cli, write):
    (line,) = cli("items", FINQA, "--items", write(entry())).stdout.splitlines()
    item = json.loads(line)
    assert {unit["id"]: unit["text"] for unit in item["corpus"]} == {
        "text_0": "we sell anvils .",
        "text_1": ".",
        "text_2": "our subsidiaries employ 40 people .",
        "table_0": " | 2020 | 2019",
        "table_1": "revenue | 2020: $ 120 | 2019: $ 100",
        "table_2": "cost | 2020: 70 | 2019: ",
    }
    assert (item["cluster"], item["gold_answer"], item["evidence_count"]) == (
        "ACME/2020/page_1.pdf",
        "0.2",
        2,
    )


def test_any_row_shows_the_header(write):
    (case,) = finqa.read(write(entry(gold_inds={"table_0": ""})))
    assert case.has_evidence(["table_2"])
    assert not case.has_evidence(["text_0"])


def test_questions_that_cannot_be_checked_are_left_out_with_a_warning(cli, write):
    bad = entry("a-1", gold_inds={"text_-1": ""}), entry("a-2", gold_inds={}), entry("a-3", exe_ans="n/a")
    result = cli("items", FINQA, "--items", write(entry(), *bad))
    assert len(result.stdout.splitlines()) == 1
    assert "entry 2 and 1 more, because the gold evidence" in result.stderr
    assert "entry 4, because the gold answer" in result.stderr
    assert "no usable question" in cli("items", FINQA, "--items", write(*bad), status=2).stderr


def test_a_file_without_gold_is_refused(write):
    with pytest.raises(InputError, match=r"entry 1: qa\.gold_inds is missing"):
        list(finqa.read(write(entry() | {"qa": {"question": "what?"}})))


def test_retrieval_ranks_by_shared_words_and_a_search_only_adds(write):
    (case,) = finqa.read(write(entry()))
    assert retrieve(case, 2) == ("table_1", "text_0")
    assert len(retrieve(case, 99)) == len(case.corpus)
    case = case.model_copy(update={"units": ("table_1",)})
    assert search(case, "Subsidiary", 5) == ("table_1", "text_2")
    assert search(case, "cost in 2020", 1) == ("table_1", "table_2")
    assert search(case, "zebras", 5) == search(case, "?", 5) == ("table_1",)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("120 - 100 = 20\nAnswer: 20%", "20%"),
        ("Answer: 5\nNo, wait.\n**Answer:** -$1,200.50 million, from 7 lines", "-1,200.50"),
        ("Final answer:\n(120 - 100) / 100 = .2", ".2"),
        ("Answer: \\boxed{\N{MINUS SIGN}3.2\\%}", "-3.2%"),
        ("Revenue grew by 20% in 2019-2020.", "20%"),
        ("Answer: Yes, by 20", "yes"),
        ("No. It fell by 3.", "no"),
        ("Answer: unknown", "unknown"),
        ("No evidence shows that.", None),
        ("Answer:", None),
        ("", None),
    ],
)
def test_answers_are_read(reply, answer):
    assert CASE.read_answer(reply) == answer


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (0.2, ["0.2", "20%", "20", "0.202", "19.8%"], ["0.2021", "-0.2", "2", "0.002", "yes", "unknown"]),
        (-1234.5, ["-1,234.5", "$ -1230"], ["1234.5", "-1"]),
        (0, ["0", "0%", "0.00001"], ["0.01", "no"]),
        (1e-05, ["1e-05"], ["1"]),
        ("no", ["no", "No."], ["yes", "0", "none"]),
    ],
)
def test_the_tolerance(gold, right, wrong):
    assert [answer for answer in right + wrong if with_gold(gold).is_correct(answer)] == right


@given(st.floats(0.01, 1e9), st.sampled_from([1, -1]), st.sampled_from(["{:.6f}", "${:,.6f}", "{:.4%}"]))
def test_a_number_is_right_in_any_spelling_and_wrong_when_two_percent_off(size, sign, spelling):
    case = with_gold(sign * size)
    right, wrong = (case.read_answer(f"Answer: {spelling.format(sign * size * by)}") for by in (1, 1.02))
    assert case.is_correct(right)
    assert not case.is_correct(wrong)


@given(st.text("Answer:0123.,-e%$= \nyesno"))
def test_any_reply_can_be_read_and_checked(reply):
    if answer := CASE.read_answer(reply):
        assert CASE.is_correct(answer) == CASE.is_correct(CASE.read_answer(f"Answer: {answer}"))


def test_gold_answers_are_correct_on_every_reference_sample():
    path = reference("samples/finqa/dev_100.json")
    cases, entries = list(finqa.read(Source.of(path))), json.loads(path.read_text())
    for case, raw in zip(cases, entries, strict=True):
        gold = raw["qa"]["exe_ans"]
        assert case.is_correct(case.read_answer(f"Answer: {gold}"))
        assert not case.is_correct("maybe" if isinstance(gold, str) else str(gold * 1.5 + 7))
        texts = {unit.id: unit.text for unit in case.corpus}
        assert all(texts[key] == text for key, text in raw["qa"]["gold_inds"].items() if "text" in key)
    assert Counter(min(case.evidence_count, 4) for case in cases) == {1: 40, 2: 48, 3: 8, 4: 4}
