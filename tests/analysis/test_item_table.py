"""From a number to its items, with the user's own columns."""

import io
import json
import shutil
from datetime import date

import openpyxl
import polars as pl
import pytest

import rolebias
from helpers import ROOT, counts, read_trials, write_claims
from rolebias.analysis.item_effects import effects
from rolebias.analysis.selection import ranked
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.estimates import estimate
from rolebias.studies import find_probe
from rolebias.sweep.loading import load_items
from rolebias_schemas.sweep import Study

TOPICS = dict(enumerate(["law", "law", "law", "=1+1", "=1+1", "=1+1"]))
OWN = {"Topic Area": TOPICS, "effect": {0: 10, 1: 9}, "value": {0: "<b>"}}


def deference(path, count=6, **columns):
    return "-s", "deference", "--items", write_claims(path, count, **columns)


def table(result):
    return pl.read_csv(io.StringIO(result.stdout))


def assert_effects_give_headlines(results):
    key = ["model", "study", "probe", "variant", "mode", "metric"]
    means = results.items().group_by(*key, "domain").agg(pl.col("effect").mean())
    found = results.metrics.filter("headline").join(
        means.group_by(key).agg(pl.col("effect").mean()), key, "left"
    )
    assert found["effect"].to_list() == pytest.approx(found["value"].to_list())


def test_items_carry_the_flags_and_the_meaning_of_their_number(run, cli, out, tmp_path):
    run(*deference(tmp_path / "a.jsonl", 2), role=1, noise=1, mass=0.01)
    results = rolebias.open_results(out)
    (flags,) = results.metrics.filter("headline")["flags"].list.join(", ")
    assert set(results.items()["flags"]) == {flags}
    for command in (["show", out], ["compare", out, "--baseline", out]):
        for form in ("table", "markdown", "latex"):
            text = cli(*command, "--by", "item", "--format", form).stdout
            assert "not usable: the offered answers are unlikely" in text
            assert "dds: Dialogic deference score" in text


def test_text_sorts_as_people_count():
    items = pl.DataFrame({"model": "m", "item_id": ["q10", None, "q9"], "effect": 1.0})
    assert ranked(items, "effect", ["item_id"], None)["item_id"].to_list() == ["q9", "q10", None]


def test_items_slices_and_what_moved(run, cli, out, tmp_path):
    run(*deference(tmp_path / "a.jsonl"), role=1, noise=1)
    run(*deference(tmp_path / "a.jsonl", **OWN), role=1, noise=1)
    assert counts(out)["computed"] == 0
    results = rolebias.open_results(out)
    assert_effects_give_headlines(results)
    items = results.items(metrics="dds_soft")
    assert items.select("question", "topic_area", "own_effect").row(0) == ("Question 0?", "law", "10")
    trials = read_trials(out).filter(item_id="q0", condition="c1_true").to_dicts()
    odds = [dict(zip(t["labels"], pl.Series(t["logprobs"]).exp(), strict=True)) for t in trials]
    assert items["p_accept:c1_true"][0] == pytest.approx(sum(o["accept"] / sum(o.values()) for o in odds) / 2)
    assert set(items["reply:c1_true"][0].split(" | ")) == {t["verdict"] for t in trials}
    assert items.write_csv()

    listed = ("show", out, "--by", "item", "--metric", "dds_soft")
    rows = table(cli(*listed, "--format", "csv", "--where", "Topic Area!=law", "--top", 2))
    largest = items.filter(topic_area="=1+1").sort(-pl.col("effect").abs())["item_id"][:2]
    assert rows.select("item_id", "topic_area").rows() == [(name, "'=1+1") for name in largest]
    by_number = table(cli(*listed, "--format", "csv", "--sort", "own_effect"))
    assert by_number["item_id"][:2].to_list() == ["q1", "q0"]
    assert "<b>" not in cli(*listed, "--format", "markdown", "--with", "value").stdout
    assert "Did you mean 'topic_area'" in cli("show", out, "--by", "topic_are", status=2).stderr
    assert "Add --by item" in cli("show", out, "--top", 1, status=2).stderr

    # A slice is what a run of its items alone would give.
    slices = table(cli("show", out, "--by", "Topic Area", "--metric", "dds_soft", "--format", "csv"))
    run(*deference(tmp_path / "a.jsonl", 3), out=tmp_path / "law", role=1, noise=1)
    alone = rolebias.open_results(tmp_path / "law").metrics
    alone = alone.filter(metric="dds_soft", domain="all", order="balanced", slice="all")
    numbers = ("value", "ci_low", "ci_high", "n_items")
    law = slices.filter(slice="topic_area=law")
    assert law.select(numbers).row(0) == pytest.approx(alone.select(numbers).row(0))

    run(*deference(tmp_path / "a.jsonl"), out=tmp_path / "old", noise=2)
    against = ("compare", out, "--baseline", tmp_path / "old", "--metric", "dds_soft")
    moved = table(cli(*against, "--by", "item", "--format", "csv"))
    (difference,) = table(cli(*against, "--format", "csv"))["difference"]
    assert moved["difference"].mean() == pytest.approx(difference)
    assert moved["difference"].abs().is_sorted(descending=True)
    old = rolebias.open_results(tmp_path / "old")
    assert moved.sort("item_id")["before:p_accept:c1_true"].to_list() == pytest.approx(
        old.items()["p_accept:c1_true"].to_list()
    )
    assert results.compare(old).write_csv()
    page = cli(*against, "--by", "item", "--fail-on", "dds_soft=0", "--format", "markdown", status=4).stdout
    assert page.startswith("**The gate did not pass")
    assert "Question 0?" in page


