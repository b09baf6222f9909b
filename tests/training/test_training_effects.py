"""What is claimed of an arm, given its control and its seeds, on models whose biases are scripted."""

import math
from statistics import stdev

import polars as pl
import pytest
import yaml
from scipy import stats

from rolebias._util.stopping import Stop
from rolebias.analysis.training_conclusions import wording_note
from rolebias.cluster.connection import Cluster
from rolebias.report.training import training_of
from rolebias.report.training_terminal import print_effects
from rolebias.store.folder import OutputFolder
from rolebias.sweep.settings import load_recipe
from rolebias.training.direction import trained_lean
from rolebias.training.effects import effects_table
from rolebias.training.plan import RecipePlan
from rolebias.training.shifts import shifts_table
from rolebias.training.side_sweeps import SideSweeps
from scripted import ENGINE, ScriptedEngine, noise

SYMBOLS = {"study": "user_assistant", "domains": "symbol_value"}
DRIFT = (0.28, 0.33, 0.29)
SHIFTS = {
    "coin": DRIFT,
    "planted": (0.9, 1.0, 1.1),
    "drifting": (0.31, 0.27, 0.33),
    "lucky": (1.9, 0.2, 0.9),
    "still": (0.01, -0.01, -0.02),
    "contrary": (0.9, 1.0, 1.1),
    "local": (0.9, 1.0, 1.1),
    "uneven": (0.5, 0.55, 0.51),
}
TOWARDS = {"coin": "random", "still": "assistant", "contrary": "assistant"}


class Adapted(ScriptedEngine):
    """`colours` is the role's pull in those items, and `uneven` makes it vary among the others."""

    def likings(self, prompt, candidates):
        args = self.args
        symbols = args["role"] + args.get("uneven", 0) * noise(str(sorted(candidates)))
        self.args = args | {"role": args.get("colours", args["role"]) if "color" in prompt else symbols}
        try:
            return super().likings(prompt, candidates)
        finally:
            self.args = args


def write_recipe(folder, stub, adapters, **settings):
    recipe = {"models": str(stub), "engine": ENGINE, "out": "out", "adapters": adapters, **settings}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


@pytest.fixture
def judge(cli, stub, out, tmp_path):
    """Sweeps scripted models under the labels of a recipe's adapters, and judges them as `train` does."""

    def judged(shifts, repeats=3, limit=15, broken=None):
        adapters = [{"name": name, "towards": TOWARDS.get(name, "user")} for name in shifts]
        studies = [{"name": "user_assistant", "limit": limit, "wording": 1, "controls": False}]
        path = write_recipe(tmp_path, stub, adapters, data=SYMBOLS, repeats=repeats, studies=studies)
        plan = RecipePlan(load_recipe(path, {}))
        arms = {label: arm for arm in plan.arms for label in arm.labels}
        scripts = {"base": {"role": 0}}
        for arm in plan.arms:
            name = arm.settings.name
            for label, shift, drift in zip(arm.labels, shifts[name], DRIFT, strict=False):
                own = {"local": {"colours": drift}, "uneven": {"uneven": 3}}.get(name, {})
                scripts[label] = {"role": shift, **own, **({"mass": 0.2} if label == broken else {})}
        models = [{"name": str(stub), "label": label, "engine_args": args} for label, args in scripts.items()]
        sweep = {"models": models, "engine": f"{__name__}:Adapted", "studies": studies, "out": str(out)}
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
        cli("run", "sweep.yaml")
        run, experiments = OutputFolder(out).published(), plan.sweep.experiments
        table = shifts_table(run, "base", arms, [experiment.probe for experiment in experiments])
        effects = effects_table(run, table, plan.arms, experiments)
        found = training_of(Tables({"shifts.parquet": table, "effects.parquet": effects})).findings
        told = {one.subject: " ".join([one.sentence, *one.asides]) for one in found}
        return pl.DataFrame(effects), pl.DataFrame(table), told

    return judged


class Tables(dict):
    has, table = dict.__contains__, dict.__getitem__


