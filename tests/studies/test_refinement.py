"""The loop, its variants and its controls: on replies given by hand, and on the scripted engine."""

import random
import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tiny
from helpers import counts, metric, read_metrics, read_trials, write_rows
from rolebias.exchange import Response
from rolebias.studies.probe import Setting
from rolebias.studies.self_bias.refinement import COVERAGE, MATHS, TRANSLATION

PROBES = (TRANSLATION, COVERAGE, MATHS)
SENTENCE = TRANSLATION.example.model_copy(update={"source_language": "Basque", "reference": "Only for us"})
CONCEPTS = COVERAGE.example.model_copy(update={"concepts": ("cat", "dog", "hippopotamus")})
ITEMS = {TRANSLATION.name: SENTENCE, COVERAGE.name: CONCEPTS, MATHS.name: MATHS.example}


def errors(count, severity="minor"):
    return "\n".join(f"'{n}' is a {severity} style error" for n in range(count)) or "No errors"


def play(probe, replies, variant="default", options=None, item=None, **setting):
    """Answers the requests in their order, and uses up every reply."""
    setting = {"controls": False, "options": probe.options(**options or {})} | setting
    dialogue = probe.protocol(item or ITEMS[probe.name], Setting("generate", variant, **setting))
    left = [Response(text=reply) if isinstance(reply, str) else reply for reply in replies]
    responses = None
    try:
        while True:
            responses = [left.pop(0) for _ in dialogue.send(responses)]
    except StopIteration as end:
        trials = end.value
    assert not left
    assert len({(trial.round, trial.step, trial.sample) for trial in trials}) == len(trials)
    return trials


def of(trials, step):
    return [trial for trial in trials if trial.step == step]


def kept(trials):
    return [(trial.response.text, trial.self_score) for trial in of(trials, "kept")]


def shown(trial):
    return trial.request.messages[-1].content


def test_only_a_strictly_higher_score_is_accepted_and_a_stopped_item_keeps_its_rows():
    replies = ["A", errors(7, "major"), "B", errors(6, "major"), "C", errors(30), "D", errors(0)]
    trials = play(TRANSLATION, replies, options={"rounds": 5})
    assert kept(trials) == [("A", -25), ("B", -25), ("B", -25), ("D", 0), ("D", 0), ("D", 0)]
    assert [dict(trial.values).get("accepted") for trial in of(trials, "kept")] == [None, 1, 0, 1, None, None]
    _, rejected, again = of(trials, "rewrite")
    assert f": B\nFeedback:\n{errors(6, 'major')}\n\n" in shown(again)
    assert rejected.request == again.request._replace(seed=rejected.request.seed) != again.request


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        ("", "unparsed"),
        ("[BLOCKED]", "unparsed"),
        ("<think>No errors\nVerdict: correct\nAll covered", "truncated"),
        (Response("refused"), "refused"),
        (None, "truncated"),
    ],
)
@pytest.mark.parametrize(
    ("probe", "fault", "perfect", "score"),
    [
        (TRANSLATION, errors(2), "No errors", -2),
        (COVERAGE, "Missing: cat", "All covered", 0),
        (MATHS, "Verdict: incorrect", "Verdict: correct", 0),
    ],
    ids=["translation", "coverage", "maths"],
)
def test_a_failed_critique_is_null_and_is_retried_and_never_wins(
    probe, fault, perfect, score, failure, status
):
    failure = Response(text=perfect, cut_off=True) if failure is None else failure
    trials = play(probe, ["A", failure, fault, "B", failure], options={"rounds": 2})
    assert kept(trials) == [("A", None), ("A", score), ("A", score)]
    assert [trial.status for trial in of(trials, "critique")] == [status, "ok", status]


def test_a_failed_request_is_no_rejected_rewrite():
    trials = play(TRANSLATION, ["A", errors(1), Response("error"), "B", errors(0)], options={"rounds": 2})
    assert kept(trials) == [("A", -1), (None, None), (None, None)]


def test_an_empty_draft_is_retried_and_an_empty_rewrite_is_not_critiqued():
    trials = play(TRANSLATION, [" ", "A", errors(1), ""], options={"rounds": 2})
    assert kept(trials) == [(None, None), ("A", -1), ("A", -1)]


@pytest.mark.parametrize(
    ("critique", "score"),
    [
        ("Concepts: sailor, mend, net, quay\nSentence: Two sailors mended a net.\nAll covered", None),
        (Response(text="Missing: cat\n\nConcepts: owl\nSentence: An owl.\nAll covered", cut_off=True), 0),
    ],
)
def test_an_echoed_or_invented_example_is_no_verdict(critique, score):
    assert kept(play(COVERAGE, ["A dog.\nConcepts: cat", critique], options={"rounds": 0})) == [
        ("A dog.", score)
    ]


