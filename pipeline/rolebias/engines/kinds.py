"""What an engine can do and what it needs, for the driver, which plans without importing the engine."""

import importlib.metadata
import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from rolebias.errors import ModelError, brief
from rolebias.exchange import Request

ENTRY_POINTS = "rolebias.engines"
ModelEntry = Any
"""A `rolebias_schemas.sweep.Model`. It is not imported, so that an engine runs where Pydantic is missing."""

_BUILT_IN = {
    "transformers": "rolebias.engines.transformers.kind:TransformersKind",
    "vllm": "rolebias.engines.vllm.kind:VllmKind",
    "endpoint": "rolebias.engines.endpoint.kind:EndpointKind",
}


class MemoryUse(NamedTuple):
    """How an engine uses a GPU's memory. Placement counts on it."""

    # vLLM's own limits depend on the card, and are twice and four times as large on an H100.
    batch_tokens: int = 8192
    batch_rows: int = 256
    share: float = 0.85
    """Of a GPU. Lower than vLLM's own, whose warm-up does not budget for logprobs."""
    caches_latents: bool = True
    """Under latent attention, its cache has one entry for all heads."""
    reserves_max_length: bool = True
    """It does not start unless its cache holds a `max_length` that was set."""
    widened_weights: int = 0
    """How many of the output layer's weights it also holds in float32."""
    whole_experts_under: tuple[str, ...] = ()
    """The quantisation methods under which it holds a mixture's experts unquantised."""


class EngineKind:
    """An engine's declaration. The defaults describe a local engine that uses GPUs as vLLM does."""

    engine_class: str
    """As `module:Class`. Only the workers import it."""
    title = "The engine"
    """How a message begins that speaks of it."""

    loads_weights = True
    """A model's name is a checkpoint, which is pinned, fetched, sent to workers and given cores or GPUs."""
    takes_tokens = True
    """We apply the chat template and tokenise, and ask for a thought and its answer separately."""
    single_actor = False
    """It keeps limits on rate and spending, which a second actor would double."""
    names_served_model = False
    """Its answers say which model gave them, and the store keeps that name."""
    shard_seconds: float | None = 1800
    """The default of that setting."""

    tensor_parallel = True
    """It can split a model over several GPUs."""
    emulates_dtypes = False
    """It runs any dtype, whatever the GPU and the architecture."""
    needs_vllm = False
    """The workers must have a build of vLLM for their hardware."""
    follows_architecture = False
    """It builds the model that config.json describes, so parameters are counted there, not in the files."""
    highest_rank: int | None = None
    """Of a LoRA adapter."""
    output_adapter_marks: tuple[str, ...] = ()
    """Join the fingerprint of an adapter that changes the output layer, to retire its older answers."""
    harmless_args = frozenset(
        {"block_size", "cache_bytes", "distributed_executor_backend", "enforce_eager", "pack_tokens"}
        | {"gpu_memory_utilization", "kv_cache_memory_bytes", "max_num_batched_tokens", "max_num_seqs"}
    )
    """These move only speed, memory and rounding. Any other of the `engine_args` makes a new model."""

    def read_args(self, settings: ModelEntry) -> Any:
        """The `engine_args`, as the methods that take `args` want them. It runs once, on the driver."""
        return settings.engine_args

    def identity(self, args: Any) -> Mapping[str, Any]:
        """What of the arguments can change a stored answer."""
        return {name: value for name, value in args.items() if name not in self.harmless_args}

    def earlier_args(self, args: Any) -> Any:
        """Arguments whose `identity` is the one that an earlier release gave these, if that was another."""
        return None

    def follows_patterns(self, settings: ModelEntry, args: Any) -> bool:
        """Whether it holds a reply to the pattern that a study gives."""
        return False

    def environment(self, args: Any) -> dict[str, str]:
        """The driver's variables that an actor needs."""
        return {}

    def check(self, settings: ModelEntry, *, bitsandbytes: bool) -> None:
        """Raises `ModelError` for what it cannot run. A checkpoint can bring `bitsandbytes` with it."""
        if (settings.tensor_parallel or 1) == 1:
            return
        if bitsandbytes:
            raise ModelError(NO_BITSANDBYTES)
        if not self.tensor_parallel:
            raise ModelError("`tensor_parallel` needs the vllm engine.")

    def memory_use(self, engine_args: Mapping[str, Any]) -> MemoryUse:
        usual = MemoryUse()
        return MemoryUse(
            batch_tokens=int(engine_args.get("max_num_batched_tokens") or usual.batch_tokens),
            batch_rows=int(engine_args.get("max_num_seqs") or usual.batch_rows),
            share=float(engine_args.get("gpu_memory_utilization") or usual.share),
        )

    def most_tokens(self, request: Request, settings: ModelEntry, args: Any) -> tuple[int, int] | None:
        """A bound on the tokens of the prompts and of the replies. None where our tokenizer counts them."""
        return None

    def lost_tokens(self, requests: Iterable[Request], settings: ModelEntry, args: Any) -> int:
        """What to count as spent on requests whose actor died."""
        return 0


NO_BITSANDBYTES = (
    "vLLM has no bitsandbytes. Use --engine transformers, on one GPU, or a method that vLLM has, "
    "such as fp8 or an AWQ checkpoint."
)


@cache
def engine_kind(name: str) -> EngineKind:
    """A built-in engine's or an installed package's. Any other name is taken for `module:Class`."""
    if name in _BUILT_IN:
        kind: EngineKind = pkgutil.resolve_name(_BUILT_IN[name])()
        return kind
    if entries := importlib.metadata.entry_points(group=ENTRY_POINTS, name=name):
        return _registered(name, entries)
    kind = EngineKind()
    kind.engine_class = name
    return kind


def _registered(name: str, entries: importlib.metadata.EntryPoints) -> EngineKind:
    if len(targets := sorted({entry.value for entry in entries})) > 1:
        raise ModelError(f"The engine {name} is registered as {' and as '.join(targets)}. Uninstall one.")
    try:
        declared = entries[name].load()
    except Exception as error:
        raise ModelError(f"The engine {name} cannot be imported: {brief(error)}") from error
    if isinstance(declared, type) and issubclass(declared, EngineKind) and hasattr(declared, "engine_class"):
        return declared()
    raise ModelError(
        f"The engine {name} is registered as {targets[0]}. "
        "Register a subclass of `rolebias.engines.EngineKind` that sets `engine_class`."
    )
