"""Reads a sweep file or a recipe, and lays the command line over it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from rolebias.engines.kinds import engine_kind
from rolebias.errors import InputError, suggest
from rolebias.items.yaml_files import Lines, StrictLoader, read_yaml
from rolebias.models.patterns import expanded, has_wildcard
from rolebias_schemas.recipe import Adapter, Recipe, TrainingSettings
from rolebias_schemas.sweep import (
    PARTS,
    Model,
    ModelSettings,
    Study,
    StudySettings,
    Sweep,
    is_path_option,
    is_study_file,
)

_ENTRIES: dict[str, tuple[type[BaseModel], type[BaseModel]]] = {
    "models": (Model, ModelSettings),
    "studies": (Study, StudySettings),
    "adapters": (Adapter, TrainingSettings),
}
_TEXT_SETTINGS = {"name", "label", "revision", "family", "out", "chat_template", "ray_address", "encoding"}
_TEXT_SETTINGS |= {"items", "source", "config", "split", "sheet", "start_from", "towards", "lock_file"}
_TEXT_SETTINGS |= {"training_run"}
_ONE_STUDY_SETTINGS = Study.model_fields.keys() - StudySettings.model_fields.keys() - {"name"}
_HINTS = {
    Sweep: "A sweep file maps `models` and `studies` to lists.",
    Recipe: "A recipe maps `models`, `adapters` and `studies` to lists.",
}
Kind = TypeVar("Kind", bound=Sweep)


class _SweepLoader(StrictLoader):
    """Keeps `revision: 0123` and `label: 3.10` as they were typed."""

    def is_text(self, key: str) -> bool:
        return key in _TEXT_SETTINGS


def load_sweep(path: Path | None, options: Mapping[str, Any], assignments: Sequence[str] = ()) -> Sweep:
    """`options` are top-level settings, or a single study's; `assignments` are KEY=VALUE. Both override."""
    return _load(Sweep, path, options, assignments)


def load_recipe(path: Path, options: Mapping[str, Any], assignments: Sequence[str] = ()) -> Recipe:
    return _load(Recipe, path, options, assignments)


def load_either(path: Path | None, options: Mapping[str, Any], assignments: Sequence[str] = ()) -> Sweep:
    """A recipe if the file has `adapters`, else a sweep."""
    is_recipe = path and "adapters" in read_yaml(path, _SweepLoader, _HINTS[Sweep])[0]
    return _load(Recipe if is_recipe else Sweep, path, options, assignments)


def _load(
    kind: type[Kind], path: Path | None, options: Mapping[str, Any], assignments: Sequence[str]
) -> Kind:
    raw, lines = read_yaml(path, _SweepLoader, _HINTS[kind]) if path else ({}, {})
    if path:
        raw.setdefault("lock_file", f"{path.stem}.lock.json")
    typed = _anchor_paths(raw, path.parent) if path else {}
    overrides = [([name], value) for name, value in options.items() if value not in (None, (), [])]
    overrides.sort(key=lambda override: override[0][0] in _ONE_STUDY_SETTINGS)  # after the choice of studies
    overrides += map(_parse_assignment, assignments)
    for keys, value in overrides:
        _override(raw, keys, list(value) if isinstance(value, tuple) else value)
        lines = {at: line for at, line in lines.items() if at[:1] + at[2:3] not in _touched(keys)}
    try:
        sweep = kind.model_validate(raw)
    except ValidationError as error:
        raise InputError(_describe(error, kind, path, lines)) from error
    if sweep.out and "://" in sweep.out:
        from rolebias.store import s3  # late, since it imports pyarrow

        s3.parse(sweep.out)  # refuses credentials before any report of a failure can quote them
    sweep.models = [
        found
        for model in sweep.models
        for found in expanded(
            model, typed.get(model.name, model.name), path.parent if path and model.name in typed else Path()
        )
    ]
    for model in sweep.all_models():
        model.label = model.label or typed.get(model.name)
    return sweep


def _touched(keys: list[str]) -> set[tuple[str, ...]]:
    """Settings that no longer come from the file, as (top-level key[, an entry's key])."""
    if keys[0] in _ENTRIES and len(keys) > 2:
        return {(keys[0], keys[2])}
    return {(keys[0],)} | {(entries, keys[0]) for entries in _ENTRIES}


def _entries(raw: dict[str, Any], name: str, key: str = "name") -> list[dict[str, Any]]:
    """The models or studies, with a bare name written out as a mapping."""
    if isinstance(raw.get(name), str):
        raw[name] = [raw[name]]
    if not isinstance(raw.get(name), list):
        return []
    # Copied, because YAML anchors let entries share one mapping.
    raw[name] = [{key: e} if isinstance(e, str) else dict(e) if isinstance(e, dict) else e for e in raw[name]]
    return [entry for entry in raw[name] if isinstance(entry, dict)]


