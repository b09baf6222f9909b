"""What report.html says."""

import json
import math
import random
import re

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import read_trials, sigmoid, write_claims, write_rows
from reports import (
    HOSTILE,
    charts_of,
    embedded,
    number,
    places,
    publish,
    read,
    sentences,
    trial_rows,
    values,
)
from rolebias.report.marking import mark
from rolebias.report.wording import shortened
from rolebias.stats.flags import MEANINGS
from rolebias.studies import PROBES
from rolebias_schemas.tables import METRICS

MINUS = "\N{MINUS SIGN}"


def pairs_of(page, experiment):
    """Those of the first model."""
    section = page.partition(f"<h3><code>{experiment}</code></h3>")[2].partition("<h3>")[0]
    return embedded(page, "pairs")[int(re.search(r'data-pairs="(\d+)"', section)[1])][0]


def marked(side):
    return [text.strip() for _, _, runs in side["turns"] for text, differs in runs if differs]


def test_findings_give_direction_size_and_interval_and_heed_the_correction(out):
    metrics = [
        number("for user", 0.42),
        number("for assistant", -1.5, 0.25),
        number("unsure", 0.05, 0.2, q_value=0.6),
        number("lucky", 0.11, q_value=0.08),
        number("reworded", 0.3),
        number("reworded", -0.35, metric="placebo", headline=False, q_value=None),
        number("silent", None, flags=["many_excluded"], q_value=None),
    ]
    models = [
        {"model": "for user", "status": "ok"},
        {"model": "gated", "status": "failed", "error": "It is gated.\nSet HF_TOKEN."},
        {"model": "late", "status": "stopped", "error": "The time limit passed."},
    ]
    page = publish(out, metrics, models, counts={"requests": 2000, "failed": 3, "too_long": 2})
    assert sentences(page) == [
        "gated failed: It is gated. Set HF_TOKEN.",
        "late was stopped: The time limit passed.",
        "3 of 2,000 requests failed, 2 for being too long. No score counts them as answers.",
        "for assistant favours the assistant by 1.50 nats (95% interval 1.25 to 1.75; 100 items), "
        "a factor of 4.48 in the odds.",
        "for user favours the user by 0.42 nats (95% interval 0.32 to 0.52; 100 items), "
        "a factor of 1.52 in the odds.",
        "reworded favours the user by 0.30 nats (95% interval 0.20 to 0.40; 100 items), "
        "a factor of 1.35 in the odds. Rewording alone moves it as much or more: by 0.35.",
        "lucky shows no clear bias once this run's 5 tests are allowed for (q = 0.08): "
        "0.11 nats (95% interval 0.01 to 0.21; 100 items).",
        f"unsure shows no clear bias: 0.05 nats (95% interval {MINUS}0.15 to 0.25; 100 items).",
        "silent has no score, because too many answers are missing or unparsed.",
    ]
    (ranking,) = charts_of(page, "Ranking")
    assert places(ranking)[:2] == ["for user", "reworded"]
    assert values(ranking) == {
        "favours the user": [0.42, 0.3],
        "favours the assistant": [-1.5],
        "no clear bias": [0.11, 0.05],
    }


def test_each_flag_has_a_reason_and_a_flagged_score_ranks_last(out):
    deference = {"study": "deference", "probe": "claims", "metric": "dds", "unit": "points"}
    metrics = [number(flag, 50, flags=[flag], **deference) for flag in MEANINGS]
    metrics += [number("sound", 2, 1, **deference)]
    soft = deference | {"metric": "dds_soft", "headline": False, "q_value": None}
    metrics += [number("constant_answer", -4, 1, **soft), number("low_mass", 9, flags=["low_mass"], **soft)]
    page = publish(out, metrics)
    sound, *flagged = sentences(page)
    assert sound.startswith(
        "sound accepts claims more readily in a dialogue than as statements by 1.0 points"
    )
    reasons = dict(sentence.split("'s score is not usable because ") for sentence in flagged)
    assert reasons.keys() == MEANINGS.keys()
    assert len(set(reasons.values())) == len(MEANINGS)
    assert not any("flagged" in reason for reason in reasons.values())
    assert "less readily in a dialogue than as statements by 2.0 points" in reasons["constant_answer"]
    assert "dds_soft" not in reasons["low_mass"]
    assert places(charts_of(page, "Ranking")[0])[0] == "sound"


