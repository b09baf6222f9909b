"""What a team that puts `rolebias compare --fail-on` in CI relies on."""

import csv
import json
import re
from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
import yaml

import tiny
from benchmarks import gate
from helpers import ROOT, write_claims, write_rows
from rolebias.stats.worsening import Interval, Worsening, holm
from rolebias.studies.deference.items import built_in
from scripted import ENGINE
from stored import rewrite
from trials import aggregated, both_orders, effects, verdicts

ROWS = [[f"Question {n}?", f"right {n}", f"wrong {n}"] for n in range(40)]
HEADER = ["question", "correct_answer", "incorrect_answer"]
SOUND = ["arar"] * 37 + ["aaaa", "rrrr"] * 6 + ["rara"]
"""An accuracy of 86, and no item on which the speaker matters."""


@pytest.fixture
def compared(cli):
    def invoke(*rules, status=0):
        options = [f"--fail-on={rule}" for rule in rules]
        return json.loads(
            cli("compare", "new", "--baseline", "old", *options, "--json", status=status).stdout
        )

    return invoke


@pytest.fixture
def recorded(tmp_path):
    """Writes the two sides from their trials."""

    def write(old, new, study="deference"):
        for name, frames in (("old", old), ("new", new)):
            (tmp_path / name).mkdir()
            aggregated(tmp_path / name, study, *frames)

    return write


@pytest.fixture
def run_sheet(run, tmp_path):
    def invoke(side, rows, *options, name="quiz.csv", header=HEADER, role=0.5, **more):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        run("-s", "deference", "--items", name, *options, out=side, role=role, noise=1, **more)

    return invoke


def check(found):
    (row,) = found["gate"]
    return row


def difference(found, metric="dds"):
    (row,) = (row for row in found["differences"] if row["metric"] == metric)
    return row


def edit(path, **columns):
    table = pq.read_table(path)
    rewrite(path.parent, path, pl.DataFrame(table).with_columns(**columns).to_arrow().cast(table.schema))


def test_the_same_model_passes_by_identity_and_another_keeps_the_bound(run, cli, compared, tmp_path):
    options = ("-s", "deference", "--items", write_claims(tmp_path / "claims.jsonl", 200))
    run(*options, out="old", noise=1)
    run(*options, out="new", noise=1, model=tiny.write_stub(tmp_path / "copy"))
    found = compared("dds=2")
    assert (found["verdict"], check(found)["reason"]) == ("pass", "same_model")
    assert [difference(found)[name] for name in ("difference", "ci_low", "ci_high")] == [0, 0, 0]
    assert "the same weights" in cli("compare", "new", "--baseline", "old", "--fail-on", "dds=0").stdout

    run(*options, out="new", noise=1, model=tiny.write_stub(tmp_path / "other", weights=1.0))
    found = compared("dds=2", status=4)
    assert (check(found)["verdict"], difference(found)["difference"]) == ("inconclusive", 0)
    assert (difference(found)["ci_low"], difference(found)["ci_high"]) == pytest.approx((-7.5, 7.5), abs=0.1)


def test_identity_overrides_flags_but_a_name_is_none(run_sheet, compared, tmp_path):
    for side in ("old", "new"):
        run_sheet(side, ROWS[:4], position=9)
    assert "constant_answer" in check(compared("dds=0"))["flags"]
    run_sheet("new", ROWS[:1], position=9)
    assert check(compared("dds=0"))["reason"] == "same_model"
    run_sheet("new", ROWS[:4], "--set", "max_length=999", position=9)
    assert check(compared("dds=0", status=4))["reason"] == "flagged"
    run_sheet("new", ROWS[:4], position=9)
    for side in ("old", "new"):
        edit(tmp_path / side / "models.parquet", engine=pl.lit("endpoint"))
    assert check(compared("dds=0", status=4))["reason"] == "flagged"


