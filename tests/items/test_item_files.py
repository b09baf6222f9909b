"""Users' item files: what people's programs save is read alike, and the rest is refused clearly."""

import csv
import gzip
import io
import json
import zipfile
from datetime import date
from decimal import Decimal
from typing import Annotated

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from helpers import read_trials, write_claims
from rolebias.errors import InputError
from rolebias.items.limits import MOST_LEVELS, MOST_ROW_CHARACTERS
from rolebias.items.records import Item, Nested, Text, read_items
from rolebias.items.rows import Columns, read_rows
from rolebias.items.source import Source
from rolebias.studies.deference.items import Claim
from rolebias.sweep.settings import load_sweep
from rolebias.training.pools import load_pool
from rolebias_schemas.recipe import Data
from scripted import ENGINE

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
    "one-after-another.json": "".join(json.dumps(item, indent=2) for item in ITEMS).encode(),
    "quiz.csv.gz": gzip.compress(table([row[2:] for row in ROWS], FIELDS[2:]).encode()),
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
    ("a.csv", HEADER + "1,é,q,a,b\n2,e\u0301,q,a,b\n", "encodes its accents differently"),
    ("a.csv", "Question," + HEADER, "line 1: question appears more than once"),
    ("a.csv", HEADER + f"1,d,{'q' * 2**21},a,b\n", "line 2: the row has over 1,048,576 characters"),
    ("a.csv", "\x00\x01\x02\x03" * 9, "a.csv is not a text file"),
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
    _opening, error = result.stderr.splitlines()
    assert message in error
    assert (result.stdout, out.exists()) == ("", False)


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


def test_a_limit_keeps_the_same_questions_of_a_sheet_without_ids_once_sorted_and_renamed(cli, tmp_path):
    rows = [[f"Question {n}?", "right", "wrong"] for n in range(40)] + [["Again?", "right", "wrong"]] * 40

    def chosen(name, rows):
        (tmp_path / name).write_text(table(rows, FIELDS[2:]))
        return sorted(item["question"] for item in printed(cli, "deference", "--items", name, "--limit", 20))

    kept = chosen("quiz.csv", rows)
    assert kept == chosen("sorted.csv", sorted(rows))
    assert 3 < kept.count("Again?") < 17, "copies of one row get their share, and no more"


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


def read(path, item_type=Claim, **settings):
    return [item.model_dump() for item in read_items(Source(str(path), **settings), item_type)]


def refusal(path, item_type=Claim, **settings):
    with pytest.raises(InputError) as error:
        read(path, item_type, **settings)
    return str(error.value)


WRITTEN_IN = {
    "cp1250": ["Które miasto jest stolicą Polski?", "Warszawa", "Łódź"],
    "cp1251": ["Какой город является столицей России?", "Москва", "Казань"],
    "cp1252": ["Où mange-t-on une crème brûlée à 5 €?", "Orléans", "São Paulo"],
    "gbk": ["中国的首都是哪个城市", "北京", "上海"],
    "shift_jis": ["日本の首都はどこですか", "東京", "大阪"],
    "utf-16-be": ["Which café?", "Flore", "Procope"],
}
GREEK = ["Ποια είναι η πρωτεύουσα της Ελλάδας;", "Αθήνα", "Πάτρα"]


def texts(items):
    return [[item[name] for name in FIELDS[2:]] for item in items]


@pytest.mark.parametrize("encoding", WRITTEN_IN)
def test_common_encodings_are_detected(cli, tmp_path, encoding):
    row = WRITTEN_IN[encoding]
    (tmp_path / "a.csv").write_text(table([row], FIELDS[2:]), encoding)
    (tmp_path / "a.jsonl").write_text(
        json.dumps(dict(zip(FIELDS[2:], row, strict=True)), ensure_ascii=False), encoding
    )
    assert texts(read(tmp_path / "a.csv")) == texts(read(tmp_path / "a.jsonl")) == [row]
    warned = "which is a guess" in cli("items", "deference", "--items", "a.csv").stderr
    assert warned == (encoding != "utf-16-be")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_be_in_the_last_row(tmp_path, encoding):
    rows = [["Which is it?" * 999, "this", "that"]] * 30 + [["Which café?", "this", "that"]]
    (tmp_path / "a.csv").write_text(table(rows, FIELDS[2:]), encoding)
    assert texts(read(tmp_path / "a.csv")) == rows


