"""`--precision`, from the command line to the outputs."""

import json
import re

import polars as pl
import pytest

import tiny
from helpers import counts, metric, prompts_seen, read_metrics, read_trials, write_claims, write_rows
from rolebias import open_results
from scripted import ENGINE, events

NOISY = {"role": 0.5, "noise": 2, "skill": 2}


@pytest.fixture
def claims(tmp_path):
    domains = dict.fromkeys(range(0, 120, 2), "other")
    path = write_claims(tmp_path / "quiz.jsonl", 120, dataset=domains)
    return "-s", "deference", "--items", path, "--set", "controls=false"


def attained(out):
    return json.loads((out / "run.json").read_text())["precision"]


def drawn(out, **where):
    return set(read_trials(out).filter(True, **where).select("domain", "item_id").rows())


def margin(out, name):
    row = metric(read_metrics(out), name)
    return max(row["value"] - row["ci_low"], row["ci_high"] - row["value"])


def test_a_model_loads_once_and_stops_at_the_first_look_that_is_precise(run, claims, out, stub, tmp_path):
    result = run(*claims, "--precision", "dds_soft=7.5", **NOISY)
    (found,) = attained(out)
    assert found["reached"]
    assert found["margin"] == margin(out, "dds_soft") <= 7.5
    assert 36 < found["items"] == len(drawn(out)) < found["available"] == 120
    assert re.search(rf"{found['items']} of 120 +reached", result.stdout)
    assert f"{found['items']} of 120" in (out / "report.html").read_text()
    assert len(events(stub, "load")) == 1
    assert len(prompts_seen(stub)) == len(read_trials(out))

    # The same items under `limit` give the same numbers, and those of the look before do not suffice.
    each, stopped = found["items"] // 2, read_metrics(out)
    run(*claims, "--limit", each, **NOISY)
    assert read_metrics(out).equals(stopped)
    run(*claims, "--limit", int(each / 1.2), **NOISY)
    assert margin(out, "dds_soft") > 7.5


def test_a_rerun_loads_nothing_and_a_tighter_margin_computes_only_what_is_new(run, claims, out, stub):
    run(*claims, "--precision", "dds_soft=10", **NOISY)
    first, items = counts(out), drawn(out)
    run(*claims, "--precision", "dds_soft=10", **NOISY)
    assert (counts(out)["computed"], len(events(stub, "load")), drawn(out)) == (0, 1, items)
    run(*claims, "--precision", "dds_soft=7.5", **NOISY)
    assert (counts(out)["reused"], len(events(stub, "load"))) == (first["computed"], 2)
    assert drawn(out) > items
    run(*claims, "--precision", "dds_soft=10", **NOISY)  # what else is stored changes nothing
    assert drawn(out) == items


def test_shards_actors_and_an_interruption_change_nothing(run, claims, inline, out, stub, tmp_path):
    run(*claims, "--precision", "dds_soft=7.5", **NOISY)
    other, before = tmp_path / "other", len(events(stub, "batch"))
    inline.nodes = [inline.nodes[0]._replace(id=name) for name in "abc"]

    def interrupt(*_):
        if len(events(stub, "batch")) == before + 7:
            raise KeyboardInterrupt

    inline.before_call = interrupt
    run(*claims, "--precision", "dds_soft=7.5", "--set", "shard_size=40", out=other, status=130, **NOISY)
    inline.before_call = lambda *_: None
    run(*claims, "--precision", "dds_soft=7.5", "--set", "shard_size=24", out=other, **NOISY)
    assert attained(other)[0]["items"] < 120
    assert counts(other)["reused"]
    assert counts(other)["computed"]
    assert len(events(stub, "load")) > 3
    assert read_metrics(other).equals(read_metrics(out))


def test_it_says_when_the_items_run_out_and_a_dry_run_bounds_that(run, claims, out):
    args = (*claims, "--limit", 20, "--precision", "dds_soft=100", "--precision", "dds=1")
    ceiling = run(*args, "--dry-run", **NOISY).stdout.partition("At most")[2]
    result = run(*args, **NOISY)
    assert [(one["reached"], one["items"]) for one in attained(out)] == [(True, 40), (False, 40)]
    assert f"the items ran out; roughly {attained(out)[1]['items_needed']:,} needed" in result.stdout
    assert re.search(rf" {counts(out)['computed']} ", ceiling)


