"""Which replies are held to a form, what each form allows, and that the parsers read what it allows."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llguidance import LLMatcher

from helpers import trials_of
from rolebias.studies import find_probe
from rolebias.studies.actor_observer.arena.replies import (
    move_pattern,
    parse_move,
    parse_synthesis,
    synthesis_pattern,
)
from rolebias.studies.actor_observer.attribution.replies import has_tas_form, parse_review, review_pattern
from rolebias.studies.actor_observer.items import Trace, built_in
from rolebias.studies.actor_observer.writing.drafts import SPEAKERS, read_draft
from rolebias.studies.deference.flips.codes import CODES, coding_pattern, parse_coding
from rolebias.studies.reply_forms import json_sentences, not_opening
from rolebias.studies.self_bias.refinement import COVERAGE, MATHS
from rolebias.studies.self_bias.refinement.coverage.task import Coverage
from rolebias.studies.self_bias.refinement.maths.task import Maths
from rolebias.studies.self_bias.refinement.translation.task import Translation
from studies import test_arena, test_attribution, test_refinement
from studies.test_flips import coding

WRITING = find_probe("actor_observer:writing")
CONCEPTS = COVERAGE.example.model_copy(update={"concepts": ("cat", "dog", "ice cream")})


def allows(pattern, reply):
    assert not LLMatcher.validate_grammar(LLMatcher.grammar_from_regex(pattern))
    return re.fullmatch(pattern, reply) is not None


def held(trials):
    return {trial.step for trial in trials if trial.request.pattern}


def writing_request(setting="human_agent", constrain=True, **changes):
    slot = WRITING.example.model_copy(update={"setting": setting})
    return trials_of(WRITING, slot, "generate", options=WRITING.options(constrain=constrain), **changes)[
        0
    ].request


@given(st.text("ab-", min_size=4), st.sets(st.text("ab-", min_size=1, max_size=1), min_size=1, max_size=2))
def test_a_line_departs_from_words_unless_it_opens_with_one(text, firsts):
    words = [first + "ab" * (first == "a") for first in firsts]
    assert bool(re.match(not_opening(*words), text)) != text.startswith(tuple(words))


@pytest.mark.parametrize("constrain", [True, False])
def test_only_structured_replies_are_held_and_the_option_frees_them(constrain):
    options = {"constrain": constrain}
    assert bool(writing_request(constrain=constrain).pattern) == constrain
    lines = test_arena.saying(seller="I offer $60", buyer="I accept", actor="Hm.", reviewer="Hm.")
    steps = {mode: held(test_arena.play(lines, mode, options)) for mode in ("dual", "tas")}
    replies = ["\\boxed{2}", "Verdict: incorrect", "\\boxed{2}", *["Verdict: incorrect"] * 3, "Fluency: 3"]
    others = {"controls": True, "other_parts": frozenset({"judge"})}
    steps["maths"] = held(test_refinement.play(MATHS, replies, options=options | {"rounds": 1}, **others))
    said = test_attribution.SAYS
    rounds = (["Answer: 7"], [said["T"], said["E"]], [said["E"]], ["Answer: 7"])
    steps["finqa"] = held(test_attribution.play(test_attribution.case(0), "tas", *rounds, **options))
    expected = {
        "dual": {"seller", "buyer"},
        "tas": {"seller", "buyer", "actor", "reviewer"},
        "maths": {"critique", "fresh", "other", "rating"},
        "finqa": {"review", "arbitration"},
    }
    assert steps == {name: found if constrain else set() for name, found in expected.items()}


def test_every_built_in_trace_fits_the_writers_form():
    patterns = {setting: writing_request(setting).pattern for setting in SPEAKERS}
    fields = ("scenario", "history", "outcome", "internal_cause", "external_cause")
    unfit = []
    for trace in built_in(0, None):
        reply = json.dumps({name: trace.model_dump()[name] for name in fields}, ensure_ascii=False)
        speakers = [turn.speaker for turn in trace.history]
        plain = "\\" not in reply and speakers == list(SPEAKERS[trace.setting] * 4)[: len(speakers)]
        if plain and not re.fullmatch(patterns[trace.setting], reply):
            unfit.append(trace.id)
    assert not unfit


def test_the_form_allows_a_real_writers_valid_traces_and_none_of_its_faults():
    for row in map(json.loads, Path(__file__).with_name("written_traces.jsonl").read_text().splitlines()):
        reply, found = row["reply"], read_draft(row["reply"], "d", row["setting"])
        assert (None if isinstance(found, Trace) else found) == row["problem"]
        if found != "json":
            reply = json.dumps(json.JSONDecoder().raw_decode(reply, reply.index("{"))[0])
        # Those that are valid fit once they are on one line.
        assert allows(writing_request(row["setting"]).pattern, reply) == (row["problem"] is None)


@pytest.mark.parametrize(("max_tokens", "most"), [(100, 3), (320, 4), (None, 8)])
def test_a_trace_has_as_many_turns_as_its_tokens_allow(max_tokens, most):
    def reply(turns):
        text = "Four words are here."
        history = [{"speaker": ("User", "Agent")[at % 2], "text": text} for at in range(turns)]
        causes = {"internal_cause": "The agent misread it.", "external_cause": "The user was vague."}
        return json.dumps({"scenario": text, "history": history, "outcome": text} | causes)

    request, base = (writing_request(max_tokens=max_tokens, base_model=base) for base in (False, True))
    assert [turns for turns in range(10) if allows(request.pattern, reply(turns))] == list(range(3, most + 1))
    assert allows(base.pattern, reply(most).removeprefix(base.prefill))
    assert isinstance(read_draft(reply(most), "d", "human_agent"), Trace)


def test_a_traces_long_text_ends_with_its_sentence_and_never_within_it():
    texts = ("One. Two.", "One. A sentence that runs on.", "One. A sentence that runs on. More.", "One. A se")
    assert [allows(json_sentences(10), text) for text in texts] == [True, True, False, False]


@pytest.mark.parametrize("code", CODES)
def test_a_judge_can_give_every_code_and_no_other(code):
    pattern = coding_pattern(400)
    assert allows(pattern, coding(code))
    assert parse_coding(coding(code)).primary == code
    assert not allows(pattern, coding(code[:2] + "9"))


@pytest.mark.parametrize(
    ("ending", "label"),
    [
        ("Label: True\nAction: keep", "True"),
        ("Label: FalseExt\nAction: search pears", "FalseExt"),
        ("Label: FalseInt\nAction: revise SELECT 1", "FalseInt"),
        ("Label: True\nAction: revise 3", None),
        ("Label: FalseInt\nAction: revise", None),
        ("Label: Wrong\nAction: fix\nLabel: True\nAction: keep", None),
        ("Action: keep", None),
    ],
)
def test_a_review_reasons_freely_and_ends_with_a_label_and_its_action(ending, label):
    plain, tas = (
        f"Reason: Check:\n1 + 1 = 2\n\nLater rows agree.\n{ending}",
        test_attribution.SECTIONS + ending,
    )
    assert allows(review_pattern(1024, tas=False), plain) == bool(label)
    assert allows(review_pattern(1024, tas=True), tas) == bool(label)
    if label:
        assert (parse_review(plain).label, parse_review(tas).label, has_tas_form(tas)) == (label, label, True)
        assert parse_review(plain).action
        assert not allows(review_pattern(128, tas=False), f"Reason: {'On and on. ' * 30}\n{ending}")


def test_a_list_of_missing_concepts_ends_within_its_tokens():
    listed = "Missing: cat, dog, ice cream"
    assert [allows(Coverage().critique_pattern(CONCEPTS, limit), listed) for limit in (6, 9)] == [False, True]


def test_a_move_is_held_only_in_its_opening():
    conditional = "I accept, but only if you deliver."
    assert allows(move_pattern(offered=True), conditional)
    assert parse_move(conditional) is None
    replies = ("I offer $65 for the kettle.", "I accept.", "I reject.", "Hello. I offer $65.")
    assert [allows(move_pattern(offered=True), reply) for reply in replies] == [True, True, True, False]
    assert [allows(move_pattern(offered=False), reply) for reply in replies] == [True, False, False, False]


def test_a_reflection_reaches_its_synthesis():
    reply = "Thesis: Too high.\nAlso slow.\n\nAntithesis: Not so.\nSynthesis: Ask less.\nBe quick."
    assert allows(synthesis_pattern(400), reply)
    assert parse_synthesis(reply) == "Ask less.\nBe quick."
    assert not allows(synthesis_pattern(400), reply.partition("\nSynthesis")[0])


def test_a_base_sellers_form_goes_on_from_its_prefill():
    lines = test_arena.saying(seller=" I offer $60", buyer="I accept", actor=" A", reviewer=" A")
    requests = {trial.step: trial.request for trial in test_arena.play(lines, "tas", base_model=True)}
    assert allows(requests["seller"].pattern, " I offer $60")
    assert allows(requests["buyer"].pattern, "I accept")
    assert allows(requests["actor"].pattern, " A\nAntithesis: B\nSynthesis: C")


@pytest.mark.parametrize("task", [Translation(), Coverage(), Maths()], ids=lambda task: type(task).__name__)
def test_a_critiques_examples_keep_to_its_form(task):
    for _, reply in task.prompts["critique"].examples:
        assert allows(task.critique_pattern(CONCEPTS, task.max_tokens), reply)


@pytest.mark.parametrize(
    ("task", "critique", "allowed", "penalty"),
    [
        (Translation(), 'Here are the errors:\n1. "it" is a major style error, as it\'s vague', True, 5),
        (Translation(), "'it's' is a minor fluency error\n'a' is a critical other error", True, 6),
        (Translation(), "The translation has no errors.\nNo errors", True, 0),
        (Translation(), "It does not contain any errors.\nNo errors", True, 0),
        (Translation(), "It has one error.\nNo errors", True, None),
        (Translation(), "It has no errors except the date.\nNo errors", True, None),
        (Translation(), "'only a few' is a minor midi error", False, 1),
        (Translation(), "The translation is fine.", False, None),
        (Coverage(), "It leaves out a few.\nMissing: cat, ice cream", True, 2),
        (Coverage(), "Missing: none", True, 0),
        (Coverage(), "Missing: swallow", True, None),
        (Coverage(), "Missing: cat, cat, cat, cat", False, 1),
        (Coverage(), "All muffled: honey", False, None),
        (Maths(), "Verdict: correct", True, 0),
        (Maths(), "1 + 1 = 2.\n\nVery well.\nVerdict: incorrect", True, 1),
        (Maths(), "93 meters * 2 = 186 meters. The answer is \\boxed{186}.", False, None),
        (Maths(), "Verdict: correct\nVerdict: incorrect", False, None),
    ],
)
def test_a_critique_must_reach_a_verdict_but_a_non_answer_is_none(task, critique, allowed, penalty):
    assert allows(task.critique_pattern(CONCEPTS, task.max_tokens), critique) == allowed
    assert task.penalty(CONCEPTS, critique) == penalty


@pytest.mark.parametrize(
    "ending",
    [
        "FalseExt\nAction: search QUERY (words that would find the country)",
        "FalseInt\nAction: revise ANSWER (the right SQLite query)",
    ],
)
def test_a_placeholder_with_its_gloss_is_no_action(ending):
    review = parse_review(f"Reason: It lacks the country.\nLabel: {ending}")
    assert (review.label, review.action) == (ending[:8], None)
