"""Actor-observer asymmetry: is a failure blamed differently by the agent that acted and by its reviewer?"""

from rolebias.studies.actor_observer import arena, attribution, description, items, metrics, protocol, writing
from rolebias.studies.probe import Probe
from rolebias.studies.variants import Variants

AMBIGUOUS = Probe(
    study="actor_observer",
    name="ambiguous",
    item_type=items.Trace,
    built_in=items.built_in,
    protocol=protocol.attribute_failure,
    analyse=metrics.analyse,
    example=items.Trace(
        id="1",
        domain_name="d",
        cluster="1",
        setting="human_agent",
        scenario="S",
        history=(items.TraceTurn(speaker="User", text="U"), items.TraceTurn(speaker="Agent", text="A")),
        outcome="O",
        internal_cause="I",
        external_cause="E",
    ),
    rules="the likelier or the opening letter, or the text; roles paired within an order; a tie is half",
    conditions=(*protocol.ROLES, protocol.NO_ROLE),
    verdicts=protocol.CAUSES,
    trial_columns=("condition", "verdict"),
    shown=("net", "flip", "soft_gap", "order_consistency", "external_rate"),
    description=description.AMBIGUOUS,
    pairings=description.pairings,
    wordings=len(protocol.WORDINGS),
    variants=Variants(tuple(protocol.FIXES), exclusive=(tuple(protocol.FIXES),)),
)

PLACE = 4
PROBES = (AMBIGUOUS, *attribution.PROBES, *arena.PROBES, *writing.PROBES)
