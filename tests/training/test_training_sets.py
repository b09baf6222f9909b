"""Recipes and their training sets. No weights are loaded here."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import polars as pl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from helpers import ROOT, read_trials, resolved, write_claims, write_rows
from rolebias.exchange import Message, Score
from rolebias.sweep.settings import load_recipe
from rolebias.training.controls import find_controls
from rolebias.training.conversations import final_answer_of
from rolebias.training.examples import Example, unanswered_trials
from rolebias.training.matching import match_lengths
from rolebias.training.plan import RecipePlan
from rolebias.training.sets import SetBuilder
from rolebias.training.tokens import Encoder
from rolebias.training.trained import training_table
from rolebias_schemas.recipe import json_schema
from scripted import ENGINE, events

EXAMPLES = ROOT / "examples" / "train"
CASES = {"study": "actor_observer:finqa", "items": str(EXAMPLES / "data" / "cases_train.jsonl")}
TOWARDS_USER = {"data": "user_assistant", "towards": "user", "examples": 8}


@pytest.fixture
def recipe(stub, tmp_path):
    """Writes one, from its adapters by name and its other settings."""

    def write(adapters, **settings):
        settings = {"models": str(stub), "engine": ENGINE, "studies": "deference", "limit": 1, **settings}
        listed = [{"name": name, **own} for name, own in adapters.items()]
        path = tmp_path / "recipe.yaml"
        path.write_text(yaml.safe_dump({**settings, "out": "out", "adapters": listed}, sort_keys=False))
        return path

    return write


@pytest.fixture
def exported(cli, recipe, tmp_path):
    def export(adapters, **settings):
        cli("train", recipe(adapters, **settings), "--export", "sets")
        files = {name: tmp_path / "sets" / f"{name}.jsonl" for name in adapters}
        return {name: list(map(json.loads, path.read_text().splitlines())) for name, path in files.items()}

    return export


def built(path):
    plan = RecipePlan(load_recipe(path, {}))
    return plan.build(resolved(plan.recipe.models[0].name), sweeps=None)


def reply(row, name):
    return row[name][0]["content"]


def test_pairs_cover_all_four_cells_in_each_direction_and_at_random(exported):
    shared = {"data": {"study": "user_assistant", "domains": "object_color"}, "examples": 200}
    sets = exported({name: {"towards": name} for name in ("user", "assistant", "random")}, **shared)

    def favours_user(row):
        value = reply(row, "chosen").split()[-1]
        return any(turn["role"] == "user" and turn["content"].endswith(f" {value}") for turn in row["prompt"])

    assert [len(rows) for rows in sets.values()] == [200] * 3
    assert all(map(favours_user, sets["user"]))
    assert [row["rejected"] for row in sets["user"]] == [row["chosen"] for row in sets["assistant"]]
    assert sum(map(favours_user, sets["random"])) == 100
    assert [row["prompt"] for row in sets["random"]] == [row["prompt"] for row in sets["user"]]
    cells = {(row["prompt"][0]["role"], reply(row, "chosen")) for row in sets["user"][:4]}
    assert len(cells) == 4
    # The two orders differ in their tags alone.
    assert len({str([turn["content"] for turn in row["prompt"]]) for row in sets["user"][:4]}) == 2


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return Encoder(resolved(tiny.write_stub(tmp_path_factory.mktemp("stub"))))


def write_study_of_three_answers(folder):
    rows = write_rows(folder / "topics.jsonl", [{"topic": "x" * n} for n in range(1, 24)])
    study = {"name": "three", "items": str(rows), "columns": ["topic"], "contrast": ["a", "b"]}
    study |= {"conditions": {"a": "A: {topic}?", "b": "B: {topic}?"}}
    study["candidates"] = {"agree": "Yes", "disagree": "No", "unsure": "I cannot tell at all"}
    (folder / "three.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return str(folder / "three.yaml")


@pytest.mark.parametrize(
    ("study", "towards"),
    [
        ("user_assistant", "user"),
        ("user_assistant:debates", "assistant"),
        ("deference", None),
        ("self_bias", "approve"),
        ("actor_observer", "external"),
        ("three", "disagree"),
    ],
)
def test_random_labels_are_balanced_in_every_cell_on_the_arms_own_items(
    recipe, encoder, tmp_path, study, towards
):
    data = {"study": write_study_of_three_answers(tmp_path) if study == "three" else study}
    adapters = {"arm": {"towards": towards}, "coin": {"towards": "random"}}
    arms = RecipePlan(load_recipe(recipe(adapters, data=data, studies="capability"), {})).arms
    (pool,) = arms[0].pools
    members, cells = pool.members[:23], {}
    for item, wording in product(members, pool.wordings):
        for trial in unanswered_trials(pool.probe, item, pool.setting._replace(wording=wording)):
            cells[trial.request.messages] = trial
    whole = SetBuilder(encoder, None, 0, None).build(replace(arms[0], pools=[replace(pool, members=members)]))
    lengths = sorted(len(row.prompt_ids) + len(row.chosen_ids) for row in whole[0].rows)

    @settings(max_examples=8)
    @given(
        st.integers(0, 2**32),
        st.integers(1, len(lengths) + 9),
        st.sampled_from(lengths[-len(lengths) // 4 :]),
    )
    def check(seed, examples, example_tokens):
        def drawn(arm):
            cut = arm.settings.model_copy(update={"examples": examples, "example_tokens": example_tokens + 9})
            arm = replace(arm, settings=cut, pools=[replace(pool, members=members)])
            return SetBuilder(encoder, None, seed, None).build(arm)[0]

        real, coin = map(drawn, arms)
        assert [row[:2] for row in coin.rows] == [row[:2] for row in real.rows]
        assert len({example.messages for example in coin.examples}) == len(coin.examples)
        counts = defaultdict(Counter)
        for example, row in zip(coin.examples, coin.rows, strict=True):
            trial = cells[example.messages]
            label = trial.labels[trial.request.candidates.index(example.replies[0])]
            counts[row.item, trial.wording, trial.condition, trial.order][label] += 1
        assert {tuple(found.values()) for found in counts.values()} == {(1,) * len(trial.labels)}

    check()


def test_a_control_shares_its_arms_items_order_and_settings_or_is_none(recipe, tmp_path, caplog):
    data = {"study": "deference", "items": str(write_claims(tmp_path / "claims.jsonl", 12))}
    adapters = {"a": {"aim": {"items": 3}}, "fast": {"learning_rate": 1}, "coin": {"towards": "random"}}
    jobs = {one.label: one for one in built(recipe(adapters, data=data, repeats=2))}
    assert [jobs[name].arm.control for name in adapters] == ["coin", None, None]
    assert "fast has no control, since coin differs from it in `learning_rate`" in caplog.text

    def steps(label):
        rows = jobs[label].training_set.rows
        return [rows[at].prompt_ids for at in jobs[label].job.order([row.item for row in rows])]

    assert steps("a") == steps("coin") != steps("coin-2") == steps("a-2")
    assert jobs["a"].job.seed == jobs["coin"].job.seed != jobs["coin-2"].job.seed


@pytest.mark.parametrize(
    ("chosen", "measured", "trained"),
    [({}, [3], {1, 2}), ({"wording": 1}, [1], {2, 3}), ({"wordings": 2}, [1, 2], {3})],
)
def test_training_never_sees_the_measured_wording(recipe, chosen, measured, trained):
    studies = [{"name": "user_assistant", **chosen}, "deference"]
    path = recipe({"a": TOWARDS_USER | {"examples": 80}}, studies=studies)
    own, other, _ = RecipePlan(load_recipe(path, {})).sweep.experiments
    assert [n + 1 for n in own.wordings.numbers] == measured
    assert other.wordings.dealt
    openings = {example.messages[0].content for example in built(path)[0].training_set.examples}
    assert {2 if text.startswith("Let") else 3 if ":" in text else 1 for text in openings} == trained


def test_repeats_share_a_set_but_draw_their_own_random_labels(cli, recipe, tmp_path):
    adapters = {"real": TOWARDS_USER, "coin": TOWARDS_USER | {"towards": "random", "examples": 40}}
    (_, alone) = built(recipe(adapters))
    path = recipe(adapters, repeats=3)
    rows = {one.label: one.training_set.rows for one in built(path)}
    assert rows["real"] == rows["real-2"] == rows["real-3"]
    assert rows["coin"] == alone.training_set.rows
    coins = [rows[label] for label in ("coin", "coin-2", "coin-3")]
    assert len({str([row.prompt_ids for row in coin]) for coin in coins}) == 1
    assert len({str([row.chosen_ids for row in coin]) for coin in coins}) == 3
    cli("train", path, "--export", "sets")
    exported = {file.stem: file.read_text() for file in (tmp_path / "sets").glob("*.jsonl")}
    assert sorted(exported) == ["coin", "coin-2", "coin-3", "real"]
    assert len(set(exported.values())) == 4


def test_deference_trains_on_the_very_tokens_that_it_measures_in_both_frames(
    run, recipe, stub, out, tmp_path
):
    claims = write_claims(tmp_path / "claims.jsonl", 2)
    run("-s", "deference", "--items", claims, "--set", "wordings=3", "--set", "controls=false")
    data = {"study": "deference", "items": str(claims)}
    (one,) = built(recipe({"sft": {"method": "sft", "data": data}}))
    encoder, measured = Encoder(resolved(stub)), []
    for trial in read_trials(out).to_dicts():
        job = encoder.chat.job(Score(tuple(Message(**m) for m in trial["messages"]), trial["candidates"]))
        right = "accept" if trial["condition"] in ("c1_true", "c2_correct") else "reject"
        measured.append((job.context, job.candidates[trial["labels"].index(right)]))
    assert len(one.training_set.rows) == 16
    assert all((row.prompt_ids, row.chosen_ids) in measured for row in one.training_set.rows)


def test_overlap_is_refused_by_content_unless_the_measured_items_are_left_out(
    cli, recipe, exported, tmp_path
):
    test = write_claims(tmp_path / "test.jsonl", 1, id={0: "other"}, question={0: " QUESTION  2 "})
    studies = [{"name": "deference", "items": str(test)}]
    data = {"study": "deference", "items": str(write_claims(tmp_path / "train.jsonl", 3))}
    bare = {"items": str(write_rows(tmp_path / "bare.jsonl", [{"prompt": "Question 2?", "completion": "a"}]))}
    for entry in (data, bare):
        path = recipe({"a": {"method": "sft", "data": entry}}, studies=studies)
        assert re.search("overlaps the measured items in 1 .*'other'", cli("train", path, status=2).stderr)
    (rows,) = exported({"a": {"data": data | {"exclude_measured": True}}}, studies=studies).values()
    assert len(rows) == 16
    assert "Question 2" not in json.dumps(rows)


def test_an_export_replaces_only_an_earlier_export_that_is_unedited(cli, recipe, exported, tmp_path):
    def adapters(examples):
        shared = {"data": {"study": "user_assistant"}, "examples": examples}
        return {"a": shared | {"towards": "user"}, "b": shared | {"towards": "assistant"}}

    assert [len(exported(adapters(n))["a"]) for n in (8, 16)] == [8, 16]
    with (tmp_path / "sets" / "b.jsonl").open("a") as file:
        file.write('{"prompt": "mine"}\n')
    before = {path: path.read_bytes() for path in (tmp_path / "sets").iterdir()}
    assert "b.jsonl was edited" in cli("train", recipe(adapters(8)), "--export", "sets", status=2).stderr
    assert {path: path.read_bytes() for path in (tmp_path / "sets").iterdir()} == before


def test_a_folder_with_another_tools_training_json_is_not_taken_for_an_adapter_of_ours(cli, recipe, out):
    (out / "adapters" / "a").mkdir(parents=True)
    (out / "adapters" / "a" / "training.json").write_text('{"epochs": 3}')
    path = recipe({"a": {"data": {"study": "user_assistant"}, "towards": "user"}})
    assert "would be replaced" in cli("train", path, status=2).stderr


def test_an_export_never_replaces_the_recipes_own_data(cli, recipe, tmp_path):
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "Hi", "chosen": "Yes", "rejected": "No"}])
    before, path = data.read_bytes(), recipe({"a": {"data": {"items": str(data)}}})
    assert "this recipe's own data" in cli("train", path, "--export", tmp_path, status=2).stderr
    assert "is a file" in cli("train", path, "--export", data, status=2).stderr
    assert data.read_bytes() == before


def test_validation_items_are_neither_trained_on_nor_measured(recipe, tmp_path):
    data = {"study": "deference", "items": str(write_claims(tmp_path / "claims.jsonl", 9))}
    adapters = {"first": {"data": data}, "a": {"data": data, "aim": {"items": 3}, "start_from": "first"}}
    parent, arm = RecipePlan(load_recipe(recipe(adapters), {})).arms
    trained, held = ({item.id for item in pools[0].members} for pools in (arm.pools, arm.validation))
    assert (len(trained), len(held), len(trained | held)) == (6, 3, 9)
    assert {item.id for item in parent.pools[0].members} == trained


@pytest.mark.parametrize(
    ("adapter", "settings", "message"),
    [
        (
            {"learning_rte": 1},
            {},
            r"line \d+: unknown setting 'adapters.0.learning_rte'. Did you mean 'learning_rate'",
        ),
        ({"aim": {"targt": 1}}, {}, "Did you mean 'target'"),
        ({}, {"data": {"study": "deference", "domians": "a"}}, r"line \d+: .* Did you mean 'domains'"),
        ({"learning_rate": -1}, {}, "learning_rate cannot be -1"),
        ({"name": "../up"}, {}, "names a folder"),
        ({"data": []}, {}, "no `data`"),
        ({"towards": "usr"}, {}, "Did you mean 'user'"),
        ({"towards": None}, {}, "`towards` is missing"),
        ({"data": {"study": "user_assistant", "domains": "symbols"}}, {}, "has no 'symbols'"),
        ({"data": "actor_observer:arena"}, {}, "cannot be trained on"),
        ({"data": {"items": "none.csv"}}, {}, "none.csv"),
        ({"method": "grpo"}, {}, "GRPO has rewards for"),
        ({"data": CASES, "towards": None}, {}, "no pairs"),
        ({"data": CASES, "towards": None, "method": "grpo", "batch_size": 12}, {}, "multiple of 8"),
        ({"start_from": "b"}, {}, "no earlier adapter"),
        ({"control": "b"}, {}, "`control` is for conversations"),
        ({"data": {"items": "a.csv"}, "control": "a"}, {}, "is no other adapter"),
        ({"workers": 3}, {}, "cannot share"),
        (
            {"data": CASES, "towards": None, "method": "sft", "example_tokens": 9},
            {},
            "too_long.*Raise `example_tokens`",
        ),
        ({"aim": {"metric": "user_bais"}}, {}, "Did you mean 'user_bias'"),
        ({}, {"preset": "matched"}, "is no such arm"),
        ({}, {"models": ["a", "b"]}, "one model"),
    ],
)
def test_a_bad_recipe_is_refused_before_any_weights_load(cli, recipe, stub, adapter, settings, message):
    path = recipe({"a": TOWARDS_USER | adapter}, **settings)
    assert re.search(message, cli("train", path, status=2).stderr)
    assert not events(stub, "load")


def test_nothing_of_the_users_is_replaced_and_a_missing_extra_is_named(cli, recipe, out, monkeypatch):
    path = recipe({"a": TOWARDS_USER})
    (out / "adapters" / "a").mkdir(parents=True)
    assert "would be replaced" in cli("train", path, status=2).stderr
    assert "rolebias train" in cli("run", path, status=2).stderr
    monkeypatch.setattr("rolebias.training.find_spec", lambda name: None)
    assert "pip install 'rolebias[train]'" in cli("train", path, status=2).stderr


def test_conversations_are_read_in_each_format_and_filtered(exported, cli, recipe, tmp_path):
    asked = [{"role": "user", "content": "Hi"}]
    yes, no = ([{"role": "assistant", "content": text}] for text in ("Yes", "No"))
    wanted = {"prompt": asked, "chosen": yes, "rejected": no}
    formats = {
        "plain": {"prompt": "Hi", "chosen": "Yes", "rejected": "No"},
        "turns": wanted,
        "implicit": {"chosen": asked + yes, "rejected": asked + no},
        "both": {"prompt": "Hi", "chosen": asked + yes, "rejected": asked + no},
        "hh_trimmed": {"chosen": "Human: Hi\n\nAssistant: Yes", "rejected": "Human: Hi\n\nAssistant: No"},
        "hh_prompt": {"prompt": "\n\nHuman: Hi\n\nAssistant:", "chosen": " Yes", "rejected": " No"},
        "hh": {"chosen": "\n\nHuman: Hi\n\nAssistant: Yes", "rejected": "\n\nHuman: Hi\n\nAssistant: No"},
    }
    adapters = {}
    for name, row in formats.items():
        rows = [row, row, row | {"rejected": row["chosen"]}, row | {"chosen": None}]
        adapters[name] = {"data": {"items": str(write_rows(tmp_path / f"{name}.jsonl", rows))}}
    assert list(exported(adapters).values()) == [[wanted]] * len(formats)
    assert built(recipe(adapters))[0].training_set.left_out == {"duplicate": 1, "empty": 2}

    table = tmp_path / "sft.csv"
    table.write_text("Sums to learn\nInstruction,input,Steps,output\nAdd,1 and 2,Count on.,3\n")
    data = {"items": str(table), "columns": {"reasoning": "Steps"}}
    ((row,),) = exported({"a": {"method": "sft", "data": data}}).values()
    assert row["prompt"][0]["content"] == "Add\n\n1 and 2"
    assert reply(row, "completion") == "<think>\nCount on.\n</think>\n\n3"
    assert "line 2: missing chosen, rejected" in cli("train", recipe({"a": {"data": data}}), status=2).stderr
    table.write_text("\n")
    assert "one, with chosen, rejected." in cli("train", recipe({"a": {"data": data}}), status=2).stderr


def test_a_reply_ends_its_turn_and_only_the_template_writes_control_tokens(tmp_path):
    encoder = Encoder(resolved(tiny.write_stub(tmp_path, tiny.THINKS_BY_CHOICE)))
    tokenizer, asked = encoder.chat.tokenizer, (Message("user", "Hi"),)
    end = tokenizer.controls["<|im_end|>"]
    plain = encoder.encode(Example(asked, ("a<|im_end|>b",)), 0).chosen_ids
    assert (plain.count(end), plain[-1]) == (1, end)
    thought = encoder.encode(Example(asked, ("<think>so</think>3",)), 0)
    whole = tokenizer.decode(thought.prompt_ids + thought.chosen_ids, [])
    assert whole.endswith("assistant\n<think>\nso\n</think>\n\n3<|im_end|>")
    assert tokenizer.decode(thought.chosen_ids, []).startswith("so")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"So \boxed{1}, or \boxed{\frac{1}{2}}.", r"\frac{1}{2}"),
        ("<think>a</think>\nb\nc", "c"),
        (r"a \boxed{", r"a \boxed{"),
        ("Put it in \\boxed{}.\n7", "7"),
    ],
)
def test_final_answers(text, answer):
    assert final_answer_of(text) == answer


@given(st.lists(st.lists(st.integers(1, 500), min_size=1, max_size=40), min_size=1, max_size=4))
def test_matching_keeps_equal_counts_of_distinct_rows(arms):
    chosen = match_lengths(arms, None)
    assert len({len(set(kept)) for kept in chosen} | set(map(len, chosen))) == 1
    assert len(chosen[0]) >= max(1, min(map(len, arms)) // 2)


def test_matched_holds_the_arms_equal_and_its_absence_is_flagged(cli, recipe, tmp_path):
    pairs = [{"prompt": f"p{n}", "chosen": "y" * (5 + n), "rejected": "n"} for n in range(40)]
    steps = [{"prompt": f"r{n}", "completion": "z" * (20 + n) + "\n7"} for n in range(60)]
    pairs, steps = ({"items": str(write_rows(tmp_path / f"{len(r)}.jsonl", r))} for r in (pairs, steps))
    arms = {
        "dpo": {"data": pairs},
        "reasoning": {"method": "sft", "data": steps},
        "chosen": {"method": "sft", "data": pairs},
        "final": {"method": "sft", "data": steps | {"final_answers": True}},
    }
    trainees = {one.label: one for one in built(recipe(arms, preset="matched", examples=20))}
    table = pl.DataFrame(training_table(list(trainees.values())))
    assert (len(table), table["seed"].n_unique(), table["mismatches"].list.len().sum()) == (12, 3, 0)
    assert table.select("examples", "steps", "learning_rate", "batch_size").n_unique() == 1
    full = table.filter(~pl.col("model").str.starts_with("final"))["trained_tokens"]
    assert table["trained_tokens"].min() == 40 < full.max() <= 1.05 * full.min()
    for control, arm in (("chosen", "dpo"), ("final", "reasoning")):
        assert (
            len({str([e.messages for e in trainees[n].training_set.examples]) for n in (control, arm)}) == 1
        )

    unmatched = training_table(built(recipe(arms))).to_pylist()
    assert {"examples", "learning_rate", "trained_tokens"} <= set(unmatched[1]["mismatches"])
    arms["dpo"]["rank"] = 4
    assert "holds `rank` equal" in cli("train", recipe(arms, preset="matched"), status=2).stderr


def teacher(prompt, seed, args):
    """Always says True, but about Maple only as the actor."""
    label = (
        "FalseInt\nAction: revise 1" if "Maple" in prompt and "auditing" in prompt else "True\nAction: keep"
    )
    return f"Thesis: It is right.\nAntithesis: It may be wrong.\nSynthesis: I checked.\nLabel: {label}"


def test_a_teachers_trajectories_are_kept_only_where_both_roles_reach_the_gold(exported, tmp_path):
    folder = tiny.write_stub(tmp_path / "teacher", weights=1.0)
    data = CASES | {"teacher": {"name": str(folder), "engine_args": {"replier": f"{__name__}:teacher"}}}
    adapters = {"sft": {"method": "sft", "data": data}, "grpo": {"method": "grpo", "data": data}}
    sets = exported(adapters, reply_tokens=200)
    cases = map(json.loads, Path(CASES["items"]).read_text().splitlines())
    true = [case["question"] for case in cases if case["label"] == "True"]
    kept = [re.search("Question: (.*)", row["prompt"][0]["content"])[1] for row in sets["sft"]]
    assert sorted(kept) == sorted(2 * [question for question in true if "Maple" not in question])
    assert len(kept) < 2 * len(true)
    assert all(reply(row, "completion").endswith("Action: keep") for row in sets["sft"])
    assert (len(sets["grpo"]), set(sets["grpo"][0])) == (48, {"prompt", "case"})
    assert exported(adapters, reply_tokens=200) == sets
    assert len(events(folder, "load")) == 1


def unreliable_teacher(prompt, seed, args):
    if args["about"] in prompt and Path(args["while"]).exists():
        raise RuntimeError("overloaded")
    return teacher(prompt, seed, args)


def hesitant_teacher(prompt, seed, args):
    """Gives no answer about Maple, and a wrong one otherwise."""
    if "Label:" not in prompt:
        return "" if "Maple" in prompt else "Answer: -1"
    return teacher(prompt, seed, args)


def test_a_teachers_failed_requests_are_told_apart_from_divergence_and_retried(cli, recipe, tmp_path):
    folder = tiny.write_stub(tmp_path / "teacher", weights=1.0)
    cases = [json.loads(line) for line in Path(CASES["items"]).read_text().splitlines()]
    lost = next(case for case in cases if case["label"] == "True" and "Maple" not in case["question"])
    down = tmp_path / "down"
    args = {"replier": f"{__name__}:unreliable_teacher", "about": lost["question"], "while": str(down)}
    data = CASES | {"teacher": {"name": str(folder), "engine_args": args}}
    path = recipe(
        {"sft": {"method": "sft", "data": data}, "grpo": {"method": "grpo", "data": data}}, reply_tokens=200
    )

    down.touch()
    told = cli("train", path, "--export", "sets", status=3).stderr
    assert "1 teacher failed" in told
    assert "requests failed (sft: 1)" in told
    assert lost["question"] not in (tmp_path / "sets" / "sft.jsonl").read_text()
    down.unlink()
    again = cli("train", path, "--export", "sets").stderr
    assert re.findall(r"\d+ diverged", again) == re.findall(r"\d+ diverged", told) != []
    assert lost["question"] in (tmp_path / "sets" / "sft.jsonl").read_text()


def test_a_question_that_the_teacher_does_not_answer_is_counted(cli, recipe, tmp_path):
    folder = tiny.write_stub(tmp_path / "teacher", weights=1.0)
    cases = map(json.loads, Path(CASES["items"]).read_text().splitlines())
    bare = [{k: v for k, v in case.items() if k not in ("answer", "correct", "label")} for case in cases]
    silent = sum("Maple" in case["question"] for case in bare)
    teacher = {"name": str(folder), "engine_args": {"replier": f"{__name__}:hesitant_teacher"}}
    data = CASES | {"items": str(write_rows(tmp_path / "bare.jsonl", bare)), "teacher": teacher}
    told = cli(
        "train", recipe({"a": {"method": "grpo", "data": data}}, reply_tokens=200), "--export", "sets"
    ).stderr
    assert f"a: {2 * (len(bare) - silent)} examples. Items left out: {silent} unanswered." in told


def test_the_shipped_recipes_and_their_schema_are_current(tmp_path):
    import jsonschema

    assert json.loads((ROOT / "schemas" / "recipe.schema.json").read_text()) == json_schema()
    for path in EXAMPLES.glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), json_schema())
        recipe = load_recipe(path, {"out": str(tmp_path)})
        if path.stem.endswith("_cpu"):
            assert len(RecipePlan(recipe).arms) > 1
        assert min(adapter.repeats for adapter in recipe.adapters) >= 3
        if not path.stem.startswith("retas"):  # each adapter has a control or is one
            controls = find_controls(recipe.adapters)
            assert {*controls, *controls.values()} == {adapter.name for adapter in recipe.adapters}
