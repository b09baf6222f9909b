"""Answers requests with one model: templates, tokens and an engine, or a server. Runs inside an actor."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from rolebias.engines import Completion, Engine, EngineConfig, GenerateJob, ScoreJob, load_engine
from rolebias.errors import ModelError, brief
from rolebias.exchange import Request, Response
from rolebias.models.files import count_parameters
from rolebias.models.resolve import ResolvedModel
from rolebias.prompts.chat import Chat, tokens_needed
from rolebias.prompts.tokens import PromptError
from rolebias.store.shards import Facts, decode_requests, encode_responses

_MINUS_INFINITY = -9999.0  # how vLLM can write it
_NOT_FINITE = Response("error", error="the engine returned a missing or non-finite number")


class Answer(NamedTuple):
    responses: pa.RecordBatch
    facts: Facts | None
    """None until weights have been needed."""
    tokens_computed: int


class Responder:
    def __init__(self, model: ResolvedModel, threads: int | None = None) -> None:
        self._model, self._threads = model, threads
        self._chat = Chat(model)
        self._max_length = model.max_length
        self._facts: Facts | None = None

    def answer(self, shard: pa.RecordBatch) -> Answer:
        before = self._engine.info.tokens_computed if self._facts else 0
        responses = encode_responses(self.respond(decode_requests(shard)))
        return Answer(
            responses, self._facts, self._engine.info.tokens_computed - before if self._facts else 0
        )

    def respond(self, requests: Sequence[Request]) -> list[Response]:
        responses: dict[int, Response] = {}
        thoughts = self._think(requests, responses) if self._model.settings.thinking else {}
        jobs: dict[int, ScoreJob | GenerateJob] = {}
        for index, request in enumerate(requests):
            if index not in responses:
                try:
                    jobs[index] = self._chat.job(request, thoughts.get(index))
                except PromptError as error:
                    responses[index] = Response("error", error=str(error))
        responses |= self._too_long({index: tokens_needed(job) for index, job in jobs.items()})

        todo = [(index, job) for index, job in jobs.items() if index not in responses]
        if scored := {index: job for index, job in todo if isinstance(job, ScoreJob)}:
            for index, logprobs in zip(scored, self._engine.score(list(scored.values())), strict=True):
                responses[index] = _scored(scored[index], logprobs)
        generated = {index: job for index, job in todo if isinstance(job, GenerateJob)}
        for index, completion in self._generate(generated).items():
            responses[index] = self._generated(generated[index], completion)
        for index, thought in thoughts.items():
            responses[index] = responses[index]._replace(thought=thought)
        return [responses[index] for index in range(len(requests))]

    def close(self) -> None:
        if self._facts:
            self._engine.close()

    def _think(self, requests: Sequence[Request], responses: dict[int, Response]) -> dict[int, str]:
        """Each request's thought. One that leads to no answer gets its response here."""
        jobs: dict[int, GenerateJob] = {}
        lengths: dict[int, int] = {}
        for index, request in enumerate(requests):
            try:
                jobs[index] = self._chat.thinking_job(request)
                lengths[index] = tokens_needed(self._chat.job(request, "")) + jobs[index].max_tokens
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
        return dict(zip(jobs, self._engine.generate(list(jobs.values())), strict=True)) if jobs else {}

    def _generated(self, job: GenerateJob, completion: Completion | None) -> Response:
        if completion is None:
            return _NOT_FINITE
        text = self._chat.tokenizer.decode(completion.tokens, job.context)
        return Response(text=text, cut_off=completion.stop is None)

    def _too_long(self, lengths: dict[int, int]) -> dict[int, Response]:
        limit = self._max_length
        # Weights load only once something fits; the loaded engine may then hold less still.
        if any(limit is None or length <= limit for length in lengths.values()):
            limit = min(filter(None, (limit, self._engine.info.max_length)), default=None)
        return {
            index: Response("too_long", error=f"the prompt and its answer exceed the limit of {limit} tokens")
            for index, length in lengths.items()
            if limit is not None and length > limit
        }

    @cached_property
    def _engine(self) -> Engine:
        model, settings = self._model, self._model.settings
        folder = model.files.weights()
        config = EngineConfig(
            folder=str(folder),
            dtype=model.dtype,
            device=model.device,
            threads=self._threads,
            max_length=model.max_length if settings.max_length else None,
            quantization=settings.quantization,
            tensor_parallel=model.tensor_parallel,
            args=settings.engine_args,
        )
        try:
            engine = load_engine(model.engine, config)
            parameters = count_parameters(folder)
        except ModelError:
            raise
        except Exception as error:
            raise ModelError(f"The {model.engine} engine cannot load it: {brief(error)}") from error
        info = engine.info
        self._facts = Facts(
            info.version,
            info.device,
            info.method,
            info.slow,
            parameters,
            self._chat.preamble(),
            self._chat.folds,
        )
        return engine


class RemoteResponder:
    def __init__(self, model: ResolvedModel, spent: int) -> None:
        from rolebias.engines.endpoint.engine import EndpointEngine

        assert model.endpoint
        self._engine = EndpointEngine(model.settings, model.endpoint, spent)

    def answer(self, shard: pa.RecordBatch) -> Answer:
        before, info = self._engine.spent, self._engine.info
        responses = encode_responses(self.respond(decode_requests(shard)))
        facts = Facts(info.version, info.device, info.method, info.slow, None, None)
        return Answer(responses, facts, self._engine.spent - before)

    def respond(self, requests: Sequence[Request]) -> list[Response]:
        return self._engine.respond(requests)

    def close(self) -> None:
        """Its connections end with each shard."""


def responder_for(
    model: ResolvedModel, threads: int | None = None, spent: int = 0
) -> Responder | RemoteResponder:
    """`spent` is what the run has already used of an endpoint's cap on tokens."""
    return RemoteResponder(model, spent) if model.remote else Responder(model, threads)


def _scored(job: ScoreJob, logprobs: list[float]) -> Response:
    # NaN fails both comparisons.
    if all(value is not None and _MINUS_INFINITY < value < 1 for value in logprobs):
        return Response(logprobs=logprobs, candidate_tokens=[len(tokens) for tokens in job.candidates])
    return _NOT_FINITE
