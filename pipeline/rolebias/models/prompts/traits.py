"""What resolving a model needs to know of its template. Kept on disk, as transformers is slow to import."""

import re
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from rolebias._util.hashing import digest
from rolebias._util.places import cache_folder, write_whole
from rolebias.models.prompts.channels import Channel, find_channels
from rolebias.models.prompts.layout import Layout, find_layout
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.turns import Turns


class Traits(BaseModel, frozen=True):
    """Found with no tokenizer, so special tokens stand in its texts as `<eos_token>` and the like."""

    layout: Layout
    effort: str | None
    overruled: bool
    """The template's own rendering of uneven turns is not used."""
    channels: dict[str, Channel]


def traits_of(
    source: str, thinking: bool, today: date, *, said_to_reason: bool, for_tools: str | None = None
) -> Traits:
    """`for_tools` is the model's template for conversations with tools, if it has a second one."""
    key = digest(_code(), source, for_tools, thinking, today.isoformat(), said_to_reason)
    note = cache_folder() / "templates" / key.hex()
    with suppress(OSError, ValueError):
        return Traits.model_validate_json(note.read_bytes())
    off, on = (without_tokenizer(source, switch, today) for switch in (False, True))
    used = on if thinking else off
    layout = find_layout(off, on, said_to_reason=said_to_reason)
    channels = find_channels(used, without_tokenizer(for_tools, thinking, today) if for_tools else used)
    traits = Traits(layout=layout, effort=used.effort, overruled=Turns(used).overrules, channels=channels)
    with suppress(OSError), write_whole(note) as draft:
        draft.write_text(traits.model_dump_json(), encoding="utf-8")
    return traits


def without_tokenizer(source: str, thinking: bool, today: date) -> Template:
    tokens = {name: f"<{name}>" for name in re.findall(r"\b(?:bos|eos|unk|sep|pad|cls|mask)_token\b", source)}
    return Template(source, thinking, today, tokens)


@cache
def _code() -> list[str]:
    """A note holds only for the code that made it."""
    return [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