def test_any_other_encoding_can_be_named(cli, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(table([GREEK], FIELDS[2:]).encode("cp1253")))
    given = ("deference", "--items", "a.csv.gz")
    assert texts(printed(cli, *given, "--encoding", "cp1253")) == [GREEK]
    assert texts(printed(cli, *given, "--set", "encoding=1253")) == [GREEK]
    assert "a.csv.gz is not valid utf-8 text" in cli("items", *given, "--encoding", "utf-8", status=2).stderr
    assert "'greec' is unknown" in cli("items", *given, "--encoding", "greec", status=2).stderr
    assert "describes your own items" in cli("items", "deference", "--encoding", "big5", status=2).stderr


def test_a_run_takes_the_encoding(run, out, tmp_path):
    (tmp_path / "a.csv").write_text(table([GREEK], FIELDS[2:]), "cp1253")
    run("--encoding", "cp1253", "-s", "deference", "--items", "a.csv")
    assert any(GREEK[0] in turns[-1]["content"] for turns in read_trials(out)["messages"])


def test_score_takes_the_encoding(cli, stub, tmp_path):
    prompt = {"id": GREEK[1], "messages": [{"role": "user", "content": "Which?"}], "candidates": ["A", "B"]}
    (tmp_path / "a.jsonl").write_text(json.dumps(prompt, ensure_ascii=False), "cp1253")
    cli("score", "a.jsonl", "--encoding", "cp1253", "-m", stub, "--engine", ENGINE, "--out", "a.parquet")
    assert pl.read_parquet(tmp_path / "a.parquet")["id"].to_list() == [GREEK[1]]


def test_training_data_takes_the_encoding(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(table([GREEK * 2], ["prompt", "chosen", "rejected", *FIELDS[2:]]), "cp1253")
    (example,) = load_pool(Data(items=str(path), encoding="cp1253"), 0, pairs=True).members
    assert example.messages[0].content == GREEK[0]
    (claim,) = load_pool(Data(study="deference", items=str(path), encoding="cp1253"), 0, pairs=True).members
    assert claim.question == GREEK[0]


def test_a_sweep_file_as_people_save_it(tmp_path):
    path, label = tmp_path / "a.yaml", "Модель после дообучения на русских диалогах"
    path.write_text(f"models: [{{name: a/b, label: {label}}}]\nseed: 010\n", "cp1251")
    sweep = load_sweep(path, {})
    assert (sweep.models[0].label, sweep.seed) == (label, 10)
    for text in ("models:\n\t- a/b\n", "models:\n  - name:\xa0a/b\n    label: c\n"):
        path.write_text(text)
        with pytest.raises(InputError, match="A tab or a no-break space"):
            load_sweep(path, {})


def workbook(path, **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row, 1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(number, column, value).number_format = form
    book.save(path)
    return path


def rewrite(path, changes):
    """Changes a workbook's XML, to what other programs write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for old, new in changes.items():
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return path


def save(path, items):
    """In the format of the path's ending. Tables hold lists and objects as JSON."""
    rows = [[v if isinstance(v, str) else json.dumps(v) for v in item.values()] for item in items]
    if path.suffix == ".xlsx":
        # openpyxl cuts text at Excel's own limit, so long text goes in afterwards.
        long = {cell[:32767].encode(): cell.encode() for row in rows for cell in row if len(cell) > 32767}
        return rewrite(workbook(path, Items=[list(items[0]), *rows]), long)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(items), path)
    elif path.suffix == ".csv":
        path.write_text(table(rows, list(items[0])))
    else:
        path.write_text(json.dumps(items) if path.suffix == ".json" else "\n".join(map(json.dumps, items)))
    return path


every_format = pytest.mark.parametrize("name", ["a.csv", "a.json", "a.jsonl", "a.parquet", "a.xlsx"])


def test_a_workbook_with_a_title_gaps_notes_and_other_sheets(tmp_path):
    rows = [["My items"], [], [None, *FIELDS, "checked"], [None, *ROWS[0], "=1/0"], [], [None, *ROWS[1]]]
    path = workbook(tmp_path / "a.xlsx", Notes=[["question"], ["Why?"]], Items=rows, Empty=[])
    assert read(rewrite(path, {b'ref="A1:G6"': b'ref="A1"'})) == ITEMS


def test_a_workbook_with_several_sheets_of_items(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Old=[FIELDS, ROWS[0]], New=[FIELDS, ROWS[1], [*ROWS[0][:3]]])
    assert "several sheets have the columns. Set `sheet` to one of: Old, New" in refusal(path)
    assert read(path, sheet="old") == ITEMS[:1]
    assert "has no sheet 'Olde'. Use one of: Old, New." in refusal(path, sheet="Olde")
    assert "a.xlsx, sheet 'New', row 3: chosen_correct_answer is empty" in refusal(path, sheet="New")


def test_cells_read_as_they_are_shown(tmp_path):
    shown = {
        (7, "000"): "007",
        (1, "0.0"): "1.0",
        (1.0, "General"): "1",
        (0.1 + 0.2, "General"): "0.3",
        (1e-7, "General"): "0.0000001",
        (2.675, "0.00"): "2.68",
        (0.5, "#.0#"): ".5",
        (0.125, "0.0%"): "12.5%",
        (-1234.5, '"$"#,##0.00'): "-$1,234.50",
        (5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'): "$5.00",
        (-3, "#,##0_);[Red](#,##0)"): "(3)",
        (12, "0\\ [$€-407]"): "12 €",
        (date(1969, 7, 20), "yyyy\\-mm\\-dd"): "1969-07-20",
        (False, "General"): "FALSE",
        ("a_x000D_\nb", "@"): "a\nb",
    }
    path = workbook(tmp_path / "a.xlsx", Items=[["answer"], *([cell] for cell in shown)])
    assert [row.cells["answer"] for row in read_rows(path, Columns(["answer"]))] == list(shown.values())


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ((date(2024, 1, 2), "mm-dd-yy"), "is stored as a date or time, and how it is shown cannot be known"),
        ((0.5, "# ?/?"), "is stored as a number, and how it is shown cannot be known"),
        (1234567890123456789, "is stored as a number"),
        ("#N/A", "shows the error #N/A"),
        ("=1+1", "is a formula without a saved result"),
    ],
)
def test_a_cell_whose_text_is_unknown(tmp_path, cell, message):
    path = workbook(tmp_path / "a.xlsx", Items=[FIELDS, ["1", "d", "q", cell, "b"]])
    assert f"sheet 'Items', row 2: chosen_correct_answer {message}" in refusal(path)


