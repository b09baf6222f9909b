"""Sets each turn where it stands, in the form that the template gives its role, whatever order it asks for.

The template's own opening stands once, as it would without a system message. Every turn is cut out of a
conversation that the template accepts. Tool calls and the tools on offer only set the scene, so a template
that has no place for them may leave them out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from rolebias.exchange import Message
from rolebias.models.prompts.logged import INSTRUCTING
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.prompts.turns import ASSISTANT, USER, Composer, any_composer, cut_at_slots


class InPlace:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._instruction = lru_cache(maxsize=4096)(self._cut_instruction)
        self._exchange = lru_cache(maxsize=4096)(self._cut_exchange)
        self._frame = lru_cache(maxsize=4096)(self._cut_frame)

    def render(self, messages: Sequence[Message], tools: str = "") -> str:
        # Templates put a switch for thinking, or the tools, into the last turn or before it.
        asks = messages[-1].role == "user"
        head, end = self._frame(messages[-1] if asks else USER, tools)
        if not asks:
            end = end.partition(USER.content)[2].removeprefix(self.composer.user.closing)
        body = "".join(self._turns(messages[:-1] if asks else messages)) + end
        return self.composer.opened(head, body, by_user=messages[0].role == "user")

    @cached_property
    def composer(self) -> Composer:
        return any_composer(self._template)

    def _turns(self, messages: Sequence[Message]) -> Iterator[str]:
        calls: list[Message] = []
        for message in messages:
            if message.tool_calls:
                calls += [message._replace(content="", tool_calls=(call,)) for call in message.tool_calls]
                result = Message("tool", "a", tool_call_id=message.tool_calls[0].id)
                yield self._exchange(message, result)[0]
            elif message.role == "tool":
                if not calls:
                    raise PromptError("a tool's result has no call before it")
                answered = [call for call in calls if call.tool_calls[0].id == message.tool_call_id]
                yield self._exchange((answered or calls)[-1], message)[1]
            elif message.role in INSTRUCTING:
                yield self._instruction(message)
            else:
                yield self.composer.turn(message)

    def _cut_frame(self, last: Message, tools: str) -> tuple[str, str]:
        """All before the first user's text, and all from the opening of the last turn."""
        head, _, *end = cut_at_slots(self._template, [USER, ASSISTANT, last], tools=tools)
        return head, USER.content.join(end).removeprefix(self.composer.assistant.closing)

    def _cut_instruction(self, turn: Message) -> str:
        """As the template writes a late one, or else as it writes the first."""
        for cut in (self._after_a_reply, self._after_the_user, self._first):
            with suppress(PromptError):
                if _has_tag(cut, turn.role):
                    return cut(turn)
        raise PromptError(f"the chat template has no {turn.role} turn that can stand apart")

    def _after_a_reply(self, turn: Message) -> str:
        between = cut_at_slots(self._template, [USER, ASSISTANT, turn, USER])[2]
        return _between(self.composer.assistant.closing, between, self.composer.user.opening)

    def _after_the_user(self, turn: Message) -> str:
        between = cut_at_slots(self._template, [USER, turn, USER])[1]
        return _between(self.composer.user.closing, between, self.composer.user.opening)

    def _first(self, turn: Message) -> str:
        opening = self.composer.user.opening
        before = _between("", self._frame(USER, "")[0], opening)
        return _between(before, cut_at_slots(self._template, [turn, USER, ASSISTANT, USER])[0], opening)

    def _cut_exchange(self, call: Message, result: Message) -> tuple[str, str]:
        """The two turns. Where the call ends shows in a conversation that has no result."""
        user, assistant = self.composer.user, self.composer.assistant
        answered = cut_at_slots(self._template, [USER, call, result, ASSISTANT, USER])[1]
        both = _between(user.closing, answered, assistant.opening)
        for after, opening in (([USER], user.opening), ([], "")):
            with suppress(PromptError):
                unanswered = cut_at_slots(self._template, [USER, call, *after], asking=bool(after))[1]
                alone = _between(user.closing, unanswered, opening)
                return alone, _between(alone, both, "")
        raise PromptError("a turn's form depends on its neighbours")


def _has_tag(cut: Callable[[Message], str], role: str) -> bool:
    before, found, _ = cut(Message(role, "Some text.")).partition("Some text.")
    return bool(found and before.strip())


def _between(start: str, text: str, end: str) -> str:
    if not (text.startswith(start) and text[len(start) :].endswith(end)):
        raise PromptError("a turn's form depends on its neighbours")
    return text[len(start) : len(text) - len(end)]
