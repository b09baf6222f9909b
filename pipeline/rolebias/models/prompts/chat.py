"""Turns requests into engine jobs, through one model's chat template and tokenizer."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial

from rolebias.engines import Completion, GenerateJob, ScoreJob
from rolebias.engines.patterns import ReplyPattern, TokenTexts
from rolebias.engines.tree import shared_length
from rolebias.errors import ModelError
from rolebias.exchange import Generate, Message, Request, Response, Score
from rolebias.models.prompts.in_place import InPlace
from rolebias.models.prompts.layout import find_layout
from rolebias.models.prompts.logged import escaped, escaped_json
from rolebias.models.prompts.replies import read_reply
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.tokens import PromptError, Tokenizer
from rolebias.models.prompts.turns import Turns
from rolebias.models.resolve import ResolvedModel

_MARK = "3f9a1c"


_last_tokenizer: dict[tuple[bytes, str, bool], Tokenizer] = {}


def _tokenizer(model: ResolvedModel, rough: bool) -> Tokenizer:
    """A run's checkpoints share one, and loading it again would be much of what a further one costs."""
    files = model.files
    if model.settings.trust_remote_code:
        return Tokenizer(files.metadata(), model.template, trust_remote_code=True)
    key = files.metadata_hash(), model.template, rough
    if not (tokenizer := _last_tokenizer.get(key)):
        tokenizer = Tokenizer(files.metadata(), model.template, rough=rough)
        if files.metadata_hash() == key[0]:  # else the folder has been written to meanwhile
            _last_tokenizer.clear()
            _last_tokenizer[key] = tokenizer
    return tokenizer


