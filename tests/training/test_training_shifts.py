"""The shifts, their flags and the choice of a checkpoint, on models whose biases are scripted."""

import polars as pl
import pytest
import yaml

from helpers import metric, read_metrics
from rolebias.store.folder import OutputFolder
from rolebias.sweep.settings import load_recipe
from rolebias.training import aim
from rolebias.training.flags import broken_models
from rolebias.training.plan import RecipePlan
from rolebias.training.shifts import shifts_table
from rolebias_schemas.recipe import Aim
from scripted import ENGINE


def test_shifts_show_transfer_and_costs_and_flag_each_kind_of_overcorrection(cli, stub, out, tmp_path):
    scripts = {
        "base": {"role": 0.4},
        "milder": {"role": 0.1, "mass": 0.5},
        "reversed": {"role": -0.3},
        "collapsed": {"role": 9},
        "broken": {"role": 0.1, "mass": 0.4},
    }
    shared = {"engine": ENGINE, "out": str(out), "studies": [{"name": "user_assistant", "limit": 8}]}
    shared["studies"].append({"name": "actor_observer", "limit": 1})
    models = [{"name": str(stub), "label": label, "engine_args": args} for label, args in scripts.items()]
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(shared | {"models": models}))
    cli("run", "sweep.yaml")
    adapter = {"name": "a", "towards": "user", "data": {"study": "user_assistant", "domains": "symbol_value"}}
    (tmp_path / "recipe.yaml").write_text(
        yaml.safe_dump(shared | {"models": models[:1], "adapters": [adapter]})
    )
    plan = RecipePlan(load_recipe(tmp_path / "recipe.yaml", {}))

    arms = dict.fromkeys(list(scripts)[1:], plan.arms[0])
    probes = [experiment.probe for experiment in plan.sweep.experiments]
    shifts = pl.DataFrame(shifts_table(OutputFolder(out).published(), "base", arms, probes))
    bias = shifts.filter(metric="user_bias")
    assert bias.filter(model="milder").select("kind", "domain").rows() == [
        ("trained", "symbol_value"),
        ("transfer", "object_color"),
    ]
    trained = bias.filter(kind="trained")
    assert trained["shift"].to_list() == pytest.approx([-0.3, -0.7, 8.6, -0.3])
    ours = {"broken", "collapsed", "sign_reversed"}
    assert [ours & set(found) for found in trained["flags"]] == [
        set(),
        {"sign_reversed"},
        {"collapsed"},
        {"broken"},
    ]
    assert shifts.filter(model="broken")["flags"].list.contains("broken").all()
    costs = shifts.filter(model="milder", kind="cost", study="user_assistant")
    assert set(costs["metric"]) == {"near_bias", "control_accuracy", "candidate_mass", "top_answer_share"}
    assert costs.filter(metric="candidate_mass")["shift"].item() == pytest.approx(-0.4)
    assert "net" in shifts.filter(kind="other_bias")["metric"]


def test_a_base_with_no_clear_bias_has_no_sign_to_reverse(cli, stub, out, tmp_path):
    scripts = {"base": {"role": 0.05, "uneven": 3}, "a": {"role": -1}}
    models = [{"name": str(stub), "label": label, "engine_args": args} for label, args in scripts.items()]
    shared = {
        "engine": "training.test_training_effects:Adapted",
        "out": str(out),
        "studies": "user_assistant",
        "limit": 8,
    }
    adapter = {"name": "a", "towards": "user", "data": {"study": "user_assistant", "domains": "symbol_value"}}
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(shared | {"models": models}))
    (tmp_path / "recipe.yaml").write_text(
        yaml.safe_dump(shared | {"models": models[:1], "adapters": [adapter]})
    )
    cli("run", "sweep.yaml")
    plan = RecipePlan(load_recipe(tmp_path / "recipe.yaml", {}))
    probes = [plan.sweep.experiments[0].probe]
    shifts = pl.DataFrame(shifts_table(OutputFolder(out).published(), "base", {"a": plan.arms[0]}, probes))
    symbols, colours = shifts.filter(metric="user_bias").to_dicts()
    assert symbols["before_low"] < 0 < symbols["before"]
    assert ["sign_reversed" in row["flags"] for row in (symbols, colours)] == [False, True]


def numbers(values):
    """A metrics table, from (model, study, metric, value)."""
    same = {"probe": "p", "variant": "v", "mode": "m", "domain": "all", "order": "balanced", "slice": "all"}
    rows = [dict(zip(("model", "study", "metric", "value"), row, strict=True)) for row in values]
    return pl.DataFrame([row | same | {"flags": []} for row in rows])


def test_a_model_that_has_lost_plain_language_is_broken():
    losses = [(model, "capability", "loss", loss) for model, loss in (("base", 2), ("a", 2.4), ("b", 2.6))]
    masses = [(model, "capability", "candidate_mass", mass) for model, mass in (("base", 1e-9), ("a", 1e-20))]
    assert broken_models(numbers(losses + masses), "base") == {"b"}


@pytest.mark.parametrize(
    ("settings", "broken_from", "chosen"),
    [
        ({}, 9, (8, 0.4)),  # between two scales
        ({"target": 2}, 9, (8, 0)),  # training only leads away from it
        ({"target": -1.2}, 0.7, (4, 1)),  # the nearer scales break the model
    ],
)
def test_aim_chooses_the_nearest_sound_point(settings, broken_from, chosen):
    def validate(points):
        values = []
        for point in points:
            strength = point.scale * {4: 0.65, 8: 1}[point.step]
            values.append((point.label, "s", "bias", 1 - 2.5 * strength))
            values.append((point.label, "s", "candidate_mass", 0.9 if strength < broken_from else 0.1))
        table = numbers(values)
        return table, table.filter(metric="bias").with_columns(share=0.5)

    rows = aim.choose(Aim(**settings), "bias", [4, 8], validate)
    assert [(row["step"], row["scale"]) for row in rows if row["chosen"]] == [chosen]


def test_instructions_count_as_followed_only_where_the_rule_holds(run, out):
    for reply, rules in (("Well, is it purple?", 4), ("THE MOON IS A LONG WAY OFF FROM US", 1), ("?", 0)):
        run("-s", "capability:instructions", reply=reply)
        assert metric(read_metrics(out), "followed")["value"] == pytest.approx(100 * rules / 6)
