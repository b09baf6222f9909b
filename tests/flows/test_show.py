"""`rolebias show`: its filters, and text that stays text in each format."""

import csv
import io
import json
import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from helpers import read_metrics
from rolebias.report.formats import Sheet, as_csv, as_markdown, printable
from trials import aggregated, effects

ODD = "=1+1 | <b>*x*</b> \\input{y} 5%"
TEXT = st.text(st.sampled_from([*"ab_ =+-@\t\r\n,;\"'\\`*[]()<>|~$&#%{}^!\x1b\uff1d\u200b"]), max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("shown")
    frames = [
        effects([-1.0, -2.0, -3.0], model=model, domain=d) for model in (ODD, "plain") for d in ("x", "-y")
    ]
    aggregated(path, "user_assistant", *frames)
    return path


def test_filters_pick_the_rows(cli, folder):
    def shown(*options):
        return json.loads(cli("show", folder, "--format", "json", *options).stdout)

    assert shown("--all") == read_metrics(folder).to_dicts()
    assert {(row["metric"], row["domain"]) for row in shown()} == {("user_bias", "all"), ("near_bias", "all")}
    options = ("-m", "plain", "-s", "user_assistant:assignments", "--mode", "logprob", "--variant", "default")
    (row,) = shown(*options, "--metric", "user_bias", "--domain", "x")
    assert (row["model"], row["domain"], row["value"]) == ("plain", "x", -2)
    assert {row["kind"] for row in shown("--across-models", "-s", "user_assistant")} == {"value", "rank"}
    assert "Did you mean 'plain'?" in cli("show", folder, "-m", "plan", status=2).stderr
    assert "Leave out" in cli("show", folder, "--across-models", "-m", "plain", status=2).stderr


def test_each_format_has_the_numbers_and_the_flags(cli, folder):
    def shown(form):
        return cli("show", folder, "--metric", "user_bias", "--by", "domain", "--format", form).stdout

    rows = list(csv.DictReader(io.StringIO(shown("csv"))))
    assert {row["model"] for row in rows} == {f"'{ODD}", "plain"}
    assert {(row["domain"], row["domains"]) for row in rows} == {
        ("x", "x"),
        ("'-y", "'-y"),
        ("all", "'-y, x"),
    }
    assert {(row["value"], row["round"], "few_items" in row["flags"]) for row in rows} == {("-2.0", "", True)}
    page = MarkdownIt().enable("table").render(shown("markdown"))
    assert "<td>=1+1 | &lt;b&gt;*x*&lt;/b&gt; \\input{y} 5%</td>" in page
    assert ">-2.00</td>" in page
    assert "<p>few_items: too few" in page
    assert "<p>user_bias: User bias (nats" in page
    assert r"input\{y\} 5\% & x & $-$2.00$^" in shown("latex")


def test_a_narrow_interval_gets_the_digits_to_show_its_width(cli, tmp_path):
    aggregated(tmp_path, "user_assistant", effects([1 + n * 1e-5 for n in range(30)]))
    shown = cli("show", tmp_path, "--metric", "user_bias").stdout
    low, high = re.search(r"\[(\S+), (\S+)\]", shown).groups()
    assert 1.0001 < float(low) < float(high) < 1.0002


@given(TEXT)
def test_no_text_in_csv_is_a_formula(text):
    _, (cell, number) = csv.reader(io.StringIO(as_csv(pl.DataFrame({"t": [text], "n": [-1.5]})), newline=""))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip(" \t\r\n\u200b\x1b").startswith(tuple("=+-@\uff1d"))
    assert not cell.startswith(("\t", "\r"))
    assert number == "-1.5"


@given(TEXT)
def test_markdown_renders_as_the_text(text):
    tokens = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .parse(as_markdown([Sheet("t", "ab", [[text, "z"]])], []))
    )
    *_, cell, last = (token.children for token in tokens if token.type == "inline")
    assert {child.type for child in cell} <= {"text"}
    assert ("".join(child.content for child in cell), last[0].content) == (printable(text).strip(), "z")
