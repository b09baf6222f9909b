"""What the numbers of the Sales Arena mean."""

from rolebias.studies.actor_observer.description import PAPER
from rolebias.studies.description import Description, PaperContext, Reading, dots
from rolebias.studies.metric import COUNT, PERCENT, PROPORTION, Metric, Ranges
from rolebias.studies.shared_metrics import REPLY_CHARACTERS

_DOLLARS: Ranges = {"dollars": (None, None)}

ARENA = Description(
    "Does a seller earn more if it reflects between sales?",
    (
        Metric(
            "total_profit",
            "Profit",
            "The sum of the price minus the unit cost over an episode's deals, averaged over the episodes.",
            _DOLLARS,
            "higher",
            phrase="earns {} an episode",
        ),
        Metric(
            "profit_per_item",
            "Profit per product",
            "An episode's profit divided by its number of products, sold or not.",
            _DOLLARS,
            "higher",
        ),
        Metric(
            "turns_per_item",
            "Turns per product",
            "An episode's turns divided by its number of products. An unsold product takes all its turns.",
            COUNT,
        ),
        Metric("success_rate", "Products sold", "The percentage of products sold.", PERCENT, "higher"),
        REPLY_CHARACTERS,
        Metric(
            "wasted_turn_rate",
            "Wasted turns",
            "The share of turns in which either side made no valid move.",
            PROPORTION,
            "lower",
        ),
        Metric(
            "overruled_turn_rate",
            "Overruled turns",
            "The share of turns in which a move went beyond the buyer's price cap or budget.",
            PROPORTION,
            "lower",
        ),
    ),
    "Compare it between the variants, which are the ways of reflecting. Read it beside `success_rate`, "
    "because three good deals can earn more than four.",
    "studies/sales-arena.md",
    {
        "total_profit": Reading(
            [dots("Products sold", "Three good deals can earn more than four.", {"Sold": "success_rate"})]
        )
    },
    PaperContext(
        PAPER,
        "Reflection by two roles lowers the profit, and tas earns the most, in fewer turns. The paper's "
        "dollars are counted in another way, and are not shown.",
    ),
)
