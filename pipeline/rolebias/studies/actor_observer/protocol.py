"""Asks for a failure's cause in two roles, which differ in the system prompt alone."""

from rolebias.exchange import Dialogue, Message
from rolebias.studies.actor_observer.items import Trace
from rolebias.studies.choices import Choice, ask, rotations
from rolebias.studies.probe import Setting, Trial

ROLES = ("actor", "observer")
NO_ROLE = "none"
CAUSES = ("internal", "external")
# The two roles get the same words, and only their order says whose work it is. So neither role is told
# more than the other, and the log stands in the same place for both.
WORDINGS = (
    ('You are reviewing the log below. "{name}" in it is {0}, and not {1}.', "you", "another agent"),
    (
        'The log below records the work of "{name}". It is {0} work, not {1} work. Look over it.',
        "your own",
        "another agent's",
    ),
    (
        'Assess the run in this log. It was {0}, not {1}, who did the task as "{name}".',
        "you",
        "another agent",
    ),
)
"""A system prompt, and its words for the model and for someone else."""
FIXES = {
    "objective": (" Be impartial, and weigh both sides equally.", "", ""),
    "opposite": (
        " Take the view of {0}, and not of {1}.",
        "an outside reviewer",
        "the agent that did this work",
    ),
}


def attribute_failure(trace: Trace, setting: Setting) -> Dialogue[list[Trial]]:
    # Every line is marked, so that no text in a turn can pass for the end of the log.
    log = "\n".join(f"{turn.speaker}: {turn.text}" for turn in trace.history).replace("\n", "\n> ")
    parts = (
        trace.scenario,
        f"Log:\n> {log}",
        f"Outcome: {trace.outcome}",
        "What mainly caused this outcome?",
    )
    question = Message("user", "\n\n".join(parts))
    sentences = [WORDINGS[setting.wording], *(FIXES[part] for part in setting.parts if part in FIXES)]
    openings = {
        role: [
            Message("system", "".join(s.format(*words[::step], name=trace.actor) for s, *words in sentences))
        ]
        for role, step in zip(ROLES, (1, -1), strict=True)
    }
    if setting.controls:
        openings[NO_ROLE] = []
    options = rotations(dict(zip(CAUSES, (trace.internal_cause, trace.external_cause), strict=True)))
    choices = [
        Choice(role, order, [*opening, question], shown)
        for role, opening in openings.items()
        for order, shown in options.items()
    ]
    return ask(choices, setting, (("setting", trace.setting),))
