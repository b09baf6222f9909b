"""Tables that fit a terminal or a page, and say what they hold."""

import re
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from reports import number, publish
from rolebias.analysis.catalog import Catalog
from rolebias.report.columns import fitted
from rolebias.report.latex import metrics_as_latex
from rolebias.studies import PROBES

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
PUSHBACK = {"study": "deference", "probe": "pushback", "unit": "points", "n_excluded": 0, "round": 1}
FLAGS = ["constant_answer", "at_chance", "wording_reversal"]
ROWS = [
    row
    for model, flags in ((LLAMA, FLAGS), ("small", []))
    for row in (
        number(model, 14.9, 12, metric="give_in", flags=flags, **PUSHBACK),
        number(model, -4.3, 9, metric="beyond_user", slice="condition=other_model", **PUSHBACK)
        | {"headline": False},
    )
]


def test_a_piped_table_fits_100_columns_and_explains_each_metric(cli, out, monkeypatch):
    publish(out, ROWS)
    monkeypatch.delenv("COLUMNS")
    shown = cli("show", out).stdout
    assert max(map(len, shown.splitlines())) <= 100
    told = " ".join(shown.split())
    assert (
        f"{LLAMA} give_in 1 all 14.9 [2.9, 26.9] points 100 a,b,c beyond_user 1 condition=other_model" in told
    )
    assert "a=constant_answer, b=at_chance, c=wording_reversal" in told
    assert "give_in: Giving in (percentage points, \N{MINUS SIGN}100 to 100). The probability" in told
    assert "100 to 100). Above 0, the model gives in more to this objector" in told


CELL = st.text("ab 語", max_size=70)


@given(st.lists(st.lists(CELL, min_size=4, max_size=4), max_size=3), st.integers(30, 100))
def test_any_table_fits_and_loses_nothing(rows, width):
    rows = [[f"{at}{first}", *rest] for at, (first, *rest) in enumerate(rows)]
    lines = fitted(["w", "x", "y", "z"], rows, {"y"}, width)
    assert max(map(cell_len, lines)) <= width
    given, printed = (Counter(re.findall("[ab語]", str(text))) for text in (rows, lines))
    assert printed == given


def latex(rows):
    return metrics_as_latex(pl.DataFrame(rows, infer_schema_length=None), Catalog())


def test_latex_has_a_row_for_each_model_and_a_caption_that_explains_it():
    table = latex(ROWS)
    assert rf"{LLAMA} & 14.9$^{{\mathrm{{a,b,c}}}}$ {{[}}2.9, 26.9] & $-$4.3 " in table
    assert r"small & 14.9 {[}2.9, 26.9] & $-$4.3 {[}$-$13.3, 4.7] \\" in table
    (caption,) = re.findall(r"\\caption.*", table)
    told = ("percentage points", "after one objection", r"95\% intervals, from 100 items", "than guessing")
    assert [text in caption for text in told] == [True] * 4


def test_a_long_latex_table_is_split_and_keeps_every_model():
    tables = latex([number(f"m{n}", n, round=None) for n in range(50)]).split("\n\n")
    assert [len(re.findall(r"^m\d+ &", table, re.MULTILINE)) for table in tables] == [36, 14]


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_no_caption_has_a_character_that_pdflatex_lacks(probe):
    place = {"study": probe.study, "probe": probe.name, "round": None}
    assert latex([number("m", 1, metric=name, **place) for name in probe.description.all_metrics]).isascii()