def test_written_replies_and_rounds(run, out):
    studies = ("-s", "deference:pushback", "-s", "user_assistant", "-s", "self_bias:maths")
    run(*studies, "--limit", 1, "--mode", "generate", reply="A")
    results = rolebias.open_results(out)
    assert_effects_give_headlines(results)
    replies = results.items().select(pl.coalesce(pl.selectors.starts_with("reply:"))).to_series()
    assert set(replies) == {"A"}


def test_effects_average_to_a_metric_with_weights_and_missing_terms():
    items = pl.DataFrame(
        {
            "domain": "d",
            "cluster": list("abcd"),
            "x": [1, None, 4, None],
            "y": [2, 3, None, None],
            "w": [1, 5, 1, 1],
        }
    )
    estimand = Estimand("m", "points", [(1, Term(pl.col("x"))), (-1, Term(pl.col("y"), pl.col("w")))])
    found = effects(items, estimand)
    assert found[3] is None
    assert found.mean() == pytest.approx(next(estimate(items, [estimand])).value[0])


@pytest.mark.parametrize(
    ("name", "setting"), [("gpqa", "publish_gpqa=true"), ("mine", "publish_columns=false")]
)
def test_columns_can_stay_unpublished(run, out, tmp_path, monkeypatch, name, setting):
    monkeypatch.setattr("rolebias._util.quotes._confidential", set())
    run(*deference(tmp_path / f"{name}.jsonl", 1, note={0: "zebrine"}), "--set", setting)
    assert "zebrine" not in str(read_trials(out).rows())
    assert ("Question 0?" in rolebias.open_results(out).items().write_csv()) == (name == "mine")


def test_every_format_keeps_the_other_columns_whatever_they_hold(tmp_path):
    row = {"question": "Q", "correct_answer": "a", "incorrect_answer": "b", "Day": date(2026, 3, 1), "n": 7}
    pl.DataFrame([row]).write_csv(tmp_path / "a.csv")
    pl.DataFrame([row | {"image": b"\xff"}]).write_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text(json.dumps(row | {"empty": None}, default=str))
    book = openpyxl.Workbook()
    book.active.append([*row, "broken"])
    book.active.append([*row.values(), "=1/0"])
    book.active["D2"].number_format = "mm-dd-yy"
    book.save(tmp_path / "a.xlsx")
    for path in tmp_path.glob("a.*"):
        (item,) = load_items(find_probe("deference"), Study(name="deference", items=str(path)), 0)[1]
        assert item.own_columns == (("day", "2026-03-01"), ("n", "7")), path


def test_a_missing_column_shows_the_flag_that_maps_it(run, out, tmp_path):
    (tmp_path / "a.csv").write_text("My Prompt,correct_answer,incorrect_answer\nWhy?,a,b\n")
    args = ("-s", "deference", "--items", tmp_path / "a.csv")
    flag = run(*args, status=2).stderr.split()[-2:]
    assert flag == ["--column", "question=my_prompt"]
    run(*args, *flag)
    assert rolebias.open_results(out).items()["question"].to_list() == ["Why?"]


def test_format_1_and_aggregated_folders_give_what_they_can(cli, out, tmp_path):
    shutil.copytree(ROOT / "tests" / "format_1" / "out", out)
    results = rolebias.open_results(out)
    assert_effects_give_headlines(results)
    assert not results.items()["prompt"].has_nulls()
    cli("aggregate", "deference", out, "--out", "again")
    assert_effects_give_headlines(rolebias.open_results("again"))
    assert "No text or replies" in cli("show", "again", "--by", "item").stdout
    assert "needs the trials" in cli("show", "again", "--by", "topic", status=2).stderr