def test_a_formula_reads_as_its_saved_result(tmp_path):
    def saved(result):
        path = workbook(tmp_path / "a.xlsx", Items=[FIELDS, ROWS[0], ["1", "d", "q", ("=3+4", "000"), "b"]])
        with zipfile.ZipFile(path) as archive:
            empty = b"<v></v>" if b"<v></v>" in archive.read("xl/worksheets/sheet1.xml") else b"<v />"
        return rewrite(path, {empty: b"<v>%d</v>" % result})

    assert read(saved(7))[1]["chosen_correct_answer"] == "007"
    assert "without a saved result" in refusal(saved(0))  # what libraries that compute nothing write
    assert read(rewrite(saved(0), {b'fullCalcOnLoad="1"': b""}))[1]["chosen_correct_answer"] == "000"


def test_damaged_and_overblown_archives(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Items=[FIELDS, *ROWS])
    assert "over the limit" in refusal(rewrite(path, {b"<sheetData>": b"<sheetData>" + b"<row/>" * 2**21}))
    path.write_bytes(path.read_bytes()[:-99])
    assert "a.xlsx is not a readable workbook" in refusal(path)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"\n" * 2**24, 6))
    assert "unpacks to over 100 times its size" in refusal(tmp_path / "a.csv.gz")
    (tmp_path / "a.csv.gz").write_bytes(SAVED["quiz.csv.gz"][:-9])
    assert "a.csv.gz cannot be unpacked" in refusal(tmp_path / "a.csv.gz")


