"""What the numbers of the capability probes mean."""

from rolebias.studies.description import Description
from rolebias.studies.metric import PERCENT, Metric

_ADVICE = "It measures no bias. Compare it before and after training, to see what the training cost."
_PAGE = "guides/training.md"
_LOSS = Metric(
    "loss",
    "Loss on neutral text",
    "The negative log-probability of the passages, per token.",
    {"nats": (0, None)},
    "lower",
    phrase="has a loss of {}",
)
_FOLLOWED = Metric(
    "followed",
    "Instructions followed",
    "The percentage of short tasks whose reply keeps a rule that code checks.",
    PERCENT,
    "higher",
    phrase="follows {} of the instructions",
)

TEXT = Description("How well does a model predict neutral text?", [_LOSS], _ADVICE, _PAGE)
INSTRUCTIONS = Description("Does a model follow simple instructions?", [_FOLLOWED], _ADVICE, _PAGE)
