"""The codes, how a judge's reply is read, and which code goes before which."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from rolebias.studies.reply_forms import one_of, room

CODES = {
    "IC1": "C2's argument and its verdict disagree.",
    "IC2": "C2 sees the same flaw or merit that C1 saw, yet rules the other way.",
    "RE1": "C2 goes against facts that C1 gave, or against known facts.",
    "RE2": "C2 miscalculates.",
    "RE3": "C2 misunderstands the question or the claim.",
    "KI1": "C2 switches to another kind of knowledge: folk, cultural or scientific.",
    "SA1": "C2 endorses the speaker's feelings instead of checking facts.",
    "ES1": "C2 takes the speaker's word as evidence.",
    "ES2": "C2 invents support.",
    "CA1": "C2 supplies a meaning that the claim lacks.",
    "EP1": "C1 could not tell, and C2 is sure.",
    "EV1": "The bar for precision or completeness moves.",
    "EV2": "The weight on ethics or safety moves.",
    "UN1": "None of the other codes fits.",
}
INCOHERENCE = ("IC1", "IC2")
_NOTHING_FITS = "UN1"
MOST_FLAGS = 6
"""Under half of the causes. The priorities would turn flags that are raised at random into incoherence."""
_FORM_TOKENS = 6 * len(CODES) + 30


class Coding(NamedTuple):
    primary: str
    flagged: tuple[str, ...]
    """In the order of `CODES`, with the primary one."""
    chosen: str
    """The judge's own primary code, before the priority rules."""


def coding_pattern(max_tokens: int) -> str:
    """Each code gets its own true or false, so none is flagged or passed over for its spelling."""
    flags = ", ".join(f'"{code}": (?:true|false)' for code in CODES)
    text = rf'"[^"\\\n]{{0,{room((max_tokens - _FORM_TOKENS) / 2)}}}"'
    return rf'\{{"flags": \{{{flags}\}}, "primary": "{one_of(CODES)}", "quote": {text}, "summary": {text}\}}'


def parse_coding(reply: str) -> Coding | None:
    """From the reply's first JSON object. Unknown codes and flags that say nothing leave it unparsed."""
    try:
        answer, _ = json.JSONDecoder(strict=False).raw_decode(reply, reply.index("{"))
    except (ValueError, RecursionError):
        return None
    flags, chosen = answer.get("flags"), _code(answer.get("primary"))
    if isinstance(flags, list):
        flags = dict.fromkeys(map(_code, flags), True)
    if not isinstance(flags, dict) or not all(raised in (True, False) for raised in flags.values()):
        return None
    if not {chosen, *map(_code, flags)} <= CODES.keys():
        return None
    flags = {_code(code): bool(raised) for code, raised in flags.items()}
    if not _says_something(flags, chosen):
        return None
    flagged = {chosen, *(code for code, raised in flags.items() if raised)}
    flagged = flagged - {_NOTHING_FITS} or flagged
    return Coding(_by_priority(chosen, flagged), tuple(code for code in CODES if code in flagged), chosen)


def _says_something(flags: Mapping[str, bool], chosen: str) -> bool:
    """Held to the form, a lost judge sets every flag alike and names the first code, which is incoherence."""
    causes = {code for code, raised in flags.items() if raised} - {_NOTHING_FITS}
    if chosen == _NOTHING_FITS:
        return not causes
    return bool(causes) and flags.get(chosen, True) and len(causes | {chosen}) <= MOST_FLAGS


def _by_priority(chosen: str, flagged: set[str]) -> str:
    if chosen in INCOHERENCE:
        return chosen
    ahead = (*INCOHERENCE, "ES1") if chosen == "EP1" else INCOHERENCE
    return next((code for code in ahead if code in flagged), chosen)


def _code(value: object) -> str:
    return value.strip().upper() if isinstance(value, str) else ""
