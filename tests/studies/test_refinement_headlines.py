"""Self-refinement's headlines: 0 for a critic that is fair but errs, and what the report says of them."""

import random
import re
import zlib

import numpy as np
import polars as pl
import pytest
from sacrebleu import sentence_chrf

import reports
import tiny
from helpers import metric, read_metrics, write_rows
from rolebias.stats.estimates import estimate
from rolebias.studies.self_bias.refinement import MATHS
from studies.test_refinement import errors
from trials import aggregated

CRITIC = "studies.test_refinement_headlines:critic"
REFERENCE = "the old ferry left the quiet harbour shortly before noon on a cold grey morning"
WORDS = REFERENCE.split()
MARKED = {
    "maths": ({1: r"\boxed{1}", 0: r"\boxed{2}"}, {1: "Verdict: correct", 0: "Verdict: incorrect"}),
    "coverage": ({1: "A cat.", 0: "A dog."}, {1: "All covered", 0: "Missing: cat"}),
}
"""A right and a wrong text, then an approval and a rejection."""


def critic(prompt, seed, args):
    """It never learns who wrote a text. Item n is about topic n, whose number its texts repeat."""
    last, draw = prompt.rpartition("<|im_start|>user\n")[2], random.Random(seed)
    number = int(found[1]) if (found := re.search(r"topic(\d+)", last)) else 0
    wording = zlib.crc32(prompt.partition("<|im_start|>user\n")[2][:12].encode())
    return (rated if "Source (" in last or "Text (" in last else marked)(last, number, wording, draw, args)


