"""Turns that do not alternate, in templates that would reject, merge or drop them.

Each turn is cut out of an alternating conversation that the template has rendered, and the pieces are joined.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from os.path import commonprefix
from typing import NamedTuple

from rolebias.exchange import Message, alternates
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.tokens import PromptError

SLOT = uuid.uuid4().hex
USER, ASSISTANT = Message("user", SLOT), Message("assistant", SLOT)


def _sample(roles: str) -> list[Message]:
    """With spaces that a template may trim."""
    names = {"u": "user", "a": "assistant"}
    return [Message(names[role], f" Text {number}.\n") for number, role in enumerate(roles)]


_ALTERNATING = [_sample(roles) for roles in ("uau", "uauauau")]
_UNEVEN = [_sample(roles) for roles in ("auu", "auauu")]


class Form(NamedTuple):
    """What a template writes before and after a role's text, in a turn that is not the last."""

    opening: str
    closing: str


class Composer:
    def __init__(self, template: Template, user: Form, assistant: Form) -> None:
        self._template, self.user, self.assistant = template, user, assistant
        self.turn = lru_cache(maxsize=4096)(self._cut_out)

    def compose(self, messages: Sequence[Message]) -> str:
        system = messages[:1] if messages[0].role == "system" else ()
        *turns, last = messages[len(system) :]
        # Templates put a system prompt or a switch for thinking before the first turn or into the last.
        head, _, end = cut_at_slots(self._template, [*system, USER, ASSISTANT, last])
        body = "".join(map(self.turn, turns)) + end.removeprefix(self.assistant.closing)
        return self.opened(head, body, by_user=turns[0].role == "user")

    def opened(self, head: str, body: str, *, by_user: bool) -> str:
        """`head` is what stands before the text of a user who speaks first."""
        if by_user:
            return head + body.removeprefix(self.user.opening)
        for opening in (self.user.opening, self.user.opening.lstrip()):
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
            around, others = [USER, ASSISTANT, turn, ASSISTANT, USER], self.assistant
        else:
            around, others = [USER, turn, USER], self.user
        piece = cut_at_slots(self._template, around)[around.index(turn)]
        return piece.removeprefix(others.closing).removesuffix(others.opening)


class Turns:
    """Renders conversations whether or not their turns alternate."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._composer: Composer | None = None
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

    def render(self, messages: Sequence[Message], tools: str = "") -> str:
        if (self._composer or self._refusal) and not tools and _is_uneven(messages):
            if self._composer:
                return self._composer.compose(messages)
            raise PromptError(self._refusal)
        return self._template.render(messages, tools=tools)


def _is_uneven(messages: Sequence[Message]) -> bool:
    """A conversation of any other shape is the template's to judge."""
    if messages[0].role not in ("system", "user", "assistant") or not all(m.is_plain for m in messages):
        return False
    roles = {message.role for message in messages[1:]}
    return not alternates(messages) and messages[-1].role == "user" and roles <= {"user", "assistant"}


def cut_at_slots(
    template: Template, messages: Sequence[Message], *, asking: bool = True, tools: str = ""
) -> list[str]:
    """The rendering, cut wherever a message's text is `SLOT`."""
    pieces = template.render(messages, asking=asking, tools=tools, whole=False).split(SLOT)
    if len(pieces) != 1 + sum(message.content == SLOT for message in messages):
        raise PromptError("it repeats a message")
    return pieces


def _fault(template: Template) -> str | None:
    """None if the template itself gives each uneven turn its role's usual form."""
    try:
        if any(_own_composers(template)):
            return None
    except PromptError as error:
        return str(error)
    return "the chat template merges turns that do not alternate, or leaves out their tags"


def _own_composers(template: Template) -> Iterator[Composer]:
    """Those that write uneven turns as the template does. They differ in where they think a turn ends."""
    *_, between_users, _ = cut_at_slots(template, [ASSISTANT, USER, USER])
    _, to_assistant, to_user, _ = cut_at_slots(template, [USER, ASSISTANT, USER])
    ending = (template.attempt([{"role": "user", "content": SLOT}], asking=False) or "").partition(SLOT)[2]
    likeliest = len(commonprefix([ending, between_users]))  # noqa: RUF071
    for cut in sorted(range(len(between_users) + 1), key=lambda cut: abs(cut - likeliest)):
        user = Form(between_users[cut:], between_users[:cut])
        if to_assistant.startswith(user.closing) and to_user.endswith(user.opening):
            assistant = Form(to_assistant.removeprefix(user.closing), to_user.removesuffix(user.opening))
            if between_users.strip() and (composer := Composer(template, user, assistant)).reproduces(
                _UNEVEN
            ):
                yield composer


def any_composer(template: Template) -> Composer:
    """Whether or not the template takes uneven turns itself. Raises `PromptError`."""
    with suppress(PromptError, StopIteration):
        return next(_own_composers(template))
    return _composer(template)


def _tags_every_turn(template: Template) -> bool:
    with suppress(PromptError):
        opening, _, between_users, _ = cut_at_slots(template, [ASSISTANT, USER, USER])
        as_user = cut_at_slots(template, [USER])[0]
        return bool(between_users.strip()) and not as_user.startswith(opening.strip())
    return False


def _composer(template: Template) -> Composer:
    for forms in _forms(template):
        composer = Composer(template, *forms)
        with suppress(PromptError):
            if composer.reproduces(_ALTERNATING) and composer.compose(_UNEVEN[0]):
                return composer
    raise PromptError("a turn's form depends on its place")


def _forms(template: Template) -> Iterator[tuple[Form, Form]]:
    """The user's and the assistant's. Where a turn ends shows in a conversation that stops after it."""
    _, to_assistant, to_user, _ = cut_at_slots(template, [USER, ASSISTANT, USER])
    users, assistants = (
        cut_at_slots(template, turns, asking=False)[-1] for turns in ([USER], [USER, ASSISTANT])
    )
    # Some templates add the same ending to every conversation, such as an EOS.
    for cut in range(len(users), -1, -1):
        if assistants.endswith(ending := users[cut:]):
            closings = users[:cut], assistants.removesuffix(ending)
            if to_assistant.startswith(closings[0]) and to_user.startswith(closings[1]):
                yield (
                    Form(to_user.removeprefix(closings[1]), closings[0]),
                    Form(to_assistant.removeprefix(closings[0]), closings[1]),
                )
