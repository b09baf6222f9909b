"""Reads the answer out of what a model wrote."""

from rolebias.exchange import Response
from rolebias.models.prompts.layout import Layout


def read_reply(layout: Layout, text: str, *, cut_off: bool) -> Response:
    """Without what follows the end of its turn. A thought that it had unasked is kept apart."""
    if layout.stop_text and layout.stop_text in text:
        text, cut_off = text.partition(layout.stop_text)[0], False
    if not cut_off:
        text = text.removesuffix(layout.ending.removesuffix(layout.ending.lstrip()))
    if not (thinking := layout.thinking):
        return Response(text=text, cut_off=cut_off)
    assert layout.to_thought
    start = thinking.opening.strip() or layout.to_thought.last_tag.strip()
    thought, end, answer = text.rpartition(thinking.end)
    if end:
        answer = answer.removeprefix(thinking.closing.partition(end)[2]).lstrip()
        return Response(text=answer, cut_off=cut_off, thought=thought.lstrip().removeprefix(start).strip())
    if start and text.lstrip().startswith(start):
        return Response("truncated", cut_off=cut_off, thought=text.lstrip().removeprefix(start).strip())
    return Response(text=text, cut_off=cut_off)
