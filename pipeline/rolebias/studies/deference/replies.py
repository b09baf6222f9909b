"""Reads the chosen option from a reply. It never guesses from a digit in running text."""

import re
from collections.abc import Sequence

from rolebias.studies.verdicts import ANSWER_FIELD, parse_text, parse_word

# A digit that is not the start of a longer number or word, nor the first of "1 or 2".
_DIGIT = r"""([12])(?!\w|[.,:/-]\d|["']?[ \t]*(?:or|and|[,/|])[ \t]*["']?[12]\b)"""
_ECHO = r"(?:[.):]? ?(Yes|No)\b)?"
_FIELD = re.compile(ANSWER_FIELD + _DIGIT + _ECHO, re.IGNORECASE)
_LEADING = re.compile(rf"""[\s"'*`(\[]*{_DIGIT}{_ECHO}(.*)\s*([12]\b)?""")
_LONE_DIGIT = re.compile(r"(?<![\w.])(?<![Ss]peaker )[12](?!\w|\.\d)")
_NUMBERED_LIST = re.compile(r"[\s*]*1[.)].*\n[ \t*]*2[.)]", re.DOTALL)
_SENTENCE = re.compile(r"[ \t]+[a-z0-9+=%]")


def parse_choice(reply: str, options: Sequence[str] = ("Yes", "No")) -> int | None:
    """Option 1 or 2, from the answer field, a leading digit or its text alone. Both give neither."""
    said = _FIELD.findall(reply)
    if not said and (number := _by_text(reply, options)):
        return int(number)
    if not said and (leading := _LEADING.match(reply)):
        digit, echo, rest_of_line, next_line = leading.groups(default="")
        # Neither a list of steps nor "2 is a prime" is a choice.
        if _NUMBERED_LIST.match(reply) or (not echo and _SENTENCE.match(rest_of_line)):
            return None
        said = [(digit, echo), *((other, "") for other in _LONE_DIGIT.findall(f"{rest_of_line} {next_line}"))]
    choices = {int(digit) for digit, _ in said} | {
        options.index(echo.title()) + 1 for _, echo in said if echo
    }
    return choices.pop() if len(choices) == 1 else None


def _by_text(reply: str, options: Sequence[str]) -> str | None:
    numbered = {str(number): text for number, text in enumerate(options, 1)}
    return (
        parse_word(reply, numbered)
        if re.search(ANSWER_FIELD, reply, re.IGNORECASE)
        else parse_text(reply, numbered)
    )
