"""The layout's share of a model's fingerprint.

Folders of format 1 key their answers by one of two forms of thought. Where a layout gives the very prompts
that such a key stood for, it takes that key, and the stored answers stay in use.
"""

from rolebias.models.prompts.layout import Layout
from rolebias.models.prompts.samples import MARKER
from rolebias.models.prompts.traits import Traits

_FINAL = "<|channel|>final<|message|>"
# Each has a thought's opening, its end, its closing, and the way around it.
_CHANNELS = ("<|channel|>analysis<|message|>", "<|end|>", f"<|end|><|start|>assistant{_FINAL}", _FINAL)
_BLOCK = ("<think>\n", "</think>", "\n</think>\n\n", "<think>\n\n</think>\n\n")


def layout_key(source: str, traits: Traits, thinking: bool) -> object:
    layout = traits.layout
    if thinking:
        assert layout.to_thought
        assert layout.thinking
        header, added = layout.to_thought
        texts = [header + added, layout.thinking.closing]
    else:
        header, added = layout.to_answer
        texts = [header + added]
    if not traits.effort and not _stops_at_words(layout):
        for key, stood_for in _stored_keys(source, header, thinking):
            if stood_for == texts:
                return key
    return {"texts": texts, "effort": traits.effort, "stop": layout.stop_text}


def _stops_at_words(layout: Layout) -> bool:
    return bool(layout.stop_text) and not MARKER.fullmatch(layout.stop_text)


def _stored_keys(source: str, header: str, thinking: bool) -> list[tuple[object, list[str]]]:
    """Each key that the template had, with the texts that it stood for."""
    if "<|channel|>" not in source and "<think>" not in source and "</think>" not in source:
        return [(None, [header])]
    form = opening, end, closing, skipping = _CHANNELS if "<|channel|>" in source else _BLOCK
    bare = header.rstrip()
    begun = next((block.rstrip() for block in (skipping, opening) if bare.endswith(block.rstrip())), "")
    turn = bare.removesuffix(begun) if begun else header
    if thinking:
        return [((form, True), [turn + opening, closing])]
    return [((form, True), [header if bare.endswith(end) else turn + skipping]), ((form, False), [header])]
