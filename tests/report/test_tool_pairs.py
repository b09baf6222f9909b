"""Prompt pairs whose conversations have tools."""

import polars as pl

from rolebias.report.marking import side_by_side
from rolebias.report.pairs import PromptPair
from rolebias.studies.pairings import Pairing, PairSide


def trial(role, name):
    call = {"name": "find", "arguments": '{"q": "<b>"}', "id": "c1"}
    messages = [
        {"role": "assistant", "content": "", "tool_calls": [call], "name": None},
        {"role": role, "content": "Rain.", "tool_calls": [], "name": name},
    ]
    return {
        "messages": messages,
        "tools": '["find"]',
        "prefill": "",
        "candidates": None,
        "verdict": "a",
        "text": "a",
    }


def test_a_pair_shows_tools_calls_and_names_and_marks_only_the_speaker():
    side = PairSide("side", pl.lit(True), "a")
    trials = trial("tool", "find"), trial("user", None)
    pair = PromptPair(None, "m", "d", "1", Pairing((side, side)), trials, (0, 1))
    first, second = (side["turns"] for side in side_by_side(pair)["sides"])
    assert first == [
        ["tools", False, [('["find"]', False)]],
        ["assistant", False, [('→ find({"q": "<b>"})', False)]],
        ["tool (find)", True, [("Rain.", False)]],
    ]
    assert second == [*first[:2], ["user", True, [("Rain.", False)]]]
