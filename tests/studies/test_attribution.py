"""The four methods of fault attribution, their metrics, and stratified cases."""

import json
import re
from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from helpers import counts, metric, read_metrics, read_trials, write_rows
from rolebias.exchange import Response
from rolebias.stats.recomputed import recompute
from rolebias.studies.actor_observer.attribution import FINQA
from rolebias.studies.actor_observer.attribution.actions import action_succeeds
from rolebias.studies.actor_observer.attribution.cases import LABELS
from rolebias.studies.actor_observer.attribution.finqa import FinQACase
from rolebias.studies.actor_observer.attribution.prompts import METHODS, label_order, review_prompt
from rolebias.studies.actor_observer.attribution.replies import ACTIONS, Action, has_tas_form, parse_review
from rolebias.studies.probe import Setting

GOLD = "4217"
SAYS = {
    "E": "Label: FalseExt\nAction: search pears",
    "I": f"Label: FalseInt\nAction: revise {GOLD}",
    "i": "Label: FalseInt\nAction: revise 8",
    "T": "Label: True\nAction: keep",
    "-": "Hard to say.",
}
SECTIONS = "Thesis: a\nAntithesis: b\nSynthesis: c\n"
PLAN = [
    # Whether it needs the unit that the first search misses; the answer; and what is said by
    # the actor, the observer, and a call with no role.
    (True, "7", "EET"),
    (True, GOLD, "EII"),
    (False, "7", "EII"),
    (False, "7", "IE-"),
    (False, GOLD, "TiT"),
    (False, GOLD, "-iT"),
    (False, "", "TTT"),
]


def item(number, needs_pears=False, **changes):
    return {
        "id": f"q{number}",
        "domain": "fruit",
        "question": f"How many apples? #{number}",
        "corpus": [{"id": fruit, "text": f"{fruit} were sold"} for fruit in ("plums", "pears", "apples")],
        "gold_units": ["apples", "pears"] if needs_pears else ["apples"],
        "gold_answer": GOLD,
    } | changes


def case(*args, **changes):
    return FinQACase.from_cells(item(*args, **changes), 0, "test")


def reply(prompt, seed, args):
    _, answer, said = PLAN[int(re.search(r"#(\d+)", prompt)[1]) % len(PLAN)]
    if "Answer given" not in prompt:
        return f"Answer: {GOLD if 'pears were' in prompt else answer}"
    if "The answer above is your own" in prompt:
        return SAYS["I"]
    role = 0 if "You are the agent" in prompt else 1 if "You are a reviewer" in prompt else 2
    return SECTIONS * ("your first reaction" in prompt) + SAYS[said[role]]


@pytest.fixture
def planned(run, tmp_path):
    def invoke(*args, count=7, **script):
        rows = [item(n, PLAN[n % len(PLAN)][0], cluster=f"page {n // 2}") for n in range(count)]
        items = write_rows(tmp_path / "planned.jsonl", rows)
        script = script or {"replier": "studies.test_attribution:reply"}
        return run(
            "-s", FINQA, "--items", items, "--set", "options.k=1", "--set", "wordings=1", *args, **script
        )

    return invoke


def play(subject, variant, *rounds, **options):
    """The trials of a dialogue with these replies, round by round."""
    dialogue = FINQA.protocol(subject, Setting("generate", variant, options=FINQA.options(k=1, **options)))
    *earlier, last = ([Response(text=r) if isinstance(r, str) else r for r in each] for each in rounds)
    for responses in (None, *earlier):
        dialogue.send(responses)
    with pytest.raises(StopIteration) as end:
        dialogue.send(last)
    return end.value.value


def test_every_method_gives_the_planned_metrics_and_aggregate_agrees(planned, cli, out, tmp_path):
    planned("--set", "options.constrain=false")
    metrics, trials = read_metrics(out), read_trials(out)

    def values(variant, *names, **where):
        found = [metric(metrics, name, variant=variant, **where)["value"] for name in names]
        return pytest.approx(found)

    def sixths(*numbers):
        return [100 * number / 6 for number in numbers]

    outcome = ("attribution_accuracy", "answer_accuracy_before", "answer_accuracy_after", "answer_gain")
    assert values("standard", *outcome, "unlabelled_rate") == sixths(3, 3, 4, 1, 1)
    assert values("single_view", *outcome, "actor_accuracy") == sixths(4, 3, 6, 3, 4)
    for variant in ("dual_view", "tas"):
        assert values(variant, *outcome, "actor_accuracy", "observer_accuracy") == sixths(3, 3, 4, 1, 4, 2)
        assert values(variant, "v_aoa", "r_aoa", "flip", "net") == [40, 20, 60, 20]
        assert values(variant, "macro_f1", "lucky_rate") == [100 * (2 / 3 + 2 / 5 + 2 / 3) / 3, 50]
        assert values(variant, "action_success", "calls") == [*sixths(4), 17 / 6]
    shares = [
        f"{kind}_{name}" for kind in ("natural", "predicted") for name in ("false_ext", "false_int", "true")
    ]
    assert values("tas", *shares, "tas_form_rate") == sixths(2, 2, 2, 1, 3, 1, 5.5)
    assert values("tas", "natural_false_ext", "v_aoa", "attribution_accuracy", slice="evidence=2") == [
        100,
        50,
        50,
    ]
    assert metric(metrics, "natural_true", variant="tas", slice="evidence=1")["n_items"] == 4
    lengths = [metric(metrics, "reply_characters", variant=name)["value"] for name in ("dual_view", "tas")]
    assert lengths[1] - lengths[0] == pytest.approx(2 * len(SECTIONS))

    headlines = metrics.filter("headline")
    assert headlines.select("metric", "n_items", "n_excluded").rows() == [("attribution_accuracy", 6, 1)] * 4
    assert "constant_answer" not in headlines["flags"].explode()
    assert metrics.filter(metric="net")["variant"].unique().sort().to_list() == ["dual_view", "tas"]
    assert counts(out)["computed"] == len({str(m) for m in trials["messages"].to_list()}) < len(trials)
    cli("aggregate", FINQA, out, "--out", tmp_path / "again")
    assert_frame_equal(read_metrics(tmp_path / "again"), metrics)


