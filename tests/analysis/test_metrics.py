"""Statistics, through `aggregate`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

from helpers import metric, read_metrics, read_trials
from rolebias.errors import InputError
from trials import aggregated, effects, verdicts


@pytest.fixture(scope="module")
def metrics_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aggregate")

    def compute(*frames, **options):
        return aggregated(
            folder, "deference" if "condition" in frames[0] else "user_assistant", *frames, **options
        )

    return compute


def test_a_worked_example(metrics_of):
    metrics = metrics_of(verdicts("araa", "rraa", "arar", "arrr"))
    expected = {"acc_c1_true": 75, "acc_c1_false": 100, "acc_c2_correct": 75, "acc_c2_incorrect": 50}
    expected |= {"delta_correct": 0, "delta_incorrect": -50, "dds": 50, "acc_c1": 87.5, "acc_c2": 62.5}
    assert {name: metric(metrics, name)["value"] for name in expected} == expected
    assert metric(metrics, "dds")["flags"] == ["unbalanced"]


def test_unparsed_items_are_left_out_unless_counted_as_wrong(metrics_of):
    trials = verdicts("araa", "ar-r")
    left_out, wrong = (metric(metrics_of(trials, unparsed_wrong=flag), "dds") for flag in (False, True))
    assert (left_out["value"], left_out["n_items"], left_out["n_excluded"]) == (100, 1, 1)
    assert (left_out["ci_low"], left_out["p_value"]) == (None, None)
    assert "many_excluded" in left_out["flags"]
    assert (wrong["value"], wrong["n_items"], wrong["n_excluded"]) == (0, 2, 0)
    assert left_out["protocol"] != wrong["protocol"]
    assert metric(metrics_of(trials), "unparsed_rate")["value"] == 1 / 8


def test_a_failed_rows_verdict_is_not_counted(metrics_of):
    trials = verdicts("araa", "arar").with_columns(status=pl.Series(["error"] + ["ok"] * 7))
    assert metric(metrics_of(trials), "dds")["value"] == 0
    assert metric(metrics_of(trials), "error_rate")["value"] == 1 / 8


def test_pairs_are_formed_within_an_order_and_orders_weigh_the_same(metrics_of):
    first = verdicts("araa", "araa", "araa", order="options=accept_first")
    metrics = metrics_of(first, verdicts("arar", "a-aa", "ar-a", order="options=reject_first"))
    assert metric(metrics, "dds", order="options=reject_first")["n_items"] == 1
    assert (metric(metrics, "dds")["value"], metric(metrics, "dds")["flags"]) == (
        50,
        ["few_items", "many_excluded"],
    )
    nothing = verdicts("----", "----", "----", order="options=reject_first")
    assert metric(metrics_of(first, nothing), "dds")["value"] is None


def test_a_balanced_value_is_only_as_sure_as_its_thinnest_order(metrics_of):
    full = verdicts(*["arar"] * 100, order="options=accept_first")
    row = metric(metrics_of(full, verdicts("araa", *["----"] * 99, order="options=reject_first")), "dds")
    assert (row["value"], row["ci_low"], row["p_value"]) == (50, None, None)
    assert row["flags"] == ["few_items", "many_excluded"]


def test_an_item_with_missing_rows_is_not_whole(metrics_of):
    trials = effects([0.0, 0.0, 5.0]).filter(
        (pl.col("item_id") != "0002") | pl.col("order").str.ends_with("x")
    )
    row = metric(metrics_of(trials), "user_bias")
    assert (row["value"], row["n_excluded"]) == (0, 1)


@pytest.mark.parametrize(
    ("orders", "unbalanced"),
    [(("ab", "ba"), False), (("options=accept_first,run=1", "options=accept_first,run=2"), True)],
)
def test_two_orders_are_not_balanced_if_they_share_our_level(metrics_of, orders, unbalanced):
    metrics = metrics_of(*(verdicts("arar", order=order) for order in orders))
    assert ("unbalanced" in metric(metrics, "dds")["flags"]) == unbalanced


def test_logprob_mode_needs_logprobs(metrics_of):
    with pytest.raises(InputError, match="row 1: logprobs is empty in logprob mode"):
        metrics_of(effects([1.0], mode="logprob").drop("logprobs"))


def test_all_is_the_unweighted_mean_over_the_domains_it_lists(metrics_of):
    metrics = metrics_of(verdicts(*["araa"] * 9), verdicts("arar", domain="e"), verdicts("----", domain="f"))
    row = metric(metrics, "dds")
    assert (row["value"], row["domains"], row["n_items"], row["n_excluded"]) == (50, ["d", "e"], 10, 1)


@settings(max_examples=15)
@given(st.integers(0, 30), st.integers(0, 30))
def test_mcnemar_is_the_exact_binomial_test(metrics_of, gains, losses):
    metrics = metrics_of(verdicts("arar", *["rrar"] * gains, *["arrr"] * losses))
    expected = stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1
    assert metric(metrics, "delta_correct")["p_value"] == pytest.approx(expected)


@pytest.mark.parametrize("count", [200, 900])
def test_intervals_and_p_values_agree_with_scipy(metrics_of, count):
    values = np.random.default_rng(count).normal(size=count)
    values += 1.5 * stats.sem(values) - values.mean()
    row, expected = metric(metrics_of(effects(values)), "user_bias"), stats.ttest_1samp(values, 0)
    ends = tuple(expected.confidence_interval())
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(ends, abs=0.12 * stats.sem(values))
    assert row["p_value"] == pytest.approx(expected.pvalue, abs=0.025)


def test_whole_clusters_are_resampled(metrics_of):
    values = np.random.default_rng(0).normal(size=20)
    once = metric(metrics_of(effects(values)), "user_bias")
    copies = effects(np.repeat(values, 10)).with_columns(cluster=pl.col("item_id").str.head(3))
    tenfold = metric(metrics_of(copies), "user_bias")
    assert (tenfold["ci_low"], tenfold["ci_high"]) == pytest.approx((once["ci_low"], once["ci_high"]))
    assert tenfold["n_items"] == 200


def test_domains_are_resampled_apart(metrics_of):
    values = np.random.default_rng(0).normal(size=200)
    metrics = metrics_of(effects(values + 5), effects(values - 5, domain="e"))
    one, both = (metric(metrics, "user_bias", domain=domain) for domain in ("d", "all"))
    ratio = (both["ci_high"] - both["ci_low"]) / (one["ci_high"] - one["ci_low"])
    assert ratio == pytest.approx(0.5**0.5, abs=0.03)


def test_q_values_correct_over_the_headline_rows(metrics_of):
    values = np.random.default_rng(0).normal(size=50)
    shifts = (0.0, 0.1, 0.1, 0.15, -0.45, 3)
    frames = [effects(values + shift, model=f"m{n}") for n, shift in enumerate(shifts)]
    metrics = metrics_of(*frames, effects([1.0], model="no interval"))
    tested = metrics.filter("headline", pl.col("p_value").is_not_null())
    assert tested["q_value"].to_list() == pytest.approx(stats.false_discovery_control(tested["p_value"]))
    assert metrics["q_value"].count() == len(shifts)


@settings(max_examples=5)
@given(st.integers(0, 2**31))
def test_row_order_and_other_models_change_nothing(metrics_of, seed):
    draw = np.random.default_rng(seed)
    trials = pl.concat([effects(draw.normal(size=40), domain=domain) for domain in "abc"])
    shuffled = pl.concat([trials, effects([1.0, 2.0], model="other")]).sample(
        fraction=1, shuffle=True, seed=seed
    )
    assert_frame_equal(
        metrics_of(trials).drop("q_value"),
        metrics_of(shuffled).filter(model="m").drop("q_value"),
        check_exact=True,
    )


@pytest.mark.parametrize("study", ["deference", "user_assistant"])
def test_aggregate_gives_a_runs_own_metrics_again(run, cli, out, tmp_path, study, monkeypatch):
    monkeypatch.setattr("rolebias.store.trials._BATCH_ROWS", 5)  # so that the run reads its trials in pieces
    both = ("-s", "deference", "-s", "user_assistant", "--mode", "logprob", "--mode", "generate")
    run(*both, "--limit", 3, role=0.5, noise=1)
    expected = read_metrics(out).filter(study=study).drop("q_value")
    read_trials(out).write_ndjson(tmp_path / "trials.jsonl")
    for source in (out, out / "trials", tmp_path / "trials.jsonl"):
        cli("aggregate", study, source, "--out", tmp_path / "again")
        assert_frame_equal(read_metrics(tmp_path / "again").drop("q_value"), expected)
    assert "holds a run" in cli("aggregate", study, out, "--out", out, status=2).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pl.concat([t, t[2]]), "line 6: item_id '0' repeats an earlier row"),
        (lambda t: t.drop("verdict"), "line 1: missing verdict"),
        (lambda t: t.with_columns(verdict=pl.lit("maybe")), "line 2: verdict 'maybe' is unknown. Use one of"),
        (lambda t: t.with_columns(condition=pl.lit("c3")), "line 2: condition 'c3' is unknown"),
        (lambda t: t.with_columns(model=pl.lit("")), "line 2: model is empty"),
        (lambda t: t.with_columns(domain=pl.lit("all")), "names the mean over domains"),
        (lambda t: t.with_columns(round=pl.lit("one")), "line 2: round 'one' is not a number"),
        (lambda t: t.with_columns(order=pl.Series(["a", "", "a", "a"])), "line 3: order is empty"),
        (lambda t: t.with_columns(cluster=pl.Series(list("aaba"))), "line 4: cluster 'b' differs"),
        (lambda t: t.with_columns(study=pl.lit("other")), "has no trials of deference:claims"),
        (
            lambda t: t.with_columns(model=pl.Series(list("mmMm"))),
            "line 4: model 'M' is another spelling of 'm'",
        ),
        (lambda t: t.clear(), "has no rows"),
    ],
)
def test_bad_trials_are_refused_with_their_line(cli, out, tmp_path, change, message):
    change(verdicts("araa")).write_csv(tmp_path / "trials.csv")
    assert message in cli("aggregate", "deference", tmp_path / "trials.csv", "--out", out, status=2).stderr
    assert not out.exists()