def _other_models(raw: dict[str, Any], studies: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Those of the other parts, written out in the same way."""
    for owner in (raw, *studies):
        for part in PARTS:
            if isinstance(model := owner.get(part), str | dict):
                owner[part] = {"name": model} if isinstance(model, str) else dict(model)
                yield owner[part]


def _data_entries(raw: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A recipe's, wherever they stand, written out in the same way."""
    owners = [raw, *_entries(raw, "adapters")]
    for owner in list(owners):
        if isinstance(owner.get("aim"), dict):
            owner["aim"] = dict(owner["aim"])
            owners.append(owner["aim"])
    for owner in owners:
        if isinstance(owner.get("data"), str | dict):
            owner["data"] = [owner["data"]]
        yield from _entries(owner, "data", "study")


def _anchor_paths(raw: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a sweep file start from its folder. Returns how each model folder was typed."""
    typed = {}

    def anchor(settings: dict[str, Any], key: str, *, always: bool) -> None:
        if isinstance(value := settings.get(key), str) and value and "://" not in value:
            path = folder / Path(value).expanduser()
            if always or os.path.exists(path):
                settings[key] = str(path)

    studies = [*_entries(raw, "studies"), *_data_entries(raw)]
    for study in studies:
        anchor(study, "items", always=True)
        for key in ("name", "study"):
            if is_study_file(str(study.get(key))):
                anchor(study, key, always=True)
        if isinstance(study.get("options"), dict):
            study["options"] = dict(study["options"])
            for key in [key for key in study["options"] if is_path_option(str(key))]:
                anchor(study["options"], key, always=True)
    for model in (*_entries(raw, "models"), *_other_models(raw, studies)):
        name = model.get("name")
        if engine_kind(str(model.get("engine", raw.get("engine")))).loads_weights:
            anchor(model, "name", always=has_wildcard(str(name)))
        if model.get("name") != name:
            typed[model["name"]] = name
        anchor(model, "chat_template", always=False)
    anchor(raw, "chat_template", always=False)
    anchor(raw, "out", always=True)
    anchor(raw, "lock_file", always=True)
    return typed


def _parse_assignment(assignment: str) -> tuple[list[str], Any]:
    key, equals, text = assignment.partition("=")
    keys = key.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as --set dtype=float32.")
    if keys[-1] in _TEXT_SETTINGS or "columns" in keys[:-1]:
        return keys, text
    try:
        return keys, yaml.load(text, _SweepLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"--set {assignment}: the value is not valid YAML. Put it in quotes.") from error


def _override(raw: dict[str, Any], keys: list[str], value: Any) -> None:
    entries = {name: _entries(raw, name) for name in _ENTRIES}
    others = list(_other_models(raw, entries["studies"]))  # so that `judge.dtype` keeps the judge's name
    if keys[0] in _ONE_STUDY_SETTINGS:
        if len(entries["studies"]) != 1:
            option = f"--{keys[0]}" if keys in (["items"], ["encoding"]) else f"--set {keys[0]}"
            raise InputError(
                f"{option} is for a single study. Name one with -s, or set `{keys[0]}` in a sweep file."
            )
        _assign(entries["studies"][0], keys, value)
        return
    if keys[0] in _ENTRIES and len(keys) > 1:
        listed = entries[keys[0]]
        if len(keys) < 3 or not keys[1].isdecimal() or int(keys[1]) >= len(listed):
            raise InputError(
                f"--set {'.'.join(keys)}: write {keys[0]}.N.SETTING, with N from 0; there are {len(listed)}."
            )
        _assign(listed[int(keys[1])], keys[2:], value)
        return
    _assign(raw, keys, value)
    entries["models"] += others
    for name, (_, shared) in _ENTRIES.items():
        for entry in entries[name] if keys[0] in shared.model_fields else ():
            if keys[0] in entry:
                _assign(entry, keys, value)


def _assign(settings: dict[str, Any], keys: list[str], value: Any) -> None:
    for key in keys[:-1]:
        if key == "data" and isinstance(settings.get(key), list):
            if len(entries := _entries(settings, key, "study")) != 1:
                raise InputError(f"--set {'.'.join(keys)} is for a single entry of `data`. Edit the recipe.")
            settings = entries[0]
            continue
        settings[key] = dict(settings[key]) if isinstance(settings.get(key), dict) else {}
        settings = settings[key]
    settings[keys[-1]] = value


def _owner(kind: type[BaseModel], at: Sequence[str | int]) -> type[BaseModel]:
    """The kind of mapping that lies at this place in a file."""
    for key in at:
        inner = [kind.model_fields[key].annotation] if isinstance(key, str) else []
        while inner:
            if isinstance(found := inner.pop(), type) and issubclass(found, BaseModel):
                kind = found
            inner += get_args(found)
    return kind


def _describe(error: ValidationError, kind: type[Sweep], path: Path | None, lines: Lines) -> str:
    # A misspelt key also leaves the right one missing, and is the better message.
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    at = problem["loc"]
    line = lines.get(at[:3]) or (lines.get(at[:2]) if problem["type"] == "missing" else None)
    line = line or (lines.get(at[:1]) if at[:1] == ("data",) else None)  # which need not be a list
    where = f"{path}, line {line}: " if line else ""
    setting = ".".join(map(str, at))
    if problem["type"] == "extra_forbidden":
        known = [field.alias or name for name, field in _owner(kind, at[:-1]).model_fields.items()]
        entries = {name: entry for name, (entry, _) in _ENTRIES.items() if name in kind.model_fields}
        homes = [name for name, entry in entries.items() if at[-1] in entry.model_fields]
        fix = f"It belongs in an entry of `{homes[0]}`." if homes else suggest(str(at[-1]), known)
        if kind is Sweep and at == ("adapters",):
            fix = "This is a recipe: give it to `rolebias train`."
        return f"{where}unknown setting {setting!r}. {fix}"
    if problem["type"] == "missing":
        return f"{where}{setting} is missing. Add it."
    fix = problem["msg"].removeprefix("Value error, ").replace("Input should be", "use")
    given = problem["input"]
    shown = "this" if isinstance(given, dict | list) else repr(given)
    return f"{where}{setting} cannot be {shown}: {fix}."