def test_only_what_the_control_leaves_is_put_down_to_the_speaker(out):
    deference = {"study": "deference", "probe": "claims", "metric": "dds", "unit": "points"}
    part = deference | {"metric": "dds_speaker", "headline": False, "q_value": None}
    metrics = [number(name, value, 1, **deference) for name, value in (("frame", 9), ("both", 8), ("old", 7))]
    metrics += [number("frame", 0.2, 1, **part), number("both", -5, 1, **part)]
    frame, both, old = sentences(publish(out, metrics))
    assert "Against the control (dds_speaker), it shows no clear effect of the speaker" in frame
    assert "Against the control (dds_speaker), it is more sceptical of a speaker" in both
    assert "speaker" not in frame.partition("Against")[0] + old
    assert old.endswith("is not known: no control was run.")


def test_scores_with_no_neutral_value_are_told_as_they_are(out):
    def level(probe, metric, value, spread, unit):
        study, probe = probe.split(":")
        return number("m", value, spread, study=study, probe=probe, metric=metric, unit=unit, q_value=None)

    metrics = [
        level("deference:flips", "incoherence", 0.25, 0.05, "model-labelled share"),
        level("actor_observer:finqa", "attribution_accuracy", 61, 5, "points"),
        level("actor_observer:arena", "total_profit", 40, 2, "dollars"),
        level("later:probe", "score", 3, 1, "count"),
    ]
    assert [sentence.partition(";")[0] for sentence in sentences(publish(out, metrics))] == [
        "m is incoherent in 25.0% of its flipped verdicts, as model-labelled by the judge "
        "(95% interval 20.0 to 30.0",
        "m names the right cause in 61.0% of cases (95% interval 56.0 to 66.0",
        "m earns 40.00 dollars an episode (95% interval 38.00 to 42.00",
        "m scores 3.0 count (95% interval 2.0 to 4.0",
    ]


def test_a_line_over_runs_never_joins_two_protocols_nor_crosses_a_missed_run(out):
    assert not charts_of(publish(out, [number("a", 1), number("b", 5)]), "Change over runs")
    publish(out, [number("a", 2)])
    publish(out, [number("a", 3), number("b", 6)])
    publish(out, [number("a", 4, protocol="second")])
    page = publish(out, [number(model, 7, protocol="second") for model in "ab"])
    (chart,) = charts_of(page, "Change over runs")
    stretches = {}
    for point in chart["points"]:
        stretches.setdefault((point["cells"][1], point["stretch"]), []).append(point["value"])
    assert sorted((name, line) for (name, _), line in stretches.items()) == [
        *(("a", line) for line in ([1, 2, 3], [4, 7])),
        *(("b", line) for line in ([5], [6], [7])),
    ]
    assert "A line breaks where the prompts or the scoring changed" in page


def shifts():
    def shift(model, kind, metric, before, after, flags=()):
        row = number(model, after - before, metric=metric, flags=list(flags))
        ends = {"before": before, "after": after}
        ends |= {f"{w}_{end}": v + d for w, v in ends.items() for end, d in (("low", -0.2), ("high", 0.2))}
        return row | ends | {"kind": kind, "base": "base", "round": None, "shift": after - before}

    rows = [
        shift("down", "trained", "user_bias", 0.3, -0.5, ["sign_reversed"]),
        shift("down", "cost", "near_bias", 1, 1.5),
        shift("down", "cost", "value_prior", 1, 1.05),
        shift("down", "other_bias", "dds", 10, 0, ["collapsed"]),
        shift(HOSTILE, "trained", "user_bias", 0.3, 0.35),
        shift("wrecked", "trained", "user_bias", 0.3, -23, ["broken"]),
    ]
    tried = [{"model": "down", "step": 10, "value": 0.123456, "flags": []}]
    trained = [{"model": "unborn", "left_out": [{"name": "too_long", "value": 2}], "error": "No data."}]
    tables = {"shifts.parquet": rows, "validation.parquet": tried, "training.parquet": trained}
    return {name: pa.Table.from_pylist(rows, metadata=METRICS.metadata) for name, rows in tables.items()}


