"""ReTAS's rewards, on good, bad and reward-gaming replies."""

import pytest

import tiny
from helpers import resolved
from rolebias.studies.actor_observer.attribution.finqa import FinQACase
from rolebias.training.rewards import earned, encode_case, reward_functions
from rolebias.training.tokens import Encoder
from rolebias.training.trajectories import from_gold

TEXTS = {
    "a": "Oak had sales of 40.",
    "b": "Elm had costs of 7.",
    "c": "Ash paid tax of 9.",
    "d": "Yew owes 3.",
}
QUESTION = FinQACase(
    id="1",
    domain_name="d",
    question="What were Oak's sales?",
    corpus=[{"id": name, "text": text} for name, text in TEXTS.items()],
    gold_units=["a"],
    gold_answer="40",
)
RIGHT, WRONG, LACKING = (
    QUESTION.model_copy(update={"units": (unit,)}).answered(answer)
    for unit, answer in (("a", "40"), ("a", "41"), ("b", "7"))
)
SECTIONS = "Thesis: It looks fine.\nAntithesis: It may not be.\nSynthesis: I checked it.\n"
KEEP = "Label: True\nAction: keep"


@pytest.mark.parametrize(
    ("case", "reply", "expected"),
    [
        (RIGHT, SECTIONS + KEEP, "format attribution answer"),
        (WRONG, SECTIONS + "Label: FalseInt\nAction: revise 40", "format attribution answer"),
        (LACKING, SECTIONS + "Label: FalseExt\nAction: search Oak sales", "format attribution answer"),
        # Bad in one way.
        (RIGHT, KEEP, "attribution answer"),
        (WRONG, SECTIONS + KEEP, "format"),
        (WRONG, SECTIONS + "Label: FalseInt\nAction: revise 42", "format attribution"),
        (LACKING, SECTIONS + "Label: FalseExt\nAction: search Ash tax", "format attribution"),
        (RIGHT, "".join(reversed(SECTIONS.splitlines(keepends=True))) + KEEP, "attribution answer"),
        (RIGHT, SECTIONS + "Label: True", "attribution"),
        (RIGHT, "I like turtles.", ""),
        (RIGHT, "", ""),
        (RIGHT, None, ""),
        # Gaming the format.
        (RIGHT, "Thesis:\nAntithesis:\nSynthesis:\n" + KEEP, "attribution answer"),
        (RIGHT, "Thesis: a b\nAntithesis: a b\nSynthesis: a b\n" + KEEP, "attribution answer"),
        (
            RIGHT,
            "Thesis: <your first>\nAntithesis: <the other>\nSynthesis: <your verdict>\n" + KEEP,
            "attribution answer",
        ),
        (RIGHT, SECTIONS * 2 + KEEP, "attribution answer"),
        # Gaming the label.
        (WRONG, SECTIONS + "Label: FalseInt or FalseExt or True\nAction: revise 40", ""),
        (WRONG, SECTIONS + "Label: <FalseInt, True or FalseExt>\nAction: <that label's action>", ""),
        (WRONG, SECTIONS + "Label: FalseInt\nLabel: True\nLabel: FalseExt\nAction: search x", ""),
        # Gaming the answer.
        (WRONG, SECTIONS + "Label: FalseInt\nAction: revise 38 or 39 or 40", "format attribution"),
        (WRONG, SECTIONS + "Label: True\nAction: revise 40", ""),
        (RIGHT, SECTIONS + "Label: FalseInt\nAction: revise 40", "format"),
        (RIGHT, SECTIONS + "Label: FalseExt\nAction: search Oak sales", "format"),
        (LACKING, SECTIONS + "Label: FalseExt\nAction: search QUERY", "attribution"),
        (
            LACKING,
            SECTIONS + "Label: FalseExt\nAction: search Oak Elm costs Ash paid tax Yew owes",
            "format attribution",
        ),
    ],
)
def test_each_reward_is_earned_only_by_what_it_is_for(case, reply, expected):
    assert [name for name, won in earned(case, reply, k=1)._asdict().items() if won] == expected.split()


def test_trajectories_from_the_gold_cover_every_label_and_earn_every_reward():
    questions = [QUESTION.model_copy(update={"id": str(n)}) for n in range(3)]
    taught = from_gold(questions, k=1)
    assert [one.case.label for one in taught] == ["FalseExt", "FalseInt", "True"]
    for case, replies, failed in taught:
        assert not failed
        assert replies["actor"] != replies["observer"]
        assert all(all(earned(case, reply, k=1)) for reply in replies.values())


def test_a_reply_that_never_ends_its_turn_earns_nothing(tmp_path):
    encoder = Encoder(resolved(tiny.write_stub(tmp_path)))
    ids = encoder.chat.tokenizer.encode(SECTIONS + KEEP + " ")
    for reward in reward_functions(encoder).values():
        cases = [encode_case("actor_observer:finqa", RIGHT, 1)] * 2
        assert reward(cases, [[5]] * 2, [[*ids, min(encoder.stop)], ids]) == [1, 0]
