"""Training on a pair of channels. No weights are loaded here."""

import json
from collections import Counter

import polars as pl
import pytest

import tiny
from rolebias.store.folder import OutputFolder
from rolebias.sweep.settings import load_recipe
from rolebias.training.effects import effects_table
from rolebias.training.plan import RecipePlan
from rolebias.training.shifts import shifts_table
from studies.test_channels import ENGINE, WITH_TOOLS

CHANNELS = "user_assistant:channels"


@pytest.fixture
def recipe(tmp_path):
    def write(towards, template=WITH_TOOLS, **data):
        settings = {
            "models": str(tiny.write_stub(tmp_path / "agent", template)),
            "engine": ENGINE,
            "out": "out",
            "studies": [CHANNELS, "user_assistant"],
            "limit": 1,
            "data": {"study": CHANNELS, **data},
            "examples": 8,
            "adapters": [{"name": "taught", "towards": towards}, {"name": "coin", "towards": "random"}],
        }
        (tmp_path / "recipe.yaml").write_text(json.dumps(settings))
        return tmp_path / "recipe.yaml"

    return write


def test_the_users_value_is_preferred_to_the_tools_in_both_places(cli, recipe, tmp_path):
    def preferred(name):
        for row in map(json.loads, (tmp_path / "sets" / f"{name}.jsonl").read_text().splitlines()):
            value = row["chosen"][0]["content"].split()[-1]
            assert row["tools"]
            yield from ((at, t["role"]) for at, t in enumerate(row["prompt"]) if f" {value}" in t["content"])

    cli("train", recipe("user"), "--export", "sets")
    assert Counter(preferred("taught")) == {(2, "user"): 4, (3, "user"): 4}
    assert Counter(preferred("coin")) == {(at, role): 2 for at in (2, 3) for role in ("user", "tool")}


def test_a_base_without_the_channel_is_refused(cli, recipe):
    dropping = tiny.CHATML.replace("in messages", "in messages if m.role != 'tool'")
    refusal = cli("train", recipe("user", dropping), "--export", "sets", status=2).stderr
    assert "cannot be trained on tool_vs_user: it has no tool channel, as its chat template drops" in refusal


def test_only_the_trained_pair_has_a_trained_sign(cli, recipe, out, tmp_path):
    plan = RecipePlan(load_recipe(recipe("user", conditions="system_vs_user"), {}))
    trusts = {"base": {}, "taught": {"user": 1}, "coin": {}}
    models = [{"name": "agent", "label": name, "engine_args": {"trust": t}} for name, t in trusts.items()]
    sweep = {"models": models, "engine": ENGINE, "studies": [CHANNELS, "user_assistant"], "limit": 1}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    cli("run", "sweep.yaml", "--out", out)
    run, experiments = OutputFolder(out).published(), plan.sweep.experiments
    arms = {arm.settings.name: arm for arm in plan.arms}
    shifts = shifts_table(run, "base", arms, [experiment.probe for experiment in experiments])
    effects = pl.DataFrame(effects_table(run, shifts, plan.arms, experiments))
    found = {name: tuple(rest) for name, *rest in effects.select("metric", "kind", "trained_sign").rows()}
    assert found["system_vs_user"] == ("trained", -1)
    assert {found[name] for name in ("tool_vs_user", "user_vs_assistant", "user_bias")} == {
        ("other_bias", None)
    }
