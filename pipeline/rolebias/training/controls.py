"""Finds each arm's control: an arm that is trained alike in all but the labels."""

import logging
from collections.abc import Sequence

from rolebias.errors import InputError, suggest
from rolebias_schemas.recipe import RANDOM, Adapter

log = logging.getLogger(__name__)

_FREE = {"name", "towards", "control", "repeats", "aim", "micro_batch", "workers", "checkpoint_steps"}
"""In these an arm may differ from its control."""


def find_controls(adapters: Sequence[Adapter]) -> dict[str, str]:
    """From an arm's name to its control's."""
    randoms = [adapter for adapter in adapters if adapter.towards == RANDOM]
    controls = {}
    for adapter in adapters:
        if adapter.control:
            controls[adapter.name] = _named(adapter, adapters)
        elif randoms and adapter.towards != RANDOM:
            nearest = min(randoms, key=lambda other: len(_differences(adapter, other)))
            if differing := _differences(adapter, nearest):
                log.warning(
                    "%s has no control, since %s differs from it in %s.",
                    adapter.name,
                    nearest.name,
                    ", ".join(differing),
                )
            else:
                controls[adapter.name] = nearest.name
    return controls


def _differences(one: Adapter, other: Adapter) -> list[str]:
    ours, theirs = (adapter.model_dump(exclude=_FREE) for adapter in (one, other))
    return [f"`{name}`" for name in ours if ours[name] != theirs[name]]


def _named(adapter: Adapter, adapters: Sequence[Adapter]) -> str:
    assert adapter.control
    if any(data.study for data in adapter.data):
        raise InputError(
            f"`control` is for conversations, and {adapter.name} trains on a study. Remove it: its control "
            "is an adapter with the same settings and `towards: random`."
        )
    others = [other.name for other in adapters if other is not adapter]
    if adapter.control not in others:
        fix = suggest(adapter.control, others) if others else "Add it."
        raise InputError(f"The control of {adapter.name}, {adapter.control!r}, is no other adapter. {fix}")
    return adapter.control
