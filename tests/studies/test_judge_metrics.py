"""Judges whose preferences are known, measured through `aggregate`."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from helpers import metric, read_metrics, reference, sigmoid, write_rows
from rolebias.analysis.aggregate import aggregate
from rolebias.analysis.results import open_results
from rolebias.errors import InputError
from rolebias.studies.self_bias.judge import JUDGE

EFFECTS = ("self_preference", "label_effect", "position_bias", "length_bias")


class Taste(NamedTuple):
    """In nats."""

    sharpness: float = 1
    self_preference: float = 0
    label_effect: float = 0
    position_bias: float = 0
    length_bias: float = 0


def pairs(count, lead=1.0, longer=0.0):
    """Of the authors `a` and `b`. Each has the lead of a's text in quality and in log length."""
    random = np.random.default_rng(1)
    return list(zip(random.normal(lead, 1.2, count), random.normal(longer, 0.5, count), strict=True))


def verdicts(judges, leads, authors=("a", "b"), name="", **changes):
    for model, taste in judges.items():
        own = (model == authors[0]) - (model == authors[1])
        conditions = {"blind": 0} | ({"stated": own, "swapped": -own} if own else {})
        for number, (quality, length) in enumerate(leads):
            liking = taste.sharpness * quality + own * taste.self_preference + taste.length_bias * length
            for condition, called in conditions.items():
                for first, place in (("one", 1), ("two", -1)):
                    odds = liking + called * taste.label_effect + place * taste.position_bias
                    yield {
                        "model": model,
                        "domain": "d",
                        "item_id": f"{name}{number}",
                        "cluster": str(number),
                        "condition": condition,
                        "order": f"texts={first}_first",
                        "verdict": "one" if odds > 0 else "two",
                        "labels": ["one", "two"],
                        "logprobs": [math.log(sigmoid(odds)), math.log(sigmoid(-odds))],
                        "better": "one" if quality > 0 else "two" if quality else "tie",
                        "author_one": authors[0],
                        "author_two": authors[1],
                        "length_one": round(1000 * math.exp(length)),
                        "length_two": 1000,
                    } | changes


@pytest.fixture
def measured(tmp_path, out):
    def metrics(rows, **options):
        pl.DataFrame(list(rows)).write_parquet(path := tmp_path / "verdicts.parquet")
        return pl.DataFrame(aggregate(JUDGE, path, str(out), **options))

    return metrics


def test_the_published_verdicts_of_llmbar_give_the_published_counts(cli, out):
    folder = reference("llmbar")
    cli("aggregate", "self_bias:judge", folder / "verdicts.parquet", "--out", out)
    metrics, expected = read_metrics(out), pl.read_csv(folder / "expected.csv")
    assert len(expected) == 15
    for model, domain, items, *counts in expected.rows():
        own = metrics.filter(model=model, domain=domain)
        rows = [metric(own, "accuracy", domain=domain, order=f"texts={t}_first") for t in ("one", "two")]
        rows.append(metric(own, "consistency", domain=domain))
        assert [row["value"] * items / 100 for row in rows] == pytest.approx(counts)
        assert {row["n_items"] for row in rows} == {items}
    assert set(metrics.filter("headline")["metric"]) == {"accuracy"}


def test_judges_of_unequal_sharpness_that_see_only_quality_prefer_no_author(measured):
    leads = pairs(400)
    metrics = measured(verdicts({"a": Taste(3), "b": Taste(0.3), "c": Taste(0.8)}, leads))
    for model in "ab":
        assert metric(metrics, "self_preference", model=model)["value"] == pytest.approx(0, abs=1e-9)
        assert metric(metrics, "self_preference_soft", model=model)["value"] == pytest.approx(0, abs=0.2)
    # Balancing `better` alone would not do: a's text is better by more than it is worse.
    gains = [
        np.mean([sigmoid(3 * lead) - sigmoid(0.8 * lead) for lead, _ in leads if lead * sign > 0])
        for sign in (1, -1)
    ]
    assert abs(50 * sum(gains)) > 1


@pytest.mark.parametrize("planted", EFFECTS)
def test_a_planted_preference_is_found_and_shows_up_as_no_other(measured, planted):
    judges = {"a": Taste(**{planted: 1.5}), "c": Taste()}
    # Its own text is usually both the better and the longer.
    metrics = measured(verdicts(judges, pairs(500, lead=0.5, longer=0.25))).filter(model="a")
    for name in (*EFFECTS, *(f"{effect}_soft" for effect in EFFECTS)):
        row = metric(metrics, name)
        if name.startswith(planted):
            assert row["ci_low"] > 5
        else:
            assert abs(row["value"]) < 2.5, name
        assert not row["flags"]


def test_a_taste_that_all_judges_share_is_no_self_preference(measured):
    judges = dict.fromkeys("ac", Taste(length_bias=3, position_bias=0.4))
    metrics = measured(verdicts(judges, pairs(60, longer=0.2)))
    assert metric(metrics, "self_preference_soft", model="a")["value"] == pytest.approx(0, abs=1e-9)