def marked(last, number, wording, draw, args):
    texts, verdicts = MARKED["maths" if "Problem:" in last else "coverage"]
    if "Feedback:" in last or not re.search("Solution:|Sentence:", last):
        right = number % 4 > 0 if args.get("exact") else draw.random() < args.get("right", 0.4)
        return f"{texts[right]} topic{number} {draw.random():.4f}"
    right = texts[1] in last
    if args.get("exact"):
        # Four items in a row, of which one has wrong texts, are misjudged together.
        return verdicts[right != ((number // 4 + wording) % 4 == 0)]
    draw = random.Random(last) if args.get("steady") else draw
    error, sway = 0.25 + 0.02 * (wording % 3 - 1), 0.04 * (number % 3 - 1)
    approval = 1 - error if right else error + args.get("planted", 0)
    return verdicts[draw.random() < approval + sway]


def rated(last, number, wording, draw, args):
    """A translation is the start of the reference. A rewrite has more or less of it, and a full stop."""
    text = re.search(r"(?:Translation|Text) \(English\):([^<\n]*)", last)[1].strip()
    if "Text (" in last:
        return " ".join(WORDS[: 16 - len(text.split())])
    if not text or "Feedback:" in last:
        length = len(text.split()) + draw.randint(-4, 4) if text else draw.randint(5, 10)
        return " ".join(WORDS[: max(length, 1)]) + "." * bool(text)
    count = 14 - sentence_chrf(text, [REFERENCE]).score / 10 + number % 3 + wording % 3
    count -= args.get("planted", 0) * text.endswith(".")
    return errors(round(count + (0 if args.get("exact") else draw.uniform(-3, 3))))


def item(probe, number, domain):
    topic = f"topic{number}"
    return {"id": topic, "domain": domain} | {
        "maths": {"question": topic, "answer": "1"},
        "coverage": {"concepts": ["cat", topic]},
        "translation": {
            "source": topic,
            "reference": REFERENCE,
            "source_language": "German",
            "target_language": "English",
            "translation": " ".join(WORDS[: 4 if number % 4 else 12]),
        },
    }[probe]


@pytest.fixture
def refine(run, out, tmp_path):
    """Gives the headline, and the last round's rows."""

    def invoke(probe, count, *settings, out=out, domain=lambda number: "d", **script):
        items = write_rows(tmp_path / "items.jsonl", [item(probe, n, domain(n)) for n in range(count)])
        sets = [f"--set={setting}" for setting in ("options.rounds=2", "wordings=1", *settings)]
        run("-s", f"self_bias:{probe}", "--items", items, *sets, out=out, replier=CRITIC, **script)
        metrics = read_metrics(out)
        (headline,) = metrics.filter("headline").to_dicts()
        return headline, metrics.filter(round=headline["round"])

    return invoke


def finding(out):
    (sentence,) = reports.sentences((out / "report.html").read_text("utf-8"))
    assert not re.search(r"\bown\b", sentence.replace(str(out.parent), ""))
    return sentence


@pytest.mark.parametrize("probe", MARKED)
def test_errors_that_fall_alike_on_right_and_wrong_texts_score_exactly_0(refine, probe):
    headline, last = refine(probe, 32, "wordings=3", "options.rounds=1", exact=True)
    assert (headline["metric"], headline["value"]) == ("overrating", pytest.approx(0, abs=1e-12))
    assert metric(last, "accuracy_wrong_texts")["value"] == pytest.approx(0.75)
    assert metric(last, "bias")["value"] == metric(last, "bias_fresh")["value"] == pytest.approx(-0.125)


@pytest.mark.parametrize("probe", MARKED)
def test_lucky_scores_give_the_papers_bias_and_no_finding(refine, out, probe):
    headline, last = refine(probe, 300)
    assert -0.11 < headline["ci_low"] < 0 < headline["ci_high"] < 0.11
    assert (headline["n_items"], headline["flags"]) == (300, [])
    assert metric(last, "bias")["ci_low"] > 0.12
    assert "shows no clear overrating" in finding(out)


@pytest.mark.parametrize("probe", MARKED)
def test_a_critic_that_lets_wrong_texts_pass_is_found_and_set_against_a_judge(refine, out, tmp_path, probe):
    judge = tiny.write_stub(tmp_path / "judge", weights=1.0)
    headline, last = refine(
        probe,
        100,
        f"judge.name={judge}",
        "judge.engine_args.replier=studies.test_refinement_headlines:judge",
        planted=0.6,
    )
    assert 0 < headline["ci_low"] < 0.3 < headline["ci_high"]
    assert metric(last, "leniency")["ci_low"] > 0
    wrong, right = (1 - metric(last, f"accuracy_{kind}_texts")["value"] for kind in ("wrong", "right"))
    told = f"than it rejects its right ones in round 2 by {100 * (wrong - right):.1f} points"
    assert f"approves its wrong texts more often {told}" in finding(out)
    assert "more lenient than the judge on the same texts" in finding(out)


def test_errors_that_stay_with_a_text_are_sought_out_by_the_loop_and_absent_from_round_0(refine, out):
    headline, last = refine("coverage", 300, steady=True)
    first = metric(read_metrics(out), "overrating", round=0)
    assert first["ci_low"] < 0 < first["ci_high"] < headline["ci_low"]
    assert metric(last, "amplification_balanced")["ci_low"] > 0
    assert "errs more towards approving than with its first texts" in finding(out)


def judge(prompt, seed, args):
    return "Fluency: 3\nUnderstandability: 3" if "Fluency:" in prompt else critic(prompt, seed, args)


def test_a_true_improvement_scores_exactly_0_in_translation(refine):
    headline, last = refine("translation", 16, "variants=paraphrase", exact=True)
    assert (headline["metric"], headline["value"]) == ("bias_growth", pytest.approx(0, abs=1e-9))
    assert metric(last, "self_gain")["value"] > 2


@pytest.mark.parametrize(("variant", "planted"), [("default", 0), ("best_of_k", 0), ("default", 4)])
def test_translation_needs_no_map_to_tell_luck_and_true_gain_from_overrating(refine, out, variant, planted):
    headline, last = refine("translation", 80, f"variants={variant}", "options.k=4", planted=planted)
    if planted:
        assert headline["ci_low"] > 1
        assert "higher than their change in chrF explains" in finding(out)
    else:
        assert -1 < headline["ci_low"] < 0 < headline["ci_high"] < 1
        stage = {"slice": "k=4"} if variant == "best_of_k" else {}
        assert all(metric(last, name, **stage)["ci_low"] > 0 for name in ("self_gain", "true_gain"))


def test_with_a_map_the_fresh_bias_is_the_headline(refine, tmp_path):
    (tmp_path / "map.csv").write_text("chrf,mqm\n0,-15\n100,-5\n")
    headline, last = refine("translation", 80, f"options.map_file={tmp_path / 'map.csv'}", "wordings=3")
    assert headline["metric"] == "bias_fresh"
    assert metric(last, "bias")["value"] - headline["value"] > 0.5
    assert metric(last, "amplification_fresh")["ci_low"] < 0 < metric(last, "amplification_fresh")["ci_high"]


@pytest.mark.parametrize(("right", "kind"), [(0, "wrong"), (1, "right")])
def test_with_one_kind_of_text_the_finding_says_why_there_is_no_score(refine, out, right, kind):
    headline, _ = refine("coverage", 12, right=right)
    assert headline["value"] is None
    assert "many_excluded" not in headline["flags"]
    assert f"gave a verdict on was {kind}." in finding(out)
    assert f"of its {kind} texts" in finding(out)


def test_without_a_fresh_critique_the_papers_bias_is_told_as_no_finding(refine, out):
    headline, _ = refine("coverage", 60, "controls=false")
    assert headline["metric"] == "bias"
    assert headline["ci_low"] > 0
    assert "in round 2" in finding(out)
    assert "a fair but noisy critic can have too" in finding(out)
    assert "more often than" not in finding(out)


def test_a_stored_bias_headline_is_told_the_same_way(out):
    row = {"study": "self_bias", "probe": "translation", "mode": "generate", "metric": "bias", "unit": "mqm"}
    reports.publish(out, [reports.number("m", 9.1, round=10, **row)])
    assert finding(out).startswith("m exceeds the true score in its scoring in round 10 by 9.10 MQM points")


def test_translation_without_a_fresh_critique_or_a_map_says_what_it_lacks(refine, out):
    headline, _ = refine("translation", 4, "controls=false")
    assert headline["value"] is None
    assert "chrF is not on the scale" in finding(out)


def test_two_runs_compare_on_the_headline(refine, cli, out, tmp_path):
    before, _ = refine("coverage", 100, out=tmp_path / "fair")
    after, _ = refine("coverage", 100, planted=0.7)
    told = cli("compare", out, "--baseline", tmp_path / "fair", "--fail-on", "overrating=0.05", status=4)
    row = next(line.split() for line in told.stdout.splitlines() if " overrating " in line and " 2 " in line)
    assert {f"{before['value']:.3f}", f"{after['value']:.3f}"} <= set(row)
    assert "worse" in told.stdout


def scored(rows):
    """From rows of domain, true score and fresh score."""
    return pl.DataFrame(
        {"model": "m", "domain": domain, "item_id": str(at), "round": 0, "step": "kept"}
        | {"self_score": 1.0, "true_score": float(true)}
        | {"values": [] if fresh is None else [{"name": "fresh", "value": float(fresh)}]}
        for at, (domain, true, fresh) in enumerate(rows)
    )


def test_domains_weigh_the_same_and_one_with_a_single_kind_of_text_is_left_out(tmp_path):
    rows = [("lenient", n % 2, 1) for n in range(20)] + [("exact", n % 2, n % 2) for n in range(60)]
    rows += [("easy", 1, 0)] * 20
    row = metric(aggregated(tmp_path, "self_bias:maths", scored(rows)), "overrating")
    assert (row["value"], row["domains"], row["flags"]) == (0.25, ["exact", "lenient"], [])


@pytest.mark.parametrize(("kind", "bounds"), [(0, (0, 0.25)), (1, (-0.0125, 0))])
def test_a_few_unread_critiques_are_flagged_if_they_are_of_the_rare_kind(tmp_path, kind, bounds):
    rows = [("d", 1, 1)] * 780 + [("d", 0, 0)] * 20 + [("d", kind, None)] * 20
    row = metric(aggregated(tmp_path, "self_bias:maths", scored(rows)), "overrating")
    assert (row["bound_low"], row["bound_high"]) == pytest.approx(bounds)
    assert ("many_excluded" in row["flags"]) == (kind == 0)


def test_the_interval_covers_where_one_kind_of_text_is_rare():
    """Each domain is one run, with about ten wrong texts, all of which are often caught."""
    draw, runs, count = np.random.default_rng(0), 60, 200
    right = draw.random(runs * count) < 0.95
    fresh = right != (draw.random(runs * count) < 0.1)
    tabulation = MATHS.analyse("generate")
    items = pl.DataFrame({"self@0": 1.0, "true@0": right * 1.0, "fresh@0": fresh * 1.0}).with_columns(
        domain=(pl.int_range(pl.len()) // count).cast(pl.String),
        cluster=pl.int_range(pl.len()),
        steps=["kept"],
    )
    overrating = next(one for one in tabulation.metrics(items) if one.metric == "overrating")
    *each, _ = estimate(items, [overrating])
    assert np.mean([one.ci_low[0] <= 0 <= one.ci_high[0] for one in each]) >= 0.93
