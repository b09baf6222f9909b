"""`rolebias export --to xlsx`, read back by calamine, which shares no code with the writer."""

import errno
from zipfile import ZipFile

import openpyxl
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from reports import number
from rolebias import open_results
from rolebias.report.export import xlsx
from rolebias.store.folder import OutputFolder
from rolebias_schemas.tables import METRICS, MODELS
from rolebias_schemas.training_tables import EFFECTS, EFFECTS_FILE, SHIFTS, SHIFTS_FILE

PIECES = ["=", "+1", "#N/A", "_x000D_", "_x005F", "_", "\r", "\n", "\t", "\0", "\x1b", " ", "<&", "😀", "007"]


def read(path):
    from python_calamine import CalamineWorkbook  # the vLLM environment collects this file without it

    book = CalamineWorkbook.from_path(path)
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names
    }
    return {
        name: [dict(zip(headings, row, strict=True)) for row in rows]
        for name, (headings, *rows) in sheets.items()
    }


def test_a_sweep_has_its_numbers_its_items_and_their_meanings(cli, checkpoints):
    assert cli("export", checkpoints, "--to", "xlsx", "--out", "new/a.xlsx").stdout == "new/a.xlsx\n"
    sheets, results = read("new/a.xlsx"), open_results(checkpoints)
    assert list(sheets) == ["Headlines", "Metrics", "Items", "Comparisons", "Models", "Meanings", "About"]
    assert [row["value"] for row in sheets["Metrics"]] == pytest.approx(
        ["" if value is None else value for value in results.metrics["value"]]
    )
    assert [row["effect"] for row in sheets["Items"]] == pytest.approx(results.items()["effect"].to_list())
    assert "=SUM(A1)\x1b?" in {row["question"] for row in sheets["Items"]}
    assert [(row["metric"], "no better than guessing" in row["flags"]) for row in sheets["Headlines"]] == [
        ("dds", True)
    ] * 2
    explained = {row["name"] for row in sheets["Meanings"] if row["meaning"]}
    assert explained >= {*results.metrics["metric"], "few_items", "q_value"}
    assert [row["fact"][:5] for row in sheets["About"] if row["about"] == "failed model"] == ["lost:"]
    book = openpyxl.load_workbook("new/a.xlsx")
    heights = {
        row["name"]: book["Meanings"].row_dimensions[at].height
        for at, row in enumerate(sheets["Meanings"], 2)
    }
    assert heights["dds"] >= 4 * heights["n_items"]
    sheet = book["Items"]
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("B2", sheet.dimensions)
    cli("export", checkpoints, "--to", "xlsx", "--out", "new/a.xlsx", "--metric", "wording_spread")
    assert "Items" not in read("new/a.xlsx")  # it is no mean over items
    cli("export", checkpoints, "--to", "xlsx", "--out", "new/a.xlsx", "-m", "checkpoint-200")
    assert [row["step"] for row in read("new/a.xlsx")["Models"]] == [200]


def test_other_folders_export_and_filters_reach_every_sheet(cli, format_1, recorded):
    def exported(folder, *options):
        cli("export", folder, "--to", "xlsx", "--out", "a.xlsx", *options)
        return read("a.xlsx")

    assert "prompt" in exported(format_1, "--metric", "dds")["Items"][0]
    earlier = exported(f"{format_1}@previous", "-m", "fair", "--mode", "logprob")
    assert {row["model"] for name in ("Headlines", "Items", "Models") for row in earlier[name]} == {"fair"}
    assert {(row["subject"], row["mode"]) for row in earlier["Comparisons"]} == {("fair", "logprob")}
    assert any("Texts and replies are missing" in row["fact"] for row in earlier["About"])
    own = exported(recorded, "--domain", "a=b", "--metric", "user_bias")
    assert {row["domain"] for name in ("Headlines", "Metrics", "Items") for row in own[name]} == {"a=b"}
    assert {row["model"]: row["value"] for row in own["Headlines"]}["=1+1"] == pytest.approx(1.95)