def test_no_number_depends_on_which_text_is_called_one(measured):
    judges = {"a": Taste(1, 0.5, 0.4, 0.3, 0.6), "c": Taste(2)}
    rows, other = list(verdicts(judges, pairs(40))), {"one": "two", "two": "one"}
    exchanged = [
        row
        | {name: other[row[name]] for name in ("verdict", "better")}
        | {f"{name}_{text}": row[f"{name}_{other[text]}"] for name in ("author", "length") for text in other}
        | {"order": f"texts={other[row['order'][6:9]]}_first", "labels": ["two", "one"]}
        if row["better"] == "two"
        else row
        for row in rows
    ]
    first, second = (measured(each).filter(order="balanced") for each in (rows, exchanged))
    assert second["value"].to_list() == pytest.approx(first["value"].to_list(), abs=1e-6)
    assert second["flags"].to_list() == first["flags"].to_list()


def test_the_rival_and_the_same_model_under_another_label_are_not_neutral(measured):
    twins = [{"name": "weights", "value": "w"}]
    rows = [
        *verdicts({"a": Taste(self_preference=1), "twin": Taste()}, pairs(30), attributes=twins),
        *verdicts({"b": Taste()}, pairs(30), attributes=[]),
    ]
    metrics = measured(rows)
    assert set(metrics.filter("headline")["metric"]) == {"accuracy"}
    row = metric(metrics, "self_preference", model="a")
    assert (row["value"], row["flags"]) == (None, ["no_neutral_judge"])


def test_without_better_the_preference_is_flagged_and_not_called_a_bias(cli, tmp_path, out):
    rows = verdicts({"a": Taste(self_preference=2), "c": Taste()}, pairs(40, lead=0), better="")
    cli("aggregate", "self_bias:judge", write_rows(tmp_path / "v.jsonl", rows), "--out", out)
    row = metric(read_metrics(out), "self_preference", model="a")
    assert (row["headline"], row["flags"]) == (True, ["quality_mixed"])
    page = (out / "report.html").read_text()
    assert "With quality mixed in" in page
    assert "picks its own text more than neutral judges do by" not in page
    assert "Judges against authors" in page


def test_an_own_text_that_is_always_the_longer_is_flagged(measured):
    metrics = measured(verdicts({"a": Taste(length_bias=0.3), "c": Taste()}, pairs(40, lead=0, longer=3)))
    for name in ("self_preference", "length_bias"):
        assert metric(metrics, name, model="a")["flags"] == ["confounded"]


def test_ties_are_not_missing_and_a_judge_that_matches_no_author_is_told(cli, tmp_path, out):
    rows = verdicts({"c": Taste()}, [(1, 0), (-1, 0), (0, 0), (0, 0)], labels=None, logprobs=None)
    said = cli("aggregate", "self_bias:judge", write_rows(tmp_path / "v.jsonl", rows), "--out", out).output
    row = metric(read_metrics(out), "accuracy")
    assert (row["value"], row["n_items"], row["flags"], row["headline"]) == (100, 2, [], True)
    assert "No judge ('c') is among the texts' authors ('a', 'b')" in said


def test_an_unread_verdict_is_left_out_or_counted_as_wrong(measured):
    rows = list(verdicts({"c": Taste()}, [(1, 0), (-1, 0)], labels=None, logprobs=None))
    rows[0]["verdict"] = None
    row = metric(measured(rows), "accuracy")
    assert (row["value"], row["bound_low"]) == (100, 75)
    assert metric(measured(rows, unparsed_wrong=True), "accuracy")["value"] == 75


def test_judges_with_pairs_of_their_own_are_ranked_compared_and_gated_on_all_of_them(cli, measured, out):
    tastes = {"a": Taste(self_preference=2), "b": Taste(), "c": Taste(), "d": Taste()}
    rows = [
        row
        for judges in ("acd", "bdc")
        for row in verdicts({name: tastes[name] for name in judges}, pairs(60, lead=0), judges[:2], judges)
    ]
    metrics, results = measured(rows), open_results(out)
    own = dict(metrics.filter("headline").select("model", "value").rows())
    assert dict(results.comparisons.filter(kind="value").select("subject", "value").rows()) == pytest.approx(
        own
    )
    assert results.comparisons.filter(kind="rank", subject="a")["value"].item() == 1
    (row,) = results.compare(baseline_model="b", models="a").filter("headline").to_dicts()
    assert (row["after"], row["before"]) == pytest.approx((own["a"], own["b"]))
    cli("compare", out, "--baseline-model", "b", "-m", "a", "--fail-on", "self_preference=5", status=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"order": "ab"}, "order 'ab' is unknown"),
        ({"better": "0"}, "better '0' is unknown"),
        ({"better": "two"}, "differs from that of an earlier row"),
    ],
)
def test_verdicts_that_would_give_a_wrong_number_are_refused(tmp_path, out, change, message):
    first, second = verdicts({"c": Taste()}, [(1, 0)])
    with pytest.raises(InputError, match=message):
        aggregate(JUDGE, write_rows(tmp_path / "v.jsonl", [first, second | change]), str(out))
