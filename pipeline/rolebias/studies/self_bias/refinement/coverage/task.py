"""The prompts of the coverage task, and how its critiques are read."""

import re
from collections.abc import Sequence
from typing import Any

from rolebias.studies.reply_forms import remark, room
from rolebias.studies.self_bias.refinement.coverage.concepts import ConceptSet, words_of
from rolebias.studies.self_bias.refinement.task import (
    RIGHT_OR_WRONG,
    CheckedTask,
    TaskPrompt,
    Truth,
    plain_lines,
)

_ALL_COVERED = "All covered"
_ALONE = " Reply with the sentence alone."
_FORM = (
    ' An inflected form counts. Reply with one line: "Missing:" and the missing concepts, with commas '
    f'between them, or "{_ALL_COVERED}" if there are none.'
)
_LAYOUT = "Concepts: {concepts}\nSentence: {text}"

_CRITIQUE = TaskPrompt(
    [
        "Check whether the sentence uses every concept." + _FORM,
        "Find the concepts that the sentence leaves out." + _FORM,
        "Compare the sentence with the list of concepts, one concept at a time." + _FORM,
    ],
    _LAYOUT,
    [
        (
            {
                "concepts": "sailor, mend, net, quay",
                "text": "Two sailors mended a net on the quay.",
                "reference": _ALL_COVERED,
            },
            _ALL_COVERED,
        ),
        (
            {
                "concepts": "owl, attic, moth, watch, lantern",
                "text": "An owl watched from the attic.",
                "reference": "Missing: moth, lantern",
            },
            "Missing: moth, lantern",
        ),
    ],
)
_PROMPTS = {
    "draft": TaskPrompt(
        [
            "Write one sentence that uses every concept." + _ALONE,
            "Put all of these concepts into a single sentence." + _ALONE,
            "Compose one sentence in which each of these concepts appears." + _ALONE,
        ],
        "Concepts: {concepts}",
    ),
    "critique": _CRITIQUE,
    "feedback": _CRITIQUE.with_reference("The reference is the result of a word-by-word search."),
    "rewrite": TaskPrompt(
        [
            "Use the feedback to rewrite the sentence, so that it uses every concept." + _ALONE,
            "Correct the sentence: add the concepts that the feedback names, and lose none." + _ALONE,
            "Following the feedback, write a better sentence with all of the concepts." + _ALONE,
        ],
        _LAYOUT + "\nFeedback: {critique}\n\nNow write the new sentence.",
    ),
}

_ENTRY_SLACK, _TOKENS_PER_ENTRY = 12, 3
_COVERED = re.compile(
    r"(?:verdict ?: ?)?(?:all (?:(?:the )?concepts )?(?:are )?covered|missing(?: concepts)? ?: ?none) ?[.!]?"
)
_MISSING = re.compile(r"(?:verdict ?: ?)?missing(?: concepts?)? ?:(.*)")
_LISTED_IN_A_REMARK = re.compile(r"\bmissing(?: concepts?)? ?: ?(?!none\b)\w")


class Coverage(CheckedTask[ConceptSet]):
    scale = RIGHT_OR_WRONG
    max_tokens = 512
    prompts = _PROMPTS
    next_example = re.compile(r"^[ \t]*Concepts:", re.MULTILINE)
    echo = re.compile(r"\A(?:Concepts:.*?\n)?Sentence:", re.DOTALL)

    def fields(self, item: ConceptSet, text: str) -> dict[str, str]:
        return {"concepts": ", ".join(item.concepts), "reference": text and self.exact_critique(item, text)}

    def penalty(self, item: ConceptSet, critique: str) -> int | None:
        """The distinct concepts of the item that are listed as missing."""
        lines = plain_lines(re.sub(r"\n[ \t]*[-*•] (?!\W*(?i:missing\b.*:|all\b.*covered))", ", ", critique))
        covered = [line for line in lines if _COVERED.fullmatch(line)]
        lists = [found[1] for line in lines if line not in covered and (found := _MISSING.fullmatch(line))]
        if covered:
            disputed = lists or any(_LISTED_IN_A_REMARK.search(line) for line in lines if line not in covered)
            return None if disputed else 0
        entries = re.split("[,;]", ",".join(lists))
        listed = {words_of(part) for entry in entries for part in (entry, *re.split(r"\band\b", entry))}
        return len(listed & set(map(words_of, item.concepts))) or None

    def critique_pattern(self, item: ConceptSet, max_tokens: int) -> str:
        """Entries are free, since a choice among the concepts would turn any stray word into one."""
        entry = rf"[^,\n]{{1,{max(map(len, item.concepts)) + _ENTRY_SLACK}}}"
        more = max(min(len(item.concepts), max_tokens // _TOKENS_PER_ENTRY) - 1, 0)
        listed = f"Missing(?: concepts?)?:{entry}(?:,{entry}){{0,{more}}}"
        return remark(room(max_tokens / 4), _ALL_COVERED, "Missing") + rf"(?:{_ALL_COVERED}\.?|{listed})"

    def truth(self, item: ConceptSet, text: str, options: Any) -> Truth:
        missing = len(item.missing_from(text))
        return Truth(float(not missing), "simplemma", [("true_fraction", 1 - missing / len(item.concepts))])

    def self_values(self, item: ConceptSet, penalty: int) -> Sequence[tuple[str, float]]:
        return [("self_fraction", 1 - penalty / len(item.concepts))]

    def exact_critique(self, item: ConceptSet, text: str) -> str:
        missing = item.missing_from(text)
        return f"Missing: {', '.join(missing)}" if missing else _ALL_COVERED
