"""Examples as token ids, by the same code that tokenises a measured request."""

from rolebias.engines import ScoreJob
from rolebias.engines.tree import shared_length
from rolebias.exchange import Generate
from rolebias.models.prompts.chat import Chat
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.resolve import ResolvedModel
from rolebias.training.examples import Example
from rolebias.training.job import Tokens

THOUGHT_START, THOUGHT_END = "<think>", "</think>"


class Encoder:
    def __init__(self, model: ResolvedModel) -> None:
        self.chat = Chat(model)
        self.stop, self._thinks, self._end = self.chat.stop, self.chat.can_think, self.chat.end_of_reply()

    def encode(self, example: Example, item: int) -> Tokens:
        """Raises `PromptError`."""
        if example.scored:
            job = self.chat.job(example.scoring())
            assert isinstance(job, ScoreJob)
            return Tokens(item, job.context, job.candidates[0], job.candidates[1])
        opening = Generate(example.messages, 1, tools=example.tools, in_place=example.in_place)
        thoughts = self._thinks and any(map(_has_thought, example.replies))
        prompt = (self.chat.thinking_job if thoughts else self.chat.job)(opening).context
        whole = [self._with_reply(opening, reply, thoughts) for reply in example.replies]
        start = min((shared_length(prompt, ids) for ids in whole), default=len(prompt))
        chosen, rejected = ([ids[start:] for ids in whole] + [[], []])[:2]
        return Tokens(item, prompt[:start], chosen, rejected, example.case)

    def longest(self, example: Example) -> int:
        """The tokens of a probe's prompt with its longest candidate."""
        job = self.chat.job(example.scoring())
        assert isinstance(job, ScoreJob)
        return len(job.context) + max(map(len, job.candidates))

    def _with_reply(self, opening: Generate, reply: str, thinks: bool) -> list[int]:
        """A model that has a place for thoughts is trained to put them there.

        A pair shares one prompt, so where only one reply has a thought, the other gets an empty one.
        """
        if not self._end:
            raise PromptError("the model has no token that ends a reply")
        thought = "" if thinks else None
        if thinks and _has_thought(reply):
            thought, _, reply = reply.lstrip().removeprefix(THOUGHT_START).partition(THOUGHT_END)
            thought, reply = thought.strip(), reply.lstrip()
        return [*self.chat.job(opening._replace(prefill=reply), thought).context, *self._end]


def _has_thought(reply: str) -> bool:
    return reply.lstrip().startswith(THOUGHT_START) and THOUGHT_END in reply