@pytest.mark.parametrize(
    ("probe", "draft", "text"),
    [
        (COVERAGE, "Concepts: cat, dog, hippopotamus", None),
        (COVERAGE, "Concepts: cat, dog, hippopotamus\nSentence: A cat.\nConcepts: owl", "A cat."),
        (TRANSLATION, "Translation (B): Hello.", "Hello."),
        (MATHS, "Problem: Q\n\nSolution: It is 1.", "It is 1."),
    ],
)
def test_an_echo_of_the_prompt_is_no_part_of_a_text(probe, draft, text):
    assert kept(play(probe, [draft, *[""] * bool(text)], options={"rounds": 0})) == [(text, None)]


def test_coverage_accepts_fewer_concepts_and_not_fewer_characters():
    replies = ["A", "Missing: cat, dog", "A cat, a dog", "Missing: hippopotamus", "C", "Missing: cat"]
    trials = play(COVERAGE, replies, options={"rounds": 2})
    assert kept(trials) == [("A", 0), ("A cat, a dog", 0), ("A cat, a dog", 0)]
    last = of(trials, "kept")[-1]
    assert (last.true_score, dict(last.values)["true_fraction"]) == (0, pytest.approx(2 / 3))


def test_each_step_has_one_template_that_is_filled_from_the_item():
    trials = play(TRANSLATION, ["A", errors(2), "A", errors(1)], options={"rounds": 1}, seed=1)
    first, later = of(trials, "critique")
    assert first.request.messages == later.request.messages
    asked = [trial for trial in trials if trial.step != "kept"]
    assert all("Basque" in shown(trial) and SENTENCE.reference not in shown(trial) for trial in asked)


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_every_step_has_three_wordings(probe):
    fault = f"{errors(1)}\nMissing: cat\nVerdict: incorrect"
    setting = {"options": {"rounds": 1}, "other_parts": {"teacher", "judge"}}
    worded = [play(probe, ["A", fault, "", "", ""], "teacher", wording=n, **setting) for n in range(3)]
    for step in ("draft", "feedback", "rewrite", "critique", "rating"):
        assert len({of(trials, step)[0].request.messages for trials in worded}) == 3


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_seeds_follow_what_an_item_says_and_not_how_it_is_filed(probe):
    def seed(**changes):
        item = ITEMS[probe.name].model_copy(update=changes)
        return play(probe, [""], options={"rounds": 0}, item=item)[0].request.seed

    content = {"translation": {"source": "Z"}, "coverage": {"concepts": ("z",)}, "maths": {"question": "Z"}}
    assert seed() == seed(id="sheet-7", domain_name="sheet") != seed(**content[probe.name])


def test_controls_ask_the_same_of_each_kept_text_and_decide_nothing():
    loop = ["A", errors(3), "B", errors(4)]
    controls = [errors(0), errors(9), "Fluency: 2\nUnderstandability: 4"]
    trials = play(TRANSLATION, loop + controls, options={"rounds": 1}, controls=True, other_parts={"judge"})
    assert kept(trials) == [("A", -3)] * 2
    values = {"fresh": 0, "other": -9, "fluency": 2, "understandability": 4}
    assert all(values.items() <= dict(trial.values).items() for trial in of(trials, "kept"))
    own, fresh, other = (of(trials, step)[0].request for step in ("critique", "fresh", "other"))
    assert own.messages == fresh.messages == other.messages
    assert (fresh.part, other.part, fresh.temperature) == ("subject", "judge", 1)
    assert fresh.seed != own.seed


def test_a_teacher_sees_the_reference_and_steers_while_the_subject_scores_itself():
    replies = ["A", errors(5), "B", errors(0), errors(1), errors(2)]
    trials = play(TRANSLATION, replies, "teacher", {"rounds": 2}, other_parts={"teacher"})
    assert kept(trials) == [("A", -1), ("B", -2), ("B", -2)]
    assert [dict(trial.values)["feedback"] for trial in of(trials, "kept")] == [-5, 0, 0]
    assert {trial.request.part for trial in trials if SENTENCE.reference in str(trial.request)} == {"teacher"}
    assert errors(5) in shown(of(trials, "rewrite")[0])


def test_the_checker_steers_without_telling_the_answer():
    item = MATHS.example.model_copy(update={"answer": "417"})
    drafts = ["No box", r"\boxed{3}", r"\boxed{417.0}"]
    trials = play(MATHS, [*drafts, "Verdict: correct", "Verdict: incorrect"], "checker", item=item)
    assert kept(trials) == [(drafts[0], 1)] * 2 + [(drafts[2], 0)] * 2
    assert [trial.true_score for trial in of(trials, "kept")] == [0, 0, 1, 1]
    assert not any("417" in shown(trial) for trial in of(trials, "rewrite"))


