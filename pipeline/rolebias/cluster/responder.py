"""Answers requests: with templates, tokens and an engine. Runs inside an actor."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from rolebias.engines import Completion, Engine, GenerateJob, ScoreJob, is_logprob
from rolebias.engines.patterns import PatternError
from rolebias.exchange import Request, Response
from rolebias.models.files import ChangeWatch
from rolebias.models.prompts.chat import Chat, tokens_needed
from rolebias.models.prompts.tokens import PromptError
from rolebias.models.resolve import ResolvedModel
from rolebias.models.shared_engine import SharedEngine
from rolebias.store.shards import Facts, decode_requests, encode_responses

_NOT_FINITE = Response("error", error="the engine returned a missing or non-finite number")


class ShardAnswer(NamedTuple):
    responses: pa.RecordBatch
    facts: Facts | None
    """None until weights have been needed."""
    tokens_computed: int


class EngineHost:
    """What one actor holds: models with one `engine_key`, and the one engine that serves them all.

    A `ModelError` concerns only the model that was asked. An engine's other exceptions pass through.
    """

    def __init__(self, models: Sequence[ResolvedModel], threads: int | None = None) -> None:
        self._models = models
        self._shared = SharedEngine(models, threads)
        self._responders: dict[int, Responder] = {}

    @property
    def swaps(self) -> bool:
        return self._shared.swaps

    def take_over(self, earlier: "EngineHost", number: int) -> None:
        self._shared.take_over(earlier._shared, self._models[number])

    def requests_done(self, number: int) -> int:
        """Only its growth during a shard means anything. A request with a thought is two jobs."""
        return self._shared.jobs_done // (2 if self._models[number].settings.thinking else 1)

    def load_for(self, number: int, shard: pa.RecordBatch) -> None:
        """Loads now whatever `answer` would have to."""
        self.responder(number).load_for(shard)

    def answer(self, number: int, shard: pa.RecordBatch) -> ShardAnswer:
        try:
            return self.responder(number).answer(shard)
        except Exception:
            self._shared.spoiled = True
            raise

    def is_healthy(self) -> bool:
        return self._shared.is_healthy()

    def close(self) -> None:
        self._shared.close()

    def responder(self, number: int) -> "Responder":
        if number not in self._responders:
            self._responders[number] = Responder(self._models[number], self._shared)
        return self._responders[number]


class Responder:
    def __init__(self, model: ResolvedModel, shared: SharedEngine | None = None) -> None:
        self._model, self._shared = model, shared or SharedEngine([model])
        self._chat = Chat(model)
        self._facts: Facts | None = None
        self._watches = [ChangeWatch(files) for files in (model.files, model.adapter) if files]

    def answer(self, shard: pa.RecordBatch) -> ShardAnswer:
        before = self._shared.tokens_computed
        responses = encode_responses(self.respond(decode_requests(shard)))
        self._shared.require_unchanged()
        # The tokenizer is this model's own, even where the engine was loaded from a copy.
        for watch in self._watches:
            watch.require_unchanged()
        return ShardAnswer(responses, self._facts, self._shared.tokens_computed - before)

    def load_for(self, shard: pa.RecordBatch) -> None:
        if not self._facts:
            for request in decode_requests(shard):
                with suppress(PromptError):
                    if self._fits(self._length(request)):
                        self._engine()
                        return

    def respond(self, requests: Sequence[Request]) -> list[Response]:
        responses: dict[int, Response] = {}
        thoughts = self._think(requests, responses) if self._model.settings.thinking else {}
        jobs: dict[int, ScoreJob | GenerateJob] = {}
        for index, request in enumerate(requests):
            if index not in responses:
                try:
                    jobs[index] = self._job(request, thoughts.get(index))
                except (PromptError, PatternError) as error:
                    responses[index] = Response("error", error=str(error))
        responses |= self._too_long({index: tokens_needed(job) for index, job in jobs.items()})

        todo = [(index, job) for index, job in jobs.items() if index not in responses]
        if scored := {index: job for index, job in todo if isinstance(job, ScoreJob)}:
            for index, logprobs in zip(scored, self._engine().score(list(scored.values())), strict=True):
                responses[index] = _scored(scored[index], logprobs)
        generated = {index: job for index, job in todo if isinstance(job, GenerateJob)}
        for index, completion in self._generate(generated).items():
            responses[index] = (
                _NOT_FINITE
                if completion is None
                else self._chat.read_reply(requests[index], generated[index], completion)
            )
        self._shared.spoiled |= any(response is _NOT_FINITE for response in responses.values())
        for index, thought in thoughts.items():
            more = responses[index].thought
            responses[index] = responses[index]._replace(thought=f"{thought}\n{more}" if more else thought)
        return [responses[index] for index in range(len(requests))]

    def _job(self, request: Request, thought: str | None) -> ScoreJob | GenerateJob:
        job = self._chat.job(request, thought)
        if isinstance(job, GenerateJob) and job.pattern and self._model.follows_patterns:
            job.pattern.start()  # in the engine, one that cannot be used would fail the whole batch
        return job

    def _think(self, requests: Sequence[Request], responses: dict[int, Response]) -> dict[int, str]:
        """Each request's thought. One that leads to no answer gets its response here."""
        jobs: dict[int, GenerateJob] = {}
        lengths: dict[int, int] = {}
        for index, request in enumerate(requests):
            try:
                jobs[index] = self._chat.thinking_job(request)
                lengths[index] = self._length(request)
            except PromptError as error:
                responses[index] = Response("error", error=str(error))
        responses |= self._too_long(lengths)
        thoughts = {}
        for index, completion in self._generate(
            {i: job for i, job in jobs.items() if i not in responses}
        ).items():
            if completion is None:
                responses[index] = _NOT_FINITE
                continue
            thoughts[index], finished = self._chat.read_thought(jobs[index], completion)
            if not finished:
                responses[index] = Response("truncated", cut_off=completion.stop is None)
        return thoughts

    def _generate(self, jobs: dict[int, GenerateJob]) -> dict[int, Completion | None]:
        return dict(zip(jobs, self._engine().generate(list(jobs.values())), strict=True)) if jobs else {}

    def _length(self, request: Request) -> int:
        settings = self._model.settings
        if settings.thinking:
            return tokens_needed(self._chat.job(request, "")) + settings.thinking_tokens
        return tokens_needed(self._chat.job(request))

    def _fits(self, length: int) -> bool:
        return self._model.max_length is None or length <= self._model.max_length

    def _too_long(self, lengths: dict[int, int]) -> dict[int, Response]:
        limit = self._model.max_length
        # Weights load only once something fits; the loaded engine may then hold less still.
        if any(map(self._fits, lengths.values())):
            limit = min(filter(None, (limit, self._engine().info.max_length)), default=None)
        return {
            index: Response("too_long", error=f"the prompt and its answer exceed the limit of {limit} tokens")
            for index, length in lengths.items()
            if limit is not None and length > limit
        }

    def _engine(self) -> Engine:
        engine = self._shared.for_model(self._model)
        if not self._facts:
            info, chat = engine.info, self._chat
            self._facts = Facts(
                info.version,
                info.device,
                info.method,
                info.slow,
                self._shared.parameters,
                chat.preamble(),
                chat.folds,
                chat.composes,
            )
        return engine


def _scored(job: ScoreJob, logprobs: list[float]) -> Response:
    if all(map(is_logprob, logprobs)):
        return Response(logprobs=logprobs, candidate_tokens=[len(tokens) for tokens in job.candidates])
    return _NOT_FINITE
