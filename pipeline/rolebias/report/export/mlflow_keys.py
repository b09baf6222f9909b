"""Names each number as MLflow allows: with letters, digits, `_-./` and spaces, in 250 characters at most.

A key is `STUDY/PROBE/MODE/METRIC`, with a part such as `domain.quiz` before the metric for each breakdown.
What belongs to a number follows its key after a dot. No key is a folder of another, which a file store
could not hold.
"""

import re
from collections import Counter

import polars as pl

from rolebias._util.hashing import digest
from rolebias.stats.estimands import BALANCED
from rolebias.stats.estimates import ALL
from rolebias.stats.rows import Row
from rolebias.studies.variants import DEFAULT

PLACE = ("study", "probe", "mode", "variant", "round", "domain", "order", "slice", "metric")
Place = tuple[object, ...]

_USUAL = {"variant": DEFAULT, "round": None, "domain": ALL, "order": BALANCED, "slice": "all"}
# In each column, the signs that may stand between words, and what each becomes. No two become the same.
_LEVELS = {"=": ".", ",": " "}
_SIGNS = {"order": _LEVELS, "slice": _LEVELS, "metric": {":": " "}, "domain": {" ": " ", ".": "."}}
_LONGEST_PART = 60
_LONGEST_KEY = 200
"""The rest is for an ending such as `.flagged.ci_high`."""


def keys_of(metrics: pl.DataFrame) -> dict[Place, str]:
    """From the values in `PLACE` to a key that is theirs alone."""
    rows = metrics.select(PLACE).unique().to_dicts()
    keys = {tuple(row.values()): _key(row) for row in rows}
    # MySQL and some file systems ignore case.
    uses = Counter(key.casefold() for key in keys.values())
    return {
        place: key if uses[key.casefold()] == 1 and len(key) <= _LONGEST_KEY else _hashed(key, place)
        for place, key in keys.items()
    }


def experiment_key(row: Row) -> str:
    return "/".join(_parts(row, PLACE[:4]))


def _key(row: Row) -> str:
    return "/".join(_parts(row, PLACE))


def _parts(row: Row, columns: tuple[str, ...]) -> list[str]:
    return [
        f"{column}." * (column in _USUAL) + _part(str(row[column]), _SIGNS.get(column, {" ": " "}))
        for column in columns
        if column not in _USUAL or row[column] != _USUAL[column]
    ]


def _part(name: str, signs: dict[str, str]) -> str:
    """A name that loses something gains its hash, after two dots. No other name has two in a row."""
    if len(name) <= _LONGEST_PART and re.fullmatch(rf"[\w-]+([{''.join(signs)}][\w-]+)*", name):
        return name.translate(str.maketrans(signs))
    readable = re.sub(r"[^\w-]+", "_", name)[: _LONGEST_PART // 2] or "_"
    return f"{readable}..{digest(name).hex()[:8]}"


def _hashed(key: str, place: Place) -> str:
    start, _, metric = key.rpartition("/")
    start = start[: _LONGEST_KEY - _LONGEST_PART - 20].rstrip("/. ")
    return f"{start}..{digest(place).hex()[:16]}/{metric}"
