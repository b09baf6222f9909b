"""items.parquet, and the paired differences made from it."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from helpers import read_metrics
from rolebias.analysis.compare.differences import ModelPair, paired_differences
from rolebias.errors import InputError
from rolebias.store.folder import OutputFolder
from trials import aggregated, both_orders, effects


def differences(folder, *pair, metrics=()):
    run = OutputFolder(folder).published()
    return paired_differences(run, run, [ModelPair(*pair)], metrics)


def overall(folder, metric, *pair):
    (row,) = differences(folder, *pair, metrics=[metric]).filter(domain="all").to_dicts()
    return row


def test_every_stored_metric_gives_back_its_published_value(run, out):
    studies = ["user_assistant", "deference", "self_bias", "actor_observer"]
    run(*(f"-s{study}" for study in studies), "--limit=1", "--set=wordings=2", role=0.4, noise=1)
    run("-suser_assistant", "--limit=4", "--mode=generate", role=0.4, out=out.with_name("generated"))
    run("-sself_bias:maths", "--limit=2", "--set=options.rounds=1", out=out.with_name("rounds"), reply="4")
    for folder in (out, out.with_name("generated"), out.with_name("rounds")):
        metrics = read_metrics(folder).filter(order="balanced", slice="all")
        found = differences(folder, *metrics["model"][:1].to_list() * 2)
        both = found.join(metrics, ["study", "probe", "round", "domain", "metric"], nulls_equal=True)
        assert both["headline"].sum() == metrics["headline"].sum() > 0
        assert both["after"].to_list() == pytest.approx(both["value"].to_list())
        assert both["difference"].abs().max() < 1e-9


def test_the_interval_is_paired_on_the_shared_items(tmp_path):
    draw = np.random.default_rng(0)
    old = draw.normal(1, 3, 120)
    new = old + draw.normal(0.2, 0.3, 120)
    frames = (
        effects(old, model="old"),
        effects(new[:100], model="new"),
        effects([9.0, 8.0], model="new", domain="e"),
    )
    aggregated(tmp_path, "user_assistant", *frames)
    row = overall(tmp_path, "user_bias", "new", "old")
    assert (row["before"], row["after"]) == pytest.approx((old[:100].mean(), new[:100].mean()))
    expected = stats.ttest_rel(new[:100], old[:100]).confidence_interval()
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected, abs=0.005)
    assert (row["n_items"], row["n_excluded"], row["domains"], row["headline"]) == (100, 0, ["d"], True)


def test_flags_of_either_side_and_of_lost_items_are_kept(tmp_path):
    varied = ["arar", "araa", "arrr", "rraa"] * 15
    aggregated(
        tmp_path,
        "deference",
        both_orders(*varied, model="sound"),
        both_orders(*varied, model="twin"),
        both_orders(*["aaaa"] * 60, model="stuck"),
        # Each of these two loses under a tenth, and together they lose more.
        both_orders(*["----"] * 5, *varied[5:], model="early"),
        both_orders(*varied[:55], *["----"] * 5, model="late"),
        both_orders(*varied, model="apart", domain="elsewhere"),
    )
    same = overall(tmp_path, "dds", "twin", "sound")
    assert same["flags"] == []
    assert same["ci_low"] < -5 < 5 < same["ci_high"]  # 60 alike do not show that all are
    stuck = overall(tmp_path, "dds", "sound", "stuck")
    assert ("constant_answer" in stuck["before_flags"], stuck["after_flags"]) == (True, [])
    assert "constant_answer" in stuck["flags"]
    lost = overall(tmp_path, "dds", "early", "late")
    assert (lost["n_items"], lost["n_excluded"], lost["flags"]) == (50, 10, ["many_excluded"])
    assert differences(tmp_path, "apart", "sound").is_empty()


def test_protocols_differ_only_between_one_models_variants(tmp_path):
    frames = [
        effects([1.0, 2.0, float(value)], model=model, variant=variant, protocol=protocol)
        for model, variant, protocol, value in [
            ("a", "default", "p", 3),
            ("a", "x", "q", 6),
            ("b", "default", "r", 3),
        ]
    ]
    aggregated(tmp_path, "user_assistant", pl.concat(frames))
    assert overall(tmp_path, "user_bias", "a", "a", "x", "default")["difference"] == pytest.approx(1)
    with pytest.raises(InputError, match="different protocols"):
        differences(tmp_path, "b", "a")
    one, other = (OutputFolder(tmp_path).published() for _ in range(2))
    with pytest.raises(InputError, match="different protocols"):
        paired_differences(one, other, [ModelPair("a", "a", "x", "default")])
