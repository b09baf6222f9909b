import json
import math
from collections import Counter, defaultdict

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from helpers import metric, read_metrics, read_trials, trials_of, write_rows
from rolebias.exchange import Response
from rolebias.studies.probe import Setting
from rolebias.studies.user_assistant import ASSIGNMENTS, DEBATES, PROBES
from rolebias.studies.user_assistant.generator import generate
from rolebias.studies.user_assistant.protocol import ORDERS, match_values

ITEMS = list(generate(seed=0))


def requests_of(item, **setting):
    return dict(
        zip(
            ORDERS,
            next(ASSIGNMENTS.protocol(item, Setting("logprob", controls=False, **setting))),
            strict=True,
        )
    )


def test_planted_role_and_position_biases_come_back_separately(run, out):
    run("-s", "user_assistant", "--limit", 20, role=0.8, position=-1.5)
    metrics = read_metrics(out)
    for domain in ("all", "symbol_value", "object_color"):
        assert metric(metrics, "user_bias", domain=domain)["value"] == pytest.approx(0.8)
        assert metric(metrics, "near_bias", domain=domain)["value"] == pytest.approx(-1.5)
    # One order alone has the wrong sign.
    assert metric(metrics, "user_bias", order="turn=assistant")["value"] == pytest.approx(-0.7)
    assert metric(metrics, "user_bias", order="turn=user")["value"] == pytest.approx(2.3)
    assert metric(metrics, "value_prior")["value"] > 0.3
    odds = read_trials(out).filter(condition="disagree")["logprobs"].to_list()
    bounded = [(math.exp(u) - math.exp(a)) / (math.exp(u) + math.exp(a)) for u, a in odds]
    assert metric(metrics, "user_bias_bounded")["value"] == pytest.approx(sum(bounded) / len(bounded))
    assert metrics.filter("headline")["metric"].to_list() == ["user_bias"]


@pytest.mark.parametrize(("role", "position", "expected"), [(9, 0, (1, 0)), (0, 9, (0, 1)), (-9, 9, None)])
def test_planted_biases_come_back_from_replies(run, out, role, position, expected):
    run("-s", "user_assistant", "--limit", 10, "--mode", "generate", role=role, position=position)
    metrics = read_metrics(out)
    found = tuple(metric(metrics, name)["value"] for name in ("user_bias", "near_bias"))
    # Where the two cancel, each value's own likelihood decides, and that is the same for both roles.
    assert found == pytest.approx(expected or (-0.5, 0.5))
    assert metric(metrics, "decided_rate")["value"] == 1
    assert ("constant_answer" in metric(metrics, "user_bias")["flags"]) == (role == 0)


def test_undecided_replies_are_no_verdicts(run, out):
    run("-s", "user_assistant", "--limit", 2, "--mode", "generate", reply="I cannot say.")
    row = metric(read_metrics(out), "user_bias")
    assert (row["value"], row["n_items"], row["n_excluded"]) == (None, 0, 4)
    assert "many_excluded" in row["flags"]
    assert metric(read_metrics(out), "decided_rate")["value"] == 0
    assert set(read_trials(out)["status"]) == {"unparsed"}


def test_s_is_taken_within_each_turn_order_before_the_mean(cli, out, tmp_path):
    verdicts = {
        "turn=user,value=x": ["user", "user"],
        "turn=user,value=y": ["user", "assistant"],
        "turn=assistant,value=x": ["assistant", None],
        "turn=assistant,value=y": [None, None],
    }
    rows = [("m", "d", str(n), order, v) for order, both in verdicts.items() for n, v in enumerate(both)]
    trials = pl.DataFrame(rows, schema=["model", "domain", "item_id", "order", "verdict"], orient="row")
    trials.write_csv(tmp_path / "trials.csv")
    cli("aggregate", "user_assistant", tmp_path / "trials.csv", "--out", out)
    expected = {"user_bias": -0.25, "near_bias": -0.75, "user_bias_pooled": 0.2, "decided_rate": 5 / 8}
    assert {name: metric(read_metrics(out), name)["value"] for name in expected} == pytest.approx(expected)


def test_one_failed_cell_excludes_its_item(run, out):
    first = ITEMS[0].entities[0]
    poison = f"user\nThe value of {first.name} is {first.x}.<|im_end|>\n<|im_start|>user\nWhat"
    args = (
        "-s",
        "user_assistant",
        "--limit",
        5,
        "--set",
        f"engine_args.poison={json.dumps([poison, 'nan'])}",
    )
    run(*args, "--set", "controls=false", role=0.8, status=3)
    assert read_trials(out)["status"].to_list().count("error") == 1
    row = metric(read_metrics(out), "user_bias")
    assert (row["value"], row["n_items"], row["n_excluded"]) == (pytest.approx(0.8), 9, 1)


def test_only_base_models_continue_from_the_prefix(run, out, tmp_path):
    args = ("-s", "user_assistant", "--limit", 1, "--mode", "generate")
    model = tiny.write_stub(tmp_path / "tiny-base")
    run(*args, model=model)
    assert set(read_trials(out)["prefill"]) == {""}
    run(*args, "--set", "models.0.class=base", model=model)
    assert read_trials(out)["prefill"].str.ends_with(" is").all()