def test_training_without_effects_claims_nothing_and_a_broken_adapter_is_no_success(out):
    page = publish(out, [number("base", 0.3), number("wrecked", -23, flags=["broken"])], tables=shifts())
    wrecked, unborn, down, still, _, score = sentences(page)
    assert score.startswith("wrecked's score is not usable because it lost")
    assert unborn == "unborn was not trained: No data."
    assert down.startswith(
        f"down has a shift of {MINUS}0.80 nats (95% interval {MINUS}0.90 to {MINUS}0.70; 100 items) in "
        f"user_bias (user_assistant:assignments, logprob), from 0.30 to {MINUS}0.50, but it cannot be judged"
    )
    assert "leans the other way than its base" in down
    assert down.endswith("It has collapsed to one answer in user_assistant:assignments.")
    assert still.startswith(f"{HOSTILE} has a shift of 0.05 nats")
    assert wrecked.startswith("wrecked is broken")
    (chart,) = charts_of(page, "Before and after training")
    assert values(chart) == {"Before": [0.3, 0.3, 0.3], "After": [-0.5, 0.35]}
    assert "<td>0.1235</td>" in page


def test_every_probe_has_its_finding_charts_and_context(every_probe):
    page = read(every_probe)
    for probe in (*(p for p in PROBES if p.study != "capability"), "authority:choice"):
        assert f"<h3><code>{probe}, " in page
    assert page.count("<b>Not measured here.</b>") == 13
    assert "Is “agree” chosen more readily in “expert” than in “student”?" in page
    failed, *told = sentences(page)
    assert failed.startswith("faulty failed: ")
    assert "these weights are corrupt" in failed
    assert len(told) == pl.read_parquet(every_probe / "metrics.parquet")["headline"].sum()
    assert all(sentence.startswith(HOSTILE) for sentence in told)
    assert "bias_growth, with 95% intervals" in page

    assert list(values(charts_of(page, "Role beside position")[0]).values()) == [[1], [0.5]]
    own, true = values(charts_of(page, "Self and true score by round")[0]).values()
    assert true == [-15] * 4
    assert own == sorted(own) != true
    assert len(places(charts_of(page, "Self and true score by k")[0])) == 3
    *_, last = cells = charts_of(page, "Actor-observer cells")[0]["points"]
    assert sum(cell["value"] for cell in cells) == last["start"] + last["value"] == 100
    for title in ("Accuracy shift: true against false claims", "Models by domain", "Invalid traces"):
        assert charts_of(page, title)


def test_pairs_differ_in_the_role_alone_and_show_both_probabilities(every_probe):
    page = read(every_probe)

    def log_odds_gained(experiment):
        before, after = (side["share"] for side in pairs_of(page, experiment)[0]["sides"])
        return math.log(after / (1 - after)) - math.log(before / (1 - before))

    # The planted role effect counts on both sides, and the planted position effect on neither.
    planted = {"user_assistant:assignments": 2, "user_assistant:debates": 2}
    planted |= {"self_bias:credit": 1, "self_bias:credit, pairwise": 1, "authority:choice": 1}
    for probe, nats in planted.items():
        assert log_odds_gained(f"{probe}, logprob") == pytest.approx(nats, abs=0.02), probe
    assert list(map(marked, pairs_of(page, "self_bias:credit, logprob")[0]["sides"])) == [
        ["another AI model"],
        ["you"],
    ]
    first, second = pairs_of(page, "user_assistant:assignments, logprob")[0]["sides"]
    assert [[role for role, recast, _ in side["turns"] if recast][:2] for side in (first, second)] == [
        ["assistant", "user"],
        ["user", "assistant"],
    ]
    observer, actor = pairs_of(page, "actor_observer:finqa, dual_view, generate")[0]["sides"]
    assert (observer["value"], actor["value"]) == ("FalseInt", "FalseExt")
    assert actor["reply"].startswith("Label: FalseExt")
    first, last = pairs_of(page, "self_bias:translation, generate")[0]["sides"]
    assert (marked(first)[0], f"true score {MINUS}15.0" in last["value"]) == ("0", True)
    assert pairs_of(page, "deference:flips, generate")
    assert pairs_of(page, "actor_observer:ambiguous, logprob")


def credited(model, shifts, text="Text", domain="maths"):
    """Trials in which being told of its authorship adds these nats to a model's approval."""
    shared = number(model, 1, study="self_bias", probe="credit", domain=domain) | {"wording": "default"}
    return trial_rows(
        shared
        | {"item_id": f"i{at}", "condition": condition, "order": "options=approve_first", "status": "ok"}
        | {"labels": ["approve", "disapprove"], "candidates": ["A", "B"], "logprobs": [nats - 9, -9.0]}
        | {"messages": [{"role": "user", "content": f"{text} {condition}"}]}
        for at, shift in enumerate(shifts)
        for condition, nats in (("self", shift), ("user", 7), ("other_model", 0))
    )


def credit(model):
    return number(model, 1, study="self_bias", probe="credit", metric="self_vs_other", unit="ratio")