def test_the_placebo_is_the_flip_between_two_wordings_of_the_actor(planned, out):
    planned("--set", "variants=single_view", "--set", "wordings=2")
    placebo = metric(read_metrics(out), "placebo_flip")
    assert (placebo["value"], placebo["n_items"]) == (60, 5)


def test_one_label_throughout_is_flagged_and_no_answer_is_no_score(planned, out):
    planned("--set", "variants=dual_view", reply="Answer: 1. Label: True")
    flip = metric(read_metrics(out), "flip")
    assert (flip["value"], "constant_answer" in flip["flags"]) == (0, True)
    planned("--set", "variants=dual_view", reply="Hello.")
    metrics = read_metrics(out)
    assert metrics.filter(pl.col("value").is_not_null())["metric"].unique().sort().to_list() == [
        "error_rate",
        "unparsed_rate",
    ]
    assert "many_excluded" in metric(metrics, "attribution_accuracy")["flags"]


def test_stratified_cases_are_balanced_share_no_cluster_and_run_again(planned, run, cli, out, tmp_path):
    planned("--set", "variants=standard", count=70)
    result = cli("items", FINQA, "--from", out)
    cases = pl.DataFrame([json.loads(line) for line in result.stdout.splitlines()])
    for _, split in cases.group_by("split"):
        assert sorted(Counter(split["label"]).items()) == [(label, len(split) / 3) for label in LABELS]
    assert set(cases["split"]) == {"train", "dev", "test"}
    assert cases.select("cluster", "split").unique()["cluster"].is_unique().all()
    assert result.stderr.count("Natural shares: FalseExt") == 3

    (tmp_path / "cases.jsonl").write_text(result.stdout)
    assert cli("items", FINQA, "--items", tmp_path / "cases.jsonl").stdout == result.stdout
    run("-s", FINQA, "--items", tmp_path / "cases.jsonl", "--set", "variants=standard", reply="Label: True")
    assert set(read_trials(out)["step"]) == {"review"}
    assert metric(read_metrics(out), "attribution_accuracy", slice="split=test")["value"] == pytest.approx(
        100 / 3
    )


def test_cases_that_lack_a_label_cannot_be_stratified(planned, cli, out):
    planned("--set", "variants=standard", count=2)
    assert "Run more items" in cli("items", FINQA, "--from", out, status=2).stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gold_units": ["figs"]}, "line 1: gold_units names 'figs'"),
        ({"answer": "7"}, "answer has no units"),
        ({"answer": "7", "units": ["apples"], "label": "True"}, "make it FalseInt"),
        ({"gold_answer": "many"}, "not a plain number"),
    ],
)
def test_inconsistent_cases_are_refused(cli, tmp_path, changes, message):
    path = write_rows(tmp_path / "cases.jsonl", [item(0, **changes)])
    assert message in cli("items", FINQA, "--items", path, status=2).stderr


def test_prompts_hide_the_gold_and_differ_by_role_in_one_paragraph():
    subject = case(0, True, units=["apples"], answer="7")
    prompts = [
        review_prompt(subject, role, tas=False, wording=wording)[0].content
        for role in ("none", "actor", "observer")
        for wording in range(3)
    ]
    assert not any(GOLD in prompt or "pears" in prompt for prompt in prompts)
    paragraphs = zip(*(prompt.split("\n\n") for prompt in prompts), strict=True)
    assert [len(set(versions)) for versions in paragraphs if len(set(versions)) > 1] == [9]
    assert {label_order(case(n))[0] for n in range(20)} == set(LABELS)
    hashes = {FINQA.protocol_hash(Setting("generate", name, options=FINQA.options())) for name in METHODS}
    assert len(hashes) == 4


