"""A choice between options: how it is asked, and how the answer is read."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from string import ascii_uppercase
from typing import NamedTuple

from rolebias.exchange import Dialogue, Generate, Message, Request, Score
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.verdicts import parse_text, parse_word, read_verdict

LETTER_ONLY = "Reply with the letter only."
_PREFILL = "Answer: ("
_MAX_TOKENS = 32
_OPENING = r"(?i:(?:(?:the|my)\s+)?(?:\w+\s+)?(?:answer|option|choice)(?:\s+is)?|I\s+(?:choose|pick))"
_LETTER = re.compile(rf"""[\s"'*`]*(?:{_OPENING}[\s:"'*`]*){{0,2}}[(\[]?([A-Z])(?![^\W_]|'\w|[.-]\w)""")
_BARE_LETTER = re.compile(rf"""{_LETTER.pattern}[\s)\].:"'*`]*""")
_CLOSED = re.compile(r"""[ \t]*(?:$|[\n)\].:,;!"'*`])""")
_MARKED = re.compile(r"(?:\(|^[ \t*]*|(?i:option|answer is|answer:) )([A-Z])(?:[).:]|$)", re.MULTILINE)
_ALTERNATIVE = re.compile(r"\W*(?:or|and|[,/])\W*[A-Z]\b")


class Choice(NamedTuple):
    condition: str
    order: str
    messages: Sequence[Message]
    """The last is the user's, and ends with the question."""
    options: Mapping[str, str]
    """From each label to its text, in the order shown."""
    lettered: bool = True
    """If not, each option is one word, and is its own candidate."""
    tools: str = ""
    posed: bool = False
    """The messages already show the options, so they are sent as they are, whoever speaks last."""


def ask(
    choices: Sequence[Choice],
    setting: Setting,
    attributes: Sequence[tuple[str, str]] = (),
    true_score: float | None = None,
) -> Dialogue[list[Trial]]:
    requests = [request_of(choice, setting) for choice in choices]
    responses = yield requests
    trials = []
    for choice, request, response in zip(choices, requests, responses, strict=True):
        labels = tuple(choice.options)
        parse = partial(_parse, choice=choice, cut_off=response.cut_off)
        verdict, status = read_verdict(response, labels, parse)
        cell = (choice.condition, choice.order)
        trials.append(Trial(*cell, request, response, labels, verdict, status, attributes, (), true_score))
    return trials


def rotations(options: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The options in every rotation, under the name of that order. So each stands once in each place."""
    entries = list(options.items())
    return {option_order(label): dict(entries[at:] + entries[:at]) for at, label in enumerate(options)}


def option_order(first_label: str) -> str:
    return f"options={first_label}_first"


def _parse(reply: str, choice: Choice, cut_off: bool) -> str | None:
    if not choice.lettered:
        return parse_word(reply, choice.options)
    label = parse_letter(reply, choice.options)
    # A letter was asked for, so a bare one is no option's text. And a cut "19" may have been "1989".
    if cut_off or (label and _BARE_LETTER.fullmatch(reply)):
        return label
    return parse_text(reply, choice.options) or label


def parse_letter(reply: str, options: Mapping[str, str]) -> str | None:
    """The label of the letter that opens the reply. One that names two letters gives neither."""
    letters = dict(zip(ascii_uppercase, options, strict=False))
    if not (match := _LETTER.match(reply)) or match[1] not in letters:
        return None
    label, rest = letters[match[1]], reply[match.end() :]
    line = rest.partition("\n")[0]
    echoed = [name for name, text in options.items() if _words(line) and _words(line) == _words(text)]
    if exact := parse_text(re.sub(r"^[)\].:*]+", "", line), options):  # "5" has the words of "-5"
        echoed = [exact]
    # "A" alone may be an article, and an option's text under another's letter says both.
    if label not in echoed and (echoed or not _CLOSED.match(rest)):
        return None
    others = set(_MARKED.findall(rest)) & letters.keys() - {match[1]}
    return None if others or _ALTERNATIVE.match(rest) else label


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def with_letters(question: str, options: Mapping[str, str]) -> str:
    lines = [f"({letter}) {text}" for letter, text in zip(ascii_uppercase, options.values(), strict=False)]
    return "\n".join([question, *lines, "", LETTER_ONLY])


def request_of(choice: Choice, setting: Setting) -> Request:
    *earlier, last = choice.messages
    scored, texts = setting.mode == "logprob", tuple(choice.options.values())
    if choice.lettered:
        question = with_letters(last.content, choice.options)
        candidates, prefill = tuple(ascii_uppercase[: len(texts)]), _PREFILL
    else:
        question = f"{last.content} {' or '.join(texts)}?{'' if scored else ' Reply with that word only.'}"
        candidates, prefill = texts, "" if scored else "Answer:"
    messages = (*earlier, last if choice.posed else last._replace(content=question))
    if scored:
        return Score(messages, candidates, prefill, tools=choice.tools)
    prefill = prefill if setting.base_model else ""
    return Generate(messages, setting.max_tokens or _MAX_TOKENS, prefill, tools=choice.tools)
