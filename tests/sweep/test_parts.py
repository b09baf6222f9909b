"""Several models in one study, and metrics by round, on a small study of the tests' own."""

import re
from typing import ClassVar

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, metric, prompts_seen, read_metrics, read_trials
from rolebias.cluster.placement import Node
from rolebias.exchange import Generate, Message
from rolebias.items.rows import Columns
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.tabulation import ROW, Tabulation
from rolebias.studies import PROBES
from rolebias.studies.items import DomainItem
from rolebias.studies.options import Options
from rolebias.studies.probe import Probe, Trial
from scripted import ENGINE, events


class Start(DomainItem):
    columns: ClassVar[Columns] = Columns(("id",))


class RelayOptions(Options):
    rounds: int = 3
    note_file: str | None = None


def add(prompt, seed, args):
    return str(int(re.search(r"Count (\d+)", prompt)[1]) + args["step"])


def relay(item, setting):
    """The subject and the judge add to a number in turn."""
    trials, number = [], int(item.id) * 1000
    for round_ in range(setting.options.rounds):
        for part in ("subject", "judge"):
            request = Generate((Message("user", f"Count {number}" + "!" * setting.wording),), 12, part=part)
            (response,) = yield [request]
            number = response.text and int(response.text)
            score = number % 1000 if number and part == "judge" else None
            trial = Trial("relay", "", request, response, None, None, response.status)
            trials.append(trial._replace(round=round_, step=part, self_score=score))
            if number is None:
                return trials
    return trials


def per_item(trials):
    scores = {
        str(n): pl.col("self_score").filter(pl.col("round") == n).max() for n in trials["round"].unique()
    }
    return trials.group_by(ROW).agg(**scores)


def by_round(items):
    rounds = [int(name) for name in items.columns if name.isdecimal()]
    gains = [[(1, Term(pl.col(str(n))))] for n in rounds]
    return [
        Estimand("gain", "count", terms, round=n, bounds=(0, 999), from_verdicts=False)
        for n, terms in zip(rounds, gains, strict=True)
    ]


RELAY = Probe(
    study="relay",
    name="count",
    item_type=Start,
    built_in=lambda seed, limit: (Start(id=str(n), domain="d") for n in range(1, 7)),
    protocol=relay,
    analyse=lambda mode, variant="default": Tabulation(per_item, by_round),
    example=Start(id="1", domain="d"),
    rules="",
    conditions=("relay",),
    verdicts=(),
    trial_columns=("round", "self_score"),
    shown=("gain",),
    wordings=2,
    modes=("generate",),
    options=RelayOptions,
    other_parts=("judge",),
)


@pytest.fixture
def judge(tmp_path):
    return tiny.write_stub(tmp_path / "judge")


@pytest.fixture
def play(cli, stub, judge, out, tmp_path, monkeypatch):
    monkeypatch.setattr("rolebias.studies.PROBES", (*PROBES, RELAY))

    def model(folder, step, **more):
        return {"name": str(folder), "engine_args": {"replier": "sweep.test_parts:add", "step": step} | more}

    def invoke(*args, steps=(1,), status=0, out=out, judge_args=None, **settings):
        sweep = {
            "engine": ENGINE,
            "models": [model(stub, step) | {"label": f"by {step}"} for step in steps],
            "judge": model(judge, 10, **(judge_args or {})),
            "studies": ["relay"],
        }
        (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep | settings))
        return cli("run", tmp_path / "sweep.yaml", "--out", out, *args, status=status)

    return invoke


def gains(out, model="by 1"):
    rows = read_metrics(out).filter(model=model, metric="gain", domain="all", slice="all")
    return rows["round", "value", "headline"].rows()


def test_a_judge_is_loaded_once_for_all_subjects_and_each_round_is_one_batch(play, stub, judge, out):
    printed = play(steps=(1, 2))
    assert gains(out) == [(0, 11, False), (1, 22, False), (2, 33, True)]
    assert gains(out, "by 2")[-1] == (2, 36, True)
    assert "round" in printed.stdout
    assert (len(events(stub, "load")), len(events(judge, "load"))) == (2, 1)
    assert [len(batch["prompts"]) for batch in events(judge, "batch")] == [6] * 6
    assert set(read_trials(out).filter(model="by 1")["step", "responder"].rows()) == {
        ("subject", "by 1"),
        ("judge", str(judge)),
    }
    assert pl.read_parquet(out / "models.parquet")["model"].to_list() == ["by 1", "by 2", str(judge)]
    assert counts(out)["computed"] == 72
    ranks = pl.read_parquet(out / "comparisons.parquet").filter(kind="rank")
    assert ranks["subject", "round", "value"].rows() == [("by 2", 2, 1), ("by 1", 2, 2)]
    play(steps=(1, 2))
    assert (counts(out)["reused"], len(events(judge, "load"))) == (72, 1)


@pytest.mark.parametrize(("gpus", "swap", "loads"), [(0, True, 3), (1, False, 3), (3, False, 1)])
def test_models_that_do_not_fit_together_take_turns(
    play, inline, stub, judge, out, tmp_path, gpus, swap, loads
):
    play(out=tmp_path / "together")
    for folder in (stub, judge):
        (folder / "events.log").unlink()
    inline.nodes, alive = [Node("only", 2, gpus)], []
    inline.on_wait = lambda: alive.append(len(inline.actors))
    play(swap_models=swap)
    assert [len(events(folder, "load")) for folder in (stub, judge)] == [loads] * 2
    assert max(alive) == (2 if loads == 1 else 1)
    assert len(prompts_seen(stub)) == len(prompts_seen(judge)) == 18
    assert_frame_equal(read_metrics(out), read_metrics(tmp_path / "together"))
    assert len(read_trials(out)) == 36


