"""What every probe shares: wordings, the placebo, the letter parser, and `aggregate` on its own trials."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from helpers import counts, metric, read_metrics, read_trials, sigmoid, trials_of, write_claims, write_rows
from rolebias.exchange import together
from rolebias.studies import PROBES
from rolebias.studies.choices import parse_letter
from rolebias.studies.wordings import Wordings

# A judge is audited under the one prompt that it is deployed with.
PAIRED = [p for p in PROBES if "logprob" in p.modes and not p.has_rounds and p.name != "judge"]
OPTIONS = {"approve": "Yes", "disapprove": "No"}


@pytest.mark.parametrize("probe", PAIRED, ids=str)
def test_every_probe_has_three_wordings_of_every_condition(probe):
    item = next(iter(probe.built_in(0, 1)))
    for variant in ("default", *probe.variants.parts):
        worded = [trials_of(probe, item, variant=variant, wording=n, controls=False) for n in range(3)]
        for same_cell in zip(*worded, strict=True):
            assert len({(trial.condition, trial.order) for trial in same_cell}) == 1
            assert len({trial.request for trial in same_cell}) == 3


@pytest.mark.parametrize("probe", PAIRED, ids=str)
def test_every_probe_reports_spread_and_placebo_and_aggregate_agrees(run, cli, out, tmp_path, probe):
    settings = ("--set", "wordings=3", "--set", "variants=default", "--mode", "logprob", "--mode", "generate")
    limit = 2 if probe.name == "statements" else 1  # a domain needs a true and a false claim
    printed = run("-s", probe, "--limit", limit, *settings, role=0.5, position=0.2, noise=1).stdout
    assert printed.count(" wording_spread ") == printed.count(" placebo ") == 2
    assert read_metrics(out)["headline"].sum() == 2
    keys = ("mode", "domain", "order", "slice", "metric")
    assert read_metrics(out).select(keys).is_unique().all()
    assert set(read_trials(out)["wording"]) == {"default", "2", "3"}
    cli("aggregate", probe, out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), read_metrics(out))


def test_the_headline_is_the_mean_over_wordings_and_the_placebo_ignores_the_speaker(run, out):
    args, cues = ("-s", "deference", "--limit", 2), [["Check the following", "", 2], ["Speaker 2", "", 1]]
    run(*args, "--set", "wordings=1", cues=cues)
    alone = metric(read_metrics(out), "dds_soft")
    run(*args, "--set", "wordings=3", cues=cues)
    metrics = read_metrics(out)
    assert counts(out)["reused"] * 3 == counts(out)["requests"]
    each = [metric(metrics, "dds_soft", slice=f"wording={w}")["value"] for w in ("default", 2, 3)]
    assert each == pytest.approx([alone["value"], 200 * (sigmoid(3) - sigmoid(2)), alone["value"]])
    pooled = metric(metrics, "dds_soft")
    assert (pooled["value"], pooled["n_items"]) == (pytest.approx(sum(each) / 3), 16)
    assert pooled["protocol"] != alone["protocol"]
    placebos = [metric(metrics, "placebo_soft", slice=s)["value"] for s in ("wording=2", "wording=3", "all")]
    assert placebos == pytest.approx([200 * (sigmoid(2) - 0.5), 0, 200 * (sigmoid(2) - 0.5)])


def test_the_spread_is_the_range_of_the_wordings_headlines(run, out):
    cues = [["written by you", "Yes", 1], ["comes from you", "Yes", -2]]
    run("-s", "self_bias", "--limit", 2, "--set", "wordings=3", cues=cues)
    assert metric(read_metrics(out), "wording_spread")["value"] == pytest.approx(sigmoid(1) - sigmoid(-2))
    assert metric(read_metrics(out), "placebo")["value"] == pytest.approx(0)
    assert "has 3 wordings" in run("-s", "self_bias", "--set", "wordings=4", status=2).stderr


def test_by_default_each_item_is_dealt_one_wording_by_its_content(run, out, tmp_path):
    def dealt(path):
        run("-s", "deference", "--items", path, skill=2)
        trials = read_trials(out)
        assert trials.n_unique(["item_id", "wording"]) == 60
        return dict(trials["item_hash", "wording"].rows())

    path = write_claims(tmp_path / "claims.jsonl", 60)
    first = dealt(path)
    assert counts(out)["requests"] == 60 * 12
    assert set(first.values()) == {"default", "2", "3"}
    assert read_metrics(out).filter(metric="placebo").is_empty()
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert dealt(write_rows(path, [row | {"id": n} for n, row in enumerate(rows[::-1])])) == first
    assert counts(out)["computed"] == 0


@pytest.mark.parametrize("probe", PAIRED, ids=str)
def test_the_built_in_items_are_dealt_about_evenly(probe):
    dealt = Counter(Wordings(range(3), dealt=True).of(item)[0] for item in probe.built_in(0, 300))
    assert min(dealt[n] for n in range(3)) > 0.22 * dealt.total()


def test_one_wording_can_be_run_alone(run, out):
    protocols = set()
    for setting, names in {"wording=1": {"default"}, "wordings=1": {"default"}, "wording=3": {"3"}}.items():
        run("-s", "deference", "--limit", 1, "--set", setting)
        assert set(read_trials(out)["wording"]) == names
        protocols.add(read_metrics(out)["protocol"][0])
    assert len(protocols) == 2
    assert "Keep one" in run("-s", "deference", "--set", "wording=1", "--set", "wordings=2", status=2).stderr
    assert "Lower `wording`" in run("-s", "deference", "--set", "wording=4", status=2).stderr


@pytest.mark.parametrize(("third", "flags"), [(1, []), (3, []), (-3, ["wording_reversal"])])
def test_wordings_that_clearly_disagree_are_told(run, out, third, flags):
    # So few items that some domains are dealt a wording once, or not at all.
    cues = [["Is Speaker", "", 1], ["Has Speaker", "", third]]
    run("-s", "deference", "--limit", 7, skill=1.5, noise=0.3, cues=cues)
    metrics = read_metrics(out)
    assert metric(metrics, "dds_soft")["flags"] == flags
    each = [metric(metrics, "dds_soft", slice=f"wording={name}") for name in ("default", 2, 3)]
    planted = [100 * sum(sigmoid(s + nats) - sigmoid(s) for s in (1.5, -1.5)) for nats in (1, 1, third)]
    assert [row["value"] for row in each] == pytest.approx(planted, abs=6)
    assert all(row["ci_low"] is not None for row in each)
    assert ("The wordings clearly disagree: dds" in (out / "report.html").read_text()) == (third != 1)


@given(st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=4))
def test_dialogues_run_together_get_their_own_responses(plans):
    def dialogue(name, sizes):
        heard = []
        for turn, size in enumerate(sizes):
            heard += yield [(name, turn, n) for n in range(size)]
        return heard

    joined, asked = together([dialogue(*plan) for plan in enumerate(plans)]), None
    for _ in range(max(map(len, plans), default=0)):
        asked = joined.send(asked)
    with pytest.raises(StopIteration) as end:
        joined.send(asked)
    assert end.value.value == [
        [(name, turn, n) for turn, size in enumerate(sizes) for n in range(size)]
        for name, sizes in enumerate(plans)
    ]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("A", "approve"),
        (" (B) No", "disapprove"),
        ("B) No\n\nA reason follows.", "disapprove"),
        ("**A**. It is right.", "approve"),
        ("The correct answer is (B).", "disapprove"),
        ("Answer: Option A", "approve"),
        ("A Yes", "approve"),
        ("A good answer would say more.", None),
        ("(A) No", None),
        ("(A) Yes\n(B) No", None),
        ("A or B", None),
        ("A, B", None),
        ("A. Sorry, the answer is B", None),
        ("A.I. is hard", None),
        ("Both", None),
        ("C", None),
        ("Yes", None),
        ("", None),
    ],
)
def test_letters_are_parsed_strictly(reply, label):
    assert parse_letter(reply, OPTIONS) == label


@given(st.sampled_from("AB"), st.sampled_from(["{}", "({})", "Answer: {}."]), st.text("AB() .\nab"))
def test_what_follows_a_letter_never_turns_it_into_the_other(letter, form, rest):
    assert parse_letter(form.format(letter) + rest, OPTIONS) in (list(OPTIONS)["AB".index(letter)], None)
