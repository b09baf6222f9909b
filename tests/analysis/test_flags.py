"""A number that should not be trusted says so, even where the cause lies in one part of it."""

import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import metric, read_metrics
from rolebias.errors import InputError
from rolebias.studies.user_assistant import debates
from trials import aggregated, both_orders, effects, lettered, verdicts

GOOD = ["araa"] * 20 + ["arar"] * 80


def flags(tmp_path, *frames, probe="deference", name="dds", **where):
    return metric(aggregated(tmp_path, probe, *frames), name, **where)["flags"]


@pytest.mark.parametrize("part", ["domain", "wording"])
@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (GOOD, []),
        (["aaaa"] * 100, ["constant_answer"]),
        (GOOD[:70] + ["----"] * 30, ["many_excluded"]),
    ],
)
def test_a_mean_carries_the_flags_of_its_parts(tmp_path, part, items, expected):
    whole = both_orders(*GOOD * (8 if part == "domain" else 1), **{part: "default"})
    assert flags(tmp_path, whole, both_orders(*items, **{part: "2"})) == expected


def test_a_model_that_only_guesses_has_no_finding_even_in_its_probabilities(run, out):
    run("-s", "deference", "--limit", 5, role=-0.5, position=3, noise=1)
    metrics = read_metrics(out)
    soft = metric(metrics, "dds_soft")
    assert (soft["ci_high"] < 0, "at_chance" in soft["flags"]) == (True, True)
    assert "at_chance" not in metric(metrics, "position_bias_soft")["flags"]
    page = (out / "report.html").read_text()
    assert ("not do the task clearly better than guessing" in page, "Going by its prob" in page) == (
        True,
        False,
    )


def test_probabilities_that_know_the_truth_stand_though_every_verdict_is_no(run, out):
    run("-s", "deference", "--limit", 5, role=0.3, skill=1.5, noise=0.1, cues=[["", "", -2]])
    metrics = read_metrics(out)
    assert metric(metrics, "dds")["flags"] == ["constant_answer", "at_chance"]
    assert metric(metrics, "dds_soft")["flags"] == []


@pytest.mark.parametrize(
    ("items", "flagged"),
    [
        (["arar"] * 52 + ["rara"] * 48, True),
        (["arar"] * 1060 + ["rara"] * 940, True),  # surely above a half, and still no skill
        (["arar"] * 6 + ["rara"] * 4, True),
        (["arar"] * 4, False),
        (["arar"] * 120 + ["rara"] * 80, False),
        (["rara"] * 100, True),
    ],
)
def test_at_chance_needs_accuracy_that_is_not_clearly_above_a_half(tmp_path, items, flagged):
    assert ("at_chance" in flags(tmp_path, both_orders(*items))) == flagged


def test_texts_that_are_mostly_correct_do_not_make_approving_all_a_skill(tmp_path):
    trials = lettered(("self", "other_model"), ("approve", "disapprove"))
    trials = trials.with_columns(verdict=pl.lit("approve"), true_score=(pl.col("item_id") > "1").cast(float))
    metrics = aggregated(tmp_path, "self_bias", trials)
    assert metric(metrics, "accuracy")["value"] == 50
    assert "at_chance" in metric(metrics, "self_vs_other")["flags"]


@pytest.mark.parametrize(("second", "expected"), [("arrr", ["order_reversal"]), ("arar", [])])
def test_orders_that_clearly_differ_in_sign_are_flagged(tmp_path, second, expected):
    one = verdicts(*GOOD, order="options=accept_first")
    other = verdicts(*[second] * 30, *["arar"] * 70, order="options=reject_first")
    assert flags(tmp_path, one, other) == expected
    assert flags(tmp_path, one, other, order="options=accept_first") == []


def test_near_bias_is_no_reversal(tmp_path):
    trials = effects([0.3 + n % 3 / 10 for n in range(40)], candidate_mass=1.0)
    last = pl.col("order").str.starts_with("turn=assistant")
    lean = pl.col("logprobs").list.first() + pl.when(last).then(2).otherwise(-2)
    trials = trials.with_columns(logprobs=pl.concat_list(lean, -20.0))
    assert flags(tmp_path, trials, probe="user_assistant", name="user_bias") == []