def test_two_models_share_the_cores_of_real_actors(ray_cli, play, judge, out):
    play()
    assert (gains(out)[-1], len(events(judge, "load"))) == ((2, 33, True), 1)


def test_a_subject_can_be_its_own_judge(play, stub, out):
    play(steps=(1, 2), judge="by 2")
    assert (gains(out)[-1][1], gains(out, "by 2")[-1][1], len(events(stub, "load"))) == (9, 12, 2)


@pytest.mark.parametrize("swap", [False, True])
def test_a_judge_that_cannot_load_costs_only_its_own_requests(play, out, swap):
    printed = play(
        judge_args={"fault": "load"}, studies=["relay", "deference"], limit=1, swap_models=swap, status=3
    )
    assert "these weights are corrupt" in printed.stderr
    metrics = read_metrics(out)
    assert metric(metrics, "gain")["value"] is None
    assert metric(metrics, "error_rate", slice="step=judge")["value"] == 1
    assert metric(metrics, "dds_soft")["n_items"] == 8


def test_a_failed_judge_is_published_as_failed(play, out):
    play(judge_args={"fault": "load"}, status=3)
    assert pl.read_parquet(out / "models.parquet")["status"].to_list() == ["ok", "failed"]


def test_a_setting_for_all_models_reaches_a_studys_own_judge(play, judge, out):
    own = {
        "name": str(judge),
        "dtype": "float16",
        "engine_args": {"replier": "sweep.test_parts:add", "step": 1},
    }
    play("--set", "dtype=bfloat16", studies=[{"name": "relay", "judge": own}])
    assert pl.read_parquet(out / "models.parquet")["dtype"].to_list() == ["bfloat16"] * 2


def test_a_subject_that_fails_midway_leaves_no_shard_for_the_next(play, inline, stub, out):
    def fail(actor, method):
        if actor.model.label == "by 1" and len(events(stub, "batch")) >= 3:
            raise RuntimeError("it is gone")

    inline.nodes, inline.before_call = [Node("only", 2, 2)], fail
    play(steps=(1, 2), shard_size=1, status=3)
    assert gains(out, "by 2")[-1] == (2, 36, True)


def test_a_subject_that_is_the_judge_too_keeps_its_own_length_and_gets_every_gpu(play, inline, stub, out):
    short = {
        "name": str(stub),
        "label": "j",
        "max_length": 4,
        "engine_args": {"replier": "sweep.test_parts:add", "step": 1},
    }
    play(judge=short, status=3)
    assert set(read_trials(out)["step", "status"].rows()) == {("subject", "ok"), ("judge", "too_long")}

    inline.nodes = [Node("only", 2, 4)]
    inline.launched.clear()
    play(judge="by 1", shard_size=1, out=out.with_name("wide"))
    assert [actor.model.label for actor in inline.launched] == ["by 1"] * 4


def test_models_take_turns_on_what_another_job_leaves(play, inline, out):
    inline.nodes = [Node("shared", 2, 4, taken=3)]
    assert "take turns" in play().stderr
    assert gains(out)[-1] == (2, 33, True)


def test_a_judge_that_loses_its_node_gets_a_gpu_back_from_the_subjects(play, inline, judge, out):
    def take_its_node():
        if events(judge, "batch") and len(inline.nodes) == 3:
            (lost,) = (actor.slot.node for actor in inline.actors if actor.model.label == str(judge))
            inline.nodes = [node for node in inline.nodes if node.id != lost]

    inline.nodes, inline.on_wait = [Node(name, 2, 1) for name in "abc"], take_its_node
    play(steps=(1, 2))
    assert (gains(out)[-1], gains(out, "by 2")[-1]) == ((2, 33, True), (2, 36, True))
    assert len(read_trials(out)) == 72


def test_more_rounds_cost_only_the_new_ones_and_aggregate_agrees(play, cli, out, tmp_path):
    play(wordings=2)
    before = metric(read_metrics(out), "wording_spread")
    play("--set", "options.rounds=4", wordings=2)
    assert (counts(out)["reused"], counts(out)["computed"]) == (72, 24)
    assert before["value"] == 0
    assert before["protocol"] != metric(read_metrics(out), "wording_spread")["protocol"]
    cli("aggregate", "relay", out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), read_metrics(out))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"studies": [{"name": "relay", "options": {"ronds": 2}}]},
            "no option 'ronds'. Did you mean 'rounds'?",
        ),
        (
            {"studies": [{"name": "relay", "options": {"rounds": "x"}}]},
            "options.rounds of relay: use a valid integer",
        ),
        ({"studies": [{"name": "relay", "options": {"note_file": "gone.txt"}}]}, "/gone.txt"),
        (
            {"judge": {"name": "x", "dtpye": "float32"}},
            "unknown setting 'judge.dtpye'. Did you mean 'dtype'?",
        ),
        ({"judge": {"name": "by 1", "dtype": "float32"}}, "The judge by 1 is a listed model"),
        ({"judge": "./nowhere"}, "The judge ./nowhere cannot run"),
        ({"judge": {"name": "other", "label": "by 1"}}, "The judge by 1 has another model's name"),
    ],
)
def test_bad_parts_and_options_are_refused_before_weights_load(play, stub, settings, message):
    assert message in play(status=2, **settings).stderr
    assert not events(stub, "load")
