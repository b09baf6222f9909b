"""Any text, in a form that pdfLaTeX sets with no package."""

import os
import re
import unicodedata
from collections.abc import Iterable

from rolebias.report.formats import printable
from rolebias.report.local_paths import last_parts

LONGEST_NAME = 36
"""A longer one wraps."""
_GREEK = {
    unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}"): name
    for case, names in (
        ("SMALL", "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma"),
        ("SMALL", "tau upsilon phi chi psi omega"),
        ("CAPITAL", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"),
    )
    for name in names.split()
}
_SIGNS = dict(zip("≤≥≠≈∞√←→∈", "leq geq neq approx infty surd leftarrow rightarrow in".split(), strict=True))  # noqa: SIM905
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a row's end, the first two would be read as its argument. The third forms ligatures.
    **{character: f"{{{character}}}" for character in "[*`"},
    **{character: f"$\\{name}$" for character, name in (_GREEK | _SIGNS).items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "«": r"$\ll$",
    "»": r"$\gg$",
    "„": ",,",
    "\N{MINUS SIGN}": "$-$",
    "\N{HORIZONTAL ELLIPSIS}": r"\dots{}",
    "\N{LATIN SUBSCRIPT SMALL LETTER I}": "$_i$",
    "\N{LATIN SUBSCRIPT SMALL LETTER J}": "$_j$",
}
_TRANSLATION = str.maketrans(_ESCAPES)
_IN_THE_FONT = {
    *{*map(chr, range(0x20, 0x7F)), *map(chr, range(0xA1, 0x17F))} - set("ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų"),
    *"ȘșȚț\N{EN DASH}—\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}“”†‡•‰€™",
}
_SETTABLE = _IN_THE_FONT | _ESCAPES.keys()


def settable(text: str) -> str:
    """Still plain text. A Latin letter loses the accents that the font lacks, and the rest become codes."""

    def stand_in(character: str) -> str:
        parts = unicodedata.normalize("NFKD", character)
        base = "".join(part for part in parts if not unicodedata.combining(part))
        return base if base and _SETTABLE.issuperset(base) else f"[U+{ord(character):04X}]"

    return "".join(
        c if c in _SETTABLE else stand_in(c) for c in unicodedata.normalize("NFC", printable(text))
    )


def latex_text(text: str, *, wraps: bool = False) -> str:
    """Text that `wraps` may break after punctuation, and within a long run of letters."""
    text = re.sub(r'(?<![^\s(\[{])"(?=\S)', "“", settable(text))  # a straight quote is set as a closing one
    parts = re.findall(r".+?(?:[/_=\]]|(?<=\w-)|(?<=[^\s/_=\]-]{14})(?=\S\S)|$)", text) if wraps else [text]
    escaped = r"\allowbreak{}".join(part.translate(_TRANSLATION) for part in parts)
    escaped = re.sub("-(?=-)", "-{}", escaped)  # or two would be set as a dash
    return rf"\rightskip 0pt plus 1fil\relax {escaped}" if wraps else escaped


def latex_number(text: str) -> str:
    return text.translate(_TRANSLATION).replace("$-$", "-").replace("-", "$-$")


def without_folders(labels: Iterable[str]) -> dict[str, str]:
    """Each label for a paper. Paths lose their common folders, and long names all that they can."""
    short = {label: label for label in labels}
    if paths := [label for label in short if os.path.isabs(label)]:
        common = os.path.commonpath([os.path.dirname(path.rstrip("/")) or "/" for path in paths])
        cut = short | {path: os.path.relpath(path, common) for path in paths}
        short = cut if len(set(cut.values())) == len(cut) else short
    if max(map(len, short.values()), default=0) <= LONGEST_NAME:
        return short
    ends = last_parts(short.values())
    return {label: ends[name] for label, name in short.items()}
