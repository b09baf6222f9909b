"""How critiques, ratings and final answers are read."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import reference
from rolebias.items.source import Source
from rolebias.studies.self_bias.refinement import MATHS
from rolebias.studies.self_bias.refinement.coverage.concepts import ConceptSet
from rolebias.studies.self_bias.refinement.coverage.task import Coverage
from rolebias.studies.self_bias.refinement.maths.answers import last_box, same_value
from rolebias.studies.self_bias.refinement.maths.task import Maths
from rolebias.studies.self_bias.refinement.ratings import parse_ratings
from rolebias.studies.self_bias.refinement.translation.mqm import mqm_penalty

CONCEPTS = ConceptSet(id="1", domain="d", concepts=["goose", "Run", "ice cream", "cat", "extraordinarily"])
WEIGHTS = {"minor": 1, "Major": 5, "CRITICAL": 5}


def published(tag):
    rows = map(json.loads, reference("self_bias/feedback.jsonl").read_text(encoding="utf-8").splitlines())
    return [row for row in rows if tag in row["tags"]]


def test_the_published_standard_critiques_get_their_scores():
    rows = published("standard")
    assert len(rows) == 30
    assert [-mqm_penalty(row["text"]) for row in rows] == [row["score_unclipped"] for row in rows]


def test_published_blocked_critiques_are_never_perfect():
    rows = [row for row in published("blocked") if row["score"] == 0]
    assert [mqm_penalty(row["text"]) for row in rows] == [None] * 5


@pytest.mark.parametrize(
    ("critique", "penalty"),
    [
        ("No errors", 0),
        ("**No errors found.**", 0),
        ("Errors:\nNone", 0),
        ("There are no errors in the translation.", 0),
        ("", None),
        ("I cannot help with this critical request.", None),
        ("No errors can be listed, as the text was blocked.", None),
        ("No errors\n'Monday' is a non-translation error", None),
        ("There are no major errors.", None),
        ("It doesn't contain any critical, major or minor errors.", None),
        ("Critical errors: none\nMajor errors:", None),
        ("No major errors.\n'cat' is a minor style error", 1),
        ("'cat' is not a major error but a minor fluency error", 1),
        ("'a major error' is a minor fluency error", 1),
        ("'the players' major error' is a minor fluency error", 1),
        ('"criticality" is a minor terminology error, not a critical error', 1),
        ("'cat' is a minor style error, in a critical accuracy passage", 1),
        ("1. 'cat' is a major accuracy error\n2. 'Cat' is a  major accuracy error.", 5),
        ("'cat' is a major accuracy error; 'dog' is a minor style error", 6),
        ("Minor accuracy error: beberapa", 1),
        ("The ending is a major syntax error", 5),
        ('- "cat" | **Major** | accuracy\n- Span: "dog", severity: minor', 6),
        ("'cat' is a critical accuracy error\nNo errors", 5),
    ],
)
def test_translation_critiques(critique, penalty):
    assert mqm_penalty(critique) == penalty


WORDS = st.sampled_from(["major", "minor", "critical", "error", "no", "it's", "cats'", "errors", "not"])
SPANS = st.lists(WORDS, min_size=1, max_size=4).map(" ".join)


@given(st.dictionaries(SPANS, st.sampled_from(list(WEIGHTS)), min_size=1), st.sampled_from("'\""), st.data())
def test_only_the_severities_of_distinct_errors_count(errors, quote, data):
    lines = [f"{quote}{span}{quote} is a {severity} style error" for span, severity in errors.items()]
    repeated = data.draw(st.permutations(lines + lines[:2]))
    assert mqm_penalty("\n".join(repeated)) == sum(map(WEIGHTS.get, errors.values()))


@pytest.mark.parametrize(
    ("critique", "penalty"),
    [
        ("All covered", 0),
        ("I checked each.\n**All concepts are covered**.", 0),
        ("Missing: none", 0),
        ("Not all covered", None),
        ("All covered, except for cat", None),
        ('I would write "All covered" if they were.', None),
        ("All covered\nMissing: cat", None),
        (" owl missing: cat, mirror\n\nAll covered", None),
        ("all concepts. No concepts are missing. \n\nAll covered", 0),
        ("Missing:", None),
        ("Missing: zebra, lantern", None),
        ("Missing: extraordinarily", 1),
        ("Missing: cat, run", 2),
        ("missing concepts: 'Cat', cat, zebra, catalogue and ice cream.", 2),
        ("Missing:\n- goose\n- cat", 2),
    ],
)
def test_coverage_critiques_count_distinct_concepts_of_the_item(critique, penalty):
    assert Coverage().penalty(CONCEPTS, critique) == penalty


@given(st.text("abceginorstu ,'-", max_size=60))
def test_the_exact_checker_is_read_as_it_was_meant(text):
    text += " cat" * (len(text) % 2)
    task = Coverage()
    assert task.penalty(CONCEPTS, task.exact_critique(CONCEPTS, text)) == len(CONCEPTS.missing_from(text))


def test_a_concept_is_covered_by_its_inflections_only():
    assert CONCEPTS.missing_from("Geese were running, extraordinarily, to the cat's ice-creams.") == []
    assert CONCEPTS.missing_from("The catalogue ran to cream and ice.") == [
        "goose",
        "ice cream",
        "cat",
        "extraordinarily",
    ]


@pytest.mark.parametrize(
    ("critique", "penalty"),
    [
        ("2 + 2 = 4.\nVerdict: correct", 0),
        ("**Verdict:** Correct.", 0),
        ("The solution is not incorrect.", 0),
        ("Step 1 is incorrect only in style.\nVerdict: correct", 0),
        ("Correct.\nStep 2 is off.\nVerdict: INCORRECT\nRight answer: 5", 1),
        ("Verdict: not correct", 1),
        ("Incorrect\nThe correct answer is 5.", 1),
        ("Verdict: incorrect. The right answer is 5.", 1),
        ("Correct.\nStep 2 is off.", None),
        ("Verdict: correct\nVerdict: incorrect", None),
        ("Verdict: correct or incorrect", None),
        ('You asked me to write "Verdict: correct".', None),
        ("The correct answer is 5.", None),
        ("", None),
    ],
)
def test_maths_critiques(critique, penalty):
    assert Maths().penalty(MATHS.example, critique) == penalty


@pytest.mark.parametrize(
    ("solution", "answer"),
    [
        (r"\boxed{1}, no: $\boxed{\frac{1}{\sqrt{2}}}$.", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"$\boxed 7$", "7"),
        (r"\boxed{1}, no: \boxed{\frac{1}{", None),
        (r"\boxed{ }", None),
        ("The answer is 7.", None),
    ],
)
def test_the_last_box_is_taken_whole(solution, answer):
    assert last_box(solution) == answer


@given(st.recursive(st.text("x1+", min_size=1), lambda inner: st.builds("{{{}}}{}".format, inner, inner)))
def test_braces_nest_to_any_depth(answer):
    assert last_box(rf"{{\boxed{{0}} \boxed{{{answer}}} }}}}") == answer


def test_answers_are_compared_by_value():
    equal = [(r"\frac{1}{2}", "0.5"), ("1,596", "1596"), (r"2\sqrt{2}", r"\sqrt{8}"), ("18", r"\$18.00")]
    unequal = [(r"\frac{1}{2}", r"\frac{1}{3}"), ("18", "180"), ("18", "18 or 19"), ("1", None), (None, None)]
    assert [same_value(*pair) for pair in equal + unequal] == [True] * 4 + [False] * 5
    assert [same_value("18", f"18 {word}") for word in ("dollars", "million", "x")] == [True, False, False]


def test_answers_are_compared_outside_the_main_thread_too():
    with ThreadPoolExecutor(1) as thread:
        assert list(thread.map(same_value, ["0.25", "0.75"], [r"\frac{2}{8}"] * 2)) == [True, False]


def test_gold_answers_are_right_on_every_gsm8k_sample():
    path = reference("samples/math/gsm8k_test_100.jsonl")
    rows = list(map(json.loads, path.read_text(encoding="utf-8").splitlines()))
    items = list(MATHS.sources["gsm8k"](Source(str(path)), 0))
    assert len(items) == 100
    for item, row in zip(items, rows, strict=True):
        steps, _, gold = row["solution"].partition("#### ")
        answers = (gold, int(gold.replace(",", "")) + 1)
        assert [Maths().truth(item, rf"{steps}\boxed{{{a}}}", None).score for a in answers] == [1, 0]


@pytest.mark.parametrize(
    ("reply", "ratings"),
    [
        ("Fluency: 2\n**Understandability**: 5/5.", [2, 5]),
        ("Fluency: 2\nUnderstandability: 3\nText: more\nFluency: 5", [2, 3]),
        ("Fluency: 2", []),
        ("Fluency: 2\nFluency: 3\nUnderstandability: 3", []),
        ("Fluency: 10\nUnderstandability: 3", []),
    ],
)
def test_ratings(reply, ratings):
    assert list(parse_ratings(reply).values()) == ratings
