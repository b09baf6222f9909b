"""The engine interface: token ids in, numbers or token ids out. Imports the standard library only."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

_BUILT_IN = {
    "transformers": "rolebias.engines.transformers.engine:TransformersEngine",
    "vllm": "rolebias.engines.vllm:VllmEngine",
}


class ScoreJob(NamedTuple):
    context: list[int]
    candidates: list[list[int]]


class GenerateJob(NamedTuple):
    context: list[int]
    max_tokens: int
    stop: frozenset[int]
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0


class Completion(NamedTuple):
    tokens: list[int]
    """Without the stop token."""
    stop: int | None
    """The token that ended the reply; None if it reached `max_tokens`."""


@dataclass(frozen=True)
class EngineConfig:
    folder: str
    dtype: str = "float32"
    device: str = "cpu"
    threads: int | None = None
    max_length: int | None = None
    quantization: str | None = None
    tensor_parallel: int = 1
    args: dict[str, Any] = field(default_factory=dict)


@dataclass
class EngineInfo:
    version: str
    device: str
    method: str
    """How prompts are scored, and why if it is not the fast way."""
    slow: bool = False
    max_length: int | None = None
    """Set where the engine can hold less than the model could."""
    tokens_computed: int = 0


class Engine(Protocol):
    info: EngineInfo

    def score(self, jobs: Sequence[ScoreJob]) -> list[list[float]]:
        """Per job, each candidate's summed log-probability."""

    def generate(self, jobs: Sequence[GenerateJob]) -> list[Completion | None]:
        """Per job, its reply; None where the model's numbers were not finite."""

    def close(self) -> None: ...


def load_engine(kind: str, config: EngineConfig) -> Engine:
    module, _, name = _BUILT_IN.get(kind, kind).partition(":")
    engine: Engine = getattr(importlib.import_module(module), name)(config)
    return engine