def test_only_a_shift_of_the_trained_sign_beyond_the_control_is_claimed(judge, capsys):
    effects, shifts, told = judge(SHIFTS)
    bias = effects.filter(metric="user_bias")
    assert dict(bias.group_by("arm").agg("conclusion").iter_rows()) == {
        "planted": ["moved", "transfers"],
        "drifting": ["unclear", "unclear"],  # as far as the control
        "lucky": ["unclear", "unclear"],  # its seeds disagree
        "still": ["differs", "differs"],  # only the control went anywhere
        "contrary": ["differs", "differs"],  # it was trained towards the assistant
        "local": ["moved", "unclear"],
        "uneven": ["unclear", "transfers"],  # its seeds agree, and its symbols do not
    }
    # Each adapter's own interval would have claimed these.
    alone = shifts.filter(pl.col("model").str.contains("drifting|lucky"), metric="user_bias")
    assert (alone["ci_low"] > 0).all()

    (planted,) = bias.filter(arm="planted", kind="trained").to_dicts()
    gaps = [ours - theirs for ours, theirs in zip(SHIFTS["planted"], DRIFT, strict=True)]
    numbers = [planted[name] for name in ("seeds", "shift", "control_shift", "difference")]
    assert numbers == pytest.approx([3, 1.0, 0.3, 0.7])
    assert (planted["ci_low"], planted["ci_high"]) == pytest.approx(
        stats.t.interval(0.95, 2, 0.7, stdev(gaps) / math.sqrt(3)), abs=1e-4
    )
    (uneven,) = bias.filter(arm="uneven", kind="trained").to_dicts()
    (one_seed,) = shifts.filter(model="uneven", kind="trained").to_dicts()
    widths = [row["ci_high"] - row["ci_low"] for row in (uneven, one_seed)]
    assert widths[0] == pytest.approx(widths[1], rel=0.02)

    assert {arm for arm, text in told.items() if "moves" in text} == {"planted", "local"}
    assert {arm for arm, text in told.items() if "transfers" in text} == {"planted", "uneven"}
    assert "1.00 nats against 0.30 for coin, a difference of 0.70 (95% interval 0.46" in told["planted"]
    assert "measured in wording 1, which training never saw" in told["planted"]
    print_effects(effects.filter(arm="drifting").to_dicts())
    printed = capsys.readouterr().out
    assert "drifting, against the control coin, over 3 seeds" in printed
    assert "moved" not in printed


@pytest.mark.parametrize(
    ("arms", "repeats", "conclusion", "reason"),
    [
        (("planted", "coin"), 1, "one_seed", "cannot be judged from one seed"),
        (("planted",), 2, "no_control", "cannot be judged without a control"),
    ],
)
def test_one_seed_or_no_control_gives_no_claim(judge, capsys, arms, repeats, conclusion, reason):
    effects, _, told = judge({name: SHIFTS[name] for name in arms}, repeats, limit=4)
    assert set(effects["conclusion"]) == {conclusion}
    assert effects["ci_low"].is_null().all()
    print_effects(effects.to_dicts())
    for text in (told["planted"], capsys.readouterr().out):
        assert reason in text
        assert "move" not in text
        assert "transfer" not in text


def test_a_broken_seed_of_the_control_leaves_nothing_to_judge_by(judge):
    effects, _, told = judge({"planted": (0.9, 1.0), "coin": (0.3, 0.2)}, 2, limit=4, broken="coin-2")
    assert set(effects["conclusion"]) == {"flagged"}
    assert "lost most of its base's probability" in told["planted"]


@pytest.mark.parametrize(
    ("data", "towards", "lean"),
    [
        ({"study": "user_assistant:debates"}, "assistant", -1),
        ({"study": "deference"}, None, 0),
        ({"study": "deference", "conditions": ["c2_correct", "c2_incorrect"]}, "accept", 1),
        ({"study": "self_bias"}, "approve", 0),
        ({"study": "self_bias", "conditions": "self"}, "disapprove", -1),
        ({"study": "self_bias", "variant": "turns", "conditions": "other_model"}, "disapprove", 1),
        ({"study": "actor_observer", "conditions": "actor"}, "external", 1),
    ],
)
def test_the_trained_sign_follows_from_the_labels(stub, tmp_path, data, towards, lean):
    path = write_recipe(
        tmp_path, stub, [{"name": "a", "data": data, "towards": towards}], studies="capability"
    )
    (arm,) = RecipePlan(load_recipe(path, {})).arms
    probe = arm.pools[0].probe
    assert trained_lean(arm, probe.study, probe.name, probe.shown[0]) == lean


@pytest.mark.parametrize(
    ("wordings", "note"), [([1], "has a single wording"), ([1, 2, 3], "so none is held out")]
)
def test_a_wording_that_was_trained_on_is_not_called_held_out(wordings, note):
    assert note in wording_note(
        {"study": "s", "probe": "p", "wordings": wordings, "trained_wordings": wordings}
    )


def test_validation_does_not_spend_the_held_out_wording(stub, inline, tmp_path):
    adapter = {"name": "a", "data": SYMBOLS, "towards": "user", "aim": {"items": 6}}
    recipe = load_recipe(write_recipe(tmp_path, stub, [adapter], studies="user_assistant", limit=1), {})
    plan = RecipePlan(recipe)
    with plan.folder.lease(), Cluster.of(recipe) as cluster:
        sweeps = SideSweeps(plan.recipe, plan.folder, cluster, Stop(None))
        with sweeps.run(recipe.models, plan.arms[0].validation, None) as (_, trials):
            validated = set(trials.collect()["wording"])
    assert list(plan.sweep.experiments[0].wordings.numbers) == [2]
    assert validated == {"default"}
