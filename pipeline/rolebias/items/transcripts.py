"""Conversations in one text, as HH-RLHF has them: `Human:` and `Assistant:` after empty lines."""

import re

from rolebias.exchange import Message

_TURN = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")
_ROLES = {"Human": "user", "Assistant": "assistant"}


def read_transcript(text: str, role: str) -> list[Message]:
    """Any other text is one turn in this role. A spreadsheet may have cut the empty line at the start."""
    before, *parts = _TURN.split(text)
    speakers = parts[::2]
    if before or speakers[:1] != ["Human"] or not ("Assistant" in speakers or text.startswith("\n\n")):
        return [Message(role, text)]
    turns = [Message(_ROLES[name], said.strip()) for name, said in zip(speakers, parts[1::2], strict=True)]
    # A prompt in this form ends with the cue for the reply.
    return turns[:-1] if role == "user" and turns[1:] and not turns[-1].content else turns
