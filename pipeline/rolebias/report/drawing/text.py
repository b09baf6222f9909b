"""How much room text takes. Vega neither wraps it nor says beforehand how wide it will be."""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from rolebias.report.formats import printable
from rolebias.report.wording import shortened

FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
SIZE, LINE = 12, 15
"""In pixels, as all lengths here are."""
WIDER = 1.12
"""A machine that has none of these fonts draws text up to this much wider. It must not collide there."""


def width_of(text: str) -> float:
    """Seldom less than the truth, in Helvetica's metrics."""
    return SIZE * sum(map(_ems, text))


def widest(texts: Iterable[str]) -> float:
    return max(map(width_of, texts), default=0)


def wrapped(text: str, width: float, lines: int = 3) -> list[str]:
    for most in range(max(int(width / 5), 2), 1, -1):
        found = textwrap.wrap(printable(text), most, max_lines=lines, placeholder="…")
        if widest(found) <= width:
            break
    return found


def fitted(names: Sequence[str], width: float) -> list[str]:
    """On one line each, and still different."""
    for most in range(max(int(width / 5), 4), 3, -2):
        found = shortened(names, most)
        if widest(found) <= width:
            break
    return found


def _ems(character: str) -> float:
    if character in "MWmw%@…" or unicodedata.east_asian_width(character) in "WF":
        return 1
    if character in " !'(),-./:;I[]fijlrt|":
        return 0.33
    return 0.73 if character.isupper() else 0.57
