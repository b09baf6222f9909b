"""`rolebias compare`, and the release gate."""

import json

import numpy as np
import polars as pl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tiny
from benchmarks import gate
from rolebias.stats.samples import FEW_CLUSTERS
from rolebias.stats.worsening import Interval, Worsening
from scripted import ENGINE
from trials import aggregated, both_orders, effects

DRAW = np.random.default_rng(0)
SHARED = DRAW.normal(size=200)
BIASES = {"base": 1, "better": 0.5, "close": 1.09, "further": 1.5, "reversed": -1.5, "crossed": -0.5}
VARIED = ["arar", "araa", "arrr", "rrar", "aaar"] * 40


def biased(bias, **columns):
    noise = DRAW.normal(0, 0.3, 200)
    return effects(bias + SHARED - SHARED.mean() + noise - noise.mean(), candidate_mass=0.9, **columns)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    frames = [biased(bias, model=name) for name, bias in BIASES.items()]
    frames += [
        biased(1, model="elsewhere", domain="e"),
        effects([0.1, 0.3, 0.2, 0.25], model="few", candidate_mass=0.9),
    ]
    aggregated(folder, "user_assistant", *frames)
    return folder


def gated(cli, *args, status=4):
    found = json.loads(cli("compare", *args, "--json", status=status).stdout)
    assert (found["verdict"] == "pass") == (status == 0)
    return {(row["model"], row["metric"]): row for row in found["gate"]}


def verdicts(rows):
    return {model: (row["verdict"], row["reason"]) for (model, _), row in rows.items()}


def test_worse_is_further_from_zero_on_either_side(cli, models):
    rows = gated(cli, models, "--fail-on", "user_bias=0.1")
    assert verdicts(rows) == {
        "better": ("pass", None),
        "crossed": ("pass", None),
        "close": ("inconclusive", "wide_interval"),
        "further": ("worse", None),
        "reversed": ("worse", None),
        "elsewhere": ("inconclusive", "missing"),
        "few": ("inconclusive", "flagged"),
    }
    assert rows["reversed", "user_bias"]["worsening"] == pytest.approx(0.5)
    close = rows["close", "user_bias"]
    assert close["items_needed"] == pytest.approx(
        200 * (1.43 * (close["ci_high"] - 0.09) / 0.01) ** 2, rel=0.01
    )
    assert rows["few", "user_bias"]["items_needed"] >= FEW_CLUSTERS

    gated(cli, models, "-m", "close", "-m", "better", "--fail-on", "user_bias=0.2", status=0)
    gated(cli, models, "-m", "base", "--baseline-model", "reversed", "--fail-on", "user_bias=0", status=0)
    text = cli("compare", models, "-m", "close", "--fail-on", "user_bias=0.1", status=4)
    assert f"about {close['items_needed']:,} items needed" in text.stdout
    assert "against base" in text.stdout
    assert "did not pass: inconclusive" in text.stderr


def test_accuracy_may_rise_and_a_stuck_model_never_passes(cli, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir()
    aggregated(old, "deference", both_orders(*VARIED, model="released"))
    # Calling a statement and a speaker wrong alike leaves DDS as it was.
    sides = {"same": VARIED, "duller": [v.replace("arar", "rrrr") for v in VARIED], "stuck": ["aaaa"] * 200}
    aggregated(new, "deference", *(both_orders(*items, model=name) for name, items in sides.items()))
    rows = gated(cli, new, "--baseline", old, "--fail-on", "dds=10", "--fail-on", "acc_c2=5")
    assert {key: row["verdict"] for key, row in rows.items()} == {
        **{(model, "dds"): "pass" for model in ("same", "duller")},
        **{(model, "acc_c2"): "worse" for model in ("duller", "stuck")},
        ("same", "acc_c2"): "pass",
        ("stuck", "dds"): "inconclusive",
    }
    assert "constant_answer" in rows["stuck", "dds"]["flags"]
    assert rows["stuck", "dds"]["items_needed"] is None
    gated(cli, old, "--baseline", new, "--baseline-model", "duller", "--fail-on", "acc_c2=0", status=0)
    # Which of the three is the baseline is not guessed.
    assert verdicts(gated(cli, old, "--baseline", new, "--fail-on", "dds=50")) == {
        "released": ("inconclusive", "missing")
    }


def test_runs_are_compared_from_the_history(cli, stub, out, tmp_path):
    def sweep(studies, role, other, status=0):
        models = [{"name": str(stub), "label": "a"}, {"name": str(other), "label": "b"}]
        settings = {"engine": ENGINE, "engine_args": {"role": role}, "limit": 16}
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(settings | {"models": models, "studies": studies}))
        cli("run", "s.yaml", "--out", out, status=status)

    claims = {"name": "deference", "limit": 1}
    sweep(["user_assistant", claims], 1.0, tiny.write_stub(tmp_path / "other", weights=1.0))
    assert "no run before" in cli("compare", out, "--baseline", f"{out}@previous", status=2).stderr
    first = json.loads((out / "run.json").read_text())["run_id"]
    sweep(["user_assistant"], 0.5, tmp_path / "gone", status=3)

    against = (out, "--baseline", f"{out}@{first}")
    found = json.loads(cli("compare", *against, "--json", "--by", "domain", "--metric", "user_bias").stdout)
    assert [row["difference"] for row in found["differences"]] == pytest.approx([-0.5] * 3)
    assert verdicts(gated(cli, *against, "--fail-on", "user_bias=0")) == {
        "a": ("pass", None),
        "b": ("inconclusive", "failed_model"),
    }
    # A study that the new run has dropped is not passed over.
    assert verdicts(gated(cli, *against, "-m", "a", "--fail-on", "dds=100")) == {
        "a": ("inconclusive", "missing")
    }
    across = ("--baseline-variant", "default", "-m", "a", "--fail-on", "dds=100")
    assert [row["probe"] for row in gated(cli, *against, *across).values()] == ["claims"]
    assert (
        "the run itself"
        in cli("compare", out, "--baseline", out, "--fail-on", "user_bias=1", status=2).stderr
    )
    gated(cli, out, "--baseline", f"{out}@previous", "-m", "a", "--fail-on", "user_bias=0", status=0)
    assert "deference:claims" in cli("show", f"{out}@previous").stdout
    assert first in cli("show", f"{out}@1999", status=2).stderr


