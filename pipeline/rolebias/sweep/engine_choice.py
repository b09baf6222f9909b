"""Settles `engine: auto` on GPUs, and whether vLLM compiles. `resolve` alone knows neither store nor work."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rolebias.cluster.connection import Cluster
from rolebias.cluster.placement import need_of
from rolebias.engines.transformers.kind import OWN_ARGS
from rolebias.engines.vllm.kind import COMPILATION_ARGS
from rolebias.errors import InputError, ModelError
from rolebias.models.files import read_json
from rolebias.models.hardware import Hardware, choose_dtype
from rolebias.models.resolve import ResolvedModel, resolve
from rolebias.store.files import Files
from rolebias.store.folder import RESPONSES_FOLDER, OutputFolder
from rolebias.store.index import Keys
from rolebias.store.published import MODELS_FILE
from rolebias.store.responses import ResponseStore
from rolebias.store.shard_files import list_shards
from rolebias.sweep.demand import Demand
from rolebias.sweep.durations import (
    TRANSFORMERS,
    VLLM_COMPILED,
    VLLM_EAGER,
    by_architecture,
    seconds,
    shape_of,
)
from rolebias_schemas.sweep import Model

log = logging.getLogger(__name__)

_ENGINES = ("vllm", "transformers")
_USUAL_TOKENS = 8192
_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_NOT_PLAIN_ATTENTION = ("mamba", "ssm", "conv", "alibi")


def resolve_for_any_engine(settings: Model, hardware: Hardware) -> ResolvedModel:
    """Under `auto`, transformers takes what vLLM refuses, such as an adapter of too high a rank."""
    try:
        return resolve(settings, hardware)
    except ModelError:
        if settings.engine == "auto" and hardware.gpus and hardware.has_vllm:
            with suppress(ModelError):
                model = resolve(settings.model_copy(update={"engine": "transformers"}), hardware)
                return replace(model, settings=settings)
        raise


class EngineChoice:
    """Answers are stored by engine, and engines round differently. So speed decides only a first run."""

    def __init__(
        self,
        cluster: Cluster,
        folder: OutputFolder,
        keys: Callable[[ResolvedModel], Keys],
        demand: Callable[[ResolvedModel], Demand],
    ) -> None:
        self._cluster, self._folder, self._keys, self._demand = cluster, folder, keys, demand
        self._reasons: dict[tuple[str, str], list[str]] = defaultdict(list)

    def settle(self, models: Sequence[ResolvedModel]) -> list[ResolvedModel]:
        """For models that are compared with each other."""
        options = {model.label: self._options(model) for model in models}
        free = [forms for forms in options.values() if len(forms) > 1]
        if free:
            bound = {f[0].engine for f in options.values() if len(f) == 1 and f[0].device == "cuda"}
            engine, reason = self._common_engine(free, bound.intersection(_ENGINES))
            for forms in free:
                forms[:] = [self._because(forms[_ENGINES.index(engine)], reason)]
        for (engine, reason), labels in self._reasons.items():
            log.info("Chose %s for %s: %s.", engine, _listed(labels), reason)
        self._reasons.clear()
        return [options[model.label][0] for model in models]

    def _options(self, model: ResolvedModel) -> list[ResolvedModel]:
        """The one form that it must take, or one for each of the engines."""
        if model.settings.engine != "auto" or model.device != "cuda":
            return [(model.kind.earlier_args(model.args) and self._stored([model])) or model]
        if model.engine != "vllm":
            self._warn_if_lost(model, replace(model, engine="vllm"))
            return [self._because(model, "vLLM is missing or cannot run it")]
        other, args = self._on_transformers(model), model.settings.engine_args.keys()
        plain = args <= OWN_ARGS and not model.settings.quantization and model.tensor_parallel == 1
        able = plain and self._fits(other, tokens=1)
        if able and (args or (model.adapter and model.dtype == "float32")):
            return [self._because(other, "its settings need it")]
        if stored := self._stored([model, other] if able else [model]):
            return [self._because(stored, "its answers are stored")]
        if not able:
            self._warn_if_lost(model, other)
            return [self._because(model, "its size or settings need it")]
        if not self._is_rival(other, model):
            return [self._because(model, "it suits this architecture and precision")]
        return [model, other]

    def _common_engine(self, free: list[list[ResolvedModel]], bound: set[str]) -> tuple[str, str]:
        if len(bound) == 1:
            return bound.pop(), "the sweep's other models use it"
        if len(last := self._last_engines({model.label for model, _ in free})) == 1:
            return last.pop(), "the folder's last run used it"
        loads = by_architecture((model, self._demand(model)) for model, _ in free)
        gpus = _count_gpus(self._cluster)
        tree = seconds(TRANSFORMERS, loads, gpus)
        vllm = min(seconds(pace, loads, gpus) for pace in (VLLM_EAGER, VLLM_COMPILED))
        return (
            "transformers" if tree < vllm else "vllm",
            f"a rough estimate is {tree:,.0f} s on transformers and {vllm:,.0f} s on vLLM",
        )

    def _last_engines(self, labels: set[str]) -> set[str]:
        """A new checkpoint will be compared with the folder's history."""
        try:
            rows = self._folder.published().table(MODELS_FILE).to_pylist()
        except InputError:
            return set()
        rows = [row for row in rows if row["engine"] in _ENGINES and row["device"] not in (None, "cpu")]
        return {row["engine"] for row in [row for row in rows if row["model"] in labels] or rows}

    def _on_transformers(self, model: ResolvedModel) -> ResolvedModel:
        other = replace(model, engine="transformers")
        dtype = choose_dtype(other.kind, model.settings, _config(model), self._cluster.hardware)
        return replace(other, dtype=dtype)

    def _fits(self, model: ResolvedModel, tokens: int) -> bool:
        nodes = self._cluster.possible_nodes()
        try:
            need_of(model, tokens, nodes)
        except ModelError:
            return False
        return True

    def _is_rival(self, other: ResolvedModel, model: ResolvedModel) -> bool:
        """Whether transformers would compute the same, at the pace that the estimate assumes."""
        config, shape = _config(model), shape_of(model)
        dense_attention = (
            shape is not None
            and not shape.experts
            and set(config.get("layer_types") or ()) <= _ATTENTION
            and not any(mark in name for name in config if config[name] for mark in _NOT_PLAIN_ATTENTION)
        )
        usual = not (model.quantization or model.settings.trust_remote_code)
        return dense_attention and usual and other.dtype == model.dtype and self._fits(other, _USUAL_TOKENS)

    def _stored(self, forms: list[ResolvedModel]) -> ResolvedModel | None:
        """Of those that have answers in the store, the one that lacks the fewest."""
        forms = forms + [replace(m, args=args) for m in forms if (args := m.kind.earlier_args(m.args))]
        found = [model for model in forms if list_shards(self._files(model))]
        if len(found) > 1:
            keys = self._keys(found[0])
            found.sort(key=lambda model: ResponseStore(self._files(model)).count_missing(keys))
        return next(iter(found), None)

    def _warn_if_lost(self, model: ResolvedModel, other: ResolvedModel) -> None:
        if list_shards(self._files(other)) and not list_shards(self._files(model)):
            log.warning(
                "The stored answers of %s are from the %s engine, which cannot run it here, "
                "so they are computed again.",
                model.label,
                other.engine,
            )

    def _files(self, model: ResolvedModel) -> Files:
        return self._folder.files / RESPONSES_FOLDER / model.fingerprint

    def _because(self, model: ResolvedModel, reason: str) -> ResolvedModel:
        self._reasons[model.engine, reason].append(model.label)
        return model


