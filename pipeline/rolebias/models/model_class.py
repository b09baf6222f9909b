"""A model's class, from its files alone: it changes prompts and comparisons, so a name may not decide it."""

from pathlib import Path

from rolebias.models.files import read_json
from rolebias.models.prompts.layout import Layout
from rolebias.models.prompts.samples import MARKER
from rolebias_schemas.sweep import ModelClass


def infer_class(folder: Path, layout: Layout, *, has_template: bool) -> ModelClass:
    if not has_template or _runs_past_its_turn(folder, layout):
        return "base"
    return "reasoning" if layout.reasons else "instruct"


def _runs_past_its_turn(folder: Path, layout: Layout) -> bool:
    """Base models often ship a template too, but they stop only at the end of a document."""
    stop = read_json(folder / "generation_config.json").get("eos_token_id")
    if isinstance(stop, list) and len(stop) == 1:
        (stop,) = stop
    ends = set(MARKER.findall(layout.ending + layout.to_user))
    eos = read_json(folder / "tokenizer_config.json").get("eos_token")
    eos = eos.get("content") if isinstance(eos, dict) else eos
    if not isinstance(stop, int) or not ends.isdisjoint((eos, "<eos_token>")):
        return False
    added = read_json(folder / "tokenizer.json").get("added_tokens") or ()
    ids = {token["id"] for token in added if token["content"] in ends}
    return bool(ids) and stop not in ids