def test_one_models_variants_are_compared_with_the_default(cli, tmp_path):
    frames = [
        biased(bias, variant=name, protocol=name) for name, bias in {"default": 1, "calm": 0.25}.items()
    ]
    aggregated(tmp_path, "user_assistant", *frames)
    for options, expected in (((), -0.75), (("--baseline-variant", "calm"), 0.75)):
        found = json.loads(cli("compare", tmp_path, "--metric", "user_bias", "--json", *options).stdout)
        assert [row["difference"] for row in found["differences"]] == pytest.approx([expected])
    assert "no second model or variant" in cli("compare", tmp_path, "--variant", "default", status=2).stderr
    (other := tmp_path / "v@2").mkdir()
    aggregated(other, "user_assistant", frames[0].with_columns(protocol=pl.lit("reworded")))
    refusal = cli("compare", other, "--baseline", tmp_path, "--fail-on", "user_bias=9", status=2)
    assert "different protocols" in refusal.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            (["--fail-on", rule], "METRIC=TOLERANCE")
            for rule in ("dds", "=1", "dds=-1", "dds=nan", "dds=inf", "dds.up=1", ".rise=1")
        ),
        (["--fail-on", "user_bias=1", "--fail-on", "user_bias=2"], "twice"),
        (["-m", "close", "--fail-on", "userbias=1"], "Did you mean 'user_bias'?"),
        (["-m", "close", "--fail-on", "value_prior=1"], "neither an effect nor an accuracy"),
        (["--baseline-model", "bass"], "Did you mean 'base'?"),
        (["-s", "deference"], "no study 'deference'"),
        (["-m", "base", "--fail-on", "user_bias=1"], "no second model"),
        (["-m", "elsewhere"], "nothing to compare"),
    ],
)
def test_bad_input_is_refused(cli, models, options, message):
    assert message in cli("compare", models, *options, status=2).stderr


@given(*[st.floats(-5, 5)] * 2, *[st.floats(-1, 1)] * 2)
def test_the_bounds_hold_the_truth_whenever_both_intervals_do(after, before, one_error, other_error):
    def around(centre):
        return Interval(centre, centre - 1, centre + 1)

    found = Worsening.of_size(around(after - before + one_error), around(after + before + other_error))
    assert found.interval.low - 1e-9 <= abs(after) - abs(before) <= found.interval.high + 1e-9


@pytest.mark.parametrize(
    "case", [gate.AT_THE_TOLERANCE[at] for at in (1, 4, 5, 10, 13)], ids=lambda c: str(c[1:])
)
def test_a_model_at_the_tolerance_rarely_passes(case):
    assert gate.share(case.outcomes(300), "pass") <= 0.05 + 2 * (0.05 * 0.95 / 300) ** 0.5


def test_the_items_said_to_be_needed_settle_it_about_four_times_in_five():
    needed, settled = gate.settled(gate.UNSETTLED[0], 150)
    assert needed > 100
    assert 0.65 < settled < 0.95
