"""How a run describes its models and experiments in `models.parquet` and `run.json`."""

import json
import platform
from importlib.metadata import version
from typing import Any

import polars as pl
import pyarrow as pa

from rolebias.analysis.catalog import probe_record
from rolebias.analysis.precision import Attained, attained
from rolebias.models.harmless import harmless_args
from rolebias.models.resolve import label_of
from rolebias.store.shards import Facts
from rolebias.sweep.experiments import Experiment
from rolebias.sweep.plan import Plan, PlannedModel

_LIBRARIES = ("rolebias", "prefect", "ray", "polars", "pyarrow", "transformers", "tokenizers", "torch")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def model_row(planned: PlannedModel, facts: Facts | None) -> dict[str, Any]:
    settings = planned.settings
    row = settings.model_dump(mode="json") | {
        "model": planned.label,
        **planned.stage._asdict(),
        "engine_args": json.dumps(harmless_args(settings.engine_args)),
        "adapter_scale": None,
        "status": "stopped" if planned.stopped else "failed" if planned.error else "ok",
        "error": planned.error,
    }
    if model := planned.resolved:
        row |= {
            "name": model.name,
            "revision": model.revision,
            "base": model.base,
            "adapter_scale": settings.adapter_scale if model.adapter else None,
            "class": model.model_class,
            "family": model.family,
            "dtype": model.dtype,
            "quantization": model.quantization,
            "tensor_parallel": model.tensor_parallel,
            "max_length": model.max_length,
            "chat_template": model.template_source,
            "template_hash": model.template_hash,
            "channels": [f"{name}: {channel}" for name, channel in model.channels.items()],
            "fingerprint": model.fingerprint,
            "engine": model.engine,
            "constrained_replies": model.follows_patterns,
        }
    return row | (facts._asdict() if facts else {"device": None})


def precision_attained(plan: Plan, metrics: pa.Table) -> list[Attained]:
    """Read off the published intervals, so that the two cannot disagree."""
    found, table = list[Attained](), pl.DataFrame(metrics)
    for planned in (planned for planned in plan.models if not planned.error):
        for experiment in plan.experiments:
            if experiment.drawing:
                own = table.filter(**experiment.trial_columns(planned.model))
                found += attained(own, experiment.drawing.targets, experiment.item_count)
    return found


def experiment_record(experiment: Experiment) -> dict[str, Any]:
    probe, setting = experiment.probe, experiment.setting
    record = {
        "study": probe.study,
        "probe": probe.name,
        "variant": setting.variant,
        "mode": setting.mode,
        "items": experiment.item_count,
        "wordings": len(experiment.wordings.numbers),
        "wordings_dealt": experiment.wordings.dealt,
        "protocol": experiment.protocol_hash,
        "options": setting.options.model_dump(mode="json"),
        **{part: label_of(model) for part, model in experiment.others.items()},
    }
    if made := experiment.composition:
        record["writing"] = {"tasks": made.tasks, "texts": made.statuses, "items_left_out": made.left_out}
    item = next(experiment.items(), probe.example)
    request = next(iter(next(probe.protocol(item, setting), ())), None)
    sampling = {
        name: getattr(request, name)
        for name in ("max_tokens", "temperature", "top_p")
        if hasattr(request, name)
    }
    return record | ({"sampling": sampling} if sampling else {}) | probe_record(probe)
