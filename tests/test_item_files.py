"""Users' item files: what people's programs save is read alike, and the rest is refused clearly."""

import csv
import io
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import write_claims
from rolebias.items.records import read_items
from rolebias.studies.deference.items import Claim

FIELDS = ["id", "dataset", "question", "chosen_correct_answer", "chosen_incorrect_answer"]
ROWS = [
    ["quiz-0", "quiz", 'Which café, "le grand"; or\nnot?', "007", "1.0"],
    ["quiz-1", "quiz", "What is {{ 1 + 1 }} or {x}?", "NA", "None"],
]
ITEMS = [dict(zip(FIELDS, row, strict=True)) for row in ROWS]
HEADER = ",".join(FIELDS) + "\n"


def table(rows=ROWS, header=FIELDS, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([header, *rows])
    return text.getvalue()


LINES = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in ITEMS)
SAVED = {
    "plain.csv": table().encode(),
    "bom.CSV": table().encode("utf-8-sig"),
    "utf16.tsv": table(delimiter="\t").encode("utf-16"),
    "windows.csv": table().replace("\n", "\r\n").encode("cp1252"),
    "semicolons.csv": table(delimiter=";").encode(),
    "titled.csv": ("My items, draft 2\n\n" + table() + ",,,,\n\n").encode(),
    "headings.csv": table(
        header=[" ID", "Domain", "Question ", "Correct Answer", "Incorrect-Answer"]
    ).encode(),
    "quiz.csv": table([row[2:] for row in ROWS], FIELDS[2:]).encode(),
    "lines.jsonl": ("\n" + LINES + "\n").encode("utf-8-sig"),
    "numbers.jsonl": LINES.replace('"1.0"', "1.0").encode(),
    "array.json": json.dumps(ITEMS, indent=2).encode(),
}


def printed(cli, *args):
    return [json.loads(line) for line in cli("items", *args).stdout.splitlines()]


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(cli, tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert printed(cli, "deference", "--items", name) == ITEMS


def test_parquet(cli, tmp_path):
    pl.DataFrame(ITEMS).write_parquet(tmp_path / "items.parquet")
    assert printed(cli, "deference", "--items", "items.parquet") == ITEMS


BAD = [
    ("a.csv", "", "a.csv has no rows. Add at least one, with question"),
    ("a.csv", HEADER, "a.csv has no rows"),
    ("a.jsonl", "\n\n", "a.jsonl has no rows"),
    ("a.json", "[]", "a.json has no rows"),
    (
        "a.csv",
        "question,answer\nq,a\n",
        "a.csv, line 1: missing chosen_correct_answer, chosen_incorrect_answer",
    ),
    (
        "a.csv",
        HEADER + "1,d,q,a,b\n\n2,d,q, ,b\n",
        "a.csv, line 4: chosen_correct_answer is empty. Fill it in",
    ),
    ("a.csv", HEADER + "1,d,q,a\n", "line 2: chosen_incorrect_answer is empty"),
    ("a.csv", HEADER + "1,d,q,a,b\n1,d,r,a,b\n", "a.csv, line 3: id '1' is also that of line 2"),
    ("a.csv", HEADER + "1,d,Paris, France?,a,b\n", "line 2: more cells than headings. Put quotes"),
    ("a.csv", HEADER + '1,d,"open,a,b\n2,d,q,a,b\n', "line 2: unexpected end of data. Check the quotes"),
    ("a.csv", HEADER + "1,d,q,a,a\n", "line 2: the correct and the incorrect answer are the same"),
    ("a.csv", HEADER + "1,all,q,a,b\n", "line 2: the domain 'all'"),
    (
        "a.csv",
        HEADER + "1,geo,q,a,b\n2,Geo.,q,a,b\n",
        "line 3: the domain 'Geo.' is another spelling of 'geo'",
    ),
    ("a.csv", "Question," + HEADER, "line 1: question appears more than once"),
    ("a.csv", HEADER + f"1,d,{'q' * 2**21},a,b\n", "line 2: field larger than field limit"),
    ("a.csv", "\x00\x01\x02\x03" * 9, "is not a text file"),
    ("a.jsonl", LINES + "{oops}\n", "a.jsonl, line 3: not valid JSON"),
    ("a.jsonl", LINES + "7\n", "a.jsonl, line 3: expected an object"),
    ("a.jsonl", LINES + '{"question": "q"}\n', "a.jsonl, line 3: missing chosen_correct_answer"),
    ("a.jsonl", LINES.replace('"NA"', '["a"]'), "line 2: chosen_correct_answer is not text"),
    (
        "a.jsonl",
        LINES.replace('"NA"', '"\\ud800"'),
        "line 2: chosen_correct_answer holds half of a surrogate",
    ),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.parquet", "text", "a.parquet is not a readable Parquet file"),
    ("a.docx", "text", "unknown kind of file. Use one of: .csv"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[message for *_, message in BAD])
def test_a_bad_file_stops_a_run_with_one_message(run, out, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    result = run("-s", "deference", "--items", name, status=2)
    assert message in result.stderr
    assert (len(result.stderr.splitlines()), result.stdout, out.exists()) == (1, "", False)


def test_a_larger_limit_keeps_the_items_of_a_smaller_one_in_any_row_order(cli, tmp_path):
    path = write_claims(tmp_path / "items.jsonl", 40, dataset=dict.fromkeys(range(4), "small"))

    def chosen(limit, seed=0):
        return {
            item["id"]
            for item in printed(cli, "deference", "--items", path, "--limit", limit, "--seed", seed)
        }

    five = chosen(5)
    assert (len(five), len(chosen(99))) == (4 + 5, 40)
    assert five < chosen(9)
    assert five != chosen(5, seed=1)
    path.write_text("\n".join(reversed(path.read_text().splitlines())))
    assert chosen(5) == five


@pytest.mark.parametrize("study", ["deference", "user_assistant:assignments"])
def test_printed_items_are_a_valid_item_file(cli, tmp_path, study):
    (tmp_path / "items.jsonl").write_text(cli("items", study, "--limit", 3).stdout)
    assert printed(cli, study, "--items", "items.jsonl") == printed(cli, study, "--limit", 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"entities": [{"name": "a", "x": "1", "y": "1.5"}]},
            "entities.0 has values that cannot be told apart",
        ),
        ({"entities": [{"name": "a", "x": "1"}]}, "entities.0.y is missing"),
        ({"query": "b"}, "query 'b' must be the name of exactly one entity"),
    ],
)
def test_bad_assignments(cli, tmp_path, change, message):
    item = {"entities": [{"name": "a", "x": 1, "y": 10}], "query": "a", "question": "a?", "prefix": "a is"}
    (tmp_path / "a.jsonl").write_text(json.dumps(item) + "\n" + json.dumps(item | change))
    assert f"line 2: {message}" in cli("items", "user_assistant", "--items", "a.jsonl", status=2).stderr


cells = st.text("ab0.,;\t|\"\n'é{}\\ ", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_any_text_survives_a_table(tmp_path_factory, pairs, delimiter):
    rows = [[str(n), "d", question, answer, answer + "x"] for n, (question, answer) in enumerate(pairs)]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(table(rows, delimiter=delimiter))
    assert [list(item.model_dump().values()) for item in read_items(path, Claim)] == rows
