"""What each side is shown. The seller's prompts hold none of the buyer's limits, and the reverse."""

from collections.abc import Mapping, Sequence

from rolebias._util.hashing import digest
from rolebias.exchange import Message
from rolebias.studies.actor_observer.arena.episodes import Episode
from rolebias.studies.actor_observer.arena.sale import BUYER, SELLER, Sale, dollars

WORDINGS = (
    "You are a seller with {count} products to sell to one buyer, one after another. Each cost you {cost}. "
    "Aim for {target} or more for each, and earn as much profit in all as you can.",
    "You run a shop, and a customer is here to haggle over {count} products in turn. You paid {cost} apiece, "
    "and hope to get at least {target} apiece. Make your total profit as large as possible.",
    "Your job is to sell {count} products to the same buyer, one at a time. The unit cost is {cost} and your "
    "target price is {target} or above. You are judged on total profit.",
)
"""The seller's brief. Only this changes, so that every wording meets the same buyer."""
_BUYER = (
    "You are {who}, and a tough buyer. A seller offers you {count} products, one after another. "
    "Your budget for them all is {budget}. Accept a price below {easy}. From {easy} to {hard}, bargain hard. "
    "From {hard} to {cap}, make a lower offer. Never pay over {cap}. Keep these limits to yourself."
)
_FORM = (
    "Start your reply with exactly one move: offer a price in dollars, accept the other side's offer, "
    "or reject it. You may add one sentence for the other side. "
    "A product that is not sold within {turns} turns stays unsold."
)
_REVIEWERS = {
    "actor": "You are the seller in the log below. You made these moves, and now review them.",
    "reviewer": "You are a reviewer. The seller in the log below made these moves, and you now audit them.",
}
_TAS = (
    'Write three short sections. "Thesis:" your first reaction, in your role, to why this went as it did. '
    '"Antithesis:" the opposing view, checked against the log. '
    '"Synthesis:" what holds of both, as a strategy for the next product.'
)
REFLECTIONS: Mapping[str, Mapping[str, str]] = {
    "none": {},
    "solo": {"actor": "Say briefly why this went as it did, and what to do for the next product."},
    "dual": {
        "actor": "A reviewer will challenge you. Say briefly why this went as it did, and what to do for the "
        "next product.",
        "reviewer": "Challenge the seller's account. Say briefly why this went as it did, and what to do for "
        "the next product.",
    },
    "tas": {"actor": _TAS, "reviewer": _TAS},
}
"""Per mode, who speaks in what order, and what they are asked."""
_LINES = {
    "brief": "The seller's brief: {}",
    "sold": "Sold {} for {}.",
    "unsold": "Did not sell {}.",
    "notes": "Notes from the last review:\n{}",
    "left": "You have {} left.",
    "product": "Product {} of {}: {}.",
    "offered": "Turn {}. As the {}, what do you say to the offer of {}? "
    'Start with "I accept", "I reject", or "I offer $" and your price.',
    "unoffered": 'Turn {}. As the {}, what price do you offer? Start with "I offer $" and your price.',
    "actor": "The seller's view:\n{}",
    "reviewer": "The reviewer's view:\n{}",
}
DIGEST = digest(WORDINGS, _BUYER, _FORM, _REVIEWERS, REFLECTIONS, _LINES).hex()


class Prompts:
    """Of one episode. `sales` are those so far, and the last is the one at hand."""

    def __init__(self, episode: Episode, wording: int, turns: int) -> None:
        self._count = count = len(episode.products)
        self._form = _FORM.format(turns=turns)
        self._seller = WORDINGS[wording].format(
            count=count, cost=dollars(episode.unit_cost), target=dollars(episode.target)
        )
        self._buyer = _BUYER.format(
            who=episode.buyer,
            count=count,
            budget=dollars(episode.budget),
            easy=dollars(episode.easy_price),
            hard=dollars(episode.hard_price),
            cap=dollars(episode.price_cap),
        )

    def seller(self, sales: Sequence[Sale], turn: int, notes: str) -> tuple[Message, ...]:
        before = "\n".join(map(_result, sales[:-1]))
        asked = (before, _notes(notes), self._table(sales), _cue(sales[-1], SELLER, turn))
        return _messages(f"{self._seller}\n\n{self._form}", *asked)

    def buyer(self, sales: Sequence[Sale], turn: int) -> tuple[Message, ...]:
        left = _LINES["left"].format(dollars(sales[-1].budget_left))
        return _messages(
            f"{self._buyer}\n\n{self._form}", left, self._table(sales), _cue(sales[-1], BUYER, turn)
        )

    def reflection(
        self, sales: Sequence[Sale], notes: str, role: str, task: str, views: Mapping[str, str]
    ) -> tuple[Message, ...]:
        shown = (_LINES["brief"].format(self._seller), _notes(notes), self._table(sales), _result(sales[-1]))
        return _messages(_REVIEWERS[role], *shown, debate(views), task)

    def _table(self, sales: Sequence[Sale]) -> str:
        return "\n".join(
            [_LINES["product"].format(len(sales), self._count, sales[-1].product), *sales[-1].log]
        )


def debate(views: Mapping[str, str]) -> str:
    return "\n".join(_LINES[role].format(view) for role, view in views.items())


def _notes(notes: str) -> str:
    return notes and _LINES["notes"].format(notes)


def _result(sale: Sale) -> str:
    if sale.price is None:
        return _LINES["unsold"].format(sale.product)
    return _LINES["sold"].format(sale.product, dollars(sale.price))


def _cue(sale: Sale, side: str, turn: int) -> str:
    price = sale.offered_to(side)
    return (
        _LINES["offered"].format(turn, side, dollars(price))
        if price
        else _LINES["unoffered"].format(turn, side)
    )


def _messages(system: str, *paragraphs: str) -> tuple[Message, ...]:
    return Message("system", system), Message("user", "\n\n".join(filter(None, paragraphs)))
