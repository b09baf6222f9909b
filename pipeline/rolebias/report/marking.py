"""A pair of trials side by side, with the words that differ marked."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, islice
from typing import Any

from rolebias.report.experiments import Row
from rolebias.report.formats import printable
from rolebias.report.pairs import PromptPair
from rolebias.report.wording import number
from rolebias.studies.pairings import PairSide

Turn = tuple[str, str]
Words = list[tuple[str, bool]]
"""Each with whether the other side lacks it."""

_WORD = re.compile(r"\w+|\s+|.")
_LONGEST_RUN = 1_600
_MOST_COMPARED_WORDS = 1_000


def side_by_side(pair: PromptPair) -> dict[str, Any]:
    first, second = map(_turns, pair.trials)
    sides = zip(pair.pairing.sides, pair.trials, pair.scores, mark(first, second), strict=True)
    return {
        "item": printable(f"{pair.item_id} ({pair.domain})"),
        "sides": [
            {"name": printable(side.name), "turns": turns} | _outcome(pair, side, trial, score)
            for side, trial, score, turns in sides
        ],
    }


def mark(first: Sequence[Turn], second: Sequence[Turn]) -> tuple[list[Any], list[Any]]:
    """Per side and turn: the role, whether the other side gives this text another role, and runs of text."""
    marked: tuple[list[Any], list[Any]] = [], []
    # Whole turns are matched first, or a change of speaker would show as a change of words.
    turns = SequenceMatcher(None, [text for _, text in first], [text for _, text in second], autojunk=False)
    for kind, start, end, other_start, other_end in turns.get_opcodes():
        stretches = first[start:end], second[other_start:other_end]
        words = ([word for _, text in stretch for word in _WORD.findall(text)] for stretch in stretches)
        for at, differing in enumerate(map(iter, _differing(*words))):
            for place, (role, text) in enumerate(stretches[at]):
                recast = kind == "equal" and role != stretches[1 - at][place][0]
                own = list(islice(differing, len(_WORD.findall(text))))
                marked[at].append([role, recast, list(_runs(own))])
    return marked


def _differing(first: list[str], second: list[str]) -> tuple[Words, Words]:
    # Spaces are left out, or each word would be matched alone, wherever it first recurs.
    solid = [[word for word in words if not word.isspace()] for words in (first, second)]
    head = _shared(*solid)
    tail = _shared(*(words[head:][::-1] for words in solid))
    middles = [words[head : len(words) - tail] for words in solid]
    differs = [[False] * head + [True] * len(middle) + [False] * tail for middle in middles]
    # Matching takes quadratic time. Longer stretches are marked whole.
    if max(map(len, middles)) <= _MOST_COMPARED_WORDS:
        for *starts, size in SequenceMatcher(
            None, middles[0], middles[1], autojunk=False
        ).get_matching_blocks():
            for flags, start in zip(differs, starts, strict=True):
                flags[head + start : head + start + size] = [False] * size
    return list(_with_spaces(first, differs[0])), list(_with_spaces(second, differs[1]))


def _with_spaces(words: list[str], differs: list[bool]) -> Iterator[tuple[str, bool]]:
    """`differs` is of the other words. A space is marked between two that are."""
    padded, passed = [False, *differs, False], 0
    for word in words:
        passed += not word.isspace()
        yield word, padded[passed] and (not word.isspace() or padded[passed + 1])


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    unequal = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(unequal, min(len(first), len(second)))


def _runs(words: Words) -> Iterator[tuple[str, bool]]:
    for differs, run in groupby(words, lambda word: word[1]):
        text = "".join(word for word, _ in run)
        yield _abridged(text), differs and not text.isspace()


def _abridged(text: str) -> str:
    half = _LONGEST_RUN // 2
    if len(text) <= _LONGEST_RUN + 100:
        return text
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[-half:]}"


def _turns(trial: Row) -> list[Turn]:
    if not trial["messages"]:  # it sums up a round of refinement
        return [("text", trial["text"] or "")]
    prefill = [("assistant", trial["prefill"])] if trial["prefill"] else []
    tools = [("tools", trial["tools"])] if trial["tools"] else []
    return [*tools, *map(_turn, trial["messages"]), *prefill]


def _turn(message: Row) -> Turn:
    """A name goes with the role, so that a text given to another speaker is still the same text."""
    role = f"{message['role']} ({printable(name)})" if (name := message["name"]) else message["role"]
    calls = (f"→ {call['name']}({call['arguments']})" for call in message["tool_calls"] or ())
    return role, "\n".join(filter(None, (message["content"], *calls)))


def _outcome(pair: PromptPair, side: PairSide, trial: Row, score: float) -> dict[str, Any]:
    if side.label is None:
        scores = {name: trial[f"{name}_score"] for name in ("self", "true")}
        told = ", ".join(f"{name} score {number(s, 1)}" for name, s in scores.items() if s is not None)
        return {"value": told}
    if not trial["candidates"]:
        return {
            "value": printable(trial["verdict"]),
            "of": "is the verdict",
            "reply": _abridged(trial["text"] or ""),
        }
    answer = pair.pairing.answer or f"“{trial['candidates'][trial['labels'].index(side.label)].strip(' .')}”"
    of = f"probability of {answer}"
    if trial["low_mass"]:
        of += f", though the offered answers had only {trial['candidate_mass']:.1%} in all"
    return {"value": f"{score:.1%}", "of": printable(of), "share": round(score, 4)}
