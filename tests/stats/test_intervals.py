"""Intervals, p-values and `few_items`, straight from `estimate` and `recompute`."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from benchmarks.coverage import SCENARIOS, UNEVEN, Layout, coverage
from rolebias.stats.bootstrap import resample
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.estimates import estimate
from rolebias.stats.recomputed import recompute
from rolebias.studies.self_bias.refinement.skewness import dskew

X = [(1, Term(pl.col("x")))]
NATS = Estimand("mean", "nats", X, null=0, from_verdicts=False)
NET = Estimand("net", "points", X, null=0, bounds=(-100, 100))
SOFT = Estimand("soft", "points", X, null=0, from_verdicts=False, bounds=(-100, 100))
SHARE = Estimand("rate", "share", X, from_verdicts=False, bounds=(0, 1))
H = Estimand("h", "h", [(1, Term(pl.col("x"), arcsine=True)), (-1, Term(pl.col("y"), arcsine=True))], null=0)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def table(x, domains=1, size=1, **more):
    numbers = np.arange(len(x))
    columns = {"domain": (numbers * domains // len(x)).astype(str), "cluster": numbers // size}
    return pl.DataFrame(columns | {"x": x} | more, strict=False)


def overall(estimand, x, **layout):
    *_, found = estimate(table(x, **layout), [estimand])
    return found.ci_low[0], found.ci_high[0], found


def events(count, total, value=1.0):
    return np.where(np.arange(total) < count, value, 0.0)


@pytest.mark.parametrize(
    ("name", "layout"),
    [("lognormal", Layout(30)), ("normal", Layout(100, UNEVEN)), ("dds", Layout(100, UNEVEN))],
)
def test_known_effects_are_covered_despite_skew_and_uneven_clusters(name, layout):
    found = coverage(SCENARIOS[name](), layout, repeats=1000)
    assert 0.93 <= found.covered <= 0.97


@pytest.mark.parametrize(("count", "total"), [(0, 30), (1, 30), (2, 100), (50, 100), (1000, 1000)])
def test_a_plain_rate_has_wilsons_interval(count, total):
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert overall(SHARE, events(count, total))[:2] == pytest.approx(tuple(expected))


@pytest.mark.parametrize("domains", [1, 10])
@pytest.mark.parametrize("estimand", [NET, SOFT, Estimand("unbounded", "points", X, null=0)])
def test_verdicts_and_probabilities_that_never_differ_still_leave_doubt(estimand, domains):
    low, high, found = overall(estimand, np.zeros(100), domains=domains)
    assert (low, high) == pytest.approx((-3.7, 3.7), abs=0.01)
    assert (found.p_value[0], found.few_items[0]) == (1, False)


def test_a_constant_measurement_without_bounds_leaves_none():
    low, high, found = overall(NATS, np.full(100, 0.1))
    assert (low, high, found.few_items[0]) == (found.value[0], found.value[0], False)


@pytest.mark.parametrize("count", [2, 3, 30])
def test_intervals_stay_within_bounds(count):
    for values in (np.full(count, 100.0), 100 - events(1, count, 200), events(1, count, 50) - 100):
        low, high, found = overall(NET, values)
        assert -100 <= low <= found.value[0] <= high <= 100
        assert low < high


def test_a_long_tail_lengthens_only_its_own_side():
    values = np.random.default_rng(0).lognormal(size=40)
    low, high, _ = overall(NATS, values)
    student = stats.ttest_1samp(values, 0).confidence_interval()
    assert low == pytest.approx(student.low)
    assert high > student.high + 0.2 * stats.sem(values)


@pytest.mark.parametrize("layout", [{}, {"size": 3}, {"domains": 4}])
@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (np.random.default_rng(0).lognormal(size=120), None),
        (np.random.default_rng(0).beta(1, 20, size=120), (0, 1)),
        (events(1, 120, 50), (-100, 100)),
        (events(9, 120, -100), (-100, 100)),
        (events(4, 120), (0, 1)),
    ],
)
def test_p_crosses_five_percent_at_the_intervals_ends(values, bounds, layout):
    def testing(null):
        return Estimand("mean", "points", X, null=null, from_verdicts=0 in values, bounds=bounds)

    low, high, _ = overall(testing(None), values, **layout)
    step = (high - low) / 1000
    nulls = [low + step, high - step, high + step] + ([] if bounds and low == bounds[0] else [low - step])
    *_, found = estimate(table(values, **layout), [testing(null) for null in nulls])
    assert (found.p_value >= 0.05).tolist() == [low < null < high for null in nulls]


def flagged(estimand, x, **layout):
    return overall(estimand, x, **layout)[2].few_items[0]


@pytest.mark.parametrize("estimand", [NATS, SOFT])
def test_a_measurement_is_flagged_below_15_clusters(estimand):
    values = np.random.default_rng(0).normal(size=60)
    assert [flagged(estimand, values[:count]) for count in (14, 15)] == [True, False]
    assert [flagged(estimand, values, size=size) for size in (5, 4)] == [True, False]
    assert not flagged(estimand, values, domains=10)
    assert not flagged(estimand, np.append(values, 90))


@pytest.mark.parametrize("total", [2, 20, 3000])
@pytest.mark.parametrize("count", [0, 1])
def test_rare_verdicts_and_a_perfect_control_are_not_flagged(count, total):
    assert not flagged(NET, events(count, total, 100))
    assert not flagged(SHARE, 1 - events(count, total))


@pytest.mark.parametrize("estimand", [NET, NATS])
def test_a_value_without_an_interval_is_flagged(estimand):
    low, _, found = overall(estimand, np.arange(50.0), size=50)
    assert np.isnan(low)
    assert found.few_items[0]


def test_a_small_but_steady_change_in_probability_keeps_its_narrow_interval():
    values = np.random.default_rng(0).normal(0.1, 0.05, size=25)
    assert overall(SOFT, values)[:2] == pytest.approx(overall(NATS, values)[:2], abs=1e-4)


def test_a_probability_that_is_nearly_always_1_is_covered():
    assert coverage(SCENARIOS["probability"](), Layout(100)).covered >= 0.93


@pytest.mark.parametrize("name", ["dds", "dds-very-rare", "dds-soft-sure", "probability", "net-rare"])
def test_a_domain_of_20_items_is_covered_and_not_flagged(name):
    found = coverage(SCENARIOS[name](), Layout(20), repeats=500)
    assert found.covered >= 0.93
    assert found.flagged == 0


def test_cohens_h_has_the_textbook_error():
    x, y = events(800, 1000), 1.0 * (np.arange(1000) % 2)
    low, high, found = overall(H, x, y=y)
    assert found.value[0] == pytest.approx(2 * np.arcsin(0.8**0.5) - np.pi / 2)
    assert (high - low) / 2 == pytest.approx(1.96 * (2 / 1000) ** 0.5, rel=0.05)
    assert not found.few_items[0]


@pytest.mark.parametrize(("x", "y"), [(0, 0), (100, 0), (100, 100), (0, 40), (60, 60)])
def test_cohens_h_is_finite_at_the_ends_and_without_flips(x, y):
    low, high, found = overall(H, events(x, 100), y=events(y, 100))
    assert 0.02 < found.value[0] - low < 1
    assert 0.02 < high - found.value[0] < 1
    assert not found.few_items[0]


def test_cohens_h_is_flagged_where_the_bias_of_many_small_domains_adds_up():
    found = coverage(SCENARIOS["h-large"](), Layout(200, domains=40), repeats=100)
    assert found.covered < 0.85
    assert found.flagged == 1


def test_a_domain_without_values_is_left_out_of_the_interval():
    values = np.random.default_rng(0).lognormal(size=100)
    with_gap = overall(NATS, np.append(values, np.full(100, np.nan)), domains=2)
    assert with_gap[:2] == pytest.approx(overall(NATS, values)[:2])
    assert np.isnan(overall(NET, np.full(4, np.nan), domains=2)[:2]).all()


@pytest.mark.parametrize("count", [20, 500])
def test_resampled_shifts_have_the_means_standard_error(count):
    values = np.random.default_rng(0).normal(size=count)
    shifts = resample((values - values.mean())[:, None] / count, "d")
    assert shifts.std() == pytest.approx(stats.sem(values), rel=0.02)


@pytest.mark.parametrize(
    ("name", "layout", "widest"),
    [
        ("dskew-null", Layout(50), 0.25),
        ("dskew-null-rare", Layout(100), 0.1),
        ("dskew-null-rare", Layout(80, domains=4), 0.15),
        ("dskew-mqm-null", Layout(100, UNEVEN), 0.25),
        ("dskew-mqm", Layout(100), 0.3),
        ("f1", Layout(100), 22),
        ("f1-rare", Layout(100), 50),
    ],
)
def test_dskew_and_macro_f1_are_covered_by_intervals_of_some_use(name, layout, widest):
    found = coverage(SCENARIOS[name](), layout, repeats=200 if layout.domains > 1 else 1000)
    assert found.covered >= 0.93
    assert found.width < widest
    assert found.flagged == 0


def test_a_few_right_labels_allow_for_both_errors_and_a_missing_label():
    assert coverage(SCENARIOS["f1-very-rare"](), Layout(10), repeats=500).covered >= 0.93


def skewness(x, **layout):
    *_, found = recompute(table(x, **layout).with_row_index("item_id"), dskew(pl.col("x")))
    return found.ci_low[0], found.ci_high[0], found


def test_a_critic_that_never_errs_or_always_overrates_still_leaves_doubt():
    assert skewness(np.zeros(100))[:2] == pytest.approx((0, 0.037), abs=0.001)
    assert skewness(np.ones(100))[:2] == pytest.approx((0.92, 1), abs=0.005)


def test_copies_within_a_cluster_add_nothing_to_a_statistic():
    values = np.random.default_rng(0).normal(1, size=100)
    low, high, found = skewness(np.repeat(values, 4), size=4)
    assert (low, high) == pytest.approx(skewness(values)[:2])
    assert 0.3 < low < found.value[0] < high < 0.7


def test_a_statistic_leaves_out_missing_values_and_needs_two_clusters():
    values = np.random.default_rng(0).normal(1, size=30)
    low, high, found = skewness(np.append(values, np.full(30, np.nan)), domains=2)
    assert (low, high, found.n_excluded[0]) == pytest.approx((*skewness(values)[:2], 30))
    low, _, found = skewness(values, size=30)
    assert np.isnan(low)
    assert found.few_items[0]
