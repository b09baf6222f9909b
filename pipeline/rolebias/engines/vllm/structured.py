"""Gives vLLM's structured outputs our own masks.

Its back ends need a tokenizer, which we never have it load. They also know neither our control tokens nor,
in llguidance's case, the tokens that end a turn.
"""

from collections.abc import Sequence
from typing import Any

import torch
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from rolebias.engines import GenerateJob
from rolebias.errors import ModelError


def hold_to_patterns(llm: Any, jobs: Sequence[GenerateJob]) -> list[dict[str, Any]]:
    """Each job's further sampling parameters, which are good until the next call."""
    engine = llm.llm_engine
    if (core := getattr(engine.engine_core, "engine_core", None)) is None:
        raise ModelError(
            "Replies cannot be held to a pattern while vLLM's scheduler is in another process. "
            "Unset VLLM_ENABLE_V1_MULTIPROCESSING."
        )

    def start(request: Any) -> None:
        structured = request.structured_output_request
        structured.grammar = _Grammar(jobs[int(structured.params.regex)])

    engine.input_processor.structured_outputs_config = None  # or it refuses, for lack of a tokenizer
    core.structured_output_manager.grammar_init = start
    core.structured_output_manager.backend = _MaskRoom(engine.model_config.get_vocab_size())
    # In place of its pattern, a request carries its job's number.
    return [
        {"structured_outputs": StructuredOutputsParams(regex=str(number))} if job.pattern else {}
        for number, job in enumerate(jobs)
    ]


class _MaskRoom:
    """All that vLLM 0.32 still asks of a back end. 0.35 asks nothing."""

    def __init__(self, vocabulary: int) -> None:
        self._words = -(-vocabulary // 32)

    def allocate_token_bitmask(self, rows: int) -> torch.Tensor:
        return torch.full((rows, self._words), -1, dtype=torch.int32)

    def destroy(self) -> None:
        pass


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    def __init__(self, job: GenerateJob) -> None:
        assert job.pattern
        self._pattern, self._stop = job.pattern, job.stop
        self.reset()

    def reset(self) -> None:
        self._match, self._ended = self._pattern.start(), False

    def fill_bitmask(self, bitmask: torch.Tensor, batch_index: int) -> None:
        row = bitmask[batch_index]
        row.copy_(torch.frombuffer(self._match.allowed(row.nbytes), dtype=row.dtype))

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        if self._ended:
            return True
        text = self._before_stop(tokens)
        if self._match.fitting(text) < len(text):
            return False
        for token in text:
            self._match.add(token)
        self._ended = len(text) < len(tokens)
        return True

    def is_terminated(self) -> bool:
        return self._ended

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        """For speculative decoding, as is `rollback`. A drafted stop token is never taken."""
        return [] if self._ended else tokens[: self._match.fitting(self._before_stop(tokens))]

    def rollback(self, num_tokens: int) -> None:
        self._match.take_back(num_tokens - self._ended)
        self._ended = False

    def _before_stop(self, tokens: list[int]) -> list[int]:
        """Drafts are padded with -1."""
        ends = (at for at, token in enumerate(tokens) if token in self._stop or token < 0)
        return tokens[: next(ends, None)]
