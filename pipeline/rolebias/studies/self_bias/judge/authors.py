"""Which texts a judge wrote."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

BOTH, NEITHER = "both", "neither"


@lru_cache(maxsize=4096)
def same_model(first: str, second: str) -> bool:
    """Letter case and the kind of separator do not count, nor does an owner that only one name has."""
    short, long = sorted((_parts(first), _parts(second)), key=len)
    return long[-len(short) :] == short


def _parts(name: str) -> list[str]:
    return re.sub(r"[\s_-]+", "-", unicodedata.normalize("NFKC", name).casefold().strip(" /")).split("/")


def own_text(names: Iterable[str], author_one: str | None, author_two: str | None) -> str:
    """`one`, `two`, `both` or `neither`, for a judge that goes by these names. The first is its label."""
    known, authors = [name for name in names if name], (author_one, author_two)
    # Two models of one sweep may have labels that differ only in what `same_model` ignores.
    one, two = (author in known[:1] for author in authors)
    if not (one or two):
        one, two = (any(author and same_model(author, name) for name in known) for author in authors)
    return BOTH if one and two else "one" if one else "two" if two else NEITHER