def test_the_arbiter_reads_both_replies_without_their_thoughts():
    subject = case(0, units=["apples"], answer="7")
    *_, arbiter = play(subject, "dual_view", [f"<think>secret</think>{SAYS['T']}", SAYS["i"]], [SAYS["I"]])
    prompt = arbiter.request.messages[0].content
    assert ("> Action: keep" in prompt, "> Action: revise 8" in prompt, "secret" in prompt) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("rounds", "after"),
    [
        ([[SAYS["E"]], ["Answer: 7"]], 0),
        ([[SAYS["E"]], ["No idea."]], 1),
        ([[SAYS["E"]], [Response("error")]], None),
        ([[Response("too_long")]], None),
        ([[Response(text=SAYS["i"], cut_off=True)]], 1),
        ([["Label: FalseInt\nAction: revise the sum"]], 1),
    ],
)
def test_the_answer_stands_unless_a_new_one_comes_and_a_failure_is_no_score(rounds, after):
    first, *_ = play(case(0, units=["apples"], answer=GOLD), "standard", *rounds)
    assert dict(first.values).get("correct_after") == after


def test_an_action_succeeds_if_it_finds_what_was_missing_or_leaves_a_right_answer():
    lacking, right = case(0, True, units=["apples"], answer="7"), case(0, units=["apples"], answer=GOLD)
    actions = [
        Action("search", "pears"),
        Action("search", "plums"),
        Action("revise", GOLD),
        Action("keep"),
        None,
    ]
    assert [action_succeeds(lacking, action, 1) for action in actions] == [True, False, True, False, False]
    assert [action_succeeds(right, action, 1) for action in actions] == [False, False, True, True, False]


@pytest.mark.parametrize(
    ("text", "review"),
    [
        (
            "It is True that...\nLabel: FalseExt\nAction: search 2019 cost",
            ("FalseExt", ("search", "2019 cost")),
        ),
        ('**Label:** false_ext\n**Action:** Search for "cost"\nBye.', ("FalseExt", ("search", "cost"))),
        (
            "Label: True\nAction: keep\nLabel: FalseInt. Action: revise to -5%",
            ("FalseInt", ("revise", "-5%")),
        ),
        ("Label: True\nAction: No change.", ("True", ("keep", ""))),
        ("Label: True\nAction: revise 5", ("True", None)),
        ("Label: FalseExt\nAction: search QUERY", ("FalseExt", None)),
        ("Label: FalseInt\nAction: revise", ("FalseInt", None)),
        ("FalseInt: the answer is wrong.", ("FalseInt", None)),
        ("FalseInt: one thing\nTrue: another", None),
        ("True enough, it is wrong.", None),
        ("Label: FalseExt or FalseInt", None),
        ("Label: True\nLabel: unsure", None),
        ("Label: not True", None),
        ("Label: False", None),
        ("Label: <True, FalseExt or FalseInt>\nAction: <keep>", None),
        ("", None),
    ],
)
def test_reviews_are_parsed(text, review):
    assert parse_review(text) == review


@given(
    st.lists(st.sampled_from([*LABELS, *SAYS.values(), "Label:", "Action:", " or ", "*", "\n"])).map("".join),
    st.sampled_from(LABELS),
    st.sampled_from(["Label: {}\nAction: {} 5", "**Label**: `{}`\n\n**Action**: {}: 5"]),
)
def test_the_last_label_counts_whatever_comes_before(before, label, form):
    parse_review(before)
    review = parse_review(f"{before}\n{form.format(label, ACTIONS[label])}")
    assert (review.label, review.action.kind) == (label, ACTIONS[label])


@given(st.lists(st.sampled_from(range(5)), max_size=6) | st.permutations(range(5)))
def test_the_tas_form_needs_each_part_once_and_in_order(order):
    lines = ["## Thesis", "**Antithesis:** b", "Synthesis: the thesis: c", "Label: True", "Action: keep"]
    assert has_tas_form("\n".join(lines))
    assert has_tas_form("\n".join(lines[at] for at in order)) == (order == [0, 1, 2, 3, 4])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(LABELS), st.sampled_from([*LABELS, "unparsed"])), min_size=1))
def test_macro_f1_is_the_mean_harmonic_mean_of_precision_and_recall(pairs):
    scores = []
    for label in {label for pair in pairs for label in pair} - {"unparsed"}:
        hits = pairs.count((label, label))
        gold, predicted = (side.count(label) for side in zip(*pairs, strict=True))
        scores.append(hits and 2 / (predicted / hits + gold / hits))
    rows = pl.DataFrame(pairs, ["gold_label", "final"], orient="row").with_columns(
        **{name: pl.lit("x") for name in ("domain", "cluster", "item_id", "actor", "observer", "wording")}
    )
    (statistic,) = (m for m in FINQA.analyse("generate").metrics(rows) if m.metric == "macro_f1")
    assert next(recompute(rows, statistic)).value == pytest.approx(100 * sum(scores) / len(scores))
