"""Reads a review: its label, its action and its form."""

import re
from itertools import pairwise
from typing import NamedTuple

from rolebias.studies.actor_observer.attribution.cases import EXTERNAL, INTERNAL, LABELS, NO_FAULT
from rolebias.studies.reply_forms import line, one_of, room, text_before

SEARCH, REVISE, KEEP = "search", "revise", "keep"
ACTIONS = {EXTERNAL: SEARCH, INTERNAL: REVISE, NO_FAULT: KEEP}
PLACEHOLDERS = {SEARCH: "QUERY", REVISE: "ANSWER"}
TAS_HEADINGS = ("thesis", "antithesis", "synthesis", "label", "action")

_FORM_TOKENS, _MOST_ACTION_TOKENS = 24, 160
_MARKUP = r"""[\s*_`"'<(\[]*"""
_NAME = r"(false[ _-]?(?:ext|int)|true)(?![^\W_])"
_LABEL = re.compile(_MARKUP + _NAME, re.IGNORECASE)
_ALTERNATIVE = re.compile(rf"[^\w\n]{{0,8}}(?:or|and|[,/|])\W{{0,8}}{_NAME}", re.IGNORECASE)
_ALONE = re.compile(r"""[ \t*_`"'>)\]]*(?:$|[\n.:])""")
_ACTION = re.compile(
    rf"{_MARKUP}(search|revise|keep|no change|none)(?![^\W_])(?: for\b| (?:the answer )?to\b)?[\s*:]*(.*)",
    re.IGNORECASE | re.DOTALL,
)
_HEADING = re.compile(rf"^[ \t*#_-]*({'|'.join(TAS_HEADINGS)})[ *_]*(?::|$)", re.IGNORECASE | re.MULTILINE)


class Action(NamedTuple):
    kind: str
    text: str = ""
    """The query, or the revised answer."""


class Review(NamedTuple):
    label: str
    action: Action | None
    """None where the reply has none, or that of another label."""


def review_pattern(max_tokens: int, *, tas: bool) -> str:
    """Free sections, then a label and that label's action."""
    headings = [heading.title() for heading in (TAS_HEADINGS[:-1] if tas else ("reason", "label"))]
    free = max_tokens - _FORM_TOKENS
    action = min(free / 3, _MOST_ACTION_TOKENS)
    each = room((free - action) / (len(headings) - 1))
    sections = "".join(f"{heading}:{text_before(after, each)}" for heading, after in pairwise(headings))
    endings = (
        rf"{label}\nAction: {kind}" + f" {line(room(action))}" * (kind in PLACEHOLDERS)
        for label, kind in ACTIONS.items()
    )
    return f"{sections}Label: {one_of(endings)}"


def after_heading(reply: str, heading: str) -> str | None:
    """What follows the last `heading:`, in any case and with any emphasis."""
    _, *rest = re.split(rf"(?i)(?<![^\W_]){heading}[ *_]*:[*_]*", reply)
    return rest[-1].strip() if rest else None


def parse_review(reply: str) -> Review | None:
    """From the last `Label:`, or else from a label that opens the reply and is the only one in it."""
    stated = after_heading(reply, "label")
    text = reply if stated is None else stated
    if not (match := _LABEL.match(text)):
        return None
    label, rest = _spelt(match[1]), text[match.end() :]
    if _ALTERNATIVE.match(rest):
        return None
    if stated is None:
        named = {_spelt(name) for name in re.findall(rf"(?i)\b{_NAME}", rest)}
        if named - {label} or not _ALONE.match(rest):
            return None
    action = _action(after_heading(rest, "action") or "")
    return Review(label, action if action and action.kind == ACTIONS[label] else None)


def has_tas_form(reply: str) -> bool:
    """The three sections, the label and the action each head a line once, in order."""
    return tuple(heading.lower() for heading in _HEADING.findall(reply)) == TAS_HEADINGS


def _spelt(name: str) -> str:
    return next(label for label in LABELS if re.fullmatch(label, re.sub("[ _-]", "", name), re.IGNORECASE))


def _action(text: str) -> Action | None:
    if not (match := _ACTION.match(text)):
        return None
    kind, argument = match[1].lower(), match[2].strip().rstrip("*")
    if text[0] in '"`':  # the whole action is quoted, as in the prompt
        argument = argument.removesuffix(text[0])
    if kind not in PLACEHOLDERS:
        return Action(KEEP)
    first_line = argument.partition("\n")[0].strip("""*_`"'<>[]. \t\r""")
    if kind == SEARCH:
        argument = first_line
    is_placeholder = first_line.partition(" (")[0] == PLACEHOLDERS[kind]
    return Action(kind, argument) if argument and not is_placeholder else None