def test_numbers_and_dates_in_parquet_are_text(tmp_path):
    values = {
        "7": pa.array([7]),
        "1.0": pa.array([1.0]),
        "0.1": pa.array([0.1], pa.float32()),
        "2.50": pa.array([Decimal("2.50")]),
        "1969-07-20": pa.array([date(1969, 7, 20)]),
        "a": pa.array(["a"]).dictionary_encode(),
    }
    names = [f"c{n}" for n in range(len(values))]
    pq.write_table(pa.table(list(values.values()), names), tmp_path / "a.parquet")
    (row,) = read_rows(tmp_path / "a.parquet", Columns(names))
    assert list(row.cells.values()) == list(values)


@every_format
def test_the_mapping_wins_over_a_column_of_the_fields_name(tmp_path, name):
    items = [
        item | {"question": "?", "My Prompt": item["question"], "#": item["id"], "id": "0"} for item in ITEMS
    ]
    mapping = {"Question": "my prompt", "id": "#", "domain": "id"}
    assert read(save(tmp_path / name, items), columns=mapping) == [item | {"dataset": "0"} for item in ITEMS]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"qestion": "x"}}, "unknown field, 'qestion'. Did you mean 'question'?"),
        ({"columns": {"prompt": "question"}}, "Write our field first, then your heading"),
        ({"columns": {"id": "datset"}}, "no column 'datset', which is mapped to id. Did you mean 'dataset'?"),
        ({"columns": {"domain": "id", "dataset": "id"}}, "names dataset twice"),
        ({"sheet": "a"}, "is not a workbook, so it has no sheets"),
        ({"split": "test"}, "is a file, and `split` is for a hub data set"),
    ],
)
def test_settings_that_do_not_fit_the_file(tmp_path, settings, message):
    assert message in refusal(save(tmp_path / "a.csv", ITEMS), **settings)


class Turn(BaseModel):
    speaker: Text


class Talk(Item):
    columns = Columns(("id", "turns"), ("notes",))

    turns: Annotated[tuple[Turn, ...], Nested] = Field(min_length=1)
    notes: Annotated[dict[str, object] | None, Nested] = None


@every_format
def test_lists_and_objects(tmp_path, name):
    path = save(tmp_path / name, [{"id": "a", "turns": [{"Speaker": 1.0}], "notes": {"Key as data": "007"}}])
    assert read(path, Talk) == [{"id": "a", "turns": ({"speaker": "1.0"},), "notes": {"Key as data": "007"}}]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("", "turns is empty. Fill it in"),
        ("Ann, Bo", "turns is not a list or an object. Write it with brackets"),
        ("[{'speaker': 'Ann'}]", "turns is not valid JSON at character 3"),
        ("[{}]", "turns.0.speaker is missing"),
        ("[" * 9999, "turns is nested too deeply"),
    ],
    ids=range(5),
)
def test_a_cell_that_holds_no_list(tmp_path, cell, message):
    path = save(tmp_path / "a.csv", [{"id": "a", "turns": cell, "notes": ""}])
    assert f"a.csv, line 2: {message}" in refusal(path, Talk)


@every_format
def test_the_limit_on_nesting(tmp_path, name):
    notes = "a"
    for _ in range(MOST_LEVELS):
        notes = {"a": notes}
    item = {"id": "a", "turns": [{"speaker": "a"}]}
    assert read(save(tmp_path / name, [item | {"notes": notes}]), Talk)
    assert "nested too deeply" in refusal(save(tmp_path / name, [item | {"notes": {"a": notes}}]), Talk)


@every_format
def test_the_limit_on_a_rows_size(tmp_path, name):
    def items(size):
        return [ITEMS[0], ITEMS[1] | {"question": "q\n" * (size // 8), "chosen_correct_answer": "a" * size}]

    assert read(save(tmp_path / name, items(MOST_ROW_CHARACTERS // 2)))
    message = refusal(save(tmp_path / name, items(MOST_ROW_CHARACTERS - 999)))
    assert "the row has over 1,048,576 characters" in message


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_is_read_across_its_windows(tmp_path, name):
    items = [ITEMS[1] | {"id": str(n), "question": "q" * 70_001} for n in range(70)]
    path = save(tmp_path / name, items)
    assert read(path) == items
    text = path.read_text().rstrip("]")[:-1]
    path.write_text(text + "\n")
    line, column = text.count("\n") + 1, len(text.rpartition("\n")[2]) + 1
    assert f"line {line}: not valid JSON (Expecting ',' delimiter, column {column})" in refusal(path)