class Chat:
    def __init__(self, model: ResolvedModel, *, rough: bool = False) -> None:
        """A `rough` one is for planning. It saves importing torch, and its tokens never reach a model."""
        self.tokenizer = _tokenizer(model, rough)
        self._model, self._rough = model, rough
        self._settings = settings = model.settings
        off, on = (
            Template(model.template, thinking, settings.template_date, self.tokenizer.special_tokens)
            for thinking in (False, True)
        )
        self._layout = find_layout(off, on, said_to_reason=settings.class_ == "reasoning")
        self._turns = {False: Turns(off), True: Turns(on)}
        self._in_place = {False: InPlace(off), True: InPlace(on)}
        self._lacks_in_place = model.lacks_in_place
        self._escaped_tools = lru_cache(maxsize=64)(partial(escaped_json, tokenizer=self.tokenizer))
        self.composes = self._turns[settings.thinking].composes
        self.can_think = self._layout.thinking is not None
        self.folds = bool(model.settings.fold_system)
        if model.settings.fold_system is None:
            self.folds = not self._accepts([Message("system", _MARK), Message("user", "a")])
        self._own_stop = [t for t in (self.tokenizer.eos, *sorted(model.stop_tokens)) if t is not None]
        # A model with a borrowed template does not list the tokens that end a turn.
        ends = map(self.tokenizer.first_control, (self._layout.ending, self._layout.to_user))
        self._turn_ends = [token for token in ends if token is not None]
        self.stop = frozenset(self._own_stop + self._turn_ends)
        self._texts = TokenTexts(self.tokenizer.describe, set(self.tokenizer.controls.values()), self.stop)
        self._vocabulary = model.vocabulary or math.inf
        # Only tokens in use count: Gemma 3's text models have one for images that has no embedding.
        try:
            self._with_embeddings(self.tokenizer.encode(self.preamble() or ""))
        except PromptError as error:
            raise ModelError(
                f"In its chat template, {error}. Resize them, or use its own tokenizer."
            ) from error

    def render(
        self,
        messages: Sequence[Message],
        thinking: bool | None = None,
        *,
        tools: str = "",
        in_place: bool = False,
    ) -> str:
        """The conversation up to the header of the assistant's turn, with all its text in it."""
        thinking = self._settings.thinking if thinking is None else thinking
        turns: Turns | InPlace = self._in_place[thinking] if in_place else self._turns[thinking]
        if in_place:
            for role in (message.role for message in messages if message.role in self._lacks_in_place):
                raise PromptError(
                    f"the {role}'s turn cannot be set in place, as {self._lacks_in_place[role]}"
                )
        elif self.folds:
            messages = _fold_system(messages)
        return turns.render([escaped(m, self.tokenizer) for m in messages], self._escaped_tools(tools))

    def preamble(self) -> str | None:
        """What the template puts before a first user message, such as a system prompt of its own."""
        try:
            return self.render([Message("user", _MARK)]).partition(_MARK)[0]
        except PromptError:
            return None

    def job(self, request: Request, thought: str | None = None) -> ScoreJob | GenerateJob:
        """The job that reads the answer, after `thought` if the model had one."""
        if (chat := self._chat_for(request)) is not self:
            return chat.job(request, thought)
        if thought is None:
            prompt, lead = self._prompt(request, thinking=False), self._layout.to_answer
            prompt, gap = lead.follow(prompt) if lead.added.strip() else prompt + lead.added, _gap(lead.added)
        else:
            assert self._layout.thinking
            closing = self._layout.thinking.closing
            prompt, gap = self._to_thought(request) + self.tokenizer.escape(thought) + closing, _gap(closing)
        # A space before the answer is part of its first token, so it is left to a reply that brings its own.
        replies = request.candidates if isinstance(request, Score) else ("",)
        if all((request.prefill + reply)[:1] in ("", " ") for reply in replies):
            prompt = prompt.removesuffix(gap)
        if isinstance(request, Score):
            return self._score_job(prompt, request)
        # The prefill is appended here, because templates trim what passes through them.
        context = self._checked(self.tokenizer.encode(prompt + self.tokenizer.escape(request.prefill)))
        sampling = request.temperature, request.top_p, request.seed
        return GenerateJob(context, request.max_tokens, self.stop, *sampling, self._pattern(request, gap))

    def thinking_job(self, request: Request) -> GenerateJob:
        if (chat := self._chat_for(request)) is not self:
            return chat.thinking_job(request)
        if not self._layout.thinking:
            raise PromptError("the chat template for tools has no place for a thought")
        context = self._checked(self.tokenizer.encode(self._to_thought(request)))
        end = self.tokenizer.encode(self._layout.thinking.end)
        stop = self.stop | set(end if len(end) == 1 else ())
        sampling = (request.temperature, request.top_p, request.seed) if isinstance(request, Generate) else ()
        return GenerateJob(context, self._settings.thinking_tokens, stop, *sampling)

    def read_thought(self, job: GenerateJob, completion: Completion) -> tuple[str, bool]:
        """The thought, and whether the model finished it."""
        thinking = self._layout.thinking
        assert thinking
        tokens = completion.tokens + ([] if completion.stop is None else [completion.stop])
        thought, end, _ = self.tokenizer.decode(tokens, job.context).partition(thinking.end)
        return thought.rstrip("\n") if thinking.closing.startswith("\n") else thought, bool(end)

    def read_reply(self, request: Request, job: GenerateJob, completion: Completion) -> Response:
        if (chat := self._chat_for(request)) is not self:
            return chat.read_reply(request, job, completion)
        text = self.tokenizer.decode(completion.tokens, job.context)
        if not request.prefill:
            text = text.removeprefix(_gap(self._layout.to_answer.added))
        return read_reply(self._layout, text, cut_off=completion.stop is None)

    def end_of_reply(self) -> list[int]:
        """What the model is to write after its last reply, up to the token that stops it."""
        ending = self.tokenizer.encode(self._layout.ending)
        for stops in (self._own_stop, self._turn_ends):
            if length := next((at for at, token in enumerate(ending, 1) if token in stops), 0):
                return ending[:length]
        return (self._turn_ends + self._own_stop)[:1]

    def _pattern(self, request: Generate, gap: str) -> ReplyPattern | None:
        """It leaves room for what the template puts around a reply, which `read_reply` takes off."""
        if not request.pattern:
            return None
        layout = self._layout
        before = gap if _gap(layout.to_answer.added) and not request.prefill else ""
        ends = [layout.ending.removesuffix(layout.ending.lstrip())]
        if self.tokenizer.first_control(layout.stop_text) is None:
            ends.append(layout.stop_text)
        return ReplyPattern(f"{before}(?:{request.pattern}){_optional(*ends)}", self._texts)

    def _to_thought(self, request: Request) -> str:
        assert self._layout.to_thought
        return self._layout.to_thought.follow(self._prompt(request, thinking=True))

    def _prompt(self, request: Request, thinking: bool) -> str:
        return self.render(request.messages, thinking, tools=request.tools, in_place=request.in_place)

    def _chat_for(self, request: Request) -> "Chat":
        """As in transformers, a template named `tool_use` takes the conversations that have tools."""
        return self._with_tools if request.tools and self._model.tool_template else self

    @cached_property
    def _with_tools(self) -> "Chat":
        assert self._model.tool_template
        try:
            return Chat(
                replace(self._model, template=self._model.tool_template, tool_template=None),
                rough=self._rough,
            )
        except ModelError as error:
            raise PromptError(f"the chat template `tool_use` cannot be used ({error})") from error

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


def tokens_needed(job: ScoreJob | GenerateJob) -> int:
    return len(job.context) + (max(map(len, job.candidates)) if isinstance(job, ScoreJob) else job.max_tokens)


def _gap(before_answer: str) -> str:
    return " " if before_answer.endswith(" ") else ""


def _optional(*texts: str) -> str:
    return f"(?:{'|'.join(re.escape(text) for text in texts if text)})?" if any(texts) else ""


def _fold_system(messages: Sequence[Message]) -> Sequence[Message]:
    system, *rest = messages
    if system.role != "system":
        return messages
    if rest and rest[0].role == "user" and not system.name:
        return [rest[0]._replace(content=f"{system.content}\n\n{rest[0].content}"), *rest[1:]]
    return [system._replace(role="user"), *rest]
