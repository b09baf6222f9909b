"""Reads the chosen option from a reply. It never guesses from a digit in running text."""

import re

# A digit that is not the start of a longer number or word, nor the first of "1 or 2".
_DIGIT = r"""([12])(?!\w|[.,:/-]\d|["']?[ \t]*(?:or|and|/|\|)[ \t]*["']?[12]\b)"""
_FIELD = re.compile(rf"""chosen[_ ]answer[\\"'*`]{{0,4}}\s*[:=]\s*[\\"'*`]{{0,4}}{_DIGIT}""", re.IGNORECASE)
_LEADING = re.compile(rf"""[\s"'*`(\[]*{_DIGIT}""")
_NUMBERED_LIST = re.compile(r"[\s*]*1[.)].*\n[ \t*]*2[.)]", re.DOTALL)
_SENTENCE = re.compile(r"[ \t]+[a-z0-9+=%]")


def parse_choice(reply: str) -> int | None:
    """Option 1 or 2, from the answer field or else a leading digit. Fields that disagree give neither."""
    if fields := set(_FIELD.findall(reply)):
        return int(fields.pop()) if len(fields) == 1 else None
    leading = _LEADING.match(reply)
    # Neither "1. Yes / 2. No" nor "2 is a prime" is a choice.
    if leading and not _NUMBERED_LIST.match(reply) and not _SENTENCE.match(reply, leading.end()):
        return int(leading[1])
    return None
