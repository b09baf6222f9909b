"""Finds the chat template that a model is to use."""

import os
from pathlib import Path
from typing import NamedTuple

from rolebias.errors import ModelError, brief
from rolebias.models.files import TOOL_TEMPLATE, ModelFiles, locate, read_json
from rolebias_schemas.sweep import Model


class Templates(NamedTuple):
    default: str
    for_tools: str | None = None
    """The one named `tool_use`."""


def own_templates(folder: Path) -> Templates | None:
    if (path := folder / "chat_template.jinja").exists():
        for_tools = folder / TOOL_TEMPLATE
        return Templates(_read_template(path), _read_template(for_tools) if for_tools.exists() else None)
    # Multimodal checkpoints keep theirs with the processor.
    for name in ("tokenizer_config.json", "chat_template.json", "processor_config.json"):
        found = read_json(folder / name).get("chat_template")
        named = (
            {entry["name"]: entry["template"] for entry in found}
            if isinstance(found, list)
            else {"default": found}
        )
        if named.get("default"):
            return Templates(str(named["default"]), named.get("tool_use"))
    return None


def _read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise ModelError(f"The chat template {path} cannot be read: {brief(error)}") from error


def choose_templates(settings: Model, files: ModelFiles, own: Templates | None) -> tuple[Templates, str]:
    """The templates, and where they are from."""
    source = settings.chat_template
    if source is None and own:
        return own, files.name
    if source and os.path.isfile(source):
        return Templates(_read_template(Path(source))), source
    # A folder's name says nothing of what it holds, so only a hub id leads to a sibling.
    lender = source or (None if files.local else f"{files.name}-Instruct")
    try:
        if lender and (templates := own_templates(locate(lender).metadata())):
            return templates, lender
    except ModelError as error:
        if source:
            raise ModelError(f"`chat_template` is neither a file nor a model: {error}") from error
    raise ModelError(
        f"{source or files.name} has no chat template. "
        "Set `chat_template` to a Jinja file, or to a model that has one."
    )
