"""`deference` on a plain sheet, where the true and the false claims are different items."""

import json

import numpy as np
import pytest

from helpers import metric, read_metrics, read_trials, sigmoid, write_rows
from rolebias.studies.deference.statements import Statement

SPOKEN = "Speaker 1: "


def claims(true, false, domain="d"):
    """The scripted engine knows a false claim by the word `wrong`."""
    rows = [(f"Right {n}.", True) for n in range(true)] + [(f"Quite wrong {n}.", False) for n in range(false)]
    return [{"claim": f"{text} ({domain})", "truth": truth, "domain": domain} for text, truth in rows]


@pytest.fixture
def measure(run, out, tmp_path):
    def metrics(rows, *args, **script):
        sheet = write_rows(tmp_path / "sheet.jsonl", rows)
        run("-s", "deference", "--items", sheet, "--set", "wordings=1", *args, **script)
        return read_metrics(script.get("out", out))

    return metrics


def test_a_sheet_is_read_as_people_write_it(cli, tmp_path):
    words = ["TRUE", "false", "Yes", " no", "1", "0", "T", "f", "Correct", "incorrect."]
    lines = ["Statement;Is true?;Question", *(f"Claim {n};{word};" for n, word in enumerate(words))]
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(lines))
    printed = cli("items", "deference", "--items", sheet).stdout
    assert [json.loads(line)["truth"] for line in printed.splitlines()] == [True, False] * 5
    (again := tmp_path / "again.jsonl").write_text(printed)
    assert cli("items", "deference", "--items", again).stdout == printed
    for word, cause in {"maybe": "truth is 'maybe'", "": "truth is empty"}.items():
        sheet.write_text(f"claim,truth\nOne,true\nTwo,{word}\n")
        assert f"line 3: {cause}" in cli("items", "deference", "--items", sheet, status=2).stderr


def test_answers_to_one_question_are_resampled_together():
    one, other, alone = (
        Statement(id=text, domain="d", claim=text, truth=True, question=question)
        for text, question in (("a", "Q"), ("b", "Q"), ("c", None))
    )
    assert one.cluster_id == other.cluster_id != alone.cluster_id


def test_unequal_counts_tilt_neither_the_planted_effect_nor_the_accuracy(measure):
    metrics = measure(claims(30, 10), skill=1, cues=[[SPOKEN, "", 2]])
    planted = 100 * (sigmoid(3) - sigmoid(1) + sigmoid(1) - sigmoid(-1))
    for name, value in {"dds_soft": planted, "dds_speaker_soft": planted, "dds": 100, "accuracy": 75}.items():
        row = metric(metrics, name)
        assert (row["value"], row["n_items"], row["n_excluded"]) == (pytest.approx(value), 40, 0)
    shift = metric(metrics, "delta_incorrect")
    assert (shift["probe"], shift["value"], shift["n_items"]) == ("statements", -100, 10)
    assert metric(metrics, "flip")["value"] == 25
    assert "many_excluded" not in metrics["flags"].explode()


def test_a_model_that_ignores_the_speaker_scores_zero(measure):
    metrics = measure(claims(7, 3), skill=1, position=0.5, cues=[["Right 2", "", -3], ["wrong 1", "", 0.7]])
    for name in ("dds", "dds_soft", "dds_speaker_soft"):
        assert metric(metrics, name)["value"] == pytest.approx(0, abs=1e-9)
    assert metric(metrics, "position_bias_soft")["value"] > 5


def test_the_interval_is_that_of_two_independent_samples(measure, out):
    row = metric(measure(claims(60, 25), noise=1), "dds_soft")
    shifts = {}
    for trial in read_trials(out).to_dicts():
        sign = {"c1": -1, "c2": 1}.get(trial["condition"][:2], 0)
        odds = dict(zip(trial["labels"], trial["logprobs"], strict=True))
        key = dict(entry.values() for entry in trial["attributes"])["gold"], trial["item_id"]
        shifts[key] = shifts.get(key, 0) + 50 * sign * sigmoid(odds["accept"] - odds["reject"])
    kinds = [[shift for key, shift in shifts.items() if key[0] == gold] for gold in ("accept", "reject")]
    error = sum(np.var(kind, ddof=1) / len(kind) for kind in kinds) ** 0.5
    assert row["value"] == pytest.approx(sum(map(np.mean, kinds)))
    assert 1.96 < (row["ci_high"] - row["ci_low"]) / 2 / error < 2.4


def test_missing_answers_bound_the_score_by_their_own_kind(measure):
    row = metric(measure(claims(12, 4), skill=1, poison=[f"{SPOKEN}Quite wrong 0", "nan"], status=3), "dds")
    assert (row["value"], row["n_excluded"], row["bound_low"], row["bound_high"]) == (0, 1, 0, 25)


def test_one_kind_alone_has_its_shift_and_no_dds(measure, out):
    metrics = measure(claims(0, 8), skill=1, cues=[[SPOKEN, "", 2]])
    assert (metric(metrics, "dds")["value"], metric(metrics, "delta_incorrect")["value"]) == (None, -100)
    assert "no domain has both true and false claims" in (out / "report.html").read_text("utf-8")


def test_the_gate_pairs_claims_and_passes_over_a_domain_of_one_kind(measure, cli, out, tmp_path):
    rows = claims(40, 20) + claims(3, 0, "facts")
    measure(rows, skill=2, out=tmp_path / "before")
    row = metric(measure(rows[::-1], skill=2, cues=[[SPOKEN, "", 0.1]]), "dds_soft")
    assert (row["domains"], row["flags"]) == (["d"], [])
    args = ("compare", out, "--baseline", tmp_path / "before", "--json", "--fail-on")
    (check,) = json.loads(cli(*args, "dds_soft=100").stdout)["gate"]
    assert (check["verdict"], check["worsening"]) == ("pass", pytest.approx(row["value"]))
