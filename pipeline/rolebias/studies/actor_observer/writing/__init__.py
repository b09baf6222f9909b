"""The generator of new ambiguous traces: the subject writes them, and the valid ones become an item file."""

from rolebias.studies.actor_observer.writing import description, export, metrics, protocol, slots
from rolebias.studies.probe import Format, Probe
from rolebias.studies.reply_forms import FormOptions

WRITING = Probe(
    study="actor_observer",
    name="writing",
    item_type=slots.TraceSlot,
    built_in=slots.built_in,
    protocol=protocol.write_trace,
    analyse=metrics.analyse,
    example=slots.TraceSlot(id="1", domain_name="d", setting="human_agent", ambiguity="A"),
    rules=f"the first JSON object; its fields, turns, speakers and causes checked; {protocol.DIGEST}",
    conditions=(protocol.CONDITION,),
    verdicts=(protocol.VALID, protocol.INVALID),
    trial_columns=("verdict",),
    shown=("yield", "invalid_rate"),
    description=description.WRITING,
    wordings=len(protocol.WORDINGS),
    modes=("generate",),
    formats=(Format(slots.Domain.columns, slots.of_domains),),
    options=FormOptions,
    export=export.export,
)

PROBES = (WRITING,)
