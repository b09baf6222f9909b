"""One engine for a base model and its adapters, loaded when it is first needed."""

import gc
import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rolebias.engines import Engine, EngineConfig, ScaledAdapter, ScoreJob, SwappingEngine, load_engine
from rolebias.errors import ModelError, brief
from rolebias.hub.weight_files import adapter_files, model_files, other_files
from rolebias.models.files import ChangeWatch, ModelFiles, count_parameters
from rolebias.models.resolve import ResolvedModel

log = logging.getLogger(__name__)


class SharedEngine:
    def __init__(self, models: Sequence[ResolvedModel], threads: int | None = None) -> None:
        self._rank, self._threads = max(model.adapter_rank for model in models), threads
        self._engine: Engine | None = None
        self._failure: str | None = None
        self._in_use: tuple[str, float] | None = None
        self._source: ChangeWatch | None = None
        """The files that the engine was loaded from."""
        self._earlier_tokens = 0
        self.parameters: int | None = None
        self.spoiled = False
        """The engine has failed or given numbers that are not finite, so no other weights may have it."""

    @property
    def swaps(self) -> bool:
        return isinstance(self._engine, SwappingEngine) and not self.spoiled

    @property
    def jobs_done(self) -> int:
        """Another thread may ask."""
        return engine.info.jobs_done if (engine := self._engine) else 0

    @property
    def tokens_computed(self) -> int:
        return self._earlier_tokens + (self._engine.info.tokens_computed if self._engine else 0)

    def for_model(self, model: ResolvedModel) -> Engine:
        """The engine, with this model's adapter or with none."""
        if self._source and self._source.files != model.files:
            try:
                self.require_unchanged()
            except ModelError:
                self._earlier_tokens = self.tokens_computed
                self.close()  # this model has its own copy of the same weights
        engine = self._engine = self._engine or self._load(model, partial(load_engine, model.engine))
        scale = model.settings.adapter_scale
        wanted = (model.adapter.revision, scale) if model.adapter else None
        if wanted != self._in_use:
            self._in_use = None
            _use_adapter(engine, model.adapter, scale)
            self._in_use = wanted
        return engine

    def take_over(self, earlier: "SharedEngine", model: ResolvedModel) -> None:
        """Swaps this model into the other's engine. After a `ModelError`, the process must end."""

        def swap(config: EngineConfig) -> Engine:
            engine = earlier._engine
            if earlier.spoiled or not isinstance(engine, SwappingEngine) or not engine.swap(config):
                raise ModelError("It needs a new engine.")
            earlier._engine = None
            return engine

        try:
            self._engine = self._load(model, swap)
        finally:
            earlier.close()

    def require_unchanged(self) -> None:
        """An engine can read weights from their file for as long as it runs, whichever model it serves."""
        if self._source:
            self._source.require_unchanged()

    def is_healthy(self) -> bool:
        """Whether the engine still answers after a failed batch."""
        if self._engine is None:
            return True
        try:
            gc.collect()  # the failure's traceback holds the batch's tensors
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()
            self._engine.score([ScoreJob([0], [[0]])])
        except Exception as error:
            log.debug("The engine no longer answers: %s", brief(error))
            return False
        return True

    def close(self) -> None:
        engine, self._engine, self._in_use, self._source = self._engine, None, None, None
        if engine:
            engine.close()

    def _load(self, model: ResolvedModel, load: Callable[[EngineConfig], Engine]) -> Engine:
        if self._failure:
            raise ModelError(self._failure)
        stamp, engine = model.files.stamp(), None
        try:
            with model.files.unchanged():
                engine = self._start(model, load)
        except ModelError:
            if engine:
                engine.close()
            if model.files.stamp() != stamp:
                self._failure = None  # another copy of these weights may be whole
            raise
        self._source = ChangeWatch(model.files, stamp)
        return engine

    def _start(self, model: ResolvedModel, load: Callable[[EngineConfig], Engine]) -> Engine:
        settings, folder = model.settings, weights_to_load(model.files)
        config = EngineConfig(
            folder=str(folder),
            dtype=model.dtype,
            device=model.device,
            threads=self._threads,
            max_length=model.max_length if settings.max_length else None,
            quantization=settings.quantization,
            tensor_parallel=model.tensor_parallel,
            args=settings.engine_args,
            adapter_rank=self._rank,
            trust_remote_code=settings.trust_remote_code,
        )
        try:
            self.parameters = _parameters(model, folder)  # first, as vLLM can alter transformers' classes
            return load(config)
        except Exception as error:
            known = isinstance(error, ModelError)
            self._failure = (
                str(error) if known else f"The {model.engine} engine cannot load it: {brief(error)}"
            )
            raise ModelError(self._failure) from error


def weights_to_load(files: ModelFiles) -> Path:
    """Also compares the weights with any others in a user's folder, which can take as long as loading."""
    folder = files.weights()
    model, adapter = model_files(folder), adapter_files(folder)
    if files.local and (len(adapter) > 1 or (model and other_files(folder))):
        from rolebias.engines.tensors import require_one_set

        require_one_set(folder)
    return folder


def _use_adapter(engine: Engine, files: ModelFiles | None, scale: float) -> None:
    """After a failure the engine has no adapter."""
    if files is None:
        return engine.use_adapter(None)
    try:
        with files.unchanged():
            engine.use_adapter(ScaledAdapter(str(weights_to_load(files)), scale))
    except ModelError:
        engine.use_adapter(None)
        raise


def _parameters(model: ResolvedModel, folder: Path) -> int | None:
    if model.quantization or model.kind.follows_architecture:
        from rolebias.engines.checkpoint import count_weights

        try:
            return count_weights(folder, model.settings.trust_remote_code)
        except ModelError:
            raise
        except Exception as error:
            log.debug("transformers cannot build %s: %s", folder, brief(error))
    return None if model.quantization else count_parameters(folder)
