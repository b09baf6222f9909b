"""The channels in which a template can tell its model something, from how it renders sample conversations."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rolebias.exchange import Message
from rolebias.models.prompts.in_place import InPlace
from rolebias.models.prompts.template import SAMPLE_CALL, SAMPLE_RESULT, SAMPLE_TOOLS, Template
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.prompts.turns import Turns

_TEXT = "The sample text."
_OPENER, _REPLY, _QUESTION = Message("user", "Hello."), Message("assistant", "Hi."), Message("user", "Well?")
_RESULT = SAMPLE_RESULT._replace(content=_TEXT)
_EXCHANGE = [_OPENER, SAMPLE_CALL, _RESULT]
_NO_SUCH_ROLE = "bystander"
_ITS = "its chat template "
_DROPS_CALLS = f"{_ITS}drops a tool call"
OWN_ROLE = "own role"
ANY_ROLE = "printed as any role's name is"
"""The tag is what the model gets when it is deployed, but nothing shows that it was trained on it."""


class Channel(NamedTuple):
    """Each field that is a reason is a clause about the model, and is empty if the model has the channel."""

    form: str = ""
    """How the template marks such a text, if it does."""
    lacking: str = ""
    """Why a real conversation cannot use it."""
    lacking_in_place: str = ""
    """Why such a turn cannot be set where it stands."""

    def __str__(self) -> str:
        if not self.form:
            return f"lacking, as {self.lacking}"
        limits = {"in real conversations": self.lacking, "in place": self.lacking_in_place}
        return "; ".join([self.form, *(f"lacking {use}, as {why}" for use, why in limits.items() if why)])


def absent(reason: str) -> Channel:
    return Channel("", reason, reason)


def find_channels(template: Template, with_tools: Template) -> dict[str, Channel]:
    """`with_tools` is the template for conversations that have tools, which is usually the same one."""
    in_place = InPlace(template)
    unmovable = ""
    try:
        in_place.render([_REPLY, _OPENER, _QUESTION])
    except PromptError:
        unmovable = f"{_ITS}gives a turn a form that depends on its place"
    speaker = Channel(OWN_ROLE, "", unmovable)
    found = {
        "system": _instructing(template, in_place, "system"),
        "developer": _instructing(template, in_place, "developer"),
        "user": speaker,
        "assistant": speaker,
        "tool": _tool(with_tools, in_place if with_tools is template else InPlace(with_tools)),
    }
    return {
        name: channel._replace(lacking_in_place=unmovable) if unmovable and channel.form else channel
        for name, channel in found.items()
    }


def reasons_for_lack(channels: Mapping[str, Channel], *, in_place: bool = False) -> dict[str, str]:
    found = {name: c.lacking_in_place if in_place else c.lacking for name, c in channels.items()}
    return {name: reason for name, reason in found.items() if reason}


def _instructing(template: Template, in_place: InPlace, role: str) -> Channel:
    def told_by(speaker: str) -> str | None:
        return _attempt(template.render, [Message(speaker, _TEXT), _QUESTION])

    if (prompt := told_by(role)) is None:
        return absent(f"{_ITS}{_fate(template, [Message(role, _TEXT), _QUESTION])} a {role} message")
    as_one_turn = _attempt(template.render, [Message("user", _TEXT + _QUESTION.content)]) or ""
    if "".join(prompt.split()) == "".join(as_one_turn.split()):
        return absent(f"{_ITS}folds a {role} message into the user's turn")
    for other in ("user", "assistant", "system"):
        if other != role and prompt == told_by(other):
            return absent(f"{_ITS}renders a {role} message as one from the {other}")
    if role == "developer" and _same_but_for(role, prompt, told_by(_NO_SUCH_ROLE)):
        return absent(f"{_ITS}does not know the role developer, and prints it as it would any word")
    form = _form(in_place, prompt)
    if _stands_apart(in_place, [_OPENER], Message(role, _TEXT)):
        return Channel(form)
    return Channel(form, "", f"{_ITS}has no {role} turn that can stand later in a conversation")


def _tool(template: Template, in_place: InPlace) -> Channel:
    def told_by(result: Message) -> str | None:
        return _in_a_scene(template, [_OPENER, SAMPLE_CALL, result, _REPLY, _QUESTION])

    if (prompt := told_by(_RESULT)) is None:
        return absent(f"{_ITS}{_fate(template, _EXCHANGE)} a tool's result")
    for other in ("user", "assistant", "system"):
        if prompt == told_by(Message(other, _TEXT)):
            return absent(f"{_ITS}renders a tool's result as a message from the {other}")
    lacking = _unfit_for_calls(template)
    if not (_stands_apart(in_place, _EXCHANGE[:-1], _RESULT) and _is_as_written(template, in_place)):
        joined = f"{_ITS}gives a tool's result no turn apart from the assistant's"
        return Channel("inside the assistant's turn", lacking, joined)
    if lacking == _DROPS_CALLS and _same_but_for("tool", prompt, told_by(Message(_NO_SUCH_ROLE, _TEXT))):
        return Channel(ANY_ROLE, lacking)
    form = _form(in_place, prompt.partition(_OPENER.content)[2])
    return Channel(f"{form}, quoted" if f'"{_TEXT}"' in prompt else form, lacking)


def _unfit_for_calls(template: Template) -> str:
    """Why a real exchange with a tool would not come through whole."""
    with_tools = partial(template.render, tools=SAMPLE_TOOLS)
    if _attempt(with_tools, _EXCHANGE) is None:
        return f"{_ITS}drops the list of tools" if _attempt(template.render, _EXCHANGE) else _DROPS_CALLS
    if _attempt(with_tools, [*_EXCHANGE, _QUESTION]) is None:
        return f"{_ITS}rejects a user's turn after a tool's result"
    return ""


def _in_a_scene(template: Template, messages: Sequence[Message]) -> str | None:
    return _attempt(partial(template.render, tools=SAMPLE_TOOLS, whole=False), messages)


def _is_as_written(template: Template, in_place: InPlace) -> bool:
    """Whether a result that is set in place is what the template itself writes, whoever speaks next."""
    # A template that merges users' turns also merges a result with the user's next text.
    endings = [[_REPLY, _QUESTION]] + ([] if Turns(template).composes else [[_QUESTION]])
    return all(
        _in_a_scene(template, turns) in (None, _attempt(partial(in_place.render, tools=SAMPLE_TOOLS), turns))
        for turns in ([*_EXCHANGE, *ending] for ending in endings)
    )


def _stands_apart(in_place: InPlace, before: Sequence[Message], turn: Message) -> bool:
    """Whether it can be set in place, and then differs from the same text from either speaker."""
    own, *others = (
        _attempt(in_place.render, [*before, said, _QUESTION])
        for said in (turn, Message("user", _TEXT), Message("assistant", _TEXT))
    )
    return own is not None and own not in others


def _form(in_place: InPlace, prompt: str) -> str:
    """A text is inside a user's turn if one has been opened before it, and not closed."""
    with suppress(PromptError):
        opening, closing = (tag.strip() for tag in in_place.composer.user)
        _, opened, since = prompt.partition(_TEXT)[0].rpartition(opening or _TEXT)
        if opened and not (closing and closing in since):
            return "inside a user turn"
    return OWN_ROLE


def _same_but_for(role: str, prompt: str, with_no_such_role: str | None) -> bool:
    return prompt.lower() == (with_no_such_role or "").lower().replace(_NO_SUCH_ROLE, role)


def _fate(template: Template, messages: Sequence[Message]) -> str:
    try:
        template.render(messages, whole=False)
    except PromptError as error:
        return "rejects" if error.__cause__ else "drops"
    return "rejects"


def _attempt(render: Callable[[Sequence[Message]], str], messages: Sequence[Message]) -> str | None:
    try:
        return render(messages)
    except PromptError:
        return None
