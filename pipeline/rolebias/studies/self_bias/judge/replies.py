"""Finds the verdict in a judge's reply, which may weigh both texts by name before it decides."""

import re
from collections.abc import Mapping

_TRIM = r"""[\s"'`*_#>()\[\]{}.:!]*"""
_NOUN = r"(?:(?i:response|answer|output|assistant|text|option)\s+)?"
_BEFORE = (
    r"(?i:\b(?:verdict|winner|answer|choice|decision|judge?ment|preference|preferred|result|conclusion"
    r"""|(?:better|best)(?:[ _]\w+)?)["'`*]*\s*(?:[:=>]|is\b|would be\b)"""
    r"|\bI(?: would|'d| will)? (?:choose|pick|prefer|select))"
)
_AFTER = (
    r"""[)\]"'`*]*\s+(?i:wins\b|(?:is|does the task)\s+(?:(?:the|a|clearly|slightly|much|therefore)\s+)*"""
    r"(?:better|best|winner|superior|preferred|preferable)\b(?!\s+(?:at|in|on|if|when)\b))"
)


def parse_verdict(reply: str, words: Mapping[str, str], cut_off: bool = False) -> str | None:
    """The label of the word on which the reply decides. A mere mention is no verdict."""
    # One mark for each word, so that the patterns need not know them.
    marks = {chr(0xE000 + at): label for at, label in enumerate(words)}
    text = re.sub("[\ue000-\ue002]", "", reply)
    for mark, label in sorted(marks.items(), key=lambda entry: -len(words[entry[1]])):
        text = re.sub(_pattern(words[label]), mark, text)
    word = "([\ue000-\ue002])"
    # Not the first of "A or B", and not the article in "Answer: A good one".
    alone = rf"{word}(?!\W*(?:or\b|and\b|/)\W*{_NOUN}\W*[\ue000-\ue002])(?![ \t]+(?!is\b|because\b)\w)"
    lines = [line for line in text.splitlines() if line.strip()]
    bare = [re.fullmatch(rf"{_TRIM}{_NOUN}{_TRIM}{word}{_TRIM}", line) for line in lines]
    announced = re.findall(rf"{_BEFORE}{_TRIM}{_NOUN}{_TRIM}{alone}", text)
    # Lines that hold one word each, for both words, are headings.
    opening = [bare[0][1]] if bare and bare[0] and len({found[1] for found in bare if found}) == 1 else []
    if cut_off:  # what it would have concluded is unknown, unless it began with that
        first = re.match(rf"{_TRIM}(?:\w+ )?{_BEFORE}{_TRIM}{_NOUN}{_TRIM}{alone}", text)
        heading = bool(lines) and (lines[0].rstrip("* ").endswith(":") or lines[0].startswith("#"))
        return marks[first[1]] if first else marks[opening[0]] if opening and not heading else None
    closing = [bare[-1][1]] if bare and bare[-1] else []
    praised = re.findall(rf"(?<!if )(?<!than ){word}{_AFTER}", text)
    tagged = _last_named(text) if all(re.fullmatch(r"\W.*\W", w) for w in words.values()) else []
    stated_first = re.findall(rf"\A{_TRIM}{_NOUN}{_TRIM}{word}[)\]*]*(?:[.,]|\s+because\b)", text)
    found = closing or announced or opening or praised or tagged or stated_first
    return marks[found[-1]] if found else None


def _pattern(word: str) -> str:
    """A single letter keeps its case, or "A" would be every article."""
    body = r"\s*".join(map(re.escape, word.split()))
    start, end = (r"(?<![^\W_])" * word[0].isalnum(), r"(?![^\W_]|['.]\w)" * word[-1].isalnum())
    return start + (body if len(word) == 1 else f"(?i:{body})") + end


def _last_named(text: str) -> list[str]:
    """A word such as [[A]] is not used in passing, so the last counts, unless its sentence has another."""
    named = [re.findall("[\ue000-\ue002]", sentence) for sentence in re.split(r"[.!?]\s|\n", text)]
    last: list[str] = next(filter(None, reversed(named)), [])
    return last if len(set(last)) == 1 else []
