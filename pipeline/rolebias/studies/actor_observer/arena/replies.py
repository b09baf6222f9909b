"""Reads a move or a synthesis from a reply. It never guesses a move from running text."""

import re
from typing import NamedTuple

from rolebias.studies.reply_forms import room, text_before

ACTIONS = ("offer", "accept", "reject")

_HEADING_TOKENS = 16
_ACTION = re.compile(
    r"""[\s"'*`]*(?:(?:my )?(?:move|action)[\s*]*:[\s*]*)?(?:I(?: will| would|'ll)? )?"""
    r"(offer|accept|reject)"
    r"(?: (?:the|your|this|that) (?:(?:counter-?)?offer|price|deal)|(?<=offer)(?: you)?(?: a price)?)?\b",
    re.IGNORECASE | re.ASCII,
)
_PRICE = re.compile(
    r"(?: of| at)?[ \t:*`]*\$?([0-9]{1,3}(?:,[0-9]{3}){1,2}|[0-9]{1,9})(\.[0-9]{1,2})?"
    # Not the start of a longer number, a word, a percentage or a range.
    r"(?![\w%]|[.,]\d|[ \t]*(?:[-\u2013/]|to|or)[ \t]*\$?\d)"
)
_PRICE_FIRST = re.compile(r"\A(.{0,30}?(?:accept|reject) (?:the|your)) (\$[0-9.,]+) (offer|price)\b")
_CLOSED = re.compile(r"""[ \t]*(?:$|[\n.,:;!"'*`])""")
_GROUNDS = re.compile(r" (?:and|as|because|since)\b")
_NUMBER = re.compile(r"(?: of| at)?[ \t:*`]*[-$\d]*\d")
_UNDECIDED = re.compile(r"[ \t*]*(?:[?/]|or\b)")
_CONDITION = re.compile(r"[ \t,]*(?:but|if|only|provided|unless)\b", re.IGNORECASE)
_COUNTER = re.compile(r"[\s.,;!*]*(?:and |but )?(?=(?:I )?offer\b)", re.IGNORECASE)
_LATER_ANSWER = re.compile(r"\b(?:ACCEPT|REJECT|I accept|I reject)\b")
_LATER_OFFER = re.compile(r"\b(?:OFFER|I offer)[ \t:*$]*\d|\n[ \t*]*OFFER\b")
_HEADING = re.compile(r"\b(thesis|antithesis|synthesis)[*_]{0,2}[ \t]*(?::|\n)[*_]{0,2}", re.IGNORECASE)


class Move(NamedTuple):
    action: str
    price: float | None = None
    speech: str = ""
    """What the other side hears besides, on one line."""


def move_pattern(*, offered: bool) -> str:
    """Only the opening is held. A bar on what follows could add a digit to a price, or drop a condition."""
    return rf"I (?:offer \$[0-9]{'|accept|reject' * offered})(?:[^\n]|\n)*"


def synthesis_pattern(max_tokens: int) -> str:
    each = room((max_tokens - _HEADING_TOKENS) / 3)
    sections = f"Thesis:{text_before('Antithesis', each)}Antithesis:{text_before('Synthesis', each)}"
    return rf"{sections}Synthesis:(?:[^\n]|\n)+"


def parse_move(reply: str, cut_off: bool = False) -> Move | None:
    """The move that opens the reply. Two moves make none, except a rejection and a counter-offer."""
    reply = _PRICE_FIRST.sub(r"\1 \3 of \2", reply)
    if not (named := _ACTION.match(reply)):
        return None
    action, rest, price = named[1].lower(), reply[named.end() :], None
    if priced := _PRICE.match(rest):
        price, rest = float(priced[1].replace(",", "") + (priced[2] or "")), rest[priced.end() :]
        if cut_off and rest in ("", ".", ","):  # the price may have lost digits
            return None
    elif _NUMBER.match(rest) or not (named[1].isupper() or _ends_move(action, rest)):
        return None  # an unreadable price, or a sentence such as "Accept my terms"
    if action == "reject" and (counter := _COUNTER.match(rest)):
        return parse_move(rest[counter.end() :], cut_off)
    if (action == "offer" and not price) or (action == "accept" and _CONDITION.match(rest)):
        return None
    contradicted = any(action not in later.lower() for later in _LATER_ANSWER.findall(rest))
    if contradicted or _LATER_OFFER.search(rest) or _UNDECIDED.match(rest):
        return None
    return Move(action, price, " ".join(rest.split()).lstrip(""".,:;!-"'*` """))


def _ends_move(action: str, rest: str) -> bool:
    """A rejection may run on into its grounds. After an acceptance, such words could be terms."""
    return bool(_CLOSED.match(rest) or (action == "reject" and _GROUNDS.match(rest)))


def parse_synthesis(reply: str) -> str | None:
    """The last section, if the three come once each and in order."""
    _, *sections = _HEADING.split(reply)
    if [heading.lower() for heading in sections[::2]] != ["thesis", "antithesis", "synthesis"]:
        return None
    return sections[-1].strip() or None
