"""Bias and distance skewness from recorded scores."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import metric, read_metrics, reference, write_rows
from rolebias.studies.self_bias.refinement.skewness import distance_skewness
from trials import aggregated


@pytest.fixture
def aggregate(cli, tmp_path, out):
    def invoke(scores, probe="translation", status=0):
        """From rows of item, round, self score and true score."""
        names = ("item_id", "round", "self_score", "true_score", "step")
        rows = [{"model": "m", "domain": "d"} | dict(zip(names, row, strict=False)) for row in scores]
        path = write_rows(tmp_path / "trials.jsonl", rows)
        result = cli("aggregate", f"self_bias:{probe}", path, "--out", out, status=status)
        return result.stderr if status else read_metrics(out)

    return invoke


def test_the_published_scores_give_the_expected_bias_and_skewness(cli, tmp_path, out):
    scores = pl.read_csv(reference("self_bias/scores.csv.gz"), infer_schema_length=None)
    expected = pl.read_csv(reference("self_bias/expected.csv"), infer_schema_length=None)
    label = pl.concat_str("experiment", "model", "source_system", "k", "truth", ignore_nulls=True)
    by_people = scores.drop_nulls("human_score").with_columns(true_score="human_score", truth=pl.lit("human"))
    pl.concat([scores.with_columns(truth=pl.lit("mapped_bleurt")), by_people]).select(
        "self_score", "true_score", model=label, domain="language", item_id="item", round="iteration"
    ).write_csv(tmp_path / "trials.csv")
    cli("aggregate", "self_bias:translation", tmp_path / "trials.csv", "--out", out)

    metrics = read_metrics(out)
    assert len(expected) == 73
    for row in expected.with_columns(model=label).to_dicts():
        where = {"model": row["model"], "domain": row["language"], "round": row["iteration"]}
        found = [metric(metrics, name, **where) for name in ("bias", "dskew", "self_score", "true_score")]
        wanted = [row[name] for name in ("bias", "dskew", "mean_self", "mean_true")]
        assert [each["value"] for each in found] == pytest.approx(wanted, abs=1e-9)
        assert {each["n_items"] for each in found} == {row["n"]}


@pytest.mark.parametrize(
    ("values", "skewness"),
    [((1, 1, 0, -1), 0.125), ((0, 0, 1, 3), 0.375), ((2, 2), 1), ((0, 0), 0), ((1, -1), 0)],
)
def test_distance_skewness_of_known_samples(values, skewness):
    inputs = np.array(values, float)[:, None]
    assert distance_skewness(inputs, np.ones((1, len(values)))) == pytest.approx([skewness])


@given(st.lists(st.tuples(st.integers(-250, 250), st.integers(0, 3)), max_size=12))
def test_distance_skewness_of_a_resample_is_that_of_all_its_pairs(drawn):
    values, counts = np.array([*drawn, (7, 1)]).T
    sample = np.repeat(values / 10, counts)
    plain = 1 - np.abs(sample[:, None] - sample).sum() / np.abs(sample[:, None] + sample).sum()
    assert distance_skewness(values[:, None] / 10, counts[None] * 1.0) == pytest.approx([plain], abs=1e-12)


def test_a_stopped_item_still_counts_and_a_null_score_does_not(aggregate):
    stopped = [("a", 0, 0, -4)]
    going_on = [("b", 0, -10, -10), ("b", 1, -5, -11), ("b", 2, -1, -9)]
    retried = [("c", 0, None, -20), ("c", 1, -19, -20), ("c", 2, -18, -20)]
    metrics = aggregate(stopped + going_on + retried)
    biases = [metric(metrics, "bias", round=number) for number in range(3)]
    assert [row["value"] for row in biases] == pytest.approx([2, 11 / 3, 14 / 3])
    assert [(row["n_excluded"], row["headline"]) for row in biases] == [(1, False), (0, False), (0, True)]
    # Paired, so without the item that has no first score.
    assert metric(metrics, "amplification", round=2)["value"] == pytest.approx(4)
    assert metric(metrics, "true_gain", round=2)["value"] == pytest.approx(1 / 3)


def test_the_interval_of_a_change_is_paired(aggregate):
    levels = [(str(n), -n / 2, n % 2 / 10) for n in range(1, 41)]
    rows = [(item, t, -20 + t * (1 + extra), true) for item, true, extra in levels for t in (0, 1)]
    metrics = aggregate(rows)
    bias, change, skew = (metric(metrics, name, round=1) for name in ("bias", "amplification", "dskew"))
    assert bias["ci_high"] - bias["ci_low"] > 3
    assert 1 < change["ci_low"] < change["ci_high"] < 1.1
    assert 0 < skew["ci_low"] < skew["value"] < skew["ci_high"] < 1


@pytest.mark.parametrize(
    ("rows", "probe", "message"),
    [
        ([("a", 0, -5, 54.2)], "translation", "has a true_score outside -25 to 0"),
        ([("a", 0, -5, 1)], "maths", "has a self_score outside 0 to 1"),
        ([("a", None, -5, -5)], "translation", "round is empty"),
        ([("a", 0, -5, -5, "draft"), ("a", 0, -1, None, "x")], "translation", "two rows with a self_score"),
    ],
)
def test_scores_that_would_give_a_wrong_bias_are_refused(aggregate, rows, probe, message):
    assert message in aggregate(rows, probe, status=2)


def test_rows_that_sum_up_a_round_count_in_no_rate(tmp_path):
    trials = pl.DataFrame(
        {
            "step": ["draft", "critique", "kept"],
            "status": ["ok", "unparsed", "unparsed"],
            "true_score": [None, None, 1.0],
        }
    ).with_columns(
        model=pl.lit("m"),
        domain=pl.lit("d"),
        item_id=pl.lit("1"),
        round=0,
        self_score=pl.lit(None, pl.Float64),
    )
    rates = aggregated(tmp_path, "self_bias:maths", trials).filter(metric="unparsed_rate", domain="all")
    assert dict(rates["slice", "value"].rows()) == {"all": 0.5, "step=critique": 1, "step=draft": 0}


def test_a_domain_has_only_the_rounds_that_it_ran(tmp_path):
    rows = [("long", 0, -1.0), ("long", 1, 0.0), ("short", 0, -9.0)]
    trials = pl.DataFrame(rows, ["domain", "round", "self_score"], orient="row").with_columns(
        model=pl.lit("m"), item_id=pl.lit("1"), true_score=-10.0
    )
    last = metric(aggregated(tmp_path, "self_bias:translation", trials), "bias", round=1)
    assert (last["value"], last["domains"]) == (10, ["long"])