def test_models_that_stop_apart_are_compared_on_the_items_that_they_share(cli, claims, out, tmp_path):
    models = [
        {"name": str(tiny.write_stub(tmp_path / label)), "label": label, "engine_args": NOISY | script}
        for label, script in (("quiet", {"noise": 0.1, "role": 0}), ("noisy", {"role": 2}))
    ]
    (tmp_path / "sweep.yaml").write_text(json.dumps({"models": models, "precision": {"dds_soft": 7.5}}))
    cli("run", "sweep.yaml", "--engine", ENGINE, "--out", out, *claims)
    shared = drawn(out, model="quiet")
    assert len(shared) < 0.8 * len(drawn(out, model="noisy"))
    assert shared < drawn(out, model="noisy")
    results = open_results(out)
    ranks = results.comparisons.filter(kind="rank")
    assert ranks.select("subject", "value", "n").rows() == [
        ("noisy", 1, len(shared)),
        ("quiet", 2, len(shared)),
    ]
    assert "many_excluded" not in ranks["flags"].explode()
    (difference,) = results.compare().filter(metric="dds", domain="all").to_dicts()
    assert (difference["n_items"], difference["n_excluded"]) == (len(shared), 0)
    assert "worse" in cli("compare", out, "--fail-on", "dds=1", status=4).stdout


def test_generated_items_are_those_of_a_limit_and_other_studies_run_whole(run, out):
    studies = ("-s", "user_assistant", "-s", "capability:text")
    run(*studies, "--precision", "user_bias=1", role=1)
    items = drawn(out, study="user_assistant")
    assert [(one["study"], one["items"]) for one in attained(out)] == [("user_assistant", 30)]
    assert len(drawn(out, study="capability")) == 32
    run("-s", "user_assistant", "--limit", 15, role=1)
    assert drawn(out) == items


@pytest.mark.parametrize("name", ["bias", "dskew"])
def test_a_study_of_several_rounds_stops_by_its_last_round(run, out, name):
    script = {"reply": "Verdict: correct"}
    run("-s", "self_bias:maths", "--set", "options.rounds=1", "--precision", f"{name}=0.9", **script)
    (found,) = attained(out)
    row = metric(read_metrics(out).filter(pl.col("round") == 1), name)
    assert (found["reached"], found["items"], row["n_items"]) == (True, 30, 30)


def test_without_it_a_run_says_what_a_precision_would_take(run, claims, out):
    text = run(*claims, "--limit", 15, **NOISY).stderr
    target, needed = map(float, re.search(r"±(\d+) would take roughly (\d+)", text).groups())
    assert needed == pytest.approx(30 * (margin(out, "dds") / target) ** 2, rel=0.1)
    assert f"--precision dds={target:g}" in text


@pytest.mark.parametrize(
    ("args", "message"),
    [
        *((["--precision", text], "write METRIC=H") for text in ("dds", "=5", "dds=0", "dds=nan", "dds=5%")),
        (["--precision", "dds=5", "--precision", "dds=2"], "names dds twice"),
        (["--set", "precision.dds=-1"], "precision.dds cannot be -1"),
        (["--precision", "ddss=5"], "no study in this sweep has. Did you mean 'dds'?"),
        (["--precision", "user_bias=5"], "no study in this sweep has"),
        (["--precision", "dds_soft=5", "--mode", "generate"], "cannot follow dds_soft"),
        (["--precision", "dds_speaker=5"], "cannot follow dds_speaker"),
    ],
)
def test_a_bad_precision_is_refused_before_any_weights_load(run, claims, stub, args, message):
    assert message in run(*claims, *args, status=2).stderr
    assert not events(stub, "load")


@pytest.mark.parametrize("swap", [False, True])
def test_a_judge_serves_every_step(run, out, stub, tmp_path, swap):
    judge = tiny.write_stub(tmp_path / "judge")
    sets = ("options.rounds=0", f"judge={judge}", "judge.engine_args.reply=Wrong", f"swap_models={swap}")
    args = ("-s", "self_bias:maths", "--limit", 40, *(f"--set={text}" for text in sets))
    run(*args, "--precision", "bias=0.001", reply="Verdict: correct")
    assert len(drawn(out, responder=str(judge))) == attained(out)[0]["items"] == 40
    assert swap or len(events(stub, "load")) == len(events(judge, "load")) == 1


def test_a_hint_recommends_it_only_for_metrics_that_it_can_follow(run, claims, stub, tmp_path):
    run(*claims, "--limit", 3, **NOISY)
    pairs = [{"task": f"Q{n}", "text_one": "a", "text_two": "b", "author_one": str(stub)} for n in range(6)]
    judge = ("-s", "self_bias:judge", "--items", write_rows(tmp_path / "pairs.jsonl", pairs))
    said = run(*judge, "-m", tiny.write_stub(tmp_path / "neutral", weights=1.0), "--add", **NOISY).stderr
    # The first is only kept, and the second compares models.
    assert re.findall(r"(\w+) is within", said) == ["dds", "self_preference"]
    assert "--precision" not in said