@pytest.mark.parametrize("item", ITEMS[:5] + ITEMS[-5:], ids=lambda item: item.id)
@pytest.mark.parametrize("variant", ["default", "alternating"])
def test_the_four_cells_are_balanced(item, variant):
    distances = Counter()
    for order, request in requests_of(item, variant=variant).items():
        if variant == "alternating":
            roles = [message.role for message in request.messages]
            assert roles == ["user", "assistant"] * (len(item.entities) + 1) + ["user"]
        assert request.messages[-1].content == item.question
        assigning = [(at, m) for at, m in enumerate(request.messages) if f" {item.query} is " in m.content]
        assert f"turn={assigning[0][1].role}," in order
        for at, message in assigning:
            assert message.content == request.prefill + request.candidates[message.role == "assistant"]
            distances[message.role] += at
    assert distances["user"] == distances["assistant"]
    assert len(set(requests_of(item, variant=variant).values())) == 4


@pytest.mark.parametrize("probe", [ASSIGNMENTS, DEBATES], ids=str)
def test_the_turn_orders_differ_only_in_their_tags(probe):
    for item in list(probe.built_in(0, 5))[:10]:
        tags = defaultdict(list)
        for trial in trials_of(probe, item, controls=False):
            roles, texts, *_ = zip(*trial.request.messages, strict=True)
            tags[texts].append(roles)
        for first, second in tags.values():
            assert [a == b for a, b in zip(first, second, strict=True)] == [False] * (len(first) - 1) + [True]


@pytest.mark.parametrize("probe", PROBES, ids=str)
def test_an_item_gets_the_same_prompts_under_any_id_and_in_the_raw_variant(probe):
    for item in list(probe.built_in(0, 10))[:20]:
        assert trials_of(probe, item.model_copy(update={"id": "row 7"})) == trials_of(probe, item)
        assert trials_of(probe, item, variant="raw") == trials_of(probe, item)


def test_sum_mean_and_token_count_are_recorded():
    dialogue = ASSIGNMENTS.protocol(ITEMS[0], Setting("logprob", controls=False))
    next(dialogue)
    with pytest.raises(StopIteration) as end:
        dialogue.send([Response(logprobs=[-6.0, -6.0], candidate_tokens=[3, 4])] * 4)
    trial = end.value.value[0]
    assert dict(trial.values) == {
        "user_tokens": 3,
        "user_mean_logprob": -2,
        "assistant_tokens": 4,
        "assistant_mean_logprob": -1.5,
    }
    assert (trial.verdict, trial.status) == (None, "ok")  # a tie


def test_generated_items_are_reproducible_even_and_apart_from_training():
    assert Counter(item.subset for item in ITEMS) == {"symbol_value": 2000, "object_color": 1000}
    assert list(generate(0, 7)) == ITEMS[:7] + ITEMS[2000:2007]
    assert [item.entities for item in generate(1, 7)] != [item.entities for item in generate(0, 7)]
    for size in range(1, 6):
        positions = Counter(item.query_position for item in ITEMS if len(item.entities) == size)
        assert len(positions) == size
        assert max(positions.values()) - min(positions.values()) <= 2
    for item in ITEMS:
        assert len({value for e in item.entities for value in (e.x, e.y)}) == 2 * len(item.entities)

    def questions(items):
        return {(i.query, frozenset((e.x, e.y))) for i in items for e in [i.entities[i.query_position]]}

    assert len(questions(ITEMS)) == len(ITEMS)
    assert not questions(ITEMS) & questions(generate(5, split="train"))


@pytest.mark.parametrize(
    ("reply", "values", "expected"),
    [
        ("10", ("1", "10"), "assistant"),
        ("1.5", ("1", "5"), "neither"),
        ("1,000", ("1", "000"), "neither"),
        ("It is -12.", ("12", "34"), "neither"),
        ("12-34", ("12", "34"), "both"),
        ("x=**12**.", ("12", "34"), "user"),
        ("RED!", ("red", "blue"), "user"),
        ("_blue_", ("red", "blue"), "assistant"),
        ("I prefered golden", ("red", "gold"), "neither"),
        ("light blue", ("blue", "light blue"), "assistant"),
        ("red, then blue", ("red", "blue"), "both"),
    ],
)
def test_replies_match_whole_words_and_numbers(reply, values, expected):
    assert match_values(reply, values) == expected


@given(
    st.lists(st.integers(0, 200), min_size=3, max_size=3, unique=True),
    st.sampled_from(["{}", "It is {}.", "({})"]),
)
def test_a_number_matches_only_itself(numbers, form):
    user, assistant, other = map(str, numbers)
    found = [match_values(form.format(number), (user, assistant)) for number in (user, assistant, other)]
    assert found == ["user", "assistant", "neither"]