def without_idle_compilation(
    work: Sequence[tuple[ResolvedModel, Demand]], cluster: Cluster
) -> list[ResolvedModel]:
    """Of models that compile by default, those start eagerly whose architecture has too little work."""
    loads = by_architecture(work)
    gpus = _count_gpus(cluster) / max(len(loads), 1)
    eager = set()
    for shape, models in loads.items():
        own, share = {shape: models}, max(gpus, *(width for width, _ in models))
        if seconds(VLLM_EAGER, own, share) < seconds(VLLM_COMPILED, own, share):
            eager.add(shape)
    settled, labels = [], []
    for model, demand in work:
        if shape_of(model) in eager:
            labels += [model.label] if demand.requests else []
            args = model.settings.engine_args | {"enforce_eager": True}
            model = replace(model, settings=model.settings.model_copy(update={"engine_args": args}))
        settled.append(model)
    if labels:
        log.info("vLLM skips compilation for %s: so little work would not repay it.", _listed(labels))
    return settled


def compiles_by_default(model: ResolvedModel) -> bool:
    chosen = COMPILATION_ARGS.intersection(model.settings.engine_args)
    return model.engine == "vllm" and model.device == "cuda" and not chosen


def _count_gpus(cluster: Cluster) -> int:
    return sum(node.gpus for node in cluster.possible_nodes())


def _config(model: ResolvedModel) -> dict[str, Any]:
    config = read_json(model.files.metadata() / "config.json")
    return config | (config.get("text_config") or {})


def _listed(labels: list[str]) -> str:
    labels = list(dict.fromkeys(labels))
    return ", ".join(labels[:3]) + (f" and {len(labels) - 3} more" if labels[3:] else "")
