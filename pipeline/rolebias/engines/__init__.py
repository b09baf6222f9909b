"""The engine interface: token ids in, numbers or token ids out. Imports no heavy library."""

import logging
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from rolebias.engines.kinds import EngineKind as EngineKind
from rolebias.engines.kinds import engine_kind
from rolebias.engines.patterns import ReplyPattern
from rolebias.errors import ModelError

log = logging.getLogger(__name__)

_MINUS_INFINITY = -9999.0  # how vLLM and servers write it, and a value that they did not compute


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
    pattern: ReplyPattern | None = None
    """An engine may ignore it, unless its kind `follows_patterns`."""


class Completion(NamedTuple):
    tokens: list[int]
    """Without the stop token."""
    stop: int | None
    """The token that ended the reply; None if it reached `max_tokens`."""


class ScaledAdapter(NamedTuple):
    """A PEFT LoRA adapter, whose change to the weights is multiplied by `scale`."""

    folder: str
    scale: float = 1.0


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
    adapter_rank: int = 0
    """The highest rank among the adapters that the engine will be given."""
    trust_remote_code: bool = False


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
    jobs_done: int = 0
    """Since it was loaded. Another thread reads it during a batch, to show progress."""

    def note_rounding(self, dtype: str, cause: str, fix: str) -> None:
        """For the rare model whose output layer cannot be computed in float32."""
        self.method += f"; logits rounded to {dtype}, because {cause}"
        log.warning("Logits are rounded to %s, because %s. %s", dtype, cause, fix)


class Engine(Protocol):
    info: EngineInfo

    def score(self, jobs: Sequence[ScoreJob]) -> list[list[float]]:
        """Per job, each candidate's summed log-probability."""

    def generate(self, jobs: Sequence[GenerateJob]) -> list[Completion | None]:
        """Per job, its reply; None where the model's numbers were not finite."""

    def use_adapter(self, adapter: ScaledAdapter | None) -> None:
        """Applies to all later jobs. After an adapter that it refuses, the engine has none."""

    def close(self) -> None: ...


@runtime_checkable
class SwappingEngine(Protocol):
    """Optional. Without it, each checkpoint gets a new process."""

    def swap(self, config: EngineConfig) -> bool:
        """Turns into what a new engine with this config would be, with nothing left of the last model.

        The model may be any other. After False or an exception the engine is closed and its process ends.
        """


def is_logprob(value: float | None) -> bool:
    """NaN fails both comparisons."""
    return value is not None and _MINUS_INFINITY < value < 1


def engine_class(name: str) -> Any:
    if ":" not in (path := engine_kind(name).engine_class):
        raise ModelError(f"The workers do not have the engine {name}. Install its package on them too.")
    return pkgutil.resolve_name(path)


def load_engine(name: str, config: EngineConfig) -> Engine:
    engine: Engine = engine_class(name)(config)
    return engine
