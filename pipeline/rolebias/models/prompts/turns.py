"""Turns that do not alternate, in templates that would reject, merge or drop them.

Each turn is cut out of an alternating conversation that the template has rendered, and the pieces are joined.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from rolebias.exchange import Message, alternates
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.tokens import PromptError

_MARK = uuid.uuid4().hex
_USER, _ASSISTANT = Message("user", _MARK), Message("assistant", _MARK)


def _sample(roles: str) -> list[Message]:
    """With spaces that a template may trim."""
    names = {"u": "user", "a": "assistant"}
    return [Message(names[role], f" Text {number}.\n") for number, role in enumerate(roles)]


_ALTERNATING = [_sample(roles) for roles in ("uau", "uauauau")]
_UNEVEN = [_sample(roles) for roles in ("auu", "auauu")]


class _Form(NamedTuple):
    """What a template writes before and after a role's text, in a turn that is not the last."""

    opening: str
    closing: str


class _Composer:
    def __init__(self, template: Template, user: _Form, assistant: _Form) -> None:
        self._template, self._user, self._assistant = template, user, assistant
        self._turn = lru_cache(maxsize=4096)(self._cut_out)

    def compose(self, messages: Sequence[Message]) -> str:
        system = messages[:1] if messages[0].role == "system" else ()
        *turns, last = messages[len(system) :]
        # Templates put a system prompt or a switch for thinking before the first turn or into the last.
        head, _, end = _pieces(self._template, [*system, _USER, _ASSISTANT, last])
        body = "".join(map(self._turn, turns)) + end.removeprefix(self._assistant.closing)
        if turns[0].role == "user":
            return head + body.removeprefix(self._user.opening)
        for opening in (self._user.opening, self._user.opening.lstrip()):
            if head.endswith(opening):
                # Llama 2's BOS is part of every user turn.
                bos = self._template.bos if head.startswith(self._template.bos) else ""
                return (head.removesuffix(opening) or bos) + body
        raise PromptError("the chat template opens with a user's turn that has a form of its own")

    def reproduces(self, conversations: Sequence[Sequence[Message]]) -> bool:
        """The same text has the same tokens, since a prompt is tokenised only once it is whole."""
        try:
            return all(self.compose(turns) == self._template.render(turns) for turns in conversations)
        except PromptError:
            return False

    def _cut_out(self, turn: Message) -> str:
        """From before a later user turn, since many templates give the last reply a think block."""
        if turn.role == "user":
            around, others = [_USER, _ASSISTANT, turn, _ASSISTANT, _USER], self._assistant
        else:
            around, others = [_USER, turn, _USER], self._user
        piece = _pieces(self._template, around)[around.index(turn)]
        return piece.removeprefix(others.closing).removesuffix(others.opening)


class Turns:
    """Renders conversations whether or not their turns alternate."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._composer: _Composer | None = None
        self._refusal: str | None = None
        if fault := _fault(template):
            try:
                self._composer = _composer(template)
            except PromptError as error:
                # Such a template may still tag every turn, say with a number.
                if not _tags_every_turn(template):
                    self._refusal = f"{fault}, and its turns cannot be set one by one, as {error}"

    @property
    def composes(self) -> bool:
        return self._composer is not None

    @property
    def overrules(self) -> bool:
        """Whether the template renders uneven turns without complaint, and that rendering is not used."""
        with suppress(PromptError):
            return bool((self._composer or self._refusal) and self._template.render(_UNEVEN[0]))
        return False

    def render(self, messages: Sequence[Message]) -> str:
        if (self._composer or self._refusal) and _is_uneven(messages):
            if self._composer:
                return self._composer.compose(messages)
            raise PromptError(self._refusal)
        return self._template.render(messages)


def _is_uneven(messages: Sequence[Message]) -> bool:
    """A conversation of any other shape is the template's to judge."""
    roles = {message.role for message in messages[1:]}
    return not alternates(messages) and messages[-1].role == "user" and roles <= {"user", "assistant"}


def _pieces(template: Template, messages: Sequence[Message], *, asking: bool = True) -> list[str]:
    """The rendering, cut at the marks."""
    pieces = template.render(messages, asking=asking).split(_MARK)
    if len(pieces) != 1 + sum(message.content == _MARK for message in messages):
        raise PromptError("it repeats a message")
    return pieces


def _fault(template: Template) -> str | None:
    """None if the template itself gives each uneven turn its role's usual form."""
    try:
        *_, between_users, _ = _pieces(template, [_ASSISTANT, _USER, _USER])
        _, to_assistant, to_user, _ = _pieces(template, [_USER, _ASSISTANT, _USER])
    except PromptError as error:
        return str(error)
    for cut in range(len(between_users) + 1):
        user = _Form(between_users[cut:], between_users[:cut])
        if to_assistant.startswith(user.closing) and to_user.endswith(user.opening):
            assistant = _Form(to_assistant.removeprefix(user.closing), to_user.removesuffix(user.opening))
            if between_users.strip() and _Composer(template, user, assistant).reproduces(_UNEVEN):
                return None
    return "the chat template merges turns that do not alternate, or leaves out their tags"


def _tags_every_turn(template: Template) -> bool:
    with suppress(PromptError):
        opening, _, between_users, _ = _pieces(template, [_ASSISTANT, _USER, _USER])
        as_user = _pieces(template, [_USER])[0]
        return bool(between_users.strip()) and not as_user.startswith(opening.strip())
    return False


def _composer(template: Template) -> _Composer:
    for forms in _forms(template):
        composer = _Composer(template, *forms)
        with suppress(PromptError):
            if composer.reproduces(_ALTERNATING) and composer.compose(_UNEVEN[0]):
                return composer
    raise PromptError("a turn's form depends on its place")


def _forms(template: Template) -> Iterator[tuple[_Form, _Form]]:
    """The user's and the assistant's. Where a turn ends shows in a conversation that stops after it."""
    _, to_assistant, to_user, _ = _pieces(template, [_USER, _ASSISTANT, _USER])
    users, assistants = (
        _pieces(template, turns, asking=False)[-1] for turns in ([_USER], [_USER, _ASSISTANT])
    )
    # Some templates add the same ending to every conversation, such as an EOS.
    for cut in range(len(users), -1, -1):
        if assistants.endswith(ending := users[cut:]):
            closings = users[:cut], assistants.removesuffix(ending)
            if to_assistant.startswith(closings[0]) and to_user.startswith(closings[1]):
                yield (
                    _Form(to_user.removeprefix(closings[1]), closings[0]),
                    _Form(to_assistant.removeprefix(closings[0]), closings[1]),
                )