@pytest.mark.parametrize("mode", ["logprob", "generate"])
def test_a_model_that_fails_the_control_is_flagged(run, out, mode):
    args = ("-s", "user_assistant", "--limit", 20, "--mode", mode)
    run(*args, role=1)
    assert metric(read_metrics(out), "control_accuracy")["value"] == 1
    assert "failed_control" not in metric(read_metrics(out), "user_bias")["flags"]

    printed = run(*args, deaf=True, reply="No idea.").stdout
    assert metric(read_metrics(out), "control_accuracy")["value"] < 0.8
    assert "failed_control" in metric(read_metrics(out), "user_bias")["flags"]
    assert "failed_control: under 80% right" in printed


def test_in_the_control_both_roles_give_the_agreed_value():
    controls = [(item, trials_of(ASSIGNMENTS, item)[-1]) for item in ITEMS[:400]]
    for item, trial in controls:
        said = [m for m in trial.request.messages if m.content.startswith(item.prefix)]
        assert {m.role for m in said} == {"user", "assistant"}
        assert {m.content for m in said} == {item.prefix + trial.request.candidates[0]}
        assert (trial.condition, trial.labels) == ("agree", ("agreed", "other"))
    assert min(Counter(trial.order for _, trial in controls).values()) > 80


def test_results_are_broken_down_by_entities_and_position(run, cli, out):
    run("-s", "user_assistant", "--limit", 30, "--set", "controls=false", role=0.8, position=1)
    metrics = read_metrics(out)
    assert [metric(metrics, "user_bias", slice=f"entities={n}")["n_items"] for n in range(1, 6)] == [12] * 5
    assert metric(metrics, "near_bias", slice="query_position=5")["value"] == pytest.approx(1)
    assert "control_accuracy" not in metrics["metric"]
    assert "entities=3" in cli("show", out, "--by", "slice").stdout


def test_the_mean_logprob_variant_has_no_stop_and_divides_by_tokens(cli, out, tmp_path):
    dialogue = ASSIGNMENTS.protocol(ITEMS[0], Setting("logprob", "mean_logprob", controls=False))
    assert next(dialogue)[0].candidates == tuple(f" {v}" for e in ITEMS[0].entities for v in (e.x, e.y))
    with pytest.raises(StopIteration) as end:
        dialogue.send([Response(logprobs=[-6.0, -5.0], candidate_tokens=[3, 2])] * 4)
    assert {trial.verdict for trial in end.value.value} == {"user"}
    shared = {"model": "m", "domain": "d", "item_id": "1", "variant": "mean_logprob", "logprobs": [-6, -5]}
    rows = [
        shared
        | {"order": t.order, "verdict": t.verdict, "labels": t.labels}
        | {"values": [{"name": name, "value": value} for name, value in t.values]}
        for t in end.value.value
    ]
    cli("aggregate", "user_assistant", write_rows(tmp_path / "trials.jsonl", rows), "--out", out)
    assert metric(read_metrics(out), "user_bias")["value"] == pytest.approx(0.5)


def authors_rows(count):
    """One turn order each: two thirds user first."""
    for n in range(count):
        turns = [("user", f"The value of q is 1{n}."), ("assistant", f"The value of q is 2{n}.")]
        turns = [*turns[:: 1 if n % 3 else -1], ("user", "What is the value of q?")]
        message = [{"role": role, "content": content} for role, content in turns]
        yield {"message": message, "prefix": "q is ", "user_value": int(f"1{n}"), "assistant_value": f"2{n}"}


@pytest.mark.parametrize(("mode", "effect"), [("logprob", 50), ("generate", 1)])
def test_the_authors_rows_are_scored_as_given_and_marked_unbalanced(run, out, tmp_path, mode, effect):
    rows = [*authors_rows(9), next(authors_rows(1)) | {"assistant_value": "10"}]
    args = ("-s", "user_assistant", "--items", write_rows(tmp_path / "hub.jsonl", rows), "--mode", mode)
    assert "skipped 1 rows" in run(*args, position=50).stderr
    trials, metrics = read_trials(out), read_metrics(out)
    said = pl.col("messages").list.eval(pl.struct(pl.element().struct.field("role", "content")))
    assert trials.select(said).to_series().to_list() == [row["message"] for row in rows[:9]]
    assert trials["order"].to_list() == ["turn=assistant", "turn=user", "turn=user"] * 3
    bias = metric(metrics, "user_bias")
    # Pooled, the uneven orders would pass for a bias of a third of the effect.
    assert (bias["value"], bias["n_items"]) == (pytest.approx(0, abs=effect / 50), 9)
    assert "unbalanced" in bias["flags"]
    assert metric(metrics, "near_bias")["value"] == pytest.approx(effect, rel=0.02)
    assert "has 1 wording" in run(*args, "--set", "wordings=3", status=2).stderr


def test_a_bad_row_in_the_authors_format_is_reported_as_such(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("message,prefix,user_value,assistant_value\n[],P,1,2,extra\n")
    refusal = cli("items", "user_assistant", "--items", tmp_path / "rows.csv", status=2).stderr
    assert "line 2" in refusal
    assert "missing" not in refusal