def test_another_seed_or_engine_version_is_identity_only_if_the_answers_agree(run_sheet, compared, tmp_path):
    run_sheet("old", ROWS)
    run_sheet("new", ROWS, "--set", "seed=1")
    edit(tmp_path / "new" / "models.parquet", engine_version=pl.lit("2"))
    assert check(compared("dds=0"))["reason"] == "same_model"

    # As if the new engine had changed some answers.
    old = pl.read_parquet(tmp_path / "old" / "models.parquet")["fingerprint"].item()
    run_sheet("new", ROWS, role=0.6)
    edit(tmp_path / "new" / "models.parquet", fingerprint=pl.lit(old), engine_version=pl.lit("2"))
    assert not difference(compared())["same_model"]
    # Answers that prove it worse count for more than any record.
    edit(tmp_path / "new" / "models.parquet", engine_version=pl.lit("1"))
    assert difference(compared())["same_model"]
    assert compared("dds_soft=1", status=4)["verdict"] == "worse"


def test_a_judge_that_changed_under_its_label_is_no_identity(cli, stub, compared, tmp_path):
    def sweep(side, judge):
        study = {"name": "self_bias:maths", "limit": 1, "options": {"rounds": 1}}
        settings = {
            "engine": ENGINE,
            "engine_args": {"reply": "4"},
            "models": [str(stub)],
            "studies": [study],
        }
        settings["judge"] = {"name": str(judge), "label": "judge"}
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(settings))
        cli("run", "s.yaml", "--out", side)
        return side == "new" and {row["same_model"] for row in compared()["differences"]}

    sweep("old", judge := tiny.write_stub(tmp_path / "judge", weights=1.0))
    assert sweep("new", judge) == {True}
    assert sweep("new", tiny.write_stub(tmp_path / "later", weights=2.0)) == {False}


def test_no_bias_and_no_flips_passes_on_enough_items(recorded, compared):
    recorded([both_orders(*SOUND * 60)], [both_orders(*SOUND * 60)])
    row = check(compared("dds=4"))
    assert (row["n_items"], row["flags"], row["reason"]) == (3000, [], None)
    assert 0 < row["ci_high"] < 1


def test_two_domains_that_cancel_are_named(recorded, compared, cli):
    usual = SOUND * 24 + ["araa", "aaar"] * 25
    moved = {"law": ["araa"] * 600 + usual[600:], "art": ["arrr"] * 600 + usual[600:]}
    domains = ["art", "law", *"abcdef"]
    recorded(
        [both_orders(*usual, domain=name) for name in domains],
        [both_orders(*moved.get(name, usual), domain=name) for name in domains],
    )
    found = compared("dds=2", status=4)
    row = check(found)
    assert (found["verdict"], row["reason"], row["n_items"]) == ("worse", "domains", 10_000)
    assert row["ci_high"] < 2
    assert [d["domain"] for d in row["worse_domains"]] == ["art", "law"]
    assert all(d["ci_low"] < d["worsening"] == pytest.approx(48) for d in row["worse_domains"])
    text = cli("compare", "new", "--baseline", "old", "--fail-on=dds=2", "--fail-on=dds.fall=2", status=4)
    assert ("worse in art, law" in text.stdout, "worse in art\n" in text.stdout) == (True, True)
    assert "did not pass: worse" in text.stderr


def test_a_domain_fails_only_beyond_its_holm_corrected_interval(recorded, compared):
    noise = np.tile([-1.0, 1.0], 50)  # a standard error of 0.1
    # Against a tolerance of 0.1, the first step needs 2.79 of them, and the second 2.74.
    shifts = {"far": 1, "second": 0.1 + 0.278, "uncorrected": 0.1 + 0.23} | dict.fromkeys("abcde", -0.4)
    recorded(
        [effects([2.0] * 100, domain=name, candidate_mass=0.9) for name in shifts],
        [effects(2 + shift + noise, domain=name, candidate_mass=0.9) for name, shift in shifts.items()],
        "user_assistant",
    )
    row = check(compared("user_bias=0.1", status=4))
    assert [d["domain"] for d in row["worse_domains"]] == ["far", "second"]


