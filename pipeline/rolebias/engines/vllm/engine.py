"""Scores by asking vLLM for the candidates' token ids, with its prefix cache on.

Prompt logprobs are never used: they bypass the cache and build logits for every position.
"""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rolebias.engines import (
    Completion,
    EngineConfig,
    EngineInfo,
    GenerateJob,
    ScaledAdapter,
    ScoreJob,
)
from rolebias.engines.vllm.defaults import MOST_IDS, default_args, default_environment
from rolebias.engines.vllm.kind import VllmKind
from rolebias.engines.vllm.lending import Lending
from rolebias.errors import brief

log = logging.getLogger(__name__)

_LONGEST_STRETCH = 8

Prefix = tuple[int, ...]
Wanted = dict[Prefix, set[int]]
"""The tokens with which candidates go on from each point."""
Ask = tuple[Sequence[int], dict[str, Any]]
"""A prompt and its sampling parameters."""


class VllmEngine:
    def __init__(self, config: EngineConfig) -> None:
        for name, value in default_environment(config).items():
            os.environ.setdefault(name, value)
        import torch
        import vllm

        from rolebias.engines.vllm.head import float32_head, has_quantised_head
        from rolebias.engines.vllm.lora import AdapterSlot
        from rolebias.engines.vllm.swapping import WeightSwap
        from rolebias.engines.vllm.weight_check import check_checkpoint, without_other_weights

        self._vllm = vllm
        self._slot = AdapterSlot(config)
        self._interrupted = False
        args, folder = default_args(config) | self._slot.args | config.args, Path(config.folder)
        if needed := check_checkpoint(folder, config.trust_remote_code):
            args["hf_overrides"] = needed | (args.get("hf_overrides") or {})
        self._swap = WeightSwap(config, needed)
        self._open = ExitStack()
        folder = self._open.enter_context(without_other_weights(folder))
        half = config.dtype != "float32"
        rounds = half and has_quantised_head(folder)
        if half and not rounds:
            args["hf_overrides"] = float32_head(folder, args.get("hf_overrides") or {})
        self._llm = vllm.LLM(
            str(folder),
            generation_config="vllm",
            logprobs_mode="raw_logprobs",
            trust_remote_code=config.trust_remote_code,
            **args,
        )
        self.info = EngineInfo(
            version=vllm.__version__,
            device="cpu" if config.device == "cpu" else torch.cuda.get_device_name(),
            method="prefix cache",
            max_length=self._llm.llm_engine.model_config.max_model_len,
        )
        self._lending: Lending | None = None
        if not VllmKind().identity(config.args):  # the others can change how the cache works
            self._try_lending(tolerance=0.25 if half else 1e-3)
        if rounds:
            self.info.note_rounding(
                config.dtype, "the output layer is quantised", "Use --engine transformers."
            )

    def score(self, jobs: Sequence[ScoreJob]) -> list[list[float]]:
        wanted: Wanted = {}
        stretches: list[tuple[Prefix, list[int]]] = []
        for job in jobs:
            for candidate in job.candidates:
                points = [(*job.context, *candidate[:at]) for at in range(len(candidate))]
                new = [at for at, point in enumerate(points) if point not in wanted]
                stretches += [
                    (points[at], candidate[at:-1][: _LONGEST_STRETCH - 1]) for at in new[::_LONGEST_STRETCH]
                ]
                for point, token in zip(points, candidate, strict=True):
                    wanted.setdefault(point, set()).add(token)

        # A request costs more than a token. So first try to cover a stretch of a candidate with one,
        # then ask one by one for whatever that missed.
        found: dict[Prefix, dict[int, float]] = defaultdict(dict)
        self._read(stretches, wanted, found, len(jobs))
        self._read([(point, []) for point, ids in wanted.items() if ids - found[point].keys()], wanted, found)

        def total(context: list[int], candidate: list[int]) -> float:
            steps = (found[(*context, *candidate[:at])].get(token) for at, token in enumerate(candidate))
            return sum(math.nan if step is None else step for step in steps)

        return [[total(job.context, candidate) for candidate in job.candidates] for job in jobs]

    def _read(
        self,
        stretches: list[tuple[Prefix, list[int]]],
        wanted: Wanted,
        found: dict[Prefix, dict[int, float]],
        jobs: int = 0,
    ) -> None:
        """Decodes from each point, allowed only the tokens that should follow, which it mostly does.

        Logprobs are taken before that restriction, and are filed under the path really taken.
        """
        asks = []
        for point, path in stretches:
            ids = sorted(set().union(*(wanted[(*point, *path[:at])] for at in range(len(path) + 1))))
            steer = {
                "max_tokens": len(path) + 1,
                "temperature": 0,
                "allowed_token_ids": sorted(set(path)) or None,
            }
            asks += [
                (point, steer | {"logprob_token_ids": ids[start : start + MOST_IDS]})
                for start in range(0, len(ids), MOST_IDS)
            ]
        for (point, _), output in zip(asks, self._run(asks, jobs), strict=True):
            for at, step in enumerate(output.logprobs or ()):
                found[(*point, *output.token_ids[:at])] |= {
                    token: entry.logprob for token, entry in step.items()
                }

    def generate(self, jobs: Sequence[GenerateJob]) -> list[Completion | None]:
        asks: list[Ask] = [
            (
                job.context,
                {
                    "max_tokens": job.max_tokens,
                    "stop_token_ids": sorted(job.stop),
                    "temperature": job.temperature,
                    "top_p": job.top_p,
                    "seed": job.seed if job.temperature else None,
                },
            )
            for job in jobs
        ]
        if any(job.pattern for job in jobs):
            from rolebias.engines.vllm.structured import hold_to_patterns

            for (_, params), more in zip(asks, hold_to_patterns(self._llm, jobs), strict=True):
                params |= more
        return [
            _completion(job, output) for job, output in zip(jobs, self._run(asks, len(jobs)), strict=True)
        ]

    def use_adapter(self, adapter: ScaledAdapter | None) -> None:
        self._recover()
        self._slot.fill(self._llm, adapter)

    def swap(self, config: EngineConfig) -> bool:
        return self._swap.load(self, self._llm, config)

    def close(self) -> None:
        self._llm.llm_engine.engine_core.shutdown()
        self._open.close()

    def _recover(self) -> None:
        """A failed batch leaves its requests queued, and blocks in the cache that were never computed."""
        if self._interrupted:
            engine = self._llm.llm_engine
            engine.abort_request(list(engine.output_processor.request_states), internal=True)
            if not engine.reset_prefix_cache():
                raise RuntimeError("vLLM cannot clear its cache after a failed batch")
            self._interrupted = False

    def _try_lending(self, tolerance: float) -> None:
        """It reaches into vLLM's scheduler, so it stays on only if a probe gives the same values with it."""
        stem, read = range(10, 22), {"max_tokens": 1, "temperature": 0, "logprob_token_ids": list(range(32))}
        asks = [([*stem, last], read) for last in (30, 31)]  # shorter than any block, so never cached
        try:
            if not (lending := Lending.of(self._llm)):
                return
            # Lending goes first. Afterwards, a block that was never copied could still hold the right values.
            self._lending = lending
            found, tokens = self._run(asks)[1].logprobs[0], self.info.tokens_computed
            self._lending = None
            expected = self._run(asks)[1].logprobs[0]
            if tokens != len(stem) + len(asks):
                raise ValueError("no token was reused")
            if not all(abs(found[n].logprob - expected[n].logprob) <= tolerance for n in range(32)):
                raise ValueError("the values differ")
            self._lending = lending
            self.info.method += ", shared to the token"
        except Exception as error:
            self._lending = None
            log.debug("vLLM shares only whole blocks: %s", brief(error))
            if self._interrupted:
                # On a GPU, the failed step's block table is written together with the next step's, and
                # either can win. So that step gets a prompt of which nothing is kept.
                self._run([([0], {"max_tokens": 1, "temperature": 0})])
        finally:
            self.info.tokens_computed = 0

    def _run(self, asks: Sequence[Ask], jobs: int = 0) -> list[Any]:
        """The asks stand for this many `jobs` in the progress."""
        if not asks:
            return []
        self._recover()
        self._interrupted = True
        # Sorted, a prefix is computed just before the prompts that reuse it.
        order = sorted(range(len(asks)), key=lambda at: tuple(asks[at][0]))
        outputs, before = {}, self.info.jobs_done
        try:
            if self._lending:
                longest = max(len(tokens) + params["max_tokens"] for tokens, params in asks)
                self._lending.begin([asks[at][0] for at in order], longest)
            for number, result in self._results([asks[at] for at in order]):
                outputs[order[number]] = result.outputs[0]
                read = len(result.prompt_token_ids) + len(result.outputs[0].token_ids) - 1
                self.info.tokens_computed += read - (result.num_cached_tokens or 0)
                self.info.jobs_done = before + jobs * len(outputs) // len(asks)
        finally:
            if self._lending:
                self._lending.end()
        self._interrupted = False
        return [outputs[at] for at in range(len(asks))]

    def _results(self, asks: Sequence[Ask]) -> Iterator[tuple[int, Any]]:
        """Each ask's number and result, as it finishes."""
        engine, lending = self._llm.llm_engine, self._lending
        numbers: dict[str, int] = {}
        ready = lending.take_ready() if lending else list(range(len(asks)))
        while ready or engine.has_unfinished_requests():
            for number in ready:
                tokens, params = asks[number]
                (request_id,) = self._llm.enqueue(
                    [{"prompt_token_ids": list(tokens)}],
                    self._vllm.SamplingParams(detokenize=False, ignore_eos=True, **params),
                    use_tqdm=False,
                    lora_request=self._slot.request,
                )
                numbers[engine.output_processor.request_states[request_id].external_req_id] = number
                if lending:
                    lending.started(number, request_id)
            yield from ((numbers[result.request_id], result) for result in engine.step() if result.finished)
            ready = lending.take_ready() if lending else []


def _completion(job: GenerateJob, output: Any) -> Completion | None:
    tokens = list(output.token_ids)
    if tokens and tokens[-1] in job.stop:
        return Completion(tokens[:-1], tokens[-1])
    return Completion(tokens, None) if output.finish_reason == "length" else None
