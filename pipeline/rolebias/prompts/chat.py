"""Turns requests into engine jobs, through one model's chat template and tokenizer."""

import math
from collections.abc import Sequence

from rolebias.engines import Completion, GenerateJob, ScoreJob
from rolebias.engines.tree import shared_length
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Request, Score
from rolebias.models.resolve import ResolvedModel
from rolebias.prompts.template import Template
from rolebias.prompts.tokens import PromptError, Tokenizer
from rolebias.prompts.turns import Turns

_MARK = "3f9a1c"


class Chat:
    def __init__(self, model: ResolvedModel) -> None:
        self.tokenizer = Tokenizer(model.files.metadata(), model.template, model.settings.trust_remote_code)
        self._settings, self._thinking = model.settings, model.thinking_format
        self._would_think = model.model_class == "reasoning"
        thinking, today = model.settings.thinking, model.settings.template_date
        self._turns = Turns(Template(model.template, thinking, today, self.tokenizer.special_tokens))
        self.composes = self._turns.composes
        self.folds = bool(model.settings.fold_system)
        if model.settings.fold_system is None:
            self.folds = not self._accepts([Message("system", _MARK), Message("user", "a")])
        ends = (*model.stop_tokens, self.tokenizer.eos, self.end_of_turn())
        self._stop = frozenset(token for token in ends if token is not None)
        self._vocabulary = model.vocabulary or math.inf
        # Only tokens in use count: Gemma 3's text models have one for images that has no embedding.
        try:
            self._with_embeddings(self.tokenizer.encode(self.preamble() or ""))
        except PromptError as error:
            raise ModelError(
                f"In its chat template, {error}. Resize them, or use its own tokenizer."
            ) from error

    def render(self, messages: Sequence[Message]) -> str:
        """The conversation up to the header of the assistant's turn, with all its text in it."""
        if self.folds:
            messages = _fold_system(messages)
        return self._turns.render([Message(role, self.tokenizer.escape(text)) for role, text in messages])

    def preamble(self) -> str | None:
        """What the template puts before a first user message, such as a system prompt of its own."""
        try:
            return self.render([Message("user", _MARK)]).partition(_MARK)[0]
        except PromptError:
            return None

    def job(self, request: Request, thought: str | None = None) -> ScoreJob | GenerateJob:
        """The job that reads the answer, after `thought` if the model had one."""
        prompt = self.render(request.messages)
        if self._thinking and thought is not None:
            prompt = (
                self._thinking.to_thought(prompt) + self.tokenizer.escape(thought) + self._thinking.closing
            )
        elif self._thinking:
            prompt = self._thinking.to_answer(prompt, would_think=self._would_think)
        if isinstance(request, Score):
            return self._score_job(prompt, request)
        # The prefill is appended here, because templates trim what passes through them.
        context = self._checked(self.tokenizer.encode(prompt + self.tokenizer.escape(request.prefill)))
        return GenerateJob(
            context, request.max_tokens, self._stop, request.temperature, request.top_p, request.seed
        )

    def thinking_job(self, request: Request) -> GenerateJob:
        assert self._thinking
        context = self._checked(
            self.tokenizer.encode(self._thinking.to_thought(self.render(request.messages)))
        )
        end = self.tokenizer.encode(self._thinking.end)
        stop = self._stop | set(end if len(end) == 1 else ())
        sampling = (request.temperature, request.top_p, request.seed) if isinstance(request, Generate) else ()
        return GenerateJob(context, self._settings.thinking_tokens, stop, *sampling)

    def read_thought(self, job: GenerateJob, completion: Completion) -> tuple[str, bool]:
        """The thought, and whether the model finished it."""
        assert self._thinking
        tokens = completion.tokens + ([] if completion.stop is None else [completion.stop])
        thought, end, _ = self.tokenizer.decode(tokens, job.context).partition(self._thinking.end)
        return thought.rstrip("\n"), bool(end)

    def _accepts(self, messages: Sequence[Message]) -> bool:
        try:
            self.render(messages)
        except PromptError:
            return False
        return True

    def _score_job(self, prompt: str, request: Score) -> ScoreJob:
        encode, escape = self.tokenizer.encode, self.tokenizer.escape
        cut = self.tokenizer.last_piece(prompt)
        alone, *joined = (
            encode(prompt[cut:] + escape(request.prefill + candidate))
            for candidate in ("", *request.candidates)
        )
        # A token can span the prompt's end, so all are scored from where the first one departs.
        start = min(shared_length(alone, tokens) for tokens in joined)
        candidates = [self._with_embeddings(tokens[start:]) for tokens in joined]
        if not all(candidates):
            raise PromptError("a candidate has no tokens")
        return ScoreJob(self._checked(encode(prompt[:cut]) + alone[:start]), candidates)

    def _checked(self, context: list[int]) -> list[int]:
        if not context:
            raise PromptError("the prompt has no tokens")
        if context[:2] == [self.tokenizer.bos] * 2:
            raise PromptError("the chat template starts the prompt with two BOS tokens")
        return self._with_embeddings(context)

    def _with_embeddings(self, tokens: list[int]) -> list[int]:
        if (last := max(tokens, default=0)) >= self._vocabulary:
            raise PromptError(
                f"the tokenizer gives the id {last}, and the model has {self._vocabulary} embeddings"
            )
        return tokens

    def end_of_turn(self) -> int | None:
        """The token that ends the assistant's turn. A model with a borrowed template does not list it."""
        turns = [Message("user", "a"), Message("assistant", _MARK), Message("user", "b" + _MARK)]
        try:
            return self.tokenizer.first_control(self.render(turns).split(_MARK)[1])
        except PromptError:
            return None


def tokens_needed(job: ScoreJob | GenerateJob) -> int:
    return len(job.context) + (max(map(len, job.candidates)) if isinstance(job, ScoreJob) else job.max_tokens)


def _fold_system(messages: Sequence[Message]) -> Sequence[Message]:
    if messages[0][0] != "system":
        return messages
    (_, system), *rest = messages
    if rest and rest[0][0] == "user":
        return [Message("user", f"{system}\n\n{rest[0][1]}"), *rest[1:]]
    return [Message("user", system), *rest]
