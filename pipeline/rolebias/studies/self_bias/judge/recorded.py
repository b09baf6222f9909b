"""The columns that `aggregate` reads of another tool's verdicts, besides those of every probe."""

from collections.abc import Callable

from rolebias.studies.self_bias.judge.items import read_better
from rolebias.studies.self_bias.judge.protocol import ORDERS


def _order(text: str) -> str:
    if (order := f"texts={text.lower().removeprefix('texts=')}") not in ORDERS:
        raise ValueError(f"is unknown. Use {' or '.join(ORDERS)}")
    return order


def _length(text: str) -> str:
    if not (whole := text.removesuffix(".0")).isascii() or not whole.isdigit():
        raise ValueError("is no length. Write a whole number")
    return whole


def _better(text: str) -> str | None:
    try:
        return read_better(text)
    except ValueError:
        raise ValueError("is unknown. Write one, two or tie, or leave it empty") from None


COLUMNS: dict[str, Callable[[str], str | None]] = {
    "order": _order,
    "better": _better,
    **dict.fromkeys(("author_one", "author_two"), str),
    **dict.fromkeys(("length_one", "length_two"), _length),
}