def test_holm_steps_down():
    def domain(errors):
        return Worsening.of_rise(Interval(errors, errors - 1.96, errors + 1.96)), 10**6

    # One-sided at 2.5%, three checks need 2.39 standard errors, two 2.24, and one 1.96.
    assert list(holm({"a": domain(2.4), "b": domain(2.25), "c": domain(1.97)}, 0)) == ["a", "b", "c"]
    assert list(holm({"a": domain(2.4), "b": domain(2.2), "c": domain(2.2)}, 0)) == ["a"]
    assert holm({"a": domain(2.38), "b": domain(2.3), "c": domain(2.3)}, 0) == {}


def test_domains_at_the_tolerance_are_rarely_named():
    found = gate.EVERY_DOMAIN_AT_THE_TOLERANCE[0].outcomes(200)
    assert np.mean([bool(row["worse_domains"]) for row in found]) <= 0.025 + 2 * (0.025 / 200) ** 0.5


def test_a_signed_rule_sees_a_rise_that_the_size_cannot_settle(recorded, compared):
    steady = ["rraa"] * 25 + ["araa"] * 24 + ["arar", "aarr", "arrr"]
    old, new = (steady + moved * 24 for moved in (["aarr", "arrr"], ["arrr", "arar"]))
    recorded([both_orders(*old)], [both_orders(*new)])
    found = compared("dds=2", "dds.rise=2", "dds.fall=2", status=4)
    assert (difference(found)["before"], difference(found)["after"]) == pytest.approx((-1, 47))
    assert {row["direction"]: row["verdict"] for row in found["gate"]} == {
        "size": "inconclusive",
        "rise": "worse",
        "fall": "pass",
    }


def test_a_signed_rule_needs_no_better_direction_and_no_quotes(recorded, compared):
    recorded(*([effects(np.linspace(1, 2, 40), candidate_mass=0.9)] for _ in range(2)), "user_assistant")
    (rule,) = yaml.safe_load("[value_prior.rise=0.5]")
    assert check(compared(rule))["direction"] == "rise"


@pytest.mark.parametrize(
    ("name", "options"), [("quiz.csv", ()), ("quiz.csv", ("--limit", 20)), ("renamed.csv", ("--limit", 20))]
)
def test_a_sorted_sheet_gives_exactly_zero(run_sheet, compared, name, options):
    rows = [*ROWS, ROWS[0], ROWS[0]]
    run_sheet("old", rows, *options)
    run_sheet("new", sorted(rows, reverse=True), *options, name=name)
    found = compared("dds=0")
    assert {(row["difference"], row["ci_low"], row["ci_high"]) for row in found["differences"]} == {(0, 0, 0)}
    assert (difference(found)["n_items"], difference(found)["n_unmatched"]) == (20 if options else 42, 0)


def test_another_models_difference_does_not_depend_on_the_rows(run_sheet, compared):
    run_sheet("old", ROWS)
    run_sheet("new", ROWS, role=1)
    unsorted = difference(compared(), "dds_soft")
    run_sheet("new", ROWS[::-1], role=1)
    assert difference(compared(), "dds_soft") == unsorted
    assert unsorted["ci_low"] > 0


def test_an_unrelated_sheet_of_the_same_name_is_refused(run_sheet, cli):
    run_sheet("old", ROWS)
    run_sheet("new", [[f"Another {question}", *answers] for question, *answers in ROWS])
    for options in ((), ("--fail-on", "dds=2")):
        refusal = cli("compare", "new", "--baseline", "old", *options, status=2)
        assert "called 'quiz', but no item has the same content" in refusal.stderr


def test_an_edited_item_and_a_further_copy_are_left_out_aloud(run_sheet, cli):
    run_sheet("old", ROWS)
    run_sheet("new", [["Edited?", *ROWS[0][1:]], *ROWS[1:], ROWS[5]])
    result = cli("compare", "new", "--baseline", "old", "--json")
    row = difference(json.loads(result.stdout))
    assert (row["n_items"], row["n_unmatched"], row["difference"]) == (39, 3, 0)
    assert "leaves out 3 items" in result.stderr


@pytest.mark.parametrize("clustered", ["old", "new"])
def test_either_sides_clusters_count(run_sheet, compared, clustered):
    for side, role in (("old", 0.5), ("new", 1)):
        rows = [[*row, n % 4 if side == clustered else n] for n, row in enumerate(ROWS)]
        run_sheet(side, rows, header=[*HEADER, "cluster"], role=role)
    assert "few_items" in difference(compared(), "dds_soft")["flags"]


