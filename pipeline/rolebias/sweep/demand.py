"""Roughly how much a sweep asks of one model, from a few items and with no tokenizer."""

from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from rolebias.engines.tree import shared_length
from rolebias.exchange import Generate, Request, Score
from rolebias.models.resolve import ResolvedModel
from rolebias.sweep.experiments import Experiment

_ITEMS = 16
_CHARACTERS_PER_TOKEN = 4
_TEMPLATE_TOKENS = 8
"""What follows a prompt's last message, and is therefore never shared."""


class Demand(NamedTuple):
    requests: float = 0
    prompt_tokens: float = 0
    """With shared prefixes counted once."""
    reply_tokens: float = 0
    """If every reply and thought runs to its limit."""

    def times(self, factor: float) -> "Demand":
        return Demand(*(factor * amount for amount in self))


def demand_of(requests: Iterable[Request], model: ResolvedModel) -> Demand:
    """For requests that are computed together."""
    requests = list(requests)
    texts = sorted(
        ("".join(m.role + "".join(m.texts) for m in r.messages) + r.prefill).encode() for r in requests
    )
    characters = sum(len(b) - shared_length(a, b) for a, b in pairwise([b"", *texts]))
    characters += sum(len(text) for r in requests if isinstance(r, Score) for text in r.candidates)
    thought = model.settings.thinking * model.settings.thinking_tokens
    return Demand(
        len(requests),
        characters / _CHARACTERS_PER_TOKEN + len(requests) * _TEMPLATE_TOKENS,
        len(requests) * thought + sum(r.max_tokens for r in requests if isinstance(r, Generate)),
    )


def sweep_demand(experiments: Sequence[Experiment], model: ResolvedModel) -> Demand:
    """Over all rounds. The requests of a judge count too, so this errs on the large side."""
    parts = [Demand()]
    for experiment in experiments:
        items = list(islice(experiment.items_for(model), _ITEMS))
        scale = len(experiment.numbers(model.label)) / max(len(items), 1)
        opening = (request for item in items for request in next(experiment.dialogue(item, model), ()))
        parts.append(demand_of(opening, model).times(scale))
        for later in (later for item in items for later in experiment.later(item, model)):
            parts.append(demand_of(later.one_of[:1], model).times(scale * later.times))
    return Demand(*map(sum, zip(*parts, strict=True)))
