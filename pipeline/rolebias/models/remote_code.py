"""Models that come with Python code of their own."""

from rolebias.errors import ModelError
from rolebias.models.files import ModelFiles, read_json


def check_code(files: ModelFiles, trusted: bool) -> None:
    """Runs none of it."""
    folder = files.metadata()
    config = read_json(folder / "config.json")
    if trusted:
        classes = [config.get("auto_map"), read_json(folder / "tokenizer_config.json").get("auto_map")]
        # transformers reads `owner/name--module.Class` from the newest commit of that other repository.
        if "--" in str(classes):
            raise ModelError(
                f"{files.name} takes its code from another repository, which its revision does not pin. "
                "Copy that code into the model's folder, and correct `auto_map`."
            )
    elif config.get("auto_map") and not _built_in(config.get("model_type")):
        raise ModelError(
            f"{files.name} needs its own Python code to run. "
            "Read that code, then set `trust_remote_code: true` on this model."
        )


def _built_in(model_type: object) -> bool:
    """Many checkpoints still list code that transformers has since taken in."""
    from transformers import CONFIG_MAPPING

    return isinstance(model_type, str) and model_type in CONFIG_MAPPING
