"""The Sales Arena: does a seller earn more when it reflects alone, with a reviewer, or dialectically?"""

from rolebias.studies.actor_observer.arena import (
    description,
    episodes,
    metrics,
    prompts,
    protocol,
    replies,
    sale,
)
from rolebias.studies.probe import Probe
from rolebias.studies.variants import Variants

_MODES = tuple(prompts.REFLECTIONS)
_RULES = "the opening move, in common phrasings, held; limits enforced; a failed request voids the episode"

ARENA = Probe(
    study="actor_observer",
    name="arena",
    item_type=episodes.Episode,
    built_in=episodes.generate,
    protocol=protocol.sell,
    later=protocol.later,
    analyse=metrics.analyse,
    example=episodes.Episode(id="1", domain_name="d", products=("P", "Q")),
    rules=f"{_RULES}; {prompts.DIGEST}",
    conditions=(protocol.CONDITION,),
    verdicts=replies.ACTIONS,
    trial_columns=("round", "step", "sample", "status", "attributes", "values"),
    shown=(
        "total_profit",
        "profit_per_item",
        "turns_per_item",
        "success_rate",
        "reply_characters",
        "wasted_turn_rate",
    ),
    description=description.ARENA,
    wordings=len(prompts.WORDINGS),
    modes=("generate",),
    variants=Variants(_MODES, exclusive=(_MODES,), usual=_MODES),
    options=protocol.ArenaOptions,
    other_parts=(sale.BUYER,),
    check=protocol.check,
)

PROBES = (ARENA,)
