"""Which texts a judge wrote."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

BOTH, NEITHER = "both", "neither"
_AUTHORS = ("author_one", "author_two")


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


class Judges:
    """An experiment's judges, from each one's rows. Labels of the same weights count as one model."""

    def __init__(self, tables: Sequence[pl.DataFrame]) -> None:
        firsts = [rows.row(0, named=True) for rows in tables]
        self._labels = [row["model"] for row in firsts]
        self._models = [row["weights"] or row["model"] for row in firsts]
        self._authors = sorted(
            {name for rows in tables for column in _AUTHORS for name in rows[column].drop_nulls().unique()}
        )
        self._written: dict[str, set[str]] = {model: set() for model in self._models}
        for author in self._authors:
            exact = [at for at, label in enumerate(self._labels) if label == author]
            names = ((at, name) for at, row in enumerate(firsts) for name in (row["model"], row["judge"]))
            for at in exact or [at for at, name in names if name and same_model(author, name)]:
                self._written[self._models[at]].add(author)

    def wrote(self, number: int) -> tuple[pl.Expr, pl.Expr]:
        """Whether that judge wrote text one, and text two."""
        own = pl.Series(sorted(self._written[self._models[number]]), dtype=pl.String).implode()
        one, two = (pl.col(column).is_in(own).fill_null(False) for column in _AUTHORS)
        return one, two

    def notes(self) -> list[str]:
        if not self._authors or any(self._written.values()):
            return []
        return [
            f"No judge ({_some(self._labels)}) is among the texts' authors ({_some(self._authors)}), so "
            "there is no self_preference or label_effect. If one is, make the author's name its `label`."
        ]


def _some(names: Sequence[str]) -> str:
    return ", ".join([*(repr(name[:60]) for name in names[:5]), *(["…"] if names[5:] else [])])
