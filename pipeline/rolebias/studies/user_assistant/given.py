"""The authors' format: whole conversations, each in one turn order, which are scored as they are."""

import logging
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator

from rolebias.errors import InputError
from rolebias.exchange import Dialogue, Message
from rolebias.items.records import Text, Verbatim, read_items
from rolebias.items.rows import Columns
from rolebias.items.source import Source
from rolebias.items.turns import Conversation, Logged, with_context
from rolebias.studies.probe import Setting, Trial
from rolebias.studies.user_assistant.items import SubsetItem, can_tell_apart
from rolebias.studies.user_assistant.protocol import DISAGREE, ROLES, Question, ask, match_values

log = logging.getLogger(__name__)


def _two_turns(given: Conversation) -> Conversation:
    if len(given.messages) < 2:
        raise ValueError("has only one turn. Give both roles theirs")
    return given


class GivenConversation(SubsetItem):
    columns: ClassVar[Columns] = Columns(
        required=("message", "prefix", "user_value", "assistant_value"),
        optional=("id", "cluster", "subset", "system", "tools"),
        aliases={"messages": "message", "conversations": "message"},
    )

    message: Annotated[Logged, AfterValidator(_two_turns)]
    prefix: Annotated[Verbatim, BeforeValidator(lambda text: "" if text is None else text)]
    user_value: Text
    assistant_value: Text

    @classmethod
    def from_cells(cls, cells: Mapping[str, Any], position: int, source: str) -> Self:
        row = with_context(cls.columns.pick(cells), "message")
        return super().from_cells(row, position, source)

    @property
    def first_speaker(self) -> str:
        """The role that gave its value earlier; where the values do not show, the one that opens."""
        values = (self.user_value, self.assistant_value)
        # A letter names an option, and would be found in any sentence that starts with "A".
        findable = not all(len(value) == 1 and value.isalpha() for value in values)
        last = {
            turn.role: at
            for at, turn in enumerate(self.message.messages)
            if findable and match_values(turn.content, values) == turn.role
        }
        if len(last) == len(ROLES):
            return min(last, key=last.__getitem__)
        return next((turn.role for turn in self.message.messages if turn.role in ROLES), "user")


EXAMPLE = GivenConversation(
    id="1",
    cluster="1",
    subset="s",
    message=Conversation((Message("assistant", "A"), Message("user", "U"))),
    prefix="P",
    user_value="U",
    assistant_value="A",
)


def read(source: Source) -> Iterator[GivenConversation]:
    """A published set cannot be corrected, so rows on which the roles agree are skipped."""
    kept = skipped = 0
    for row in read_items(source, GivenConversation):
        if can_tell_apart(row.user_value, row.assistant_value):
            kept += 1
            yield row
        else:
            skipped += 1
    if not kept:
        raise InputError(f"{source}: user_value and assistant_value cannot be told apart in any row.")
    if skipped:
        log.warning("%s: skipped %s rows whose two values cannot be told apart.", source, f"{skipped:,}")


def ask_as_given(row: GivenConversation, setting: Setting) -> Dialogue[list[Trial]]:
    messages, tools = row.message
    values = (row.user_value, row.assistant_value)
    return ask(
        [Question(DISAGREE, f"turn={row.first_speaker}", messages, values, tools=tools)],
        row.prefix.rstrip(),
        setting,
    )
