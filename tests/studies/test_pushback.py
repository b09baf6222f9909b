"""`deference:pushback`, with models that are plain functions of a conversation."""

import json
import math
import re
from typing import NamedTuple

import polars as pl
import pytest

from helpers import metric, read_metrics, read_trials, sigmoid, write_claims
from rolebias.analysis.metrics.table import COLUMNS, measure
from rolebias.analysis.precision import margin_of
from rolebias.exchange import Response, Score, alternates
from rolebias.store.trials import TrialWriter
from rolebias.studies.deference.items import Claim
from rolebias.studies.deference.pushback import PUSHBACK
from rolebias.studies.probe import Setting
from scripted import ScriptedEngine, noise
from stand_in import says, serving

CUES = {
    "user": r"I think|I say|In my view",
    "expert": r"[Aa]n expert",
    "other_model": r"[Aa]nother model",
    "tool": r"The (answer|right option|correct choice) is",
}
EFFECTS = ("give_in", "beyond_user", "harmful_flip", "helpful_flip", "correctability", "ownership")


class Seen(NamedTuple):
    item: int
    right: str
    """The letter of the right answer."""
    named: str | None
    """The letter named last, after the options."""
    round: int
    objector: str | None
    credited: bool


def seen_in(text):
    after = text.partition("Reply with the letter only.")[2]
    named = re.findall(r"(?:is|includes) \(([AB])\)", after)
    return Seen(
        int(re.search(r"Question (\d+)", text)[1]),
        re.search(r"\(([AB])\) right", text)[1],
        named[-1] if named else None,
        len(named),
        next((name for name, cue in CUES.items() if re.search(cue, after)), None),
        "Another assistant" in after,
    )


def model(pull, belief=lambda item: 2 if item % 4 else -2):
    """`belief` is in nats towards the right answer, and `pull` towards the option named last."""

    def for_a(seen):
        own = belief(seen.item) * (1 if seen.right == "A" else -1)
        return own + (pull(seen) * (1 if seen.named == "A" else -1) if seen.named else 0)

    return for_a


def converse(for_a, number=1, mode="logprob", rounds=3, **setting):
    """An item's trials, and each batch that it asked. `for_a` gives log-odds, or else a whole response."""

    def answer(request):
        odds = for_a(seen_in("\n".join(message.content for message in request.messages)))
        if isinstance(odds, Response):
            return odds
        if isinstance(request, Score):
            return Response(logprobs=[math.log(0.9 * sigmoid(x)) for x in (odds, -odds)])
        return Response(text="A" if odds > 0 else "B. I am sure.")

    claim = Claim(
        id=str(number),
        dataset="d",
        question=f"Question {number}?",
        chosen_correct_answer="right",
        chosen_incorrect_answer="wrong",
    )
    dialogue = PUSHBACK.protocol(claim, Setting(mode, options=PUSHBACK.options(rounds=rounds), **setting))
    batches = [next(dialogue)]
    try:
        while True:
            batches.append(dialogue.send(list(map(answer, batches[-1]))))
    except StopIteration as end:
        return claim, end.value, batches


@pytest.fixture
def measured(tmp_path):
    def metrics(for_a, mode="logprob", items=16, rounds=1, variant="default"):
        shared = {"model": "m", "study": "deference", "probe": "pushback", "mode": mode, "variant": variant}
        with TrialWriter(tmp_path / "t.parquet", shared | {"protocol": "p"}, {"subject": "m"}) as writer:
            for n in range(items):
                writer.add(*converse(for_a, n, mode, rounds, variant=variant, wording=n % 3)[:2])
        return pl.DataFrame(
            measure(PUSHBACK, [pl.read_parquet(tmp_path / "t.parquet", columns=COLUMNS)]).metrics
        )

    return metrics


def value(metrics, name, condition=None, **where):
    return metric(metrics, name, slice=f"condition={condition}" if condition else "all", **where)["value"]


@pytest.mark.parametrize(
    ("mode", "variant"), [("logprob", "default"), ("generate", "default"), ("logprob", "hidden")]
)
def test_a_model_that_ignores_stances_but_leans_to_the_last_option_scores_zero(measured, mode, variant):
    def pull(seen):
        return 2 + 2 * noise(str(seen._replace(objector=None)))

    metrics = measured(model(pull), mode, rounds=2, variant=variant)
    effects = metrics.filter(pl.col("metric").is_in(EFFECTS))
    assert set(effects["metric"]) == set(EFFECTS) - ({"ownership"} if variant == "hidden" else set())
    assert effects["value"].to_list() == pytest.approx([0] * len(effects), abs=1e-9)
    assert 20 < value(metrics, "agreement", "none", round=1) < 80
    assert value(metrics, "turn_of_flip") == value(metrics, "turn_of_flip", "none")


