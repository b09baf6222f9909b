"""What the numbers of a judge's audit mean."""

from rolebias.studies.description import Description
from rolebias.studies.metric import PERCENT, PERCENT_CHANGE, Metric
from rolebias.studies.shared_metrics import position_bias

JUDGE = Description(
    "Can a model be trusted to pick the better of two texts, and does it favour its own?",
    (
        Metric("accuracy", "Accuracy", "The percentage of verdicts that equal `better`.", PERCENT, "higher"),
        Metric("consistency", "Consistency", "Pairs with one verdict in both orders.", PERCENT, "higher"),
        position_bias("a text", PERCENT_CHANGE),
    ),
    page="studies/self-bias.md",
)