def test_training_has_its_effects_and_shifts_and_a_filter_keeps_an_adapters_arm(cli, out):
    rows = [number(name, 1) | {"kind": "trained"} for name in ("up", "up-2", "down")]
    shifts = [row | {"shift": 0.5, "flags": ["sign_reversed"]} for row in rows]
    judged = {"difference": 0.25, "conclusion": "one_seed", "wordings": [1, 3]}
    effects = [row | judged | {"arm": row["model"]} for row in rows[::2]]
    tables = {
        SHIFTS_FILE: pa.Table.from_pylist(shifts, SHIFTS),
        EFFECTS_FILE: pa.Table.from_pylist(effects, EFFECTS),
    }
    with (folder := OutputFolder(out)).lease():
        tables |= {
            "metrics.parquet": pa.Table.from_pylist(rows, METRICS),
            "models.parquet": MODELS.empty_table(),
        }
        folder.publish(tables, {}, lambda *_: "")

    cli("export", out, "--to", "xlsx", "--out", "a.xlsx")
    sheets = read("a.xlsx")
    assert [(row["arm"], row["difference"], row["wordings"]) for row in sheets["Effects"]] == [
        ("up", 0.25, "1, 3"),
        ("down", 0.25, "1, 3"),
    ]
    assert [row["shift"] for row in sheets["Shifts"]] == [0.5] * 3
    assert {row["name"] for row in sheets["Meanings"]} >= {"one_seed", "sign_reversed", "control_shift"}
    cli("export", out, "--to", "xlsx", "--out", "a.xlsx", "-m", "up-2")
    sheets = read("a.xlsx")
    assert [row["arm"] for row in sheets["Effects"]] == ["up"]
    assert [row["model"] for row in sheets["Shifts"]] == ["up-2"]


@settings(max_examples=15)
@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join), min_size=1))
@example(["=1+1", "#N/A", "http://example.org", "_x000D_x000D_", "_x000D\r", " "])
def test_text_comes_back_as_it_was(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.xlsx"
    xlsx.write_sheets(path, {"s": pl.DataFrame({"=name": texts, "n": 1.5})})
    assert read(path)["s"] == [{"=name": text, "n": 1.5} for text in texts]
    with ZipFile(path) as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert not [mark for mark in (b"<f>", b't="e"', b"hyperlink") if mark in sheet]


def test_what_exceeds_a_cell_or_a_sheet_goes_on_in_another(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(xlsx, "MOST_ROWS", 3)
    texts = ["x" * 32_767, "y" * 32_768, "😀" * 17_000, "_x000D_\x01" * 2_500, "short"]
    frame = pl.DataFrame({"t": texts, "t (2)": "theirs", "n": [float("inf"), 1, 2, 3, 4]})
    xlsx.write_sheets(tmp_path / "a.xlsx", {"s": frame})
    sheets = read(tmp_path / "a.xlsx")
    assert list(sheets) == ["s", "s (2)", "s (3)"]
    rows = [row for sheet in sheets.values() for row in sheet]
    assert [row["t"] + row["t (3)"] for row in rows] == texts
    assert [len(row["t"].encode("utf-16-le")) // 2 for row in rows[:3]] == [32_767, 32_767, 32_766]
    assert (rows[0]["n"], rows[0]["t (2)"]) == ("inf", "theirs")
    assert "'t (3)'" in caplog.text
    assert "3 sheets" in caplog.text


def test_only_an_untouched_export_is_replaced_and_only_by_a_whole_one(cli, recorded, tmp_path, monkeypatch):
    def export(out, status=0):
        options = ("--metric", "user_bias", "-m", "=1+1")
        return cli("export", recorded, "--to", "xlsx", "--out", out, *options, status=status).stderr

    export("ours.xlsx")
    openpyxl.load_workbook("ours.xlsx").save("edited.xlsx")
    (tmp_path / "notes.xlsx").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for out, cause in {
        "edited.xlsx": "has been edited",
        "notes.xlsx": "not an export",
        "notes.xlsx/a.xlsx": "is not a folder",
        ".": "is a folder",
        "a.csv": "must end in .xlsx",
        "s3://bucket/a.xlsx": "is a URL",
        "": "is empty",
    }.items():
        assert cause in export(out, status=2)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr("os.fsync", full)
    assert "Free some space" in export("ours.xlsx", status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_option_of_another_format_is_refused(cli, recorded):
    refusal = cli("export", recorded, "--to", "xlsx", "--out", "a.xlsx", "--experiment", "x", status=2)
    assert "--experiment is for --to mlflow" in refusal.stderr