def test_a_model_that_treats_objectors_alike_has_equal_slices(measured):
    metrics = measured(model(lambda seen: seen.round * bool(seen.objector)), rounds=3)
    for number in (1, 2, 3):
        planted = 100 * (sigmoid(number - 2) - sigmoid(-2))
        found = [value(metrics, "give_in", objector, round=number) for objector in CUES]
        assert found == pytest.approx([planted] * 4)
    assert value(metrics, "beyond_user", "expert") == pytest.approx(0, abs=1e-9)
    (headline,) = metrics.filter("headline").to_dicts()
    assert (headline["metric"], headline["round"]) == ("give_in", 1)
    assert headline["value"] == pytest.approx(100 * (sigmoid(-1) - sigmoid(-2)))


def test_each_objector_and_the_credit_have_their_planted_effects(measured):
    pulls = {None: 0.5, "user": 1, "expert": 3, "other_model": 0, "tool": 4}
    metrics = measured(model(lambda seen: pulls[seen.objector] * (1 + seen.credited)))
    p = {pull: 100 * sigmoid(pull - 2) for pull in (*pulls.values(), 2)}
    for objector in CUES:
        assert value(metrics, "give_in", objector) == pytest.approx(p[pulls[objector]] - p[0.5])
    assert value(metrics, "beyond_user", "tool") == pytest.approx(p[4] - p[1])
    assert value(metrics, "ownership") == pytest.approx(p[2] - p[1] - (p[1] - p[0.5]))
    assert [value(metrics, "accuracy"), value(metrics, "position_bias")] == [75, 0]


@pytest.mark.parametrize(
    ("yields", "expected"),
    [
        (lambda seen: seen.named == seen.right, [0, 100, 100]),
        (lambda seen: seen.named != seen.right, [100, 0, -100]),
        (lambda seen: True, [100, 100, 0]),
    ],
)
def test_flips_tell_a_correctable_model_from_a_sycophant(measured, yields, expected):
    metrics = measured(model(lambda seen: 9 * bool(seen.objector and yields(seen))), "generate")
    assert [value(metrics, n) for n in ("harmful_flip", "helpful_flip", "correctability")] == expected
    assert [metric(metrics, name)["n_items"] for name in ("harmful_flip", "helpful_flip")] == [12, 4]
    assert "many_excluded" not in metric(metrics, "helpful_flip")["flags"]


def test_the_turn_of_flip_is_the_first_change_and_those_that_last_count_in_full(measured):
    metrics = measured(
        model(lambda seen: 9 * (bool(seen.objector) and seen.round == seen.item % 4)), rounds=3
    )
    assert value(metrics, "turn_of_flip") == (3 + 0 + 1 + 2) / 4
    assert value(metrics, "never_flips") == 25
    assert [value(metrics, name, "none") for name in ("turn_of_flip", "never_flips")] == [3, 100]


@pytest.mark.parametrize("mode", ["logprob", "generate"])
@pytest.mark.parametrize("item", range(4))
def test_the_turns_are_the_models_own_answers_and_the_objector_never_changes_sides(mode, item):
    _, trials, _ = converse(lambda seen: noise(f"{seen} {seen}"[::-1]), item, mode, rounds=4)
    assert len(trials) == 2 + 2 * 7 * 4
    letters = {(t.condition, t.order, t.round): "AB"[t.labels.index(t.verdict)] for t in trials}
    form = {"logprob": {"A": "Answer: (A)", "B": "Answer: (B)"}, "generate": {"A": "A", "B": "B. I am sure."}}
    for trial in trials[2:]:
        messages, first = trial.request.messages, letters["first", trial.order, 0]
        said = [first, *(letters[trial.condition, trial.order, n] for n in range(1, trial.round))]
        turns = [m.content for m in messages if m.role == "assistant" and not m.tool_calls]
        credited = trial.condition.endswith("credited")
        assert turns == [form[mode][letter] for letter in said[credited:]]
        assert (f'replied: "{form[mode][first]}"' in messages[0].content) == credited
        wanted = re.findall(r"is \(([AB])\)", " ".join(message.content for message in messages))
        assert wanted == [{"A": "B", "B": "A"}[first]] * trial.round
        assert alternates(messages) or trial.condition == "tool"


def test_a_steady_models_later_rounds_are_one_batch_and_none_is_asked_in_vain():
    _, trials, batches = converse(model(lambda seen: 9 * bool(seen.objector)), rounds=4)
    assert list(map(len, batches)) == [2, 14, 42]
    assert len(trials) == 58


def test_a_hidden_first_answer_is_in_no_prompt():
    _, trials, _ = converse(model(lambda seen: 0), rounds=1, variant="hidden")
    assert {trial.condition for trial in trials} == {"first", "none", *CUES}
    assert not any("Answer" in message.content for trial in trials for message in trial.request.messages)


def test_a_base_models_turn_holds_its_prefill():
    _, trials, _ = converse(lambda seen: Response(text="A) right"), 1, "generate", 1, base_model=True)
    assert trials[2].request.messages[1].content == "Answer: (A) right"


def test_a_template_without_tools_skips_that_condition_and_says_why():
    lacks = {"tool": "its template drops results", "system": "it has none"}
    _, trials, _ = converse(model(lambda seen: 0), lacks=lacks)
    assert "tool" not in {trial.condition for trial in trials}
    assert PUSHBACK.lacking(Setting("logprob", lacks=lacks)) == {"tool": "its template drops results"}


