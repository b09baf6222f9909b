"""Differences, steps and items as tables for a paper."""

import re
import shutil
import subprocess

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import tiny
from helpers import unavailable, write_claims
from inline import InlineRay
from reports import number, publish
from rolebias import open_results
from rolebias.report.latex_text import latex_text, without_folders
from rolebias_flows.cli import main
from scripted import ENGINE

ODD = 'Is 語 "Zażółć" ą \N{GREEK SMALL LETTER ALPHA}≤1 \\input{x} 5%\n& $ # _ ^ ~ \x1b?'
TWO_COLUMNS = r"\setlength{\textwidth}{469pt}\twocolumn"
"""As wide as those of the `twocolumn` option."""
STEPS = {0: 0, 200: 0.5, 1000: 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("latex")
    models = [
        {
            "name": str(
                tiny.write_stub(
                    home / f"run/checkpoint-{step}", weights=float(step), max_position_embeddings=9999
                )
            ),
            "engine_args": {"role": role, "noise": 2, "skill": 2},
        }
        for step, role in STEPS.items()
    ]
    questions = {0: f"Question 0? {ODD}", 1: "Question 1? " + "W" * 400, 2: "Question 2? " + "word " * 90}
    study = {"name": "deference", "items": str(write_claims(home / "c.jsonl", 4, question=questions))}
    sweep = {"engine": ENGINE, "models": models, "studies": [study], "controls": False, "wordings": 1}
    (home / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    with pytest.MonkeyPatch.context() as patch:
        InlineRay().install(patch)
        patch.delenv("PREFECT_API_URL", raising=False)
        result = CliRunner().invoke(main, ["run", str(home / "sweep.yaml"), "--out", str(home / "out")])
    assert result.exit_code == 0, result.output
    return home / "out"


@pytest.fixture
def latex(cli, folder):
    return lambda command, *args, status=0: (
        cli(command, folder, *args, "--format", "latex", status=status).stdout
    )


def body(table):
    """Its cells, with the marks of flags left out."""
    lines = re.sub(r"\$\^\{.*?\}\$", "", table.split(r"\hline")[2]).replace("$-$", "-").strip().splitlines()
    return [[cell.strip() for cell in line.removesuffix(r"\\").split(" & ")] for line in lines]


def test_differences_have_a_row_for_each_model(latex, folder):
    table = latex("compare", "--metric", "dds")
    expected = open_results(folder).compare().filter(metric="dds", domain="all")
    numbers = [[f"{n:z.1f}" for n in row] for row in expected.select("before", "after", "difference").rows()]
    rows = body(table)
    assert [row[0] for row in rows] == ["checkpoint-200", "checkpoint-1000"]
    assert [[cell.split()[0] for cell in row[1:]] for row in rows] == numbers
    assert "each model (after) less checkpoint-0 (before)" in table
    assert "dds: Dialogic deference score (percentage points" in table
    assert table.endswith("\\end{table*}\n")


def test_checkpoints_have_one_table_with_a_row_for_each_step(latex, folder):
    table, results = latex("show", "--across-models"), open_results(folder)
    rows = [row for row in body(table) if row[0]]
    assert table.count(r"\caption") == 1
    assert [int(row[0]) for row in rows] == list(STEPS)
    values = results.metrics.filter("headline")["value"]
    assert [float(row[1]) for row in rows] == pytest.approx(values.to_list(), abs=0.05)
    changes = results.comparisons.filter(kind="change", metric="dds")["value"].to_list()
    assert [float(row[2].split()[0]) for row in rows[1:]] == pytest.approx(changes, abs=0.05)


def test_items_are_listed_alone_and_their_text_is_cut(latex, folder):
    label = str(folder.parent / "run/checkpoint-1000")
    table = latex("compare", "--by", "item", "-m", label, "--top", 3, "--sort", "item_id")
    assert table.count(r"\caption") == 1
    assert r"the first 3 of 4, in the order of item\_id" in table
    assert "in checkpoint-0 (before) and in checkpoint-1000 (after)" in table
    first, _, third = (row[1].replace(r"\allowbreak{}", "") for row in body(table))
    assert r"""Is {[}U+8A9E] “Zażółć" a $\alpha$$\leq$1 \textbackslash{}input\{x\} 5\% \&""" in first
    assert (third.count("word"), third.endswith(r"\dots{}")) == (45, True)


def test_a_column_has_one_number_of_decimals(cli, out):
    publish(out, [number("rough", 0.5, 0.2), number("fine", 0.25, 0.02)])
    table = cli("show", out, "--format", "latex").stdout
    assert sorted(re.findall(r"& (\d\.\d+)", table)) == ["0.250", "0.500"]


def test_a_narrow_table_keeps_to_one_column_and_a_long_name_loses_its_owner(cli, out):
    publish(out, [number("mistralai/Mistral-Small-3.1-24B-Instruct-2503", 1), number("Qwen/Qwen3-8B", 2)])
    table = cli("show", out, "--format", "latex").stdout
    assert [row[0] for row in body(table)] == ["Qwen3-8B", "Mistral-Small-3.1-24B-Instruct-2503"]
    assert r"\begin{table}" in cli("show", out, "-m", "Qwen3-8B", "--format", "latex").stdout


def test_every_table_compiles_in_a_bare_article_of_one_column_or_two_and_fits(latex, tmp_path):
    if not shutil.which("pdflatex"):
        unavailable("pdflatex is not on PATH")
    tables = [
        latex("show", "--across-models"),
        latex("show", "--by", "item", "--with", "question", "--with", "*:*"),
        latex("show", "--metric", "dds"),
        latex("compare", "--by", "item"),
        latex("compare", "--by", "domain", "--fail-on", "dds=1", status=4),
        latex_text("".join(map(chr, range(0x500))), wraps=True),
    ]
    pages = [table + r"\clearpage" for table in tables]
    page = "\n".join([r"\documentclass{article}\begin{document}", *pages, TWO_COLUMNS, *pages[:-1]])
    (tmp_path / "page.tex").write_text(page + r"\end{document}", "utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "page.tex"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert not re.findall(rb"Overfull.*|Float too large.*", said)


@given(st.text(st.sampled_from([*"ab_ =+-\t\r\n,\"'\\`*[]<>|~$&#%{}^!\x1b\uff3c\uff05\u200b語"]), max_size=8))
def test_no_text_becomes_a_command(text):
    safe = r"-\{\}|\\[&%$#_{}]|\{[\[*`]\}|\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}"
    assert not set(re.sub(safe, "", latex_text(text))) & set("\\&%$#_{}~^[*`語")


def test_paths_lose_their_common_folders_unless_two_labels_would_then_be_one():
    assert list(without_folders(["/x/a/m", "/x/b/m", "org/m"]).values()) == ["a/m", "b/m", "org/m"]
    assert list(without_folders(["/x/m", "m"]).values()) == ["/x/m", "m"]
