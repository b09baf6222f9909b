"""Every setting, from the pydantic models and the docstrings of their fields."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

import rolebias
from rolebias.engines.endpoint.settings import EndpointArgs
from rolebias.studies import PROBES
from rolebias.studies.probe import Probe
from rolebias_schemas import recipe, sweep
from tools.reference.markup import codes, paragraphs, table

_OPENING = """# Settings

This page lists every setting of a [sweep file](../guides/sweeps.md), of a
[training recipe](../guides/training.md) and of [your own study](../guides/own-study.md). Relative paths start
from the folder of the file that holds them. `schemas/sweep.schema.json` and `schemas/recipe.schema.json` give
an editor completion and the same descriptions.
"""
_PROBES = """## Probes

Choose a probe with `name: STUDY:PROBE`. A study's name alone means its first probe.
[The page of probes](../probes.md) says what each one asks, and each study's page explains its variants. Join
variants with `+` to combine them, as in `honest+speakers=User/LLM`.
"""


def pages() -> dict[str, str]:
    page = paragraphs(
        _OPENING,
        _section("## The sweep", sweep.Sweep),
        _section("## A model", sweep.Model, sweep.ModelSettings),
        _section("## A study", sweep.Study, sweep.StudySettings),
        "## An endpoint",
        "These are the `engine_args` of a [model on a server](../guides/endpoint.md).",
        _fields(EndpointArgs),
        _PROBES,
        *(paragraphs(*_probe(probe)) for probe in PROBES),
        "## Your own study",
        "These are the keys of a study's YAML file, and the arguments of `rolebias.Study`.",
        _fields(rolebias.Study),
        _section("## A recipe", recipe.Recipe),
        _section("### An adapter", recipe.Adapter, recipe.TrainingSettings),
        _section("### data", recipe.Data),
        _section("### aim", recipe.Aim),
        _section("### rewards", recipe.Rewards),
    )
    return {"reference/settings.md": page}


def _section(heading: str, *models: type[BaseModel]) -> str:
    """Each model's own settings, without those that it inherits."""
    tables = (paragraphs(inspect.cleandoc(m.__doc__ or ""), _fields(m, inherited=False)) for m in models)
    return paragraphs(heading, *tables)


def _fields(model: type[BaseModel], *, inherited: bool = True, heading: str = "Setting") -> str:
    rows = [
        (f"`{field.alias or name}`", _default(field), field.description or "")
        for name, field in model.model_fields.items()
        if inherited or name in inspect.get_annotations(model)
    ]
    return table([heading, "Default", "Meaning"], rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, [], {}, ()) or isinstance(value, BaseModel):
        return ""
    return f"`{json.dumps(value) if isinstance(value, bool | list | tuple) else value}`"


def _probe(probe: Probe[Any]) -> Iterator[str]:
    variants = probe.variants
    offered = [*variants.parts, *(f"{pair}=FIRST/SECOND" for pair in variants.pairs)]
    facts = {
        "Modes, with the default first": codes(probe.modes),
        "Variants": codes(offered),
        "Variants that run by default": codes(variants.usual) if offered else "",
        "Variants that do not combine": "; ".join(codes(group) for group in variants.exclusive),
        "Sources": codes([*probe.sources, *(probe.writing.sources if probe.writing else ())]),
        "Other models that it can ask": codes(probe.other_parts),
        "Wordings": str(probe.wordings),
    }
    yield f"### {probe}"
    yield "\n".join(f"- {name}: {value}" for name, value in facts.items() if value)
    if probe.options.model_fields:
        yield _fields(probe.options, heading="In `options`")
