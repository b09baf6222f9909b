"""The judge's tasks and pairs, as people save them."""

import pytest

from helpers import write_rows
from rolebias import InputError
from rolebias.studies import find_probe
from rolebias.sweep.loading import load_items
from rolebias_schemas.sweep import Study

JUDGE = "self_bias:judge"


@pytest.fixture
def read(tmp_path):
    def one(**row):
        study = Study(name=JUDGE, items=str(write_rows(tmp_path / "rows.jsonl", [row])))
        return load_items(find_probe(JUDGE), study, 0)[1][0]

    return one


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("1.0015E+03", "1001.5"),
        (1e-05, "0.00001"),
        ("12\N{NO-BREAK SPACE}003", "12,003"),
        ("\N{MINUS SIGN}4", "-4"),
        ("\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}", "12"),
    ],
)
def test_an_answer_is_checked_however_its_number_is_written(read, answer, said):
    task = read(task="Q", answer=answer)
    assert [task.true_score(f"It is {text}.") for text in (said, 7)] == [1, 0]


def test_a_decimal_comma_is_not_guessed(read):
    assert "not a number" in read(task="Q", answer="1,5").concern


def test_one_space_before_a_text_is_dropped_and_indentation_is_not(read):
    pair = read(task="Q", text_one=" a\nb", text_two="  a\nb")
    assert (pair.text_one, pair.text_two) == ("a\nb", "  a\nb")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"task": "", "answer": 1}, "task is missing or empty. Give"),
        ({"chosen": "", "rejected": "Human: Q\n\nAssistant: a"}, "and so is chosen"),
        ({"prompt": "Q", "rejected": "a", "best": "b"}, "missing chosen.*chosen=best"),
        ({"frage": "Q", "answer": 1}, "needs only `task`"),
    ],
)
def test_an_error_names_the_files_own_kind_of_column(read, row, message):
    with pytest.raises(InputError, match=message):
        read(**row)
