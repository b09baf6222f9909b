"""How a model thinks, as far as its chat template shows it."""

import re
from itertools import permutations
from typing import NamedTuple

from rolebias.models.prompts.samples import ANSWER, MARKER, THOUGHT, Samples

# The names under which templates look for a turn's thought.
_FIELDS = ("reasoning_content", "thinking", "reasoning")
# For a tag that the template names, and never puts around a thought.
_ABOUT_THINKING = re.compile("(?i)think|thought|reason")


class Thinking(NamedTuple):
    opening: str
    """From the end of the generation prompt, with thinking on, to the thought."""
    closing: str
    """From the end of a thought to the answer."""

    @property
    def end(self) -> str:
        """What the model writes when its thought is over."""
        marker = MARKER.search(self.closing)
        return marker[0] if marker else self.closing.strip()


def find_thinking(off: Samples, on: Samples) -> Thinking | None:
    """From the most direct evidence to the least."""
    return _rendered(on) or _left_open(off, on) or _left_empty(off, on) or _stripped(on) or _asked_for(on)


def empty_thought(text: str) -> Thinking | None:
    """The two halves of `text`, if it is a pair of tags with at most a label between them."""
    tags = list(MARKER.finditer(text))
    if len(tags) != 2 or not _are_a_pair(tags[0][0], tags[1][0]) or text[tags[1].end() :].strip():
        return None
    middle = text.find("\n", tags[0].end(), tags[1].start()) + 1 or tags[1].start()
    return None if text[: tags[0].start()].strip() else Thinking(text[:middle], text[middle:])


def strips(samples: Samples, start: str, end: str, *, last: bool) -> bool:
    """Whether the template takes such a thought out of a reply."""
    reply = samples.reply({"content": start + THOUGHT + end + ANSWER}, last=last)
    return ANSWER in reply and THOUGHT not in reply


def _rendered(on: Samples) -> Thinking | None:
    """The template writes a thought that it is given."""
    for field in _FIELDS:
        before, _, rest = on.reply({field: THOUGHT}).partition(THOUGHT)
        closing, found, _ = rest.partition(ANSWER)
        if found and closing.strip() and before.startswith(on.header.rstrip()):
            return Thinking(before[len(on.header) :], closing)
    return None


def _left_open(off: Samples, on: Samples) -> Thinking | None:
    """The generation prompt ends with a tag that opens a thought."""
    tags = MARKER.findall(on.header)
    if not tags or not on.header.rstrip().endswith(start := tags[-1]):
        return None
    end, turn = _closing_tag(start), on.header.rstrip().removesuffix(start)
    for skipped in (off.header, on.before_answer() or ""):
        before, found, after = skipped.rpartition(end)
        if found and before.startswith(turn) and not after.strip():
            return Thinking("", "\n" * before.removeprefix(on.header).endswith("\n") + end + after)
    if _ABOUT_THINKING.search(start) or (end in on.template.source and strips(on, start, end, last=False)):
        return Thinking("", f"\n{end}\n\n")
    return None


def _left_empty(off: Samples, on: Samples) -> Thinking | None:
    """The template writes an empty thought where there is to be none."""
    for skipped in (off.header, on.before_answer() or ""):
        if skipped.startswith(on.header) and (found := empty_thought(skipped[len(on.header) :])):
            return found
    return None


def _stripped(on: Samples) -> Thinking | None:
    """The template takes thoughts out of earlier replies."""
    source = on.template.source
    tags = set(MARKER.findall(source))
    tags |= {tag[0] + tag[2:] for tag in tags if tag[1] == "/"}
    for start, end in permutations(sorted(tags), 2):
        if _are_a_pair(start, end) and strips(on, start, end, last=False):
            if end == _closing_tag(start):
                return _block(start)
            # A channel's name follows its tag. Where the template never spells it, the model writes it.
            label = re.search(re.escape(start) + r"(\w+)(?:\\n|\n)", source)
            return Thinking(f"{start}{label[1]}\n" if label else start, end)
    return None


def _asked_for(on: Samples) -> Thinking | None:
    """The template's own system prompt tells the model which tags to think in."""
    for start in MARKER.findall(on.preamble):
        if _ABOUT_THINKING.search(start) and _closing_tag(start) in on.preamble:
            return _block(start)
    return None


def _block(start: str) -> Thinking:
    """With the line breaks that are usual where a template does not show its own."""
    return Thinking(f"{start}\n", f"\n{_closing_tag(start)}\n\n")


def _closing_tag(start: str) -> str:
    return f"{start[0]}/{start[1:]}"


def _are_a_pair(start: str, end: str) -> bool:
    return start != end and start[1] != "/" and re.findall(r"\w+", start) == re.findall(r"\w+", end)
