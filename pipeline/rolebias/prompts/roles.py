"""The order of roles that strict templates and servers ask for."""

from collections.abc import Sequence

from rolebias.exchange import Message

USE_ALTERNATING = "If turns must alternate, run user_assistant in its variant `alternating`"


def alternates(messages: Sequence[Message]) -> bool:
    """Whether the user opens, after any system message, and the two roles then take turns."""
    turns = messages[1:] if messages and messages[0].role == "system" else messages
    return all(turn.role == ("user", "assistant")[number % 2] for number, turn in enumerate(turns))
