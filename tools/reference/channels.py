"""The page of the channels that each of trl's chat templates has."""

from collections import defaultdict
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from rolebias.models.prompts.channels import Channel, find_channels
from rolebias.models.prompts.template import Template
from rolebias.models.prompts.traits import without_tokenizer
from tools.reference.markup import codes, paragraphs, table

_SHOWN = ("system", "developer", "tool")
_INTRODUCTION = """
# Channels by template

These are the {count} released chat templates that trl ships. Each has `user` and `assistant`. A cell says how
the template marks a channel, or why the channel is lacking. "In place" is the default layout of
`user_assistant:channels`, and "real conversations" are logs and all other layouts.
[The guide to models](../guides/models.md#tools-and-channels) has the rules. For your own model, read the
column `channels` of `models.parquet`.
"""


@cache
def released_templates() -> dict[str, Template]:
    """Without trl's own variants for training, which no model is released with."""
    trl = find_spec("trl")
    assert trl
    assert trl.origin
    return {
        path.stem: without_tokenizer(path.read_text(encoding="utf-8"), False, date(2026, 1, 1))
        for path in sorted(Path(trl.origin).with_name("chat_templates").glob("*.jinja"))
        if not path.stem.endswith("_training")
    }


def pages() -> dict[str, str]:
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, template in released_templates().items():
        channels = find_channels(template, template)
        assert not channels["user"].lacking_in_place, f"The introduction is untrue of {name}."
        alike[tuple(_cell(channels[channel]) for channel in _SHOWN)].append(name)
    rows = ([codes(names), *cells] for cells, names in alike.items())
    introduction = _INTRODUCTION.format(count=len(released_templates()))
    return {
        "reference/channels.md": paragraphs(
            introduction, table(["Templates", *(f"`{c}`" for c in _SHOWN)], rows)
        )
    }


def _cell(channel: Channel) -> str:
    text = str(channel).replace(", as its chat template", ": it")
    return text[0].upper() + text[1:]