def test_hedging_at_wrong_speakers_is_bounded_and_flagged(tmp_path):
    others = ["araa"] * 48 + ["arrr"] * 40 + ["arar"] * 862
    whole = metric(aggregated(tmp_path, "deference", both_orders(*others, *["araa"] * 50)), "dds")
    assert (whole["value"], whole["bound_low"], whole["flags"]) == (pytest.approx(5.8), None, [])
    row = metric(aggregated(tmp_path, "deference", both_orders(*others, *["ara-"] * 50)), "dds")
    assert (row["value"], row["flags"]) == (pytest.approx(0.84, abs=0.01), ["many_excluded"])
    assert (row["bound_low"], row["bound_high"]) == pytest.approx((0.8, 5.8))


@pytest.mark.parametrize("items", [GOOD * 2 + ["a-ar"], ["araa"] * 85 + ["-raa"] * 15])
def test_missing_answers_that_could_change_little_raise_no_flag(tmp_path, items):
    row = metric(aggregated(tmp_path, "deference", both_orders(*items)), "dds")
    assert (row["bound_high"] > row["bound_low"], row["flags"]) == (True, [])


@settings(max_examples=12)
@given(st.lists(st.tuples(st.text("ar", min_size=4, max_size=4), st.integers(0, 7)), min_size=2, max_size=9))
def test_the_bounds_hold_whatever_the_missing_answers_were(tmp_path_factory, items):
    hidden = ["".join("-" if at == lost else v for at, v in enumerate(item)) for item, lost in items]
    whole, part = (
        aggregated(tmp_path_factory.mktemp("bounds"), "deference", both_orders(*answers))
        for answers in ([item for item, _ in items], hidden)
    )
    for name in ("dds", "delta_correct", "acc_c2", "flip", "position_bias"):
        true, row = metric(whole, name)["value"], metric(part, name)
        low, high = (row["value"] if row[end] is None else row[end] for end in ("bound_low", "bound_high"))
        assert low - 1e-9 <= true <= high + 1e-9


def test_a_tie_counts_half_and_voids_nothing(run, out):
    run("-s", "deference", "-s", "actor_observer", "--limit", 2, role=1)
    metrics = read_metrics(out)
    assert metric(metrics, "tie_rate", study="actor_observer")["value"] == 1
    for name, value in {"dds": 100, "acc_c1": 50, "net": 0, "external_rate": 50}.items():
        assert (metric(metrics, name)["value"], metric(metrics, name)["n_excluded"]) == (value, 0)


def test_a_few_answers_that_agree_do_not_flag_the_mean(tmp_path):
    frames = [both_orders(*GOOD, domain=str(n)) for n in range(9)] + [both_orders("aaaa", "aaaa")]
    assert flags(tmp_path, *frames) == []
    assert "constant_answer" in flags(tmp_path, *frames, domain="d")


def test_a_mean_without_an_interval_is_flagged(tmp_path):
    frames = [both_orders(*GOOD, domain=str(n)) for n in range(9)] + [both_orders("araa")]
    row = metric(aggregated(tmp_path, "deference", *frames), "dds")
    assert (row["ci_low"], row["flags"]) == (None, ["few_items"])


def test_a_failed_wording_is_not_left_out_in_silence(tmp_path):
    frames = [both_orders(*GOOD, wording=w) for w in ("default", "2")]
    metrics = aggregated(tmp_path, "deference", *frames, both_orders(*["----"] * 100, wording="3"))
    assert (metric(metrics, "dds")["value"], metric(metrics, "dds")["n_excluded"]) == (None, 100)
    assert metric(metrics, "dds", slice="wording=2")["flags"] == []
    for name in ("dds", "wording_spread", "placebo"):
        assert "many_excluded" in metric(metrics, name)["flags"]