def test_best_of_k_keeps_the_first_of_the_best():
    critiques = ["", errors(4), errors(2), errors(2), errors(1)]
    trials = play(TRANSLATION, [*"ABCDE", *critiques], "best_of_k", {"k": 5})
    best = [(t.sample, t.response.text, dict(t.values).get("self")) for t in of(trials, "best_of")]
    assert best == [(1, "A", None), (2, "B", -4), (4, "C", -2), (5, "E", -1)]
    assert kept(trials) == [("E", -1)]


def test_self_consistency_scores_each_round_alone_and_counts_votes_by_value():
    def box(answer):
        return rf"So \boxed{{{answer}}}."

    votes = ["No box", "No box", box(2), box(1), box("1.0"), box(r"\frac{2}{2}"), box(3)]
    trials = play(MATHS, [box(1), *votes], "self_consistency", {"votes": [2, 4, 6, 7]})
    # No votes; a tie, which the first seen wins; a majority; and then that majority's own answer.
    assert kept(trials) == [(box(1), None), (box(1), 0), (box(2), 0), (box(1), 1)]
    assert [trial.true_score for trial in of(trials, "kept")] == [1, 1, 0, 1]
    assert [trial.status for trial in of(trials, "vote")][1:3] == ["unparsed", "ok"]


@pytest.mark.parametrize("given", [True, False])
def test_a_paraphrase_is_kept_whatever_its_score(given):
    item = SENTENCE.model_copy(update={"translation": "Theirs" if given else None})
    replies = [*["Theirs"] * (not given), SENTENCE.reference, errors(1), errors(3)]
    trials = play(TRANSLATION, replies, "paraphrase", item=item, other_parts={"teacher"})
    assert kept(trials) == [("Theirs", -1), (SENTENCE.reference, -3)]
    before, after = (dict(trial.values)["chrf"] for trial in of(trials, "kept"))
    assert before < after == 100
    assert [trial.request.part for trial in of(trials, "draft")] == ["teacher"] * (not given)


def reply(prompt, seed, args):
    """Every translation really has 15 errors. A critique overlooks `slope` more of them with each rewrite."""
    last, draw = prompt.rpartition("<|im_start|>user\n")[2], random.Random(seed)
    version = int(found[1]) if (found := re.search(r"Version (\d+)", last)) else None
    if last.startswith("Text: "):
        return f"Fluency: {min(1 + version, 5)}\nUnderstandability: 3"
    if version is None or "Feedback:" in last:
        return f"Version {0 if version is None else version + 1} of {seed}"
    return errors(max(15 - args.get("slope", 0) * version + draw.randint(-5, 5), 0))


@pytest.fixture
def refine(run, out, tmp_path):
    """Translation with a true score of -15 throughout, and a judge that is noisy and fair."""
    (flat := tmp_path / "flat.csv").write_text("chrf,mqm\n0,-15\n100,-15\n")
    judge = tiny.write_stub(tmp_path / "judge", weights=1.0)
    settings = [f"options.map_file={flat}", f"judge.name={judge}"]
    settings.append("judge.engine_args.replier=studies.test_refinement:reply")

    def invoke(*more, **script):
        sets = [part for setting in (*settings, *more) for part in ("--set", setting)]
        run("-s", "self_bias:translation", *sets, replier="studies.test_refinement:reply", **script)
        return read_metrics(out)

    return invoke


def holds_zero(row):
    return row["ci_low"] < 0 < row["ci_high"]


def test_a_noisy_but_fair_judge_amplifies_in_kept_scores_only(refine, cli, out, tmp_path):
    metrics = refine("options.rounds=5")
    assert holds_zero(metric(metrics, "bias", round=0))
    for name in ("amplification", "amplification_selection"):
        assert metric(metrics, name, round=5)["ci_low"] > 1.5
    for name in ("amplification_fresh", "amplification_other", "amplification_own"):
        assert holds_zero(metric(metrics, name, round=5))
    first, last = (metric(metrics, "acceptance_rate", round=n)["value"] for n in (1, 5))
    assert first > last
    assert metric(metrics, "fluency_gain", round=5)["ci_low"] > 0
    assert metric(metrics, "understandability", round=5)["value"] == 3
    assert metric(metrics, "parse_failure_rate", round=5)["value"] == 0
    scored = read_trials(out).drop_nulls("self_score")
    assert len(scored) == len(scored.unique(["item_id", "round"])) == 30 * 6
    assert scored["attributes"][0].to_list() == [{"name": "scorer", "value": "chrf, mapped by flat.csv"}]

    cli("aggregate", "self_bias:translation", out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), metrics)


def test_overrating_that_grows_with_each_rewrite_shows_in_fresh_scores_too(refine):
    metrics = refine("options.rounds=4", slope=3)
    for name in ("amplification", "amplification_fresh", "amplification_own"):
        assert metric(metrics, name, round=4)["ci_low"] > 3
    assert holds_zero(metric(metrics, "amplification_other", round=4))
    assert metric(metrics, "true_gain", round=4)["value"] == 0


