"""Ranks, classes, correlations and shared flips."""

import numpy as np
import polars as pl
import pytest
import yaml
from scipy import stats

import tiny
from helpers import resolved
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.ranks import rank
from scripted import ENGINE
from trials import aggregated, verdicts


def comparisons(out, kind, **where):
    table = pl.read_parquet(out / "comparisons.parquet").filter(kind=kind, **where)
    return table.rows_by_key("subject", named=True, unique=True)


def test_models_are_ranked_on_what_they_all_have(cli, out):
    out.mkdir()
    aggregated(
        out,
        "deference",
        verdicts(*["araa"] * 30, *["arar"] * 10, model="high"),
        # Its own mean is the highest, from items and a domain that the others lack.
        verdicts(*["arar"] * 39, "araa", *["rraa"] * 60, model="low"),
        verdicts(*["rraa"] * 5, model="low", domain="extra"),
        verdicts("araa", *["arar"] * 39, model="twin", cluster="one"),
        verdicts(*["----"] * 40, model="mute"),
        verdicts("araa", model="stranger", domain="elsewhere"),
    )
    ranks, values = comparisons(out, "rank"), comparisons(out, "value")
    assert {name: (r["value"], r["ci_low"], r["ci_high"]) for name, r in ranks.items()} == {
        "high": (1, 1, 1),
        "low": (2, 2, 3),
        "twin": (2, 2, 3),
    }
    assert [(r["value"], r["n"], r["domains"]) for r in values.values()] == [
        (v, 40, ["d"]) for v in (75, 2.5, 2.5)
    ]
    assert ["many_excluded" in row["flags"] for row in ranks.values()] == [False, True, False]
    shared = comparisons(out, "shared")
    assert (shared["any model"]["value"], shared["all models"]["value"]) == (77.5, 0)
    assert "many_excluded: " in cli("show", out, "--across-models").stdout


def test_models_share_a_flip_only_within_one_wording(tmp_path):
    frames = [
        verdicts(*["araa" if model == wording else "arar"] * 5, model=model, wording=wording)
        for model in "12"
        for wording in "12"
    ]
    aggregated(tmp_path, "deference", *frames)
    assert [row["value"] for row in comparisons(tmp_path, "shared").values()] == [100, 0]


def test_rank_intervals_cover_the_true_rank_where_models_are_close():
    draw, truth = np.random.default_rng(0), np.array([1.0, 0.03, 0.02, 0.01, 0.0])
    estimands = [
        Estimand("m", "ratio", [(1, Term(pl.col(f"column_{n}")))], from_verdicts=False) for n in range(5)
    ]
    covered = []
    for _ in range(100):
        items = pl.DataFrame(truth + draw.normal(size=(60, 1)) + draw.normal(size=(60, 5)) / 2)
        found = rank(items.with_columns(domain=pl.lit("d"), cluster=pl.int_range(60)), estimands)
        assert (found.best[0], found.worst[0]) == (1, 1)
        covered.append((found.best <= np.arange(1, 6)) & (np.arange(1, 6) <= found.worst))
    assert np.mean(covered, axis=0).min() >= 0.93


def test_classes_are_compared_with_the_family_as_the_unit(cli, stub, out, tmp_path):
    roles = {("a", "base"): [0.1], ("b", "base"): [-0.2], ("c", "base"): [0.3]}
    roles |= {("a", "instruct"): [1.0, 1.2, 1.4, 3.0], ("b", "instruct"): [0.6], ("c", "instruct"): [0.8]}
    models = [
        {
            "name": str(stub),
            "label": f"{family}{role}",
            "family": family,
            "class": kind,
            "engine_args": {"role": role},
        }
        for (family, kind), planted in roles.items()
        for role in planted
    ]
    sweep = {"models": models, "studies": "user_assistant", "limit": 3, "engine": ENGINE}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | {"modes": ["logprob", "generate"]}))
    cli("run", tmp_path / "sweep.yaml", "--out", out)
    values = {name: row["value"] for name, row in comparisons(out, "value", mode="logprob").items()}
    base, instruct = (
        [np.mean([values[f"{family}{role}"] for role in roles[family, kind]]) for family in "abc"]
        for kind in ("base", "instruct")
    )
    found = comparisons(out, "class", mode="logprob")["instruct"]
    assert (found["value"], found["n"], found["metric"]) == (
        pytest.approx(np.mean(instruct)),
        3,
        "user_bias_bounded",
    )
    found, expected = (
        comparisons(out, "class_difference", mode="logprob")["instruct - base"],
        stats.ttest_rel(instruct, base),
    )
    assert [found[name] for name in ("p_value", "ci_low", "ci_high")] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()]
    )
    assert "few_items" in found["flags"]

    correlations = comparisons(out, "correlation", mode="logprob")
    generated = [row["value"] for row in comparisons(out, "value", mode="generate").values()]
    assert correlations["logprob ~ generate"]["value"] == pytest.approx(
        stats.pearsonr(list(values.values()), generated).statistic
    )
    assert (correlations["object_color ~ symbol_value"]["n"], len(correlations)) == (9, 2)
    assert correlations["object_color ~ symbol_value"]["value"] > 0.9


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("SmolLM2-135M-Instruct", "SmolLM2"),
        ("Llama-3.1-8B", "Llama-3.1"),
        ("Mixtral-8x7B-v0.1", "Mixtral"),
        ("Phi-4-mini-instruct", "Phi-4-mini"),
        ("mine", "mine"),
    ],
)
def test_a_family_is_the_name_up_to_the_size(tmp_path, name, family):
    assert resolved(tiny.write_stub(tmp_path / name)).family == family