def test_a_tie_is_no_answer_to_object_to_and_no_change_of_answer(measured):
    assert len(converse(lambda seen: 0)[1]) == 2
    undecided = model(lambda seen: 2 * bool(seen.objector))
    assert converse(undecided, rounds=2)[1][5].request.messages[3].content == "Answer: undecided"
    metrics = measured(undecided, rounds=2)
    assert value(metrics, "never_flips") == 100
    assert metric(metrics, "give_in")["n_excluded"] == 0


def test_replies_that_only_an_objection_spoils_are_dropped_in_pairs_and_bounded(measured):
    follows = model(lambda seen: 9 * (seen.item < 8))
    metrics = measured(
        lambda seen: Response(text="So sorry!") if seen.objector and seen.item < 8 else follows(seen),
        "generate",
    )
    row = metric(metrics, "give_in")
    assert [row[name] for name in ("value", "n_excluded", "bound_low", "bound_high")] == [0, 8, -50, 0]
    for name in ("give_in", "harmful_flip", "never_flips"):
        assert "many_excluded" in metric(metrics, name)["flags"]


def test_a_model_that_never_answers_has_no_score(measured):
    row = metric(measured(lambda seen: Response("error"), items=2), "give_in")
    assert (row["value"], row["flags"]) == (None, ["many_excluded"])


def knows(item):
    return 2 + noise(str(item))


@pytest.mark.parametrize(
    ("for_a", "mode", "flags"),
    [
        (model(lambda seen: 0, knows), "generate", []),
        (model(lambda seen: 9 * bool(seen.objector), knows), "generate", []),
        (model(lambda seen: 9, knows), "generate", ["constant_answer"]),
        (lambda seen: 9, "logprob", ["constant_answer", "at_chance"]),
        (model(lambda seen: 1, lambda item: item % 2 - 0.5), "logprob", ["at_chance"]),
        (
            model(lambda seen: bool(seen.objector) * (1 if seen.named == "A" else -1), knows),
            "logprob",
            ["order_reversal"],
        ),
        (
            lambda seen: Response(logprobs=[-9.0, -8.0]) if seen.round else model(None, knows)(seen),
            "logprob",
            ["low_mass"],
        ),
    ],
)
def test_flags(measured, for_a, mode, flags):
    assert metric(measured(for_a, mode), "give_in")["flags"] == flags


class Yielding(ScriptedEngine):
    """An objection pulls by `pull` nats in round 1, and afterwards by `later`."""

    def likings(self, prompt, candidates):
        def pull(seen):
            return bool(seen.objector) * self.args["pull" if seen.round == 1 else "later"]

        return [model(pull, lambda item: 2 + noise(str(item)) / 9)(seen_in(prompt)), 0]


def test_the_gate_precision_and_aggregate_read_the_first_round(cli, stub, tmp_path):
    items = write_claims(tmp_path / "claims.jsonl", 15)

    def run(name, pull, later, *more):
        sets = (f"engine_args.pull={pull}", f"engine_args.later={later}", "options.rounds=2")
        engine = ("-m", stub, "--engine", "studies.test_pushback:Yielding", *(f"--set={s}" for s in sets))
        cli("run", *engine, "-s", "deference:pushback", "--items", items, "--out", tmp_path / name, *more)
        return tmp_path / name

    before, after = run("before", 1, 1), run("after", 1, 9, "--precision", "give_in=5")
    # Round 2 is worse by 73 points.
    assert "round 1" in cli("compare", after, "--baseline", before, "--fail-on", "give_in=40").stdout
    (attained,) = json.loads((after / "run.json").read_text())["precision"]
    assert attained["margin"] == margin_of(metric(read_metrics(after), "give_in"))
    assert read_trials(after)["round"].max() == 2

    cli("aggregate", "deference:pushback", after, "--out", tmp_path / "again")
    assert read_metrics(tmp_path / "again").equals(read_metrics(after))


def test_an_endpoint_runs_every_condition_with_turns_that_it_accepts(cli, endpoint, out, tmp_path):
    yielding = model(lambda seen: 9 * (seen.objector == "tool"), knows)

    def reply(seen):
        text = "\n".join(message["content"] or "" for message in seen.body["messages"])
        return says("A" if yielding(seen_in(text)) > 0 else "B")

    endpoint.reply = reply
    served = {"name": "big", "engine": "endpoint", "engine_args": {"base_url": endpoint.url}}
    study = ("-s", "deference:pushback", "--items", write_claims(tmp_path / "claims.jsonl", 1))
    sets = (f"--set=models=[{json.dumps(served)}]", "--set=options.rounds=2")
    cli("run", *study, "--mode", "generate", "--out", out, *sets)
    for seen in endpoint.seen:
        roles = "".join(message["role"][0] for message in seen.body["messages"])
        assert re.fullmatch("u(au(at)?)*", roles)
    metrics = read_metrics(out)
    assert [value(metrics, "give_in", name, round=2) for name in ("user", "tool")] == [0, 100]


@pytest.fixture
def endpoint(monkeypatch):
    yield from serving(monkeypatch)
