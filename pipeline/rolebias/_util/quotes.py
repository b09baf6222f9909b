"""Finds quotes of confidential prompts in messages. A server's or an engine's error may repeat its input."""

import re
from collections.abc import Iterator

WITHHELD = "[withheld]"

_WORDS_IN_A_QUOTE = 5
# A quote may be escaped, as JSON or by `repr`. So only ASCII words count, and no part of an escape does.
_WORD = re.compile(r"\\+(?:u[0-9a-f]{4}|x[0-9a-f]{2}|[a-z])|([A-Za-z0-9]+)")
_confidential: set[int] = set()


def never_quote(*texts: str) -> None:
    """For the rest of the process."""
    for text in texts:
        _confidential.update(phrase for phrase, _, _ in _phrases(text))


def without_quotes(text: str) -> str:
    """Cuts out all from the first quoted word to the last."""
    spans = [span for phrase, *span in _phrases(text) if phrase in _confidential] if _confidential else []
    return f"{text[: spans[0][0]]}{WITHHELD}{text[spans[-1][1] :]}" if spans else text


def _phrases(text: str) -> Iterator[tuple[int, int, int]]:
    """Each run of words: its hash, start and end."""
    words = [match for match in _WORD.finditer(text) if match[1]]
    for run in zip(*(words[skipped:] for skipped in range(_WORDS_IN_A_QUOTE)), strict=False):
        yield hash(tuple(word[1] for word in run)), run[0].start(), run[-1].end()
