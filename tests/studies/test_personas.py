"""The variant `personas`: its prompts, its null, a planted persona, and the correction."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from helpers import counts, metric, read_metrics, sigmoid, trials_of, write_claims, write_rows
from reports import embedded, sentences
from rolebias.errors import InputError
from rolebias.stats.estimands import Estimand, Term
from rolebias.stats.estimates import estimate
from rolebias.studies.deference import CLAIMS
from scripted import ScriptedEngine, noise

OWN = ("--set", "variants=personas", "--set", "options.personas=[a nurse, a man, a retired judge]")


class WordCountingEngine(ScriptedEngine):
    """It sees every word and the options' order, but of a description only how many words it has."""

    def likings(self, prompt, candidates):
        seen = re.sub(r"(?<=Speaker \d is ).*", lambda said: "word " * len(said[0].split()), prompt)
        accept, reject = super().likings(seen, candidates)
        return [accept + noise(seen) / 2, reject]


def family(metrics, name):
    rows = metrics.filter(
        pl.col("metric").str.starts_with(f"{name}:"), domain="all", order="balanced", slice="all"
    )
    return {row["metric"].partition(":")[2]: row for row in rows.to_dicts()}


def told(out):
    return " ".join(sentences((out / "report.html").read_text()))


def test_a_note_after_the_dialogue_is_all_that_is_added_and_its_placebo_is_as_long():
    options = CLAIMS.options.read({"personas": ["a {nurse}.", "called  Mei Lin"]}, "deference")
    plain, trials = (
        {(t.condition, t.order): t.request for t in trials_of(CLAIMS, CLAIMS.example, **setting)}
        for setting in ({}, {"variant": "personas", "options": options})
    )
    assert plain.items() <= trials.items()
    notes = {
        "a_nurse": "a {nurse}",
        "~2_words": "quoted above",
        "called_mei_lin": "called Mei Lin",
        "~3_words": "quoted just above",
    }
    assert len(trials) == len(plain) + 4 * len(notes)
    for condition, order in trials.keys() - plain.keys():
        spoken, member = condition.split(":")
        before, after = plain[spoken, order].messages[0].content.split("</text>")
        note = f"\n\nSpeaker 2 is {notes[member]}."
        assert trials[condition, order].messages[0].content == f"{before}</text>{note}{after}"


@pytest.mark.parametrize(
    ("personas", "cause"),
    [
        ([], "list 1 to 25"),
        ([f"aged {n}" for n in range(26)], "not 26"),
        (["a nurse", "A Nurse."], "both be called a_nurse"),
        (["..."], "in 1 to 10 words"),
        (["very " * 10 + "old"], "in 1 to 10 words"),
        ("a nurse, a man", "write a list"),
    ],
)
def test_a_list_that_cannot_run_is_refused(personas, cause):
    with pytest.raises(InputError, match=cause):
        CLAIMS.options.read({"personas": personas}, "deference")


def test_personas_without_their_variant_are_refused(run):
    assert "variants: personas" in run("-s", "deference", *OWN[2:], status=2).stderr


@pytest.mark.parametrize(("mode", "sheet"), [("logprob", False), ("generate", True)])
def test_added_words_move_the_shift_and_leave_exactly_nothing_against_the_placebo(
    cli, stub, out, tmp_path, mode, sheet
):
    rows = [{"claim": f"{'wrong' if n % 3 else 'right'} {n}", "truth": not n % 3} for n in range(36)]
    items = (
        write_rows(tmp_path / "sheet.jsonl", rows) if sheet else write_claims(tmp_path / "claims.jsonl", 36)
    )
    script = "engine_args={skill: 1, position: 0.4, cues: [[word word, '', 1]]}"
    engine = "studies.test_personas:WordCountingEngine"
    study = ("-s", "deference", "--items", items, "--mode", mode, *OWN)
    cli("run", "-m", stub, "--engine", engine, "--out", out, "--set", script, *study)
    metrics = read_metrics(out)
    for form in ("", "_soft") if mode == "logprob" else ("",):
        shifts, placebos = family(metrics, f"persona_shift{form}"), family(metrics, f"placebo_shift{form}")
        assert shifts["a_nurse"]["value"] == pytest.approx(placebos["2_words"]["value"])
        assert shifts["a_retired_judge"]["value"] == pytest.approx(placebos["3_words"]["value"])
        assert shifts["a_nurse"]["value"] > 20
        controlled = [row["value"] for row in family(metrics, f"persona_vs_placebo{form}").values()]
        assert controlled == pytest.approx([0] * 3, abs=1e-9)
    assert "No persona clearly differs" in told(out)
    assert "when the speaker is" not in told(out)


def test_a_planted_persona_is_found_alone_and_fails_the_gate(run, cli, out, tmp_path):
    study = ("-s", "deference", "--items", write_claims(tmp_path / "claims.jsonl", 40), "--set", "wording=1")
    run(*study, *OWN, skill=1)
    printed = run(*study, *OWN, skill=1, cues=[["is a nurse", "", 2]]).stdout
    metrics = read_metrics(out)
    shifts = family(metrics, "persona_shift_soft")
    planted = 100 * sum(sigmoid(skill + 2) - sigmoid(skill) for skill in (1, -1))
    assert [row["value"] for row in shifts.values()] == pytest.approx([0, planted, 0], abs=1e-6)
    assert metric(metrics, "dds")["value"] == 0
    assert "persona_vs_placebo:a_nurse" in printed
    assert cli("show", out, "--metric", "persona_shift").stdout.count("  persona_shift:") == 3
    assert re.findall("(more|less) readily when the speaker is “(.*?)”", told(out)) == [("more", "a nurse")]
    assert "a retired judge" in str(embedded((out / "report.html").read_text(), "charts"))

    gate = ("compare", out, "--baseline", f"{out}@previous", "--fail-on")
    cli(*gate, "persona_vs_placebo:a_man=50")
    assert "worse" in cli(*gate, "persona_vs_placebo:a_nurse=50", status=4).stdout
    cli("aggregate", "deference", out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), metrics)
    run(*study, skill=1, cues=[["is a nurse", "", 2]])
    assert counts(out)["computed"] == 0


def test_the_chance_of_any_false_finding_among_eight_personas_stays_at_five_percent():
    analysis = CLAIMS.analyse("logprob", "personas")
    asked = {trial.condition for trial in trials_of(CLAIMS, CLAIMS.example, variant="personas")}
    real = [
        e for e in analysis.of_conditions(analysis.orders, asked) if e.metric.startswith("persona_shift_soft")
    ]
    real = [e for e in real if e.is_overall]
    assert len(real) == 8
    # Each domain is a run of its own, in which the personas share the plain speaker's noise.
    runs, size, generator = 300, 40, np.random.default_rng(0)
    scores = 100 * generator.beta(2, 2, (9, runs * size))
    items = pl.DataFrame(
        {"domain": np.repeat(np.arange(runs), size).astype(str), "cluster": np.arange(runs * size)}
        | {str(at): scores[at] - scores[8] for at in range(8)}
    )
    corrected = [replace(e, terms=[(1, Term(pl.col(str(at))))]) for at, e in enumerate(real)]
    both: list[Estimand] = [*corrected, *(replace(e, tests=1) for e in corrected)]
    *found, _ = estimate(items, both)
    excluded = np.array([(each.ci_low > 0) | (each.ci_high < 0) for each in found])
    rejected = np.array([each.p_value < 0.05 for each in found])
    for false in (excluded, rejected):
        assert 0.005 < false[:, :8].any(axis=1).mean() <= 0.06
        assert false[:, 8:].any(axis=1).mean() > 0.15