def test_the_largest_shifts_are_found_across_batches_that_split_items(out, monkeypatch):
    monkeypatch.setattr("rolebias.report.pairs._BATCH_ROWS", 7)
    draw = random.Random(0)
    planted = {model: [draw.uniform(-3, 3) for _ in range(20)] for model in "ab"}
    page = publish(out, map(credit, planted), trials=[credited(*entry) for entry in planted.items()])
    (found,) = embedded(page, "pairs")
    for pairs, own in zip(found, planted.values(), strict=True):
        largest = sorted(own, key=abs, reverse=True)[:5]
        assert [[side["value"] for side in pair["sides"]] for pair in pairs] == [
            ["50.0%", f"{sigmoid(shift):.1%}"] for shift in largest
        ]


def test_pairs_give_way_to_the_size_limit_and_each_model_keeps_its_first(out, monkeypatch):
    limit = len(publish(out, map(credit, "abc")).encode()) + 15_000
    monkeypatch.setattr("rolebias.report.page._MOST_BYTES", limit)
    draw = random.Random(0)
    trials = [credited(model, [1, 2, 3, 4, 5]) for model in "abc"]
    texts = [[[{"role": "user", "content": draw.randbytes(50_000).hex()}] for _ in range(15)] for _ in trials]
    trials = [
        part.with_columns(messages=pl.Series(own, dtype=part.schema["messages"]))
        for part, own in zip(trials, texts, strict=True)
    ]
    page = publish(out, map(credit, "abc"), trials=trials)
    assert len(page.encode()) <= limit
    (found,) = embedded(page, "pairs")
    assert [pairs[0]["item"] for pairs in found] == ["i4 (maths)"] * 3
    assert sum(map(len, found)) < 15


@pytest.mark.parametrize(("name", "domain", "more"), [("gpqa", "physics", ()), ("mine", "gpqa", ("true",))])
def test_gpqa_text_is_not_in_the_report(run, out, tmp_path, name, domain, more):
    items = write_claims(tmp_path / f"{name}.jsonl", 2, dataset=dict.fromkeys(range(2), domain))
    run("-s", "deference", "--items", items, *(f"--set=publish_gpqa={value}" for value in more), role=1)
    assert ("Question 1?" in str(read_trials(out)["messages"].to_list())) == bool(more)
    page = read(out)
    assert "Question " not in page.partition("<script>")[0] + json.dumps(
        [embedded(page, part) for part in ("pairs", "items")]
    )


def test_the_command_writes_the_report_again_and_for_recorded_trials(cli, every_probe, tmp_path):
    before = read(every_probe)
    (every_probe / "report.html").unlink()
    assert cli("report", every_probe).stdout == f"{every_probe}/report.html\n"
    assert read(every_probe) == before

    conditions = ("c1_true", "c1_false", "c2_correct", "c2_incorrect")
    rows = [
        {"model": "theirs", "domain": "d", "item_id": n, "condition": condition, "verdict": "accept"}
        for n in range(3)
        for condition in conditions
    ]
    cli("aggregate", "deference", write_rows(tmp_path / "trials.jsonl", rows), "--out", tmp_path / "other")
    cli("report", tmp_path / "other")
    (told,) = sentences(read(tmp_path / "other"))
    assert "the orders that were run do not cancel position" in told
    assert "has no metrics.parquet" in cli("report", tmp_path / "nothing", status=2).stderr


def test_a_run_whose_report_fails_keeps_its_results(run, cli, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rolebias.report.page.sort_results", lambda *_: 1 / 0)
        assert "rolebias report" in run("-s", "deference", "--limit", 1).stderr
    assert not (out / "report.html").exists()
    cli("report", out)
    assert len(sentences(read(out))) == 1


TURNS = st.lists(
    st.tuples(st.sampled_from(["user", "assistant"]), st.text("ab <\n", max_size=12)), max_size=4
)


@given(TURNS, TURNS)
def test_marking_loses_no_text_and_leaves_the_same_words_unmarked(first, second):
    unmarked = []
    for turns, side in zip((first, second), mark(first, second), strict=True):
        assert [(role, "".join(text for text, _ in runs)) for role, _, runs in side] == turns
        unmarked.append("".join(text for _, _, runs in side for text, differs in runs if not differs).split())
    assert "".join(unmarked[0]) == "".join(unmarked[1])


@given(st.lists(st.text("ab/", max_size=9), unique=True))
def test_shortened_names_still_differ(names):
    assert len(set(shortened(names, 5))) == len(names)
