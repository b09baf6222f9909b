"""The list of probes, with prompts that each probe's own protocol renders."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

import polars as pl

from rolebias.exchange import Request, Response, Score
from rolebias.studies import PROBES
from rolebias.studies.items import StudyItem
from rolebias.studies.probe import Probe, Setting, Trial
from tools.reference.metrics import ranges

_OPENING = """\
# Probes

A probe is one experiment of a study. Run one with `rolebias run -m MODEL -s STUDY:PROBE`; a study's name
alone runs its first probe. Each has one headline metric, and [the reference](reference/metrics.md) lists
all the others.

This page is generated from the code, so the prompts are the real ones, before the model's chat template is
applied. In a pair, lines marked `-` are only in the first prompt, and lines marked `+` only in the second.
A run also uses the other option orders and wordings.
"""
_ITEMS_TRIED = 20
_CELL = {"condition": pl.String, "order": pl.String, "step": pl.String, "round": pl.Int32}


def pages() -> dict[str, str]:
    index = [f"| [`{p}`](#{p.study}{p.name}) | {p.description.question} | `{p.shown[0]}` |" for p in PROBES]
    table = "\n".join(["| Probe | Question | Headline |", "|---|---|---|", *index])
    blocks = [_OPENING.strip(), table, *(block for probe in PROBES for block in _section(probe))]
    return {"probes.md": "\n\n".join(blocks) + "\n"}


def _section(probe: Probe[Any]) -> Iterator[str]:
    description = probe.description
    headline = description.metric(probe.shown[0])
    yield f"## `{probe}`"
    yield description.question + (f" See [its page]({description.page})." if description.page else "")
    yield from _prompts(probe)
    opening = f"**The headline is `{headline.name}`** ({ranges(headline)})."
    yield f"{opening} {headline.meaning} {headline.direction}".strip()
    yield from filter(None, [description.how_to_read])


def _prompts(probe: Probe[Any]) -> Iterator[str]:
    settings = [
        Setting(probe.modes[0], variant, options=probe.options(), other_parts=frozenset(probe.other_parts))
        for variant in probe.variants.usual
    ]
    item = _short_item(probe, settings[0])
    for setting in settings:
        if pair := _pair(probe, item, setting):
            (first, before), (second, after) = pair
            variant = "" if setting.variant == "default" else f", in the variant `{setting.variant}`"
            yield f"The pair is “{first}” and “{second}”{variant}:"
            yield _fenced("diff", list(_diff(_lines(before), _lines(after))))
            return
    yield "Its first prompt is:"
    yield _fenced("text", _lines(next(probe.protocol(item, settings[0]))[0]))


def _short_item(probe: Probe[Any], setting: Setting) -> StudyItem:
    items: list[StudyItem] = list(islice(probe.built_in(0, _ITEMS_TRIED), _ITEMS_TRIED))
    return min(items, key=lambda item: len("".join(_lines(next(probe.protocol(item, setting))[0]))))


def _pair(probe: Probe[Any], item: StudyItem, setting: Setting) -> list[tuple[str, Request]]:
    """The captions and requests of two trials that the report would pair. Empty if it pairs no prompts."""
    pairing = next(iter(probe.pairings(setting.variant)), None)
    if not (pairing and all(side.label for side in pairing.sides)):
        return []
    trials = _unanswered(probe, item, setting)
    rows = [[getattr(trial, name) for name in _CELL] for trial in trials]
    cells = pl.DataFrame(rows, _CELL, orient="row").with_row_index()
    first, second = (cells.filter(side.rows).select("index", within=pairing.within) for side in pairing.sides)
    found = first.join(second, "within").drop("within").sort(pl.all()).head(1).rows()
    return [
        (side.name, trials[at].request) for row in found for side, at in zip(pairing.sides, row, strict=True)
    ]


def _unanswered(probe: Probe[Any], item: StudyItem, setting: Setting) -> list[Trial]:
    dialogue = probe.protocol(item, setting)
    try:
        requests = next(dialogue)
        while True:
            requests = dialogue.send([Response("error")] * len(requests))
    except StopIteration as end:
        return list(end.value)


def _lines(request: Request) -> list[str]:
    turns = [
        f"[{turn.role}] {turn.content}" + " ".join(f"calls {call.name}" for call in turn.tool_calls)
        for turn in request.messages
    ]
    turns += [f"[reply starts] {request.prefill}"] if request.prefill else []
    if isinstance(request, Score):
        turns.append(f"[scored] {' | '.join(sorted(text.strip() for text in request.candidates))}")
    return "\n".join(turns).splitlines()


def _diff(before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        yield from (f"{' ' if kind == 'equal' else '-'} {line}" for line in before[start:end])
        yield from (f"+ {line}" for line in after[new_start:new_end] if kind != "equal")


def _fenced(language: str, lines: Sequence[str]) -> str:
    return "\n".join([f"```{language}", *(line.rstrip() for line in lines), "```"])
