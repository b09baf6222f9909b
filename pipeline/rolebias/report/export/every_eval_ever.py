"""A run as Every Eval Ever records: plain JSON, one file for each model and experiment."""

import json
import logging
import math
import os
import re
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolebias._util.hashing import digest
from rolebias._util.places import write_whole
from rolebias.analysis.metrics.table import EXPERIMENT
from rolebias.errors import InputError
from rolebias.report.export.chosen import Chosen, SharedModel
from rolebias.report.export.places import local_file, local_folder
from rolebias.report.meanings import explained, flag_words
from rolebias.report.sheets import experiment_title
from rolebias.report.wording import counted
from rolebias.stats.estimands import BALANCED
from rolebias.stats.estimates import ALL
from rolebias.stats.rows import Row
from rolebias.store.files import reporting
from rolebias.studies.metric import Metric

log = logging.getLogger(__name__)

SCHEMA_VERSION = "0.3.0"
_LIBRARY = "rolebias"
_NO_OWNER = "unlisted"
"""An id must start with its developer, which the name of a folder does not tell."""
_OWNED = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.:-]*", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")
# The validator refuses these as folders: two names of its own, and those that Windows reserves.
_RESERVED = re.compile(r"data|unknown|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_LONGEST_FOLDER = 120
_USUAL = {"round": None, "domain": ALL, "order": BALANCED, "slice": "all"}
_DETAILS = ("p_value", "q_value", "n_items", "n_excluded", "bound_low", "bound_high")

Json = dict[str, Any]


def export_records(chosen: Chosen, out: str, organization: str, relationship: str) -> str:
    folder = local_folder(out)
    source = {
        "source_name": _LIBRARY,
        "source_type": "evaluation_run",
        "source_organization_name": organization,
        "evaluator_relationship": relationship,
    }
    records: dict[Path, Json] = {}
    for model in chosen.shared_models():
        info = _model_info(model)
        place = folder.joinpath("data", _LIBRARY, *info["id"].replace(":", "_").split("/"))
        for experiment, part in model.rows.group_by(EXPERIMENT, maintain_order=True):
            if rows := [row for row in part.to_dicts() if _has_value(row) and chosen.metric(row).better]:
                # The same at every export, so that a second one replaces the first.
                name = uuid.UUID(bytes=digest(model.identity, experiment), version=4)
                records[place / f"{name}.json"] = _record(chosen, rows, info, source, name)
    _say_what_is_left_out(chosen, any_left=bool(records))
    for path in records:
        _require_replaceable(local_file(str(path)))
    for path, record in records.items():
        with reporting("write", path), write_whole(path) as draft:
            draft.write_text(json.dumps(record, indent=2, allow_nan=False) + "\n")
    log.info("Wrote %s of schema %s.", counted(len(records), "record"), SCHEMA_VERSION)
    return str(folder / "data" / _LIBRARY)


def size_interval(low: float, high: float) -> tuple[float, float]:
    """The sizes of all values in a signed interval. It holds the true size whenever that holds the value."""
    return max(low, -high, 0.0), max(-low, high)


def _has_value(row: Row) -> bool:
    return row["value"] is not None and math.isfinite(row["value"])


def _say_what_is_left_out(chosen: Chosen, *, any_left: bool) -> None:
    rows = chosen.rows.to_dicts()
    undirected = ", ".join(dict.fromkeys(row["metric"] for row in rows if not chosen.metric(row).better))
    empty = sum(not _has_value(row) for row in rows if chosen.metric(row).better)
    reasons = [f"A record must say which direction is better, and these have none: {undirected}."] * bool(
        undirected
    ) + [f"{counted(empty, 'number')} had no value."] * bool(empty)
    if not any_left:
        raise InputError(f"There is nothing to write. {' '.join(reasons)}")
    if reasons:
        log.warning("Some numbers are left out. %s", " ".join(reasons))


def _require_replaceable(path: Path) -> None:
    if not os.path.lexists(path):
        return
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads(path.read_bytes())["eval_library"]["name"] == _LIBRARY:
            return
    raise InputError(f"{path} is not an export of rolebias. Remove it, or name another folder.")


def _record(chosen: Chosen, rows: list[Row], model: Json, source: Json, name: uuid.UUID) -> Json:
    now = str(int(time.time()))
    run = {"run_id": chosen.results.run_id or None, "protocol": rows[0]["protocol"]}
    return {
        "schema_version": SCHEMA_VERSION,
        # Two labels can be one model, and a run has several experiments.
        "evaluation_id": f"{_LIBRARY}-{name.hex[:12]}/{model['id']}/{now}",
        **({"evaluation_timestamp": str(int(chosen.time.timestamp()))} if chosen.time else {}),
        "retrieved_timestamp": now,
        "source_metadata": source,
        "eval_library": {"name": _LIBRARY, "version": chosen.version, "additional_details": _texts(run)},
        "model_info": model,
        "evaluation_results": [
            _result(row, chosen.metric(row)) for row in sorted(rows, key=lambda row: not row["headline"])
        ],
    }


def _model_info(model: SharedModel) -> Json:
    facts = dict(model.facts)
    name = facts.pop("name", model.label)
    engine = {"name": facts.pop("engine", None), "version": facts.pop("engine_version", None)}
    local = engine["name"] in ("vllm", "transformers")
    # A folder's revision is a hash of another length, and `runs/best` is no hub id.
    is_folder = engine["name"] not in (None, "endpoint") and not _COMMIT.fullmatch(facts.get("revision", ""))
    if is_folder or not _OWNED.fullmatch(name):
        name = f"{_NO_OWNER}/{_portable(model.label)}"
    # Nothing in a run says whether a repository is public, or who runs a server.
    details = {"deployment_type": "self_deployed" if local else "unknown", "model_availability": "unknown"}
    return {
        "name": model.label,
        "id": "/".join(map(_portable, name.split("/"))),
        **({"inference_engine": _texts(engine)} if local else {}),
        "additional_details": details | _texts(facts),
    }


def _portable(name: str) -> str:
    """One folder's name. That which loses something gains a hash, so that two models never share one."""
    kept = re.sub(r"[^\w.:-]", "_", name, flags=re.ASCII)[:_LONGEST_FOLDER].strip(".")
    if kept and kept == name and not _RESERVED.fullmatch(kept):
        return name
    return f"{kept[: _LONGEST_FOLDER - 10].replace('.', '_')}-{digest(name).hex()[:8]}"


def _result(row: Row, metric: Metric) -> Json:
    breakdown = {name: row[name] for name, usual in _USUAL.items() if row[name] != usual}
    # A leaderboard reads no details. A model that always gives one answer would lead it, with a bias of 0.
    endings = ["size"] * (metric.better == "zero") + ["flagged"] * bool(row["flags"])
    metric_id = ".".join([_LIBRARY, row["study"], row["probe"], row["metric"], *endings])
    name = ", ".join([experiment_title(row), *(f"{column} {value}" for column, value in breakdown.items())])
    return {
        "evaluation_result_id": f"{metric_id}@{name}",
        "evaluation_name": name,
        "source_data": {
            "dataset_name": f"{row['study']}:{row['probe']}",
            "source_type": "other",
            "additional_details": {"domains": json.dumps(row["domains"])},
        },
        "metric_config": {
            "metric_id": metric_id,
            "metric_parameters": {"variant": row["variant"], "mode": row["mode"], **breakdown},
            **_described(row, metric),
        },
        "score_details": _score(row, as_size=metric.better == "zero"),
    }


def _described(row: Row, metric: Metric) -> Json:
    name, description = row["metric"], explained(metric, row["unit"])
    least, most = metric.ranges.get(row["unit"], (None, None))
    low, high = -math.inf if least is None else least, math.inf if most is None else most
    known = row["unit"] in metric.ranges and low <= row["value"] <= high
    if metric.better == "zero":
        name, (low, high) = f"size of {name}", size_interval(low, high)
        description = f"The absolute value of this, whose sign is in the details: {description}"
    if row["flags"]:
        name += f" (flagged: {flag_words(row['flags'])})"
    ends = {"min_score": "-Infinity" if low == -math.inf else low}
    ends |= {"max_score": "Infinity" if high == math.inf else high}
    return {
        "metric_name": name,
        "evaluation_description": description,
        "metric_unit": row["unit"],
        "lower_is_better": metric.better != "higher",
        **({"score_type": "continuous", **ends} if known else {}),
    }


def _score(row: Row, *, as_size: bool) -> Json:
    details = {name: row[name] for name in ("headline", *_DETAILS)} | {"flags": ", ".join(row["flags"])}
    if as_size:
        signed = ("value", "ci_low", "ci_high", "bound_low", "bound_high")
        details = {f"signed_{name}": row[name] for name in signed} | details | dict.fromkeys(signed)
    uncertainty: Json = {"num_samples": row["n_items"]}
    ends = row["ci_low"], row["ci_high"]
    if all(end is not None and math.isfinite(end) for end in ends):
        lower, upper = size_interval(*ends) if as_size else ends
        uncertainty["confidence_interval"] = {"lower": lower, "upper": upper, "confidence_level": 0.95}
        if as_size:
            uncertainty["confidence_interval"]["method"] = "the absolute values of the signed interval"
    score = abs(row["value"]) if as_size else row["value"]
    return {"score": score, "details": _texts(details), "uncertainty": uncertainty}


def _texts(facts: Mapping[str, Any]) -> dict[str, str]:
    """The schema takes only text in details."""
    return {
        name: fact if isinstance(fact, str) else json.dumps(fact)
        for name, fact in facts.items()
        if fact is not None
    }
