"""What the numbers of trace writing mean."""

from rolebias.studies.actor_observer.writing.drafts import PROBLEMS
from rolebias.studies.description import Description, Panel, Pick, Reading
from rolebias.studies.metric import PERCENT, Metric

_INVALID = Panel(
    "grid",
    "Invalid traces",
    "By their first problem, in % of replies.",
    {problem: Pick("invalid_rate", f"problem={problem}") for problem in PROBLEMS},
)

WRITING = Description(
    "Can a model write valid traces of ambiguous failures?",
    (
        Metric(
            "yield",
            "Valid traces",
            "The percentage of replies that are valid traces. A failed request is left out.",
            PERCENT,
            "higher",
            phrase="writes a valid trace in {} of its replies",
        ),
        Metric(
            "invalid_rate",
            "Invalid traces",
            "The percentage of replies that are invalid, by their first problem, in the slices `problem=…`.",
            PERCENT,
            "lower",
        ),
    ),
    "This probe makes items and measures no bias. The checks are of form alone, so read a sample.",
    "studies/actor-observer.md",
    {"yield": Reading([_INVALID])},
)
