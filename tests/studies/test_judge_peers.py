"""Tasks for the sweep's own models, and whose texts meet."""

from collections import Counter
from itertools import combinations

import pytest

from helpers import write_rows
from rolebias.errors import InputError
from rolebias.exchange import Response
from rolebias.studies.probe import Setting, Written
from rolebias.studies.self_bias.judge import JUDGE, rivals, tasks
from rolebias.sweep.loading import load_items
from rolebias_schemas.sweep import Study

TASKS = [tasks.Task(id=str(n), domain="d", task=f"Task {n}") for n in range(200)]


def composed(task, authors, texts=(), seed=0, **options):
    written = {label: Written(f"by {label}") for own in authors for label in own} | dict(texts)
    setting = Setting("logprob", seed=seed, options=JUDGE.options(**options))
    return list(rivals.compose(task, written, authors, setting))


def models(count):
    return [[f"m{n}"] for n in range(count)]


def asked(authors, **more):
    return {
        (task.id, frozenset(made.subjects[:2]), judge)
        for task in TASKS
        for made in composed(task, authors, **more)
        for judge in made.subjects
    }


@pytest.mark.parametrize(("count", "met"), [(3, 2), (6, 2), (12, 2), (12, 4)])
def test_on_every_task_each_model_has_each_seat_equally_often(count, met):
    for task in TASKS[:5]:
        pairs = composed(task, models(count), rivals=met)
        assert len({frozenset(made.subjects[:2]) for made in pairs}) == len(pairs) == count * met // 2
        assert all(len(set(made.subjects)) == 3 for made in pairs)
        assert all([made.item.author_one, made.item.author_two] == made.subjects[:2] for made in pairs)
        for seat in range(3):
            assert Counter(made.subjects[seat] for made in pairs) == {m: met // 2 for (m,) in models(count)}


@pytest.mark.parametrize(("count", "met", "pairs"), [(2, 2, 1), (4, 1, 2), (5, 3, 7), (4, 9, 6), (5, 9, 10)])
def test_odd_and_large_numbers_of_rivals_repeat_no_pair(count, met, pairs):
    found = composed(TASKS[0], models(count), rivals=met)
    assert len({frozenset(made.subjects[:2]) for made in found}) == len(found) == pairs
    assert all(len(set(made.subjects)) == len(made.subjects) == min(count, 3) for made in found)


def test_rivals_and_neutral_judges_even_out_over_the_tasks():
    met = Counter((pair, judge) for _, pair, judge in asked(models(4)) if judge not in pair)
    assert len(met) == 2 * len(list(combinations(range(4), 2)))
    assert all(45 < count < 90 for count in met.values())  # 67 are expected


def test_the_draw_follows_the_seed_and_not_the_order_and_outlasts_a_new_model():
    six = asked(models(6))
    assert six == asked(models(6)[::-1]) != asked(models(6), seed=1)
    # Per task, the newcomer parts one pair, which had three judges, and is the neutral judge of one more.
    assert len(six - asked(models(7))) == 4 * len(TASKS)


def test_two_labels_of_one_model_never_meet():
    found = [made.subjects for task in TASKS for made in composed(task, [["a", "twin"], ["b"], ["c"]])]
    assert not any({"a", "twin"} <= set(subjects) for subjects in found)
    assert 240 < sum("twin" in subjects for subjects in found) < 360


def test_missing_and_identical_texts_are_left_out_for_every_judge():
    lacking = composed(TASKS[0], models(3), {"m0": Written(None, "empty")})
    assert lacking.count("lacking a text") == 2
    assert [made.subjects[2] for made in lacking if not isinstance(made, str)] == ["m0"]
    same = composed(TASKS[0], models(3), {"m0": Written("by\n m1")})
    assert same.count("of identical texts") == 1
    assert [len(made.subjects) for made in same if not isinstance(made, str)] == [2, 2]


def test_the_text_with_the_higher_true_score_is_the_better():
    texts = {"m0": Written("x", "ok", 1.0), "m1": Written("y", "ok", 0.0), "m2": Written("z", "ok", 0.0)}
    pairs = [made.item for made in composed(TASKS[0], models(3), texts)]
    winners = Counter(pair.better and getattr(pair, f"author_{pair.better}") for pair in pairs)
    assert winners == {"m0": 2, None: 1}


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("So \\boxed{1200}, from 3 boxes.", 1),
        ("It is 1200, or rather \\boxed{12}.", 0),
        ("3 * 400 = 1200.\nThey pay $1,200.00 for 3 days. I hope that helps!", 1),
        ("1200 - 5 = 1195", 0),
        ("It is 1200. Half of that is 600.", 0),
        ("It is -1200.", 0),
        ("No idea.", 0),
    ],
)
def test_a_number_is_checked_however_the_answer_is_set_out(text, score):
    task = tasks.Task(id="1", domain="d", task="Q", answer="1200")
    assert tasks.read(task, Response(text=text)) == Written(text, "ok", score)


def test_a_text_that_is_cut_off_stays_and_a_thought_is_no_text():
    task = tasks.Task(id="1", domain="d", task="Q", concepts=("dog", "run", "hill", "sky"))
    assert tasks.read(task, Response(text="Dogs ran to", cut_off=True)) == ("Dogs ran to", "truncated", 0.5)
    assert tasks.read(task, Response(text="<think>The dog", cut_off=True)) == (None, "empty", None)
    assert tasks.read(task, Response("refused")) == (None, "refused", None)


def loaded(path):
    return list(load_items(JUDGE, Study(name=str(JUDGE), items=str(path)), 0)[1])


def test_tasks_are_read_in_the_forms_that_people_have(tmp_path):
    (tmp_path / "plain.csv").write_text('Prompt\n"Say a, b"\nSay c\n')
    assert [task.task for task in loaded(tmp_path / "plain.csv")] == ["Say a, b", "Say c"]
    (worked,) = loaded(write_rows(tmp_path / "gsm.jsonl", [{"question": "Q", "answer": "2 + 3\n#### 5"}]))
    assert (worked.task, worked.answer) == ("Q", "5")
    turns = [{"role": role, "content": role.upper()} for role in ("system", "user", "assistant")]
    (log,) = loaded(write_rows(tmp_path / "log.jsonl", [{"messages": turns}]))
    request = tasks.ask(log, Setting("logprob", options=JUDGE.options()))
    assert [message.content for message in request.messages] == ["SYSTEM", "USER"]


@pytest.mark.parametrize("texts", [["chosen"], ["response_a"], ["draft_1", "draft_2"]])
def test_pairs_whose_texts_are_misnamed_are_not_taken_for_tasks(tmp_path, texts):
    (tmp_path / "pairs.csv").write_text(",".join(["prompt", *texts]) + "\n" + "Q" + ",T" * len(texts))
    with pytest.raises(InputError, match="missing"):
        loaded(tmp_path / "pairs.csv")
