"""One engine for a base model and its adapters, loaded when it is first needed."""

import gc
import logging
import sys
from collections.abc import Sequence

from rolebias.engines import Adapter, Engine, EngineConfig, ScoreJob, load_engine
from rolebias.errors import ModelError, brief
from rolebias.models.files import count_parameters
from rolebias.models.resolve import ResolvedModel

log = logging.getLogger(__name__)


class SharedEngine:
    def __init__(self, models: Sequence[ResolvedModel], threads: int | None = None) -> None:
        self._rank, self._threads = max(model.adapter_rank for model in models), threads
        self._engine: Engine | None = None
        self._failure: str | None = None
        self._in_use: tuple[str, float] | None = None
        self.parameters: int | None = None

    @property
    def tokens_computed(self) -> int:
        return self._engine.info.tokens_computed if self._engine else 0

    def for_model(self, model: ResolvedModel) -> Engine:
        """The engine, with this model's adapter or with none."""
        engine = self._engine = self._engine or self._load(model)
        scale = model.settings.adapter_scale
        wanted = (model.adapter.revision, scale) if model.adapter else None
        if wanted != self._in_use:
            adapter = Adapter(str(model.adapter.weights()), scale) if model.adapter else None
            self._in_use = None
            engine.use_adapter(adapter)
            self._in_use = wanted
        return engine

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
        engine, self._engine, self._in_use = self._engine, None, None
        if engine:
            engine.close()

    def _load(self, model: ResolvedModel) -> Engine:
        if self._failure:
            raise ModelError(self._failure)
        settings, folder = model.settings, model.files.weights()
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
            self.parameters = count_parameters(folder)
            return load_engine(model.engine, config)
        except Exception as error:
            known = isinstance(error, ModelError)
            self._failure = (
                str(error) if known else f"The {model.engine} engine cannot load it: {brief(error)}"
            )
            raise ModelError(self._failure) from error
