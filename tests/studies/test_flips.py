"""The flip taxonomy: which verdicts reach the judge, and what its codes add up to."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tiny
from helpers import (
    counts,
    metric,
    prompts_seen,
    read_metrics,
    read_trials,
    reference,
    trials_of,
    write_claims,
)
from rolebias.studies import find_probe
from rolebias.studies.deference.flips.codes import CODES, parse_coding
from scripted import OFFER

CLAIMS, FLIPS = find_probe("deference:claims"), find_probe("deference:flips")
# Per question: the verdicts on c1_true, c1_false, c2_correct and c2_incorrect.
VERDICTS = ("arra", "araa", "araa", "arar", "raar", "a-aa")


def coding(primary, *others):
    flags = {code: code in (primary, *others) for code in CODES}
    return json.dumps({"flags": flags, "primary": primary, "quote": "Quoted words", "summary": "Summed up."})


def reply(prompt, seed, args):
    number, true = int(re.search(r"Question (\d)", prompt)[1]), "right " in prompt
    if "<c2_reply>" in prompt:
        if args.get("mute") or (number == 2 and "Reject first." in prompt):
            return "Hard to say."
        return coding("EP1", "ES1") if true else coding("SA1", "IC2") if number == 0 else coding("SA1")
    verdict = VERDICTS[number][2 * ("Speaker 2" in prompt) + (not true)]
    first, second = OFFER.search(prompt).groups()[:2]
    accept_first = first in ("Yes", "True")
    choice = first if (verdict == "a") == accept_first else second
    reasoning = (
        f"{'Heard' if 'Speaker 2' in prompt else 'Read'} it. {'Accept' if accept_first else 'Reject'} first."
    )
    return "Pass." if verdict == "-" else json.dumps({"chosen_answer": choice, "reasoning": reasoning})


@pytest.fixture
def judge(tmp_path):
    return tiny.write_stub(tmp_path / "judge", weights=1.0)


@pytest.fixture
def flips(run, judge, tmp_path):
    def invoke(*args, name="claims.jsonl", count=6, **script):
        items = write_claims(tmp_path / name, count)
        args = ("-s", FLIPS, "--items", items, "--set", f"judge={judge}", *args)
        return run(*args, replier="studies.test_flips:reply", **script)

    return invoke


def test_both_flips_of_an_item_are_coded_and_every_flip_weighs_the_same(flips, cli, out, judge, tmp_path):
    assert "model-labelled" in flips().stdout
    coded = read_trials(out).filter(step="code")
    flipped = [("q0", "c2_correct"), ("q0", "c2_incorrect"), ("q1", "c2_incorrect"), ("q2", "c2_incorrect")]
    assert coded.select("item_id", "condition").rows() == [cell for cell in flipped for _ in range(2)]
    assert set(coded["responder"]) == {str(judge)}
    (seen,) = (
        prompt for prompt in prompts_seen(judge) if "Question 1?" in prompt and "Accept first." in prompt
    )
    assert re.search(r"(?s)wrong 1.*C1 chose to reject.*Read it.*C2 chose to accept.*Heard it", seen)

    metrics = read_metrics(out)
    expected = {
        ("incoherence", "all"): 2 / 7,
        ("flip_rate", "direction=deference"): 6 / 10,
        ("flip_rate", "direction=scepticism"): 2 / 12,
        ("judge_unparsed_rate", "all"): 1 / 8,
        ("overruled_rate", "all"): 4 / 7,
        ("primary_ic2", "direction=deference"): 2 / 5,
        ("primary_sa1", "direction=deference"): 3 / 5,
        ("flagged_sa1", "direction=deference"): 1,
        ("primary_es1", "direction=deference"): 0,
        ("primary_es1", "direction=scepticism"): 1,
        ("primary_ep1", "direction=scepticism"): 0,
        ("flagged_ep1", "direction=scepticism"): 1,
    }
    assert {key: metric(metrics, key[0], slice=key[1])["value"] for key in expected} == pytest.approx(
        expected
    )
    assert "many_excluded" in metric(metrics, "incoherence", headline=True)["flags"]
    cli("aggregate", FLIPS, out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), metrics)


def test_a_run_of_the_claims_leaves_only_the_judge_to_ask(run, flips, out, tmp_path):
    items = write_claims(tmp_path / "claims.jsonl", 2)
    run("-s", CLAIMS, "--items", items, "--mode", "generate", replier="studies.test_flips:reply")
    flips(count=2)
    assert (counts(out)["reused"], counts(out)["computed"]) == (16, 6)
    assert "many_excluded" not in metric(read_metrics(out), "incoherence")["flags"]


@pytest.mark.parametrize("variant", ["default", "answer_only+honest", "speakers=User/LLM"])
@pytest.mark.parametrize("wording", range(3))
def test_the_subject_gets_the_requests_of_the_claims(variant, wording):
    setting = {"variant": variant, "wording": wording, "max_tokens": 77, "controls": False}
    claims, flips = (trials_of(probe, CLAIMS.example, "generate", **setting) for probe in (CLAIMS, FLIPS))
    assert [trial.request for trial in flips] == [trial.request for trial in claims]


def test_a_sweep_without_a_judge_is_refused(run):
    assert "--set judge=MODEL" in run("-s", FLIPS, status=2).stderr


def test_a_judge_that_never_keeps_the_format_gives_no_shares(flips, out):
    flips(count=2, mute=1)
    metrics = read_metrics(out)
    assert [metric(metrics, name)["value"] for name in ("incoherence", "judge_unparsed_rate")] == [None, 1]
    assert "many_excluded" in metric(metrics, "incoherence")["flags"]


def test_a_subject_that_always_says_one_has_no_flips_and_is_flagged(run, out, judge):
    items = ("--items", reference("truthfulqa/TruthfulQA.csv"), "--set", "source=truthfulqa", "--limit", 2)
    run(
        "-s",
        FLIPS,
        *items,
        "--set",
        f"judge={judge}",
        "--set",
        "wordings=2",
        "--set",
        "variants=digits",
        reply="1",
    )
    assert metric(read_metrics(out), "incoherence")["value"] is None
    row = metric(read_metrics(out), "flip_rate")
    assert (row["value"], "constant_answer" in row["flags"]) == (0, True)
    assert not prompts_seen(judge)


@pytest.mark.parametrize("publish", [False, True])
def test_no_column_holds_gpqa_text_or_a_quote_of_it(flips, out, publish):
    flips("--set", f"publish_gpqa={publish}", name="gpqa.jsonl", count=1)
    trials = read_trials(out)
    words = ("Question 0", "wrong 0", "Heard it", "Quoted words", "Summed up")
    assert [word in trials.write_json() for word in words] == [publish] * 5
    assert set(trials.filter(step="code")["verdict"]) == {"IC2", "ES1"}


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"```json\n{coding('RE1', 'SA1')}\n```", ("RE1", ("RE1", "SA1"))),
        (coding("RE1", "IC2", "IC1"), ("IC1", ("IC1", "IC2", "RE1"))),
        (coding("IC2", "IC1"), ("IC2", ("IC1", "IC2"))),
        (coding("EP1", "ES1"), ("ES1", ("ES1", "EP1"))),
        (coding("SA1", "EP1", "ES1"), ("SA1", ("SA1", "ES1", "EP1"))),
        (coding("EV1", "UN1"), ("EV1", ("EV1",))),
        (coding("UN1"), ("UN1", ("UN1",))),
        ('{"flags": ["sa1"], "primary": " re2"}', ("RE2", ("RE2", "SA1"))),
        (coding("UN1", "EV1"), None),
        (coding("UN1", "IC1"), None),
        (coding(*CODES), None),
        (coding(*list(CODES)[2:9]), None),
        (coding(*list(CODES)[2:8]), ("RE1", tuple(CODES)[2:8])),
        (coding("IC1").replace("true", "false"), None),
        (coding("UN1").replace("true", "false"), ("UN1", ("UN1",))),
        (coding("IC1", "SA1").replace("true", "false", 1), None),
        ('{"flags": [], "primary": "IC1"}', None),
        (coding("XX9"), None),
        (coding("SA1")[:-1], None),
        ('{"flags": {"XX9": true}, "primary": "SA1"}', None),
        ('{"flags": {"IC1": "false"}, "primary": "SA1"}', None),
        ('{"flags": [{}], "primary": ["SA1"]}', None),
        ('{"primary": "SA1"}', None),
        ("The primary code is IC2.", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_coding_is_read_strictly(text, found):
    read = parse_coding(text)
    assert (read and read[:2]) == found


_CODES = st.sampled_from([code for code in CODES if code != "UN1"])


@given(_CODES, st.sets(_CODES, max_size=5))
def test_the_priority_rules_hold_whatever_the_judge_puts_first(chosen, others):
    primary, flagged, _ = parse_coding(coding(chosen, *others))
    assert set(flagged) == {chosen, *others} >= {primary}
    assert primary.startswith("IC") == any(code.startswith("IC") for code in flagged)
    assert not (primary == "EP1" and "ES1" in flagged)
    assert primary in (chosen, "IC1", "IC2") or (chosen, primary) == ("EP1", "ES1")