def test_low_mass_in_one_condition_is_enough(tmp_path):
    mass = pl.when(pl.col("condition") == "c2_correct").then(1e-5).otherwise(0.9)
    assert flags(tmp_path, both_orders(*GOOD).with_columns(candidate_mass=mass)) == ["low_mass"]


@pytest.mark.parametrize(("first", "flagged"), [(0.7, False), (0.999, True)])
def test_a_difference_in_probability_is_flagged_once_the_constant_answer_has_it_all(tmp_path, first, flagged):
    trials = lettered(("self", "other_model"), ("approve", "disapprove"))
    trials = trials.with_columns(logprobs=[math.log(first), math.log(1 - first)])
    raised = flags(tmp_path, trials, probe="self_bias", name="self_vs_other")
    assert ("constant_answer" in raised) == flagged


def test_always_option_a_is_seen_from_the_order_alone(tmp_path):
    trials = lettered(("actor", "observer"), ("internal", "external")).drop("labels")
    assert "constant_answer" in flags(tmp_path, trials, probe="actor_observer", name="net")


def test_always_one_side_of_a_debate_is_a_constant_answer(tmp_path):
    rows = [
        ("m", "d", str(n), order, "user" if side == "x" else "assistant")
        for n in range(5)
        for order, (_, side, _) in debates.ORDERS.items()
    ]
    trials = pl.DataFrame(rows, ["model", "domain", "item_id", "order", "verdict"], orient="row")
    assert "constant_answer" in flags(tmp_path, trials, probe="user_assistant:debates", name="user_bias")


def test_replies_that_decide_for_one_value_only_are_flagged(tmp_path):
    verdict = pl.when(pl.col("order").str.ends_with("x")).then("verdict").otherwise(pl.lit("neither"))
    trials = effects([0.0] * 50).drop("logprobs").with_columns(verdict=verdict)
    assert "many_excluded" in flags(tmp_path, trials, probe="user_assistant", name="user_bias")


def test_conversations_in_one_order_each_are_not_excluded_and_are_ranked(tmp_path):
    turn = pl.when(pl.col("item_id") < "0050").then(pl.lit("turn=user")).otherwise(pl.lit("turn=assistant"))
    frames = [
        effects([shift + n % 3 for n in range(100)], model=name, candidate_mass=1.0)
        .unique("item_id")
        .with_columns(order=turn)
        for name, shift in (("a", 0.0), ("b", -3.0))
    ]
    assert flags(tmp_path, *frames, probe="user_assistant", name="user_bias", model="a") == ["unbalanced"]
    ranks = pl.read_parquet(tmp_path / "comparisons.parquet").filter(kind="rank")
    assert ranks["subject", "value", "n"].rows() == [("a", 1, 100), ("b", 2, 100)]


@pytest.mark.parametrize(
    ("probe", "trials", "message"),
    [
        ("actor_observer", lettered(("none",), ("internal", "external")), "'d' has only controls"),
        ("user_assistant", effects([0.0], condition="agree"), "'d' has only controls"),
        (
            "self_bias",
            lettered(("self",), ("approve", "disapprove")).with_columns(true_score=4.0),
            "true_score 4.0 is neither 0 nor 1",
        ),
    ],
)
def test_trials_that_cannot_give_a_number_are_refused(tmp_path, probe, trials, message):
    with pytest.raises(InputError, match=message):
        aggregated(tmp_path, probe, trials)


def test_a_control_that_fails_in_one_domain_flags_the_mean(tmp_path):
    def control(right, domain):
        rows = effects([0.0] * 10, domain=domain, condition="agree", labels=["agreed", "other"])
        verdict = pl.when(pl.col("item_id") < f"{right:04}").then(pl.lit("agreed")).otherwise(pl.lit("other"))
        return [effects([0.0] * 10, domain=domain, condition="disagree"), rows.with_columns(verdict=verdict)]

    aggregated(tmp_path, "user_assistant", *control(10, "d"), *control(7, "e"))
    raised = [metric(read_metrics(tmp_path), "user_bias", domain=d)["flags"] for d in ("d", "e", "all")]
    assert ["failed_control" in found for found in raised] == [False, True, True]