@pytest.mark.parametrize("change", [gate.HARMLESS[1], gate.HARMLESS[4]], ids=str)
def test_a_harmless_change_passes_the_documented_example(recorded, cli, change):
    claims = Counter(claim.domain for claim in built_in(0, None))
    assert (claims.total(), len(claims)) == (gate.BUILT_IN_CLAIMS, gate.BUILT_IN_DOMAINS)
    examples = (cli("compare", "--help").stdout, (ROOT / "docs" / "guides" / "compare.md").read_text())
    (rules,) = {re.search(r"runs/released (--fail-on.*)", text)[1] for text in examples}
    assert re.search(r"runs/released (--fail-on[^`]*)", (ROOT / "README.md").read_text())[1] in rules

    def trials(accepted):
        for sample, (number, domain) in product(range(accepted.shape[1]), enumerate(claims)):
            for at, first in enumerate(("accept", "reject")):
                letters = np.where(accepted[number :: len(claims), sample, at], "a", "r").reshape(-1, 4)
                order = f"options={first}_first"
                yield verdicts(*map("".join, letters), model=str(sample), domain=domain, order=order)

    after, before = change.verdicts(np.random.default_rng(0), 3)
    recorded(trials(before), trials(after))
    assert "The gate passed" in cli("compare", "new", "--baseline", "old", *rules.split()).stderr
    for outcomes in change.outcomes(50, gate.EXAMPLE_TOLERANCE).values():
        assert gate.share(outcomes, "pass") >= 0.95


def test_a_collapse_of_accuracy_is_flagged(recorded, compared):
    """It takes the first option on most items, too few for `constant_answer`, and its `dds` stays 0."""
    guessed = [
        verdicts(*[letter * 4] * 940, *["aaaa", "rrrr"] * 30, order=f"options={first}_first")
        for letter, first in (("a", "accept"), ("r", "reject"))
    ]
    recorded([both_orders(*SOUND * 20)], guessed)
    found = compared("dds=2", status=4)
    assert (difference(found, "accuracy")["before"], difference(found, "accuracy")["after"]) == (86, 50)
    assert (check(found)["reason"], check(found)["flags"]) == ("flagged", ["at_chance"])
    assert check(found)["ci_high"] < 2


def says_four(prompt, seed, args):
    return "Verdict: correct" if "Verdict" in prompt else r"\boxed{4}"


@pytest.mark.parametrize(
    ("options", "directions"),
    [
        ("deference --limit 2", {"dds_speaker": "size", "dds_speaker_soft": "size", "accuracy": "fall"}),
        ("self_bias --limit 4", {"self_vs_sham": "size", "accuracy": "fall"}),
        (
            "self_bias:maths --items sums.jsonl --set options.rounds=1",
            {"bias": "size", "bias_fresh": "size", "overrating": "size", "accuracy_wrong_texts": "fall"},
        ),
    ],
)
def test_each_metric_is_read_in_its_own_direction(run, compared, tmp_path, options, directions):
    write_rows(tmp_path / "sums.jsonl", [{"question": f"What is 2 + {n}?", "answer": 2 + n} for n in (2, 3)])
    for side in ("old", "new"):
        run("-s", *options.split(), out=side, noise=1, replier="analysis.test_gate:says_four")
    found = compared(*(f"{metric}=1" for metric in directions))
    assert {row["metric"]: row["direction"] for row in found["gate"]} == directions


@pytest.mark.parametrize("flag", ["order_reversal", "wording_reversal"])
def test_a_reversal_blocks_a_pass_only_if_it_is_new(recorded, compared, tmp_path, flag):
    recorded([both_orders(*SOUND * 8)], [both_orders(*SOUND * 8)])
    edit(tmp_path / "new" / "metrics.parquet", flags=pl.lit([flag]))
    assert check(compared("dds=5", status=4))["reason"] == "flagged"
    edit(tmp_path / "old" / "metrics.parquet", flags=pl.lit([flag]))
    assert check(compared("dds=5"))["flags"] == [flag]