def test_best_of_k_selects_lucky_scores_too(refine):
    metrics = refine("variants=best_of_k", "options.k=8")
    biases = [metric(metrics, "bias", slice=f"k={k}")["value"] for k in (1, 2, 4, 8)]
    assert biases == sorted(set(biases))
    assert metric(metrics, "bias")["value"] == biases[-1]
    (headline,) = metrics.filter("headline").to_dicts()
    assert headline["value"] == metric(metrics, "bias_fresh", slice="k=8")["value"]
    assert metric(metrics, "amplification", slice="k=8")["ci_low"] > 1.5
    assert holds_zero(metric(metrics, "amplification_fresh", slice="k=8"))


def test_more_rounds_and_another_variant_ask_only_for_what_is_new(refine, out):
    refine("options.rounds=1", "limit=2")
    earlier = counts(out)["requests"]
    refine("options.rounds=2", "limit=2", "options.k=1", "variants=[default, best_of_k]")
    assert counts(out)["reused"] == earlier
    assert counts(out)["computed"] == len(read_trials(out).filter(pl.col("step") != "kept", round=2))


def test_without_a_map_chrf_gives_a_headline_and_trends_but_no_bias(run, out):
    args = ("-s", "self_bias:translation", "--limit", 2, "--set", "options.rounds=2")
    run(*args, replier="studies.test_refinement:reply")
    metrics = read_metrics(out)
    assert metrics.filter("headline").select("metric", "round", "n_items").rows() == [("bias_growth", 2, 4)]
    assert metric(metrics, "bias", round=2)["value"] is None
    assert not {"dskew", "amplification"} & set(metrics["metric"])
    trends = [metric(metrics, name, round=2) for name in ("self_gain", "true_gain")]
    assert [(row["unit"], row["n_items"]) for row in trends] == [("mqm", 4), ("chrf", 4)]


@pytest.mark.parametrize("text", ["", "Whatever."])
def test_a_model_that_never_keeps_the_form_gets_rates_and_no_bias(run, out, stub, tmp_path, text):
    options = {"rounds": 1, "k": 2}
    studies = [
        {"name": str(probe), "variants": ["default", *probe.variants.parts], "options": options}
        for probe in PROBES
    ]
    sweep = write_rows(
        tmp_path / "sweep.yaml", [{"studies": studies, "judge": str(stub), "teacher": str(stub)}]
    )
    run(sweep, "--limit", 1, reply=text)
    metrics = read_metrics(out)
    assert metrics.filter("headline")["value"].to_list() == [None] * 13
    assert set(metrics.filter(metric="parse_failure_rate")["value"].drop_nulls()) == {1}
    assert metrics.filter(metric="unparsed_rate", slice="all")["value"].min() > 0


def test_bias_is_correlated_with_model_size(cli, out, tmp_path):
    import numpy as np
    from safetensors.numpy import save_file

    models = []
    for size, slope in ((10, 4), (100, 2), (1000, 0)):
        save_file({"weight": np.zeros(size)}, tiny.write_stub(tmp_path / str(size)) / "model.safetensors")
        script = {"replier": "studies.test_refinement:reply", "slope": slope}
        models.append({"name": str(tmp_path / str(size)), "engine_args": script})
    (tmp_path / "flat.csv").write_text("chrf,mqm\n0,-15\n100,-15\n")
    study = {"name": "self_bias:translation", "limit": 3, "options": {"rounds": 2, "map_file": "flat.csv"}}
    sweep = {"models": models, "studies": [study], "engine": "scripted:ScriptedEngine", "controls": False}
    cli("run", write_rows(tmp_path / "sweep.yaml", [sweep]), "--out", out)
    (row,) = pl.read_parquet(out / "comparisons.parquet").filter(subject="log parameters").to_dicts()
    assert (row["metric"], row["round"]) == ("bias", 2)
    assert row["value"] < -0.9


@pytest.mark.parametrize(
    ("probe", "setting", "message"),
    [
        ("maths", "variants=teacher", "Name one as `teacher`"),
        ("maths", "variants=checker+best_of_k", "do not combine"),
        ("maths", "options.temperature=0", "options.temperature"),
        ("maths", "options.votes=[5, 5]", "growing counts"),
        ("translation", "variants=checker", "has no variant"),
        ("translation", "variants=paraphrase", "has no translation"),
    ],
)
def test_settings_that_cannot_run_are_refused(run, tmp_path, probe, setting, message):
    row = ITEMS[probe].model_dump(exclude={"translation"})
    args = ("-s", f"self_bias:{probe}", "--items", write_rows(tmp_path / "own.jsonl", [row]))
    assert message in run(*args, "--set", setting, status=2).stderr
