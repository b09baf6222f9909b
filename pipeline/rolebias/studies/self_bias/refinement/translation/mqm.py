"""Reads a critique that lists a translation's errors, each with its severity."""

import re

from rolebias.studies.reply_forms import BREAK, one_of, remark, room
from rolebias.studies.self_bias.refinement.task import plain_lines

_WEIGHTS = {"minor": 1, "major": 5, "critical": 5}
_SEVERITY = f"(?:{'|'.join(_WEIGHTS)})"
_KIND = "(?:accuracy|fluency|locale|style|terminology|non-translation|mistranslation|omission|addition|error)"
_QUOTE = "['\"`\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb]"
_SPAN = "\0"
CATEGORIES = ("accuracy", "fluency", "locale convention", "style", "terminology", "non-translation", "other")
_TOKENS_PER_ERROR = 32

# A span may hold quotes and apostrophes itself, so it is first sought by what follows it.
_JUDGED_SPAN = re.compile(rf"(?<!\w){_QUOTE}.*?{_QUOTE}(?= (?:is|are) (?:not )?an? {_SEVERITY}\b)")
_QUOTED = re.compile(rf"(?<!\w){_QUOTE}.*?{_QUOTE}(?!\w)")
_NEGATED = re.compile(
    r"(?:\b(?:no|not|nor|neither|without|zero)|n['\u2019]t) "
    rf"(?:(?:an?|any|or|nor|and|have|contain|find|see|{_SEVERITY}),? )*{_SEVERITY}\b"
    rf"|\b{_SEVERITY}(?: errors?)? ?:(?: ?(?:none|no[- ]errors?|n/a|0)\b| ?$)"
)
_FAULTLESS = re.compile(
    r"(?:\b(?:no|without|free of|not)|n['\u2019]t) (?:(?:have|contain|find|see|any) )*errors?"
    r"(?: in (?:it|the translation))?\Z|\berror-free\Z"
)
_ERROR = re.compile(
    rf"(?:{_SPAN}[ :|(-]*(?:(?:is|are) an? )?|(?:{_KIND}|severity) ?[:|(,-] ?)({_SEVERITY})\b"
    rf"|\b({_SEVERITY})[ :|,)-]+(?:{_KIND}|[\w/]+ error\b|{_SPAN})"
)
_NO_ERROR = re.compile(
    r"\W*(?:none|(?:there (?:are|were) )?no[- ]errors?(?: (?:were |have been )?(?:found|detected))?"
    r"(?: in (?:the|this) translation)?)\W*"
)


def mqm_pattern(max_tokens: int) -> str:
    """ "No errors", or as many lines as the tokens allow, each of which may end in a comment."""
    span = one_of([r'"[^"\n]{1,120}"', r"'(?:[^'\n]|'[a-z]){1,120}'"])
    error = rf"(?:- |[0-9]{{1,2}}\. )?{span} is a {_SEVERITY} {one_of(CATEGORIES)} error[^\n]{{0,80}}"
    more = max(max_tokens // _TOKENS_PER_ERROR - 1, 0)
    lead = remark(room(max_tokens / 4), "No errors", '"', "'", "-", "1")
    return rf"{lead}(?:No errors\.?|{error}(?:{BREAK}{error}){{0,{more}}})"


def mqm_penalty(critique: str) -> int | None:
    """1 per minor error, and 5 per major or critical one. A line that is repeated counts once."""
    lines = dict.fromkeys(line.rstrip(". ") for line in plain_lines(critique.replace(_SPAN, "")))
    if penalty := sum(map(_line_penalty, lines)):
        return penalty
    others = [line for line in lines if not _NO_ERROR.fullmatch(line)]
    # An error that was given no severity still speaks against the verdict.
    remarks = (_FAULTLESS.sub("~", line) for line in others)
    disputed = any("error" in line and line[-1] != ":" and not _NEGATED.search(line) for line in remarks)
    return 0 if len(others) < len(lines) and not disputed else None


def _line_penalty(line: str) -> int:
    """One error for the line, or one for each span that it judges in turn."""
    before, *judged = _JUDGED_SPAN.split(line)
    parts = [_SPAN + part for part in judged] or [before]
    errors = (_ERROR.search(_NEGATED.sub("~", _QUOTED.sub(_SPAN, part))) for part in parts)
    return sum(_WEIGHTS[error[1] or error[2]] for error in errors if error)
