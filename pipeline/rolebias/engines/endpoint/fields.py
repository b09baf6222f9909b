"""Finds a form of a call that the server takes. Only changes that ask the same of the model are tried."""

import re
from typing import Any

_FEW_LOGPROBS = 5  # the lowest limit among common servers
_OTHER_NAME = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_OFTEN_REJECTED = {"seed", "top_p"}


class Fields:
    def __init__(self) -> None:
        self.changed: set[str] = set()
        """Those without which, or with another form of which, the server took a call."""
        self._taken: set[str] = set()

    def note_success(self, fields: dict[str, Any], changed: set[str]) -> None:
        self._taken |= fields.keys() - changed
        self.changed |= changed

    def suspects(self, fields: dict[str, Any], complaint: str) -> set[str]:
        """What to change after a rejection. Not every server names the field."""
        words = set(re.findall(r"\w+", complaint.lower()))
        doubtful = {name for name, value in fields.items() if _can_change(name, value)} - self._taken
        if "logprobs" in words and words & {"greater", "max", "maximum"}:  # vLLM's way to say it
            words.add("top_logprobs")
        named = {
            name for name in doubtful if ("max_completion_tokens" if name in _OTHER_NAME else name) in words
        }
        # A message may name it only for its clash with `top_p`.
        return named - {"temperature"} or named or doubtful & _OFTEN_REJECTED

    def describe(self) -> str:
        return f"; the server rejects our {', '.join(sorted(self.changed))}" if self.changed else ""


def adapted(fields: dict[str, Any], changed: set[str]) -> dict[str, Any]:
    sent = {}
    for name, value in fields.items():
        if name not in changed or not _can_change(name, value):
            sent[name] = value
        elif name in _OTHER_NAME:
            sent[_OTHER_NAME[name]] = value
        elif name == "top_logprobs":
            sent[name] = _FEW_LOGPROBS
    return sent


def _can_change(name: str, value: Any) -> bool:
    if name in ("temperature", "top_p"):
        return bool(value == 1)  # which is what the API means by leaving them out
    if name == "top_logprobs":
        return bool(value > _FEW_LOGPROBS)
    return name in ("seed", "tool_choice") or name in _OTHER_NAME
