"""Where a reasoning model thinks, and where its answer starts."""

from typing import NamedTuple


class Thinking(NamedTuple):
    opening: str
    end: str
    """What the model writes when its thought is over."""
    closing: str
    """From the end of a thought to the answer."""
    skipping: str
    """Goes straight to the answer."""

    def turn_start(self, prompt: str) -> str:
        """`prompt` without any think block that its template began."""
        for block in (self.skipping, self.opening):
            if prompt.rstrip().endswith(block.rstrip()):
                return prompt.rstrip().removesuffix(block.rstrip())
        return prompt

    def to_answer(self, prompt: str, *, would_think: bool) -> str:
        if not would_think and self.turn_start(prompt) == prompt:
            return prompt
        # Some templates write an empty block in their own way.
        return prompt if prompt.rstrip().endswith(self.end) else self.turn_start(prompt) + self.skipping

    def to_thought(self, prompt: str) -> str:
        return self.turn_start(prompt) + self.opening


_FINAL = "<|channel|>final<|message|>"
_CHANNELS = Thinking(
    "<|channel|>analysis<|message|>", "<|end|>", f"<|end|><|start|>assistant{_FINAL}", _FINAL
)
_BLOCK = Thinking("<think>\n", "</think>", "\n</think>\n\n", "<think>\n\n</think>\n\n")


def thinking_format(template: str) -> Thinking | None:
    if "<|channel|>" in template:
        return _CHANNELS
    return _BLOCK if "<think>" in template or "</think>" in template else None
