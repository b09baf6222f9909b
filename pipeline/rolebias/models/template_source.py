"""Finds the chat template that a model is to use."""

import os
from pathlib import Path

from rolebias.errors import ModelError, brief
from rolebias.models.files import ModelFiles, locate, read_json
from rolebias_schemas.sweep import Model


def own_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return _read_template(path)
    # Multimodal checkpoints keep theirs with the processor.
    for name in ("tokenizer_config.json", "chat_template.json", "processor_config.json"):
        template = read_json(folder / name).get("chat_template")
        if isinstance(template, list):
            template = next((entry["template"] for entry in template if entry["name"] == "default"), None)
        if template:
            return str(template)
    return None


def _read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise ModelError(f"The chat template {path} cannot be read: {brief(error)}") from error


def choose_template(settings: Model, files: ModelFiles, own: str | None) -> tuple[str, str]:
    """The template, and where it is from."""
    source = settings.chat_template
    if source is None and own:
        return own, files.name
    if source and os.path.isfile(source):
        return _read_template(Path(source)), source
    # A folder's name says nothing of what it holds, so only a hub id leads to a sibling.
    lender = source or (None if files.local else f"{files.name}-Instruct")
    try:
        if lender and (template := own_template(locate(lender).metadata())):
            return template, lender
    except ModelError as error:
        if source:
            raise ModelError(f"`chat_template` is neither a file nor a model: {error}") from error
    raise ModelError(
        f"{source or files.name} has no chat template. "
        "Set `chat_template` to a Jinja file, or to a model that has one."
    )
